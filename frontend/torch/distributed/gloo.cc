// PyTorch's Gloo as the network between tarry's CPU processes.

#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <chrono>
#include <exception>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <vector>

#include "frontend/api/api.h"

namespace tarry::pytorch {
namespace {

// A peer may be slow for any time. The mesh service says when one is lost.
constexpr std::chrono::hours kNoTimeout(24 * 365);

// Never destroyed, since the destructor would wait for abandoned collectives.
c10d::Backend* gloo = nullptr;

template <typename Start>
void Launch(tarry_callback done, void* context, Start start) {
  try {
    start()->getFuture()->addCallback(
        [done, context](c10::ivalue::Future& future) {
          done(context, future.hasError()
                            ? future.tryRetrieveErrorMessage().c_str()
                            : nullptr);
        },
        /*uses_future=*/false);
  } catch (const std::exception& error) {
    done(context, error.what());
  }
}

void Sum(void* data, int64_t count, tarry_dtype dtype, tarry_callback done,
         void* context) {
  const c10::ScalarType type = dtype == TARRY_F32   ? c10::kFloat
                               : dtype == TARRY_F64 ? c10::kDouble
                               : dtype == TARRY_I32 ? c10::kInt
                                                    : c10::kLong;
  Launch(done, context, [&] {
    std::vector<at::Tensor> tensors = {at::from_blob(data, {count}, type)};
    c10d::AllreduceOptions options;
    options.timeout = kNoTimeout;
    return gloo->allreduce(tensors, options);
  });
}

void Gather(void* slots, int64_t bytes, tarry_callback done, void* context) {
  Launch(done, context, [&] {
    at::Tensor all =
        at::from_blob(slots, {gloo->getSize() * bytes}, c10::kByte);
    at::Tensor own =
        at::from_blob(static_cast<char*>(slots) + gloo->getRank() * bytes,
                      {bytes}, c10::kByte);
    c10d::AllgatherOptions options;
    options.timeout = kNoTimeout;
    return gloo->_allgather_base(all, own, options);
  });
}

void AllToAll(const void* from, void* to, int64_t bytes, tarry_callback done,
              void* context) {
  Launch(done, context, [&] {
    at::Tensor sent = at::from_blob(const_cast<void*>(from),
                                    {gloo->getSize() * bytes}, c10::kByte);
    at::Tensor received = at::from_blob(to, sent.sizes(), c10::kByte);
    std::vector<int64_t> evenly;
    c10d::AllToAllOptions options;
    options.timeout = kNoTimeout;
    return gloo->alltoall_base(received, sent, evenly, evenly, options);
  });
}

void UseGloo(const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
  gloo = group->getBackend(c10::kCPU).release();
  static constexpr tarry_network kNetwork = {Sum, Gather};
  tarry_mesh_set_network(&kNetwork);
  tarry_mesh_set_all_to_all(AllToAll);
}

TORCH_LIBRARY_FRAGMENT(tarry, library) { library.def("use_gloo", UseGloo); }

}  // namespace
}  // namespace tarry::pytorch
