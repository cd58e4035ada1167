// The processes that must choose the same plan for a graph, and split the same
// arrays.

#ifndef TARRY_FRONTEND_COMPILE_PEERS_H_
#define TARRY_FRONTEND_COMPILE_PEERS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/compile/budget.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

// What one process has to offer, or what suits them all.
struct Terms {
  uint64_t plan = 0;  // Its id. 0 if there is none, or they differ.
  int64_t peak_bytes = 0, workspace_bytes = 0;  // Of that plan.
  bool optimized = false;
  bool failed = false;  // Whether it cannot do what was asked, such as compile.
  Room room;
};

// All processes call the same methods in the same order. The defaults are those
// of a process that is alone.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual absl::StatusOr<Terms> Agree(const Terms& own) { return own; }
  // Those of `keys` that every process has.
  virtual absl::StatusOr<std::vector<uint64_t>> Intersect(
      std::vector<uint64_t> keys) {
    return keys;
  }
  // Drops the arrays that are kept only in case another process asks for them.
  // Returns whether any process may have done so.
  virtual bool DropSpareArrays() { return false; }
  // `key` is as in `SplittableArrays`.
  virtual absl::Status Reshard(runtime::Client& client, uint64_t /*key*/,
                               const std::shared_ptr<runtime::Array>& array,
                               const Sharding& sharding) {
    return client.Reshard(array, sharding);
  }
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_PEERS_H_
