// Members and a service on loopback, and a service whose clock the test moves.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "mesh/client/member.h"
#include "mesh/discovery/cluster.h"
#include "mesh/discovery/identity.h"
#include "mesh/discovery/route.h"
#include "mesh/discovery/token.h"
#include "mesh/service/service.h"
#include "mesh/service/transport.h"

namespace tarry::mesh {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Variables = std::map<std::string, std::string>;
using Members = std::vector<std::shared_ptr<Member>>;

const Identity& Known() {
  static const auto& identity = *new Identity(*Identity::FromToken("secret"));
  return identity;
}

absl::StatusOr<std::optional<Cluster>> Find(const Variables& variables) {
  for (const auto& [name, value] : variables) {
    setenv(name.c_str(), value.c_str(), 1);
  }
  auto cluster = FindCluster();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return cluster;
}

Variables With(Variables changes, Variables base) {
  changes.merge(base);
  return changes;
}

Variables Slurm() {
  return {{"SLURM_STEP_NUM_TASKS", "11"},
          {"SLURM_PROCID", "9"},
          {"SLURM_NODEID", "2"},
          {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"},
          {"SLURM_STEP_NODELIST", "gpu[07-08,12]"},
          {"SLURM_JOB_ID", "123"},
          {"SLURM_STEP_ID", "0"}};
}

TEST(ClusterTest, ReadsSlurm) {
  const Cluster cluster = **Find(Slurm());
  EXPECT_EQ(cluster.service.host, "gpu07");
  EXPECT_EQ(cluster.index, 9);
  EXPECT_EQ(cluster.count, 11);
  EXPECT_EQ(cluster.hostmates, 3);
  EXPECT_EQ((**Find(With({{"SLURM_NODEID", "1"}}, Slurm()))).hostmates, 4);
  EXPECT_NE((**Find(With({{"SLURM_STEP_ID", "1"}}, Slurm()))).service.port,
            cluster.service.port);
  // A batch script is not a task.
  EXPECT_FALSE(*Find({{"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}}));
}

TEST(ClusterTest, ReadsCompressedNodeLists) {
  for (const auto& [list, first] : Variables{{"a", "a"},
                                             {"a,b[1-2]", "a"},
                                             {"n[001-128]", "n001"},
                                             {"n[3,5]-ib,m1", "n3-ib"},
                                             {"r[1-2]n[04,9]", "r1n04"}}) {
    EXPECT_EQ(*FirstSlurmNode(list), first);
  }
  for (const char* bad : {"", ",a", "n[", "n[1", "n[]", "n[x]", "n]"}) {
    EXPECT_FALSE(FirstSlurmNode(bad).ok()) << bad;
  }
}

TEST(ClusterTest, TheInnermostLauncherWinsAndOneHostMeansLoopback) {
  const Variables torchrun = {{"WORLD_SIZE", "4"},
                              {"RANK", "3"},
                              {"LOCAL_WORLD_SIZE", "2"},
                              {"MASTER_ADDR", "head"},
                              {"MASTER_PORT", "29500"}};
  const Cluster cluster = **Find(With(torchrun, Slurm()));
  EXPECT_EQ(cluster.index, 3);
  EXPECT_EQ(cluster.service.host, "head");
  EXPECT_EQ((**Find(With({{"LOCAL_WORLD_SIZE", "4"}}, torchrun))).service.host,
            "127.0.0.1");
}

TEST(ClusterTest, ReadsOpenMpi) {
  const Variables mpi = {{"OMPI_COMM_WORLD_SIZE", "4"},
                         {"OMPI_COMM_WORLD_RANK", "1"},
                         {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
  EXPECT_THAT(Find(mpi).status().message(), HasSubstr("set TARRY_MESH"));
  EXPECT_EQ(
      (**Find(With({{"OMPI_MCA_orte_hnp_uri", "1.0;tcp://head,b:9"}}, mpi)))
          .service.host,
      "head");
  const Cluster told = **Find(With({{"TARRY_MESH", "[::1]:7"}}, mpi));
  EXPECT_EQ(told.service.ToString(), "[::1]:7");
  EXPECT_EQ(told.index, 1);
}

TEST(ClusterTest, ReadsPmi) {
  const Variables pmi = {{"PMI_SIZE", "6"}, {"PMI_RANK", "5"}};
  EXPECT_THAT(Find(pmi).status().message(), HasSubstr("set TARRY_MESH"));
  EXPECT_EQ((**Find(With({{"TARRY_MESH", "head:1"}}, pmi))).index, 5);
  EXPECT_EQ((**Find(With({{"MPI_LOCALNRANKS", "6"}}, pmi))).service.host,
            "127.0.0.1");
  // srun sets them too, but mpiexec within a Slurm job knows better than Slurm.
  EXPECT_EQ((**Find(With(pmi, Slurm()))).hostmates, 3);
  const Cluster hydra =
      **Find(With({{"MPI_LOCALNRANKS", "2"}, {"SLURM_JOB_NODELIST", "n[1-3]"}},
                  With(pmi, Slurm())));
  EXPECT_EQ(hydra.count, 6);
  EXPECT_EQ(hydra.hostmates, 2);
  EXPECT_EQ(hydra.service.host, "n1");
}

TEST(ClusterTest, NamesTheVariableAtFault) {
  const Variables good = {{"TARRY_MESH", "head:1"},
                          {"TARRY_NUM_PROCESSES", "2"},
                          {"TARRY_PROCESS_INDEX", "1"}};
  EXPECT_TRUE(*Find(good));
  EXPECT_FALSE(*Find({}));
  for (const auto& [name, value] :
       std::multimap<std::string, std::string>{{"TARRY_MESH", ""},
                                               {"TARRY_MESH", "head"},
                                               {"TARRY_MESH", "head:70000"},
                                               {"TARRY_NUM_PROCESSES", ""},
                                               {"TARRY_NUM_PROCESSES", "0"},
                                               {"TARRY_PROCESS_INDEX", "2"},
                                               {"TARRY_MESH_TIMEOUT", "-1"},
                                               {"TARRY_MESH_TIMEOUT", "nan"}}) {
    EXPECT_THAT(Find(With({{name, value}}, good)).status().message(),
                HasSubstr(name));
  }
}

TEST(ClusterTest, ADescendantJoinsOnlyAnotherJob) {
  MarkJoined(**Find(Slurm()));
  EXPECT_FALSE(*Find(Slurm()));
  EXPECT_TRUE(*Find(With({{"TARRY_MESH", "head:1"}}, Slurm())));
  unsetenv("TARRY_MESH_JOINED");
}

TEST(TokenTest, AllGetOnePrivateFile) {
  const std::string home = testing::TempDir() + "/home";
  std::filesystem::remove_all(home);
  setenv("HOME", home.c_str(), 1);
  std::vector<std::string> tokens(8);
  {
    std::vector<std::jthread> hosts;
    hosts.reserve(tokens.size());
    for (std::string& token : tokens) {
      hosts.emplace_back([&] { token = FindToken().value_or(""); });
    }
  }
  EXPECT_EQ(tokens[0].size(), 64);
  EXPECT_THAT(tokens, testing::Each(tokens[0]));
  chmod((home + "/.config/tarry/mesh-token").c_str(), 0644);
  EXPECT_THAT(FindToken().status().message(), HasSubstr("not private"));
  setenv("TARRY_MESH_TOKEN", "given", 1);
  EXPECT_EQ(*FindToken(), "given");
}

TEST(IdentityTest, FollowsFromTheTokenAlone) {
  const Identity again = *Identity::FromToken("secret");
  EXPECT_EQ(again.certificate, Known().certificate);
  EXPECT_EQ(again.private_key, Known().private_key);
  EXPECT_NE(Identity::FromToken("secreT")->private_key, again.private_key);
}

TEST(RouteTest, LoopbackIsServedOnLoopbackAlone) {
  for (const char* host : {"127.0.0.1", "localhost"}) {
    EXPECT_EQ(FindRoute({host, 9})->listener->ToString(), "127.0.0.1:9");
  }
}

class ServiceTest : public testing::Test {
 protected:
  // Bound but not listening, the socket keeps the port from others.
  ServiceTest() {
    const int yes = 1;
    setsockopt(reservation_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    CHECK_EQ(bind(reservation_, reinterpret_cast<sockaddr*>(&address), size),
             0);
    getsockname(reservation_, reinterpret_cast<sockaddr*>(&address), &size);
    cluster_.service = {"127.0.0.1", ntohs(address.sin_port)};
    cluster_.count = 3;
  }
  ~ServiceTest() override { close(reservation_); }

  std::shared_ptr<Member> Start(int index, const Identity& identity = Known(),
                                const char* version = "1") {
    cluster_.index = index;
    return *Join(cluster_, identity, version);
  }

  // The last starts first.
  Members StartAll() {
    Members members(cluster_.count);
    for (int i = cluster_.count; i-- > 0;) members[i] = Start(i);
    for (const auto& member : members) CHECK_OK(Await(member->joined()));
    return members;
  }

  static absl::Status Await(const std::shared_ptr<runtime::Event>& event) {
    CHECK(event->Wait(absl::Seconds(50))) << "a hang";
    return event->status();
  }

  static std::string FailureOf(runtime::Mesh& member) {
    return std::string(Await(member.Offer("never", "")).message());
  }

  const int reservation_ = socket(AF_INET, SOCK_STREAM, 0);
  Cluster cluster_;
};

TEST_F(ServiceTest, RoundsKeepTheirOrderAndValuesWait) {
  const Members members = StartAll();
  const auto value = members[2]->Get("key");
  std::vector<std::shared_ptr<runtime::Reply>> equal, unequal;
  for (const auto& member : members) {
    EXPECT_FALSE(!equal.empty() && equal[0]->Wait(absl::Milliseconds(5)));
    equal.push_back(member->Offer("a", "same"));
    unequal.push_back(
        member->Offer("a", member->index() == 1 ? "odd" : "\xff"));
  }
  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(Await(unequal[i]).ok());
    EXPECT_TRUE(equal[i]->unanimous());
    EXPECT_EQ(equal[i]->answer(2), "same");
    EXPECT_EQ(unequal[i]->answer(1), "odd");
    EXPECT_EQ(unequal[i]->answer(2), "\xff");
  }
  EXPECT_FALSE(value->Wait(absl::ZeroDuration()));
  members[1]->Put("key", "value");
  ASSERT_TRUE(Await(value).ok());
  EXPECT_EQ(value->answer(), "value");

  const auto host_gone = members[0]->Leave();
  EXPECT_TRUE(Await(members[1]->Leave()).ok());
  EXPECT_FALSE(host_gone->Wait(absl::Milliseconds(20)));
  EXPECT_TRUE(Await(members[2]->Leave()).ok());
  EXPECT_TRUE(Await(host_gone).ok());
  for (const auto& member : members) EXPECT_TRUE(member->status().ok());
}

TEST_F(ServiceTest, StrangersAreRefusedAndTheJobGoesOn) {
  const Members members = StartAll();
  const Identity wrong = *Identity::FromToken("wrong");
  EXPECT_THAT(FailureOf(*Start(1, wrong)), HasSubstr("another token"));
  EXPECT_TRUE(absl::IsUnauthenticated(
      Inspect(cluster_.service, wrong, absl::Seconds(50)).status()));
  cluster_.job = "another";
  EXPECT_THAT(FailureOf(*Start(1)), HasSubstr("another job"));
  members[0]->Offer("a", "");
  members[1]->Offer("a", "");
  EXPECT_TRUE(Await(members[2]->Offer("a", "")).ok());
  EXPECT_EQ(
      Inspect(cluster_.service, Known(), absl::Seconds(50))->members_size(), 3);
}

TEST_F(ServiceTest, ASummonsReachesThoseWhoAreLevelAndOweAnOffer) {
  const Members members = StartAll();
  members[2]->Offer("a", "");
  const auto round = members[0]->Offer("a", "");
  members[0]->Summon("a", 7);
  for (const int i : {1, 2}) members[i]->AwaitSummons(absl::Seconds(50));
  EXPECT_TRUE(members[1]->IsSummoned("a", 7));
  EXPECT_FALSE(members[1]->IsSummoned("a", 6));
  EXPECT_FALSE(members[1]->IsSummoned("b", 7));
  EXPECT_FALSE(members[2]->IsSummoned("a", 7));
  members[1]->Offer("a", "");
  EXPECT_FALSE(members[1]->IsSummoned("a", 7));
  EXPECT_TRUE(Await(round).ok());
}

TEST_F(ServiceTest, ARollCallHasOneOutcome) {
  const Members members = StartAll();
  for (const int i : {0, 0, 1}) {
    EXPECT_EQ(*members[i]->CallRoll("a", false), Attendance::kOpen);
  }
  EXPECT_EQ(*members[2]->CallRoll("a", false), Attendance::kAll);
  EXPECT_EQ(*members[0]->CallRoll("a", true), Attendance::kAll);

  EXPECT_EQ(*members[0]->CallRoll("b", true), Attendance::kSome);
  EXPECT_EQ(*members[1]->CallRoll("b", false), Attendance::kSome);
  EXPECT_EQ(*members[2]->CallRoll("b", false), Attendance::kLate);
  EXPECT_EQ(*members[0]->CallRoll("b", false), Attendance::kLate);
}

TEST_F(ServiceTest, ALostProcessIsNamed) {
  for (const int lost : {0, 2}) {
    Members members = StartAll();
    const std::string name = members[1]->NameOf(lost);
    EXPECT_THAT(name, HasSubstr(absl::StrCat("process ", lost, " on ")));
    members[lost].reset();
    EXPECT_THAT(FailureOf(*members[1]),
                AllOf(HasSubstr(name), HasSubstr("killed")));
  }
}

TEST_F(ServiceTest, LeavingEarlyAndAbortingReachAll) {
  Members members = StartAll();
  members[1]->NoteProgress(7, "train.py:12");
  members[1]->Leave();
  EXPECT_THAT(FailureOf(*members[2]),
              AllOf(HasSubstr("process 1 on"), HasSubstr("left early"),
                    HasSubstr("7 steps, at train.py:12")));
  members.clear();
  members = StartAll();
  EXPECT_EQ(members[2]->Abort("a cause").message(), "a cause");
  EXPECT_EQ(FailureOf(*members[0]), "a cause");
  EXPECT_EQ(members[0]->Abort("a later one").message(), "a cause");
}

TEST_F(ServiceTest, ARepeatedIndexEndsTheJob) {
  const Members members = StartAll();
  EXPECT_THAT(FailureOf(*Start(0)), HasSubstr("process 0 is repeated"));
  EXPECT_THAT(FailureOf(*members[2]), HasSubstr("process 0 is repeated"));
}

TEST_F(ServiceTest, AnotherVersionEndsTheJobForLatecomersToo) {
  const Members members = {Start(0), Start(1, Known(), "2")};
  EXPECT_THAT(FailureOf(*members[0]), HasSubstr("another version"));
  EXPECT_THAT(Await(Start(2)->joined()).message(),
              HasSubstr("another version"));
}

TEST_F(ServiceTest, ServesAloneAndLimitsMessages) {
  const auto server = *Server::Start(cluster_.service, Known());
  const Members members = StartAll();
  members[1]->Put("large", std::string(kMaxEntryBytes, 'x'));
  EXPECT_THAT(FailureOf(*members[0]), HasSubstr("but the mesh takes"));
}

TEST_F(ServiceTest, AServiceThatNeverComesIsNamed) {
  cluster_.timeout = absl::Milliseconds(200);
  EXPECT_THAT(Await(Start(1)->joined()).message(),
              AllOf(HasSubstr("process 0"), HasSubstr("never joined")));
}

class ServiceClockTest : public testing::Test {
 protected:
  struct Caller : Service::Caller {
    void Send(wire::Notice notice) override { failure += notice.failure(); }
    void Close() override { closed = true; }
    std::string failure;
    bool closed = false;
  };

  void Greet(int index, int count) {
    wire::Request request;
    request.mutable_hello()->set_index(index);
    request.mutable_hello()->set_count(count);
    request.mutable_hello()->set_host(absl::StrCat("node", index));
    request.mutable_hello()->set_timeout_seconds(30);
    service_.Connect(callers_.emplace_back());
    service_.Receive(callers_.back(), request);
  }

  // The first callers send heartbeats, with these stalls.
  void Pass(int seconds, const std::vector<int>& stalls) {
    for (int second = 0; second < seconds; ++second) {
      for (size_t i = 0; i < stalls.size(); ++i) {
        wire::Request request;
        request.mutable_heartbeat()->set_stall(stalls[i]);
        service_.Receive(callers_[i], request);
      }
      service_.Tick(absl::Seconds(1));
    }
  }

  Service service_;
  std::deque<Caller> callers_;
};

TEST_F(ServiceClockTest, SilenceIsAFailureButSlownessIsNot) {
  Greet(0, 2);
  Greet(1, 2);
  Pass(1000, {1, 0});
  Pass(27, {1});
  EXPECT_THAT(callers_[0].failure, IsEmpty());
  Pass(2, {1});
  EXPECT_THAT(callers_[0].failure,
              HasSubstr("process 1 on node1 has been silent"));
}

TEST_F(ServiceClockTest, AllWaitingForTensorsIsACutLink) {
  Greet(0, 2);
  Greet(1, 2);
  for (int wait = 1; wait < 5; ++wait) Pass(20, {wait, 1});
  EXPECT_THAT(callers_[0].failure, IsEmpty());
  Pass(11, {4, 1});
  EXPECT_THAT(callers_[0].failure, HasSubstr("link between them is cut"));
}

TEST_F(ServiceClockTest, AnOfferMadeInAdvanceIsNoWait) {
  Greet(0, 2);
  Greet(1, 2);
  wire::Request request;
  request.mutable_offer()->set_key(runtime::kAdvanceChannel);
  service_.Receive(callers_[1], request);
  Pass(1000, {1, 0});
  EXPECT_THAT(callers_[0].failure, IsEmpty());
  request.mutable_offer()->set_key("votes");
  service_.Receive(callers_[1], request);
  Pass(31, {1, 0});
  EXPECT_THAT(callers_[0].failure, HasSubstr("link between them is cut"));
}

TEST_F(ServiceClockTest, EachArrivalBuysTimeForTheRest) {
  Greet(0, 3);
  Pass(25, {0});
  Greet(2, 3);
  Pass(25, {0, 0});
  EXPECT_THAT(callers_[0].failure, IsEmpty());
  Pass(5, {0, 0});
  EXPECT_THAT(callers_[1].failure, HasSubstr("process 1 never joined"));
}

TEST_F(ServiceClockTest, MalformedCallersHarmNobody) {
  Greet(0, 2);
  Greet(5, 2);
  Greet(0, 1 << 30);
  service_.Connect(callers_.emplace_back());
  service_.Receive(callers_.back(), {});
  for (size_t i = 1; i < callers_.size(); ++i) EXPECT_TRUE(callers_[i].closed);
  EXPECT_FALSE(callers_[0].closed);
  Greet(1, 3);
  EXPECT_THAT(callers_[0].failure, HasSubstr("expects 3 processes"));
}

TEST_F(ServiceClockTest, HoldsOnlySoMuch) {
  Greet(0, 2);
  wire::Request request;
  request.mutable_offer()->set_value(std::string(kMaxEntryBytes, 'x'));
  for (int64_t held = 0; held < kMaxHeldBytes; held += kMaxEntryBytes) {
    service_.Receive(callers_[0], request);
  }
  EXPECT_THAT(callers_[0].failure, HasSubstr("hold more than"));
}

}  // namespace
}  // namespace tarry::mesh
