// Times a barrier among many members on loopback, each with its own connection.
//
//     ./dev bazel run //mesh/client:barrier_benchmark -- HOST:PORT [MEMBERS]

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "mesh/client/member.h"
#include "mesh/discovery/cluster.h"
#include "mesh/discovery/identity.h"

int main(int argc, char** argv) {
  constexpr int kTrials = 21;
  QCHECK_GE(argc, 2) << "give an address to serve at";
  const auto service = tarry::mesh::Endpoint::Parse(argv[1]);
  QCHECK_OK(service);
  tarry::mesh::Cluster cluster = {.service = *service,
                                  .count = argc > 2 ? std::atoi(argv[2]) : 256};
  std::vector<std::shared_ptr<tarry::runtime::Mesh>> members;
  const auto identity = tarry::mesh::Identity::FromToken("token").value();
  for (; cluster.index < cluster.count; ++cluster.index) {
    members.push_back(tarry::mesh::Join(cluster, identity, "").value());
  }
  for (const auto& member : members) QCHECK_OK(member->joined()->Await());

  std::vector<double> times(kTrials);
  for (double& time : times) {
    std::vector<std::shared_ptr<tarry::runtime::Reply>> rounds;
    rounds.reserve(members.size());
    const absl::Time start = absl::Now();
    for (const auto& member : members) rounds.push_back(member->Offer("", ""));
    for (const auto& round : rounds) QCHECK_OK(round->Await());
    time = absl::ToDoubleMilliseconds(absl::Now() - start);
  }
  std::ranges::sort(times);
  absl::PrintF("%d members pass a barrier in %.2f ms (at most %.2f)\n",
               cluster.count, times[kTrials / 2], times.back());
}
