// The transport of a process group. Each of the group's collectives is built
// from an all-reduce, a reduce-scatter, an all-gather or an all-to-all.

#ifndef TARRY_FRONTEND_TORCH_DISTRIBUTED_EXCHANGE_H_
#define TARRY_FRONTEND_TORCH_DISTRIBUTED_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "frontend/api/api.h"

namespace tarry::pytorch {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// The reduce-scatter that combines as the all-reduce `kind` does.
constexpr tarry_collective Scattered(tarry_collective kind) {
  return static_cast<tarry_collective>(kind - TARRY_SUM + TARRY_SCATTERED_SUM);
}

class Exchange {
 public:
  // A group of all the mesh's ranks is `recorded` into the graph. Any other
  // goes through the host and `gloo`, as all messages between two ranks do.
  Exchange(c10::intrusive_ptr<c10d::Backend> gloo, int size, bool recorded)
      : gloo_(std::move(gloo)), size_(size), recorded_(recorded) {}

  // As `tarry_record_collective`, for a tensor of any size, on the device or
  // the CPU. The result lies where `input` does, and may share its memory.
  at::Tensor Run(const std::string& name, tarry_collective kind,
                 const at::Tensor& input) const;

  WorkPtr Send(const at::Tensor& tensor, int to, int tag) const;
  // `from` is -1 for any rank.
  WorkPtr Receive(const at::Tensor& tensor, int from, int tag) const;

 private:
  at::Tensor RunOnHost(const std::string& name, tarry_collective kind,
                       const at::Tensor& input) const;
  at::Tensor GatherOnHost(const std::string& name,
                          const at::Tensor& input) const;
  at::Tensor AllToAllOnHost(const std::string& name,
                            const at::Tensor& input) const;
  void RequireSameCall(const std::string& call) const;

  c10::intrusive_ptr<c10d::Backend> gloo_;
  int size_;
  bool recorded_;
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DISTRIBUTED_EXCHANGE_H_
