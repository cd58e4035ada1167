// Decides when a graph whose sizes keep changing runs padded, and to what.
//
// The third of three graphs that differ only by similar sizes is padded to
// bounds that cover all three, with as much room to grow as costs little. Later
// graphs use those bounds while the padding wastes less than fusion saves.
// Like `OptimizePolicy`, it reads no clock.

#ifndef TARRY_FRONTEND_COMPILE_PADDING_POLICY_H_
#define TARRY_FRONTEND_COMPILE_PADDING_POLICY_H_

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "frontend/record/graph.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

// Replicates those arguments of a padded graph that are split and need padding.
// That waits for the queue.
absl::Status JoinPaddedArguments(runtime::Client& client, const Graph& padded);

class PaddingPolicy {
 public:
  struct Choice {
    Graph graph;
    bool repeats = false;  // Whether the very same sizes have run before.
  };

  PaddingPolicy();
  ~PaddingPolicy();

  // Nothing if `graph` is to run as it is. `is_optimized` says whether it has
  // been optimised for its exact sizes.
  std::optional<Choice> Choose(const Graph& graph,
                               absl::FunctionRef<bool()> is_optimized);
  // The padding of `padded` cannot run, and is not chosen again.
  void Forbid(const Graph& padded);

 private:
  class Families;
  const std::unique_ptr<Families> families_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_PADDING_POLICY_H_
