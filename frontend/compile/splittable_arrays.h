// The large arrays of which several devices hold the same elements. When memory
// runs short they are split, even if no graph is using them: a frozen teacher,
// say, or the weights' moving average.

#ifndef TARRY_FRONTEND_COMPILE_SPLITTABLE_ARRAYS_H_
#define TARRY_FRONTEND_COMPILE_SPLITTABLE_ARRAYS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "frontend/compile/peers.h"
#include "frontend/compile/settings.h"
#include "frontend/record/graph.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

// Whether tarry may divide the array of `value` further among `mesh`.
bool IsSplittable(const Value& value, const DeviceMesh& mesh);

class SplittableArrays {
 public:
  SplittableArrays(runtime::Client& client, const Settings& settings);

  // Takes note of the arguments and results of an execution on all devices.
  void Note(const Graph& graph,
            std::span<const std::shared_ptr<runtime::Array>> results);

  struct Need {
    int64_t least_bytes = 0;  // If less can be freed, nothing is split.
    // If splitting within each host frees this much, each process keeps all of
    // every array.
    int64_t enough_bytes = 0;
  };
  // Splits all but `spared`, each along its first dimension that is long
  // enough. Returns whether it did. No job may be running.
  absl::StatusOr<bool> Split(Need need, std::span<Value* const> spared,
                             Peers& peers);

  // How much must be freed before the devices can take an upload.
  int64_t LackFor(int64_t upload_bytes) const;
  // The most that `Split` could free.
  int64_t FreeableBytes() const;

 private:
  struct Entry {
    std::weak_ptr<runtime::Array> array;
    // Names its value: in a mesh by the value's hash, and otherwise by address.
    uint64_t key = 0;
  };

  void Note(const Value& value, const std::shared_ptr<runtime::Array>& array);

  runtime::Client& client_;
  const DeviceMesh mesh_;
  const bool is_enabled_;
  const int64_t least_bytes_;  // Of an array that is worth splitting.
  absl::flat_hash_map<const runtime::Array*, Entry> entries_;
  size_t size_to_prune_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_SPLITTABLE_ARRAYS_H_
