// A list of calls that is captured once and recorded again at each replay, as
// `torch.cuda.CUDAGraph` needs.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_CAPTURED_GRAPH_H_
#define TARRY_FRONTEND_TORCH_DEVICE_CAPTURED_GRAPH_H_

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/api/api.h"

namespace tarry::pytorch {

// A replay reads and writes the storages that the capture named. The graph does
// not keep alive a storage that it overwrites before reading. Once the program
// has dropped such a storage, each replay uses a temporary in its place, which
// the compiler may fuse away.
class CapturedGraph {
 public:
  using Scalars = c10::SmallVector<tarry_scalar, 8>;

  struct Operand {
    const at::Tensor* tensor;
    tarry_view view;
  };

  // The graph that takes this thread's calls in place of tarry, or null.
  static CapturedGraph* Current() { return current; }

  // Raises CUDA's error during a capture. `action` is what cannot be replayed.
  static void Refuse(std::string_view action);

  // While it lives, this thread's calls go to tarry again.
  class Pause {
   public:
    Pause() : paused_(std::exchange(current, nullptr)) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { current = paused_; }

   private:
    CapturedGraph* paused_;
  };

  CapturedGraph() = default;
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph();

  void Begin();
  void End();

  // Adds a `tarry_record`. Each replay asks `scalars` anew.
  void AddCall(std::shared_ptr<tarry_function> function,
               c10::ArrayRef<Operand> inputs, std::function<Scalars()> scalars,
               c10::ArrayRef<Operand> outputs);
  // Adds any other work. It must hold the tensors that it uses.
  void AddAction(std::function<void()> action);

  void Replay() const;

 private:
  struct Slot {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    c10::Storage kept;  // Set if a replay needs the storage's earlier value.
    size_t bytes = 0;
    size_t last_step = 0;
  };
  struct View {
    size_t slot;
    tarry_dtype dtype;
    c10::DimVector sizes, strides;
    int64_t offset;
  };
  struct Call {
    std::shared_ptr<tarry_function> function;
    std::vector<View> inputs;
    std::function<Scalars()> scalars;
    std::vector<View> outputs;
  };

  View Use(const Operand& operand, bool is_output);

  static inline thread_local CapturedGraph* current = nullptr;

  std::vector<Slot> slots_;
  std::unordered_map<const c10::StorageImpl*, size_t> slot_of_;
  std::vector<std::variant<Call, std::function<void()>>> steps_;
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_CAPTURED_GRAPH_H_
