// Chooses among several ways to run a step, by timing them.

#ifndef TARRY_RUNTIME_CUDA_TUNER_H_
#define TARRY_RUNTIME_CUDA_TUNER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/cuda/choices.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace tarry::runtime::cuda {

struct Candidate {
  std::string name;  // The same in every process.
  Routine routine;
};

// Each method takes candidates with the likeliest first, and a key that tells
// the step from all others.
class Tuner {
 public:
  // `has_peers` says that other devices may wait for this one in a collective.
  Tuner(std::shared_ptr<Context> context, bool enabled, bool has_peers)
      : context_(std::move(context)),
        enabled_(enabled),
        has_peers_(has_peers) {}

  struct LibraryCall {
    // As in `Pointers`.
    std::vector<std::pair<const proto::Operand*, proto::DType>> operands;
    double flops;
    bool tunable;
  };
  // Algorithms round differently, so they are timed now, on memory of their
  // own, and the execution sees only the winner.
  Routine ChooseAlgorithm(const std::string& key,
                          std::vector<Candidate> candidates,
                          const LibraryCall& call);

  // Launch shapes all give the same bits, so the first real launches take
  // turns with them. Nothing runs twice, whatever it overwrites.
  Routine ChooseShape(const std::string& key,
                      std::vector<Candidate> candidates);

 private:
  class Contest;

  std::optional<size_t> Recall(const std::string& key,
                               std::span<const Candidate> candidates) const;
  // Keeps and gives the winner, by each candidate's nanoseconds.
  size_t Decide(const std::string& key, std::span<const Candidate> candidates,
                std::span<const int64_t> times) const;
  // Runs each candidate on zeros: once, and then `repeats` times by the clock.
  absl::StatusOr<std::vector<int64_t>> Rehearse(
      std::span<const Candidate> candidates, const LibraryCall& call,
      int repeats) const;

  const std::shared_ptr<Context> context_;
  const bool enabled_;
  const bool has_peers_;
  const Choices choices_;
  // Equal launches pool their trials.
  absl::flat_hash_map<std::string, std::weak_ptr<Contest>> contests_;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_TUNER_H_
