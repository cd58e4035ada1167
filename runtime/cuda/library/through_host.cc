#include "runtime/cuda/library/through_host.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/device/allocator.h"
#include "runtime/format/validate.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

absl::Status Run(const proto::Step& call, HostRoutine routine,
                 const Context& context, Pointers pointers) {
  ThreadPool one_thread(1);
  ASSIGN_OR_RETURN(const Thunk thunk, routine(call, one_thread));
  std::vector<int64_t> bytes;
  for (const auto* tensors : {&call.operands(), &call.results()}) {
    for (const proto::Operand& tensor : *tensors)
      bytes.push_back(SpannedBytes(tensor));
  }
  bytes.push_back(thunk.workspace_bytes);
  const auto host = std::make_shared<Allocator>("the host", HostMemory());
  std::vector<Buffer> buffers;
  std::vector<std::byte*> copies;
  for (const int64_t size : bytes) {
    ASSIGN_OR_RETURN(buffers.emplace_back(), host->Allocate(size));
    copies.push_back(buffers.back().get());
  }

  // The results are downloaded too, since some routines update them in place.
  const Driver& driver = context.driver();
  for (size_t i = 0; i < pointers.size(); ++i) {
    RETURN_IF_ERROR(driver.cuMemcpyDtoHAsync(
        copies[i], DevicePointer(pointers[i]), bytes[i], context.stream()));
  }
  RETURN_IF_ERROR(driver.cuStreamSynchronize(context.stream()));
  RETURN_IF_ERROR(
      thunk.run(std::span(copies).first(pointers.size()), copies.back()));
  for (size_t i = call.operands_size(); i < pointers.size(); ++i) {
    RETURN_IF_ERROR(driver.cuMemcpyHtoDAsync(
        DevicePointer(pointers[i]), copies[i], bytes[i], context.stream()));
  }
  return driver.cuStreamSynchronize(context.stream());
}

}  // namespace

Thunk ThroughHost(const proto::Step& call, HostRoutine routine,
                  std::shared_ptr<Context> context) {
  const auto run = [call, routine, context = std::move(context)](
                       Pointers pointers, std::byte*) {
    return Run(call, routine, *context, pointers);
  };
  return {.run = run, .capturable = false};
}

}  // namespace tarry::runtime::cuda
