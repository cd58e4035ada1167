// Chooses among several ways to run a step, by timing them.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_TUNER_H_
#define TARRY_RUNTIME_CUDA_DRIVER_TUNER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/tuning_cache.h"
#include "runtime/device/thunk.h"
#include "support/lru_cache.h"

namespace tarry::runtime::cuda {

struct Candidate {
  std::string name;  // The same in every process.
  Thunk thunk;
};

// A candidate that is prepared only if it is to be timed or used.
struct LazyCandidate {
  std::string name;
  std::function<absl::StatusOr<Thunk>()> prepare;
};

// Each method takes candidates, the most promising first, and a key that
// uniquely identifies the step.
class Tuner {
 public:
  // `has_peers` says that other devices may wait for this one in a collective.
  Tuner(std::shared_ptr<Context> context, bool enabled, bool has_peers)
      : context_(std::move(context)),
        enabled_(enabled),
        has_peers_(has_peers) {}

  bool has_peers() const { return has_peers_; }

  struct LibraryCall {
    std::vector<const proto::Operand*> operands;  // As in `Pointers`.
    double flops;
    bool tunable;
  };
  // Algorithms round differently, so they are timed now on scratch memory, and
  // the execution only ever runs the fastest.
  Thunk ChooseAlgorithm(const std::string& key,
                        std::vector<Candidate> candidates,
                        const LibraryCall& call);
  // The same, but it passes over candidates that the library refuses to
  // prepare. It returns the last refusal if that leaves none.
  absl::StatusOr<Thunk> ChooseLazily(const std::string& key,
                                     std::vector<LazyCandidate> candidates,
                                     const LibraryCall& call);

  // Launch shapes all give the same bits, so the first real launches try each
  // in turn. No launch is repeated, so kernels may overwrite their inputs.
  // Steps with one key must have candidates of the same names.
  Thunk ChooseShape(const std::string& key, std::vector<Candidate> candidates);

 private:
  class ShapeTrials;

  // The index of the candidate that has won before, if any.
  std::optional<size_t> Recall(const std::string& key,
                               std::span<const std::string> names) const;
  // Picks the fastest candidate by `times`, caches it, and returns its index.
  size_t Decide(const std::string& key, std::span<const std::string> names,
                std::span<const int64_t> times) const;
  // Runs each candidate on zeros: once to warm up, then `repeats` times timed.
  absl::StatusOr<std::vector<int64_t>> Benchmark(
      std::span<const Candidate> candidates, const LibraryCall& call,
      int repeats) const;

  const std::shared_ptr<Context> context_;
  const bool enabled_;
  const bool has_peers_;
  const TuningCache cache_;
  LruCache<std::string, std::weak_ptr<ShapeTrials>> trials_by_key_{4096};
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_DRIVER_TUNER_H_
