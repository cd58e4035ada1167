// How the tensors of a process group travel. All of its collectives are made of
// a reduction or a gather.

#ifndef TARRY_FRONTEND_TORCH_EXCHANGE_H_
#define TARRY_FRONTEND_TORCH_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "frontend/api.h"

namespace tarry::pytorch {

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

  c10::intrusive_ptr<c10d::Work> Send(const at::Tensor& tensor, int to,
                                      int tag) const;
  // `from` is -1 for any rank.
  c10::intrusive_ptr<c10d::Work> Receive(const at::Tensor& tensor, int from,
                                         int tag) const;

 private:
  at::Tensor RunOnHost(const std::string& name, tarry_collective kind,
                       const at::Tensor& input) const;
  at::Tensor GatherOnHost(const std::string& name,
                          const at::Tensor& input) const;
  void RequireSameCall(const std::string& call) const;

  c10::intrusive_ptr<c10d::Backend> gloo_;
  int size_;
  bool recorded_;
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_EXCHANGE_H_
