// oneDNN primitives as thunks, on one device's thread pool.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_ONEDNN_H_
#define TARRY_RUNTIME_CPU_LIBRARY_ONEDNN_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "oneapi/dnnl/dnnl.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime::cpu {

using Layout = std::shared_ptr<dnnl_memory_desc>;
using PrimitiveDescriptor = std::shared_ptr<dnnl_primitive_desc>;

// Whether the processor has `isa`, and ONEDNN_MAX_CPU_ISA allows it.
bool HasIsa(dnnl_cpu_isa_t isa);

absl::Status ToStatus(dnnl_status_t status, std::string_view what);

absl::StatusOr<Layout> StridedLayout(proto::DType dtype,
                                     std::span<const int64_t> sizes,
                                     std::span<const int64_t> strides);
absl::StatusOr<Layout> TaggedLayout(proto::DType dtype,
                                    std::span<const int64_t> sizes,
                                    dnnl_format_tag_t tag);

// Not thread-safe. Only the thread that called `Start` may plan primitives.
class OneDnn final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  // An operand of a primitive, as it lies in memory.
  struct Argument {
    int role;  // Such as DNNL_ARG_SRC.
    Layout layout;
    bool written = false;
  };

  explicit OneDnn(ThreadPool& pool) : pool_(pool) {}

  absl::Status Start();
  ThreadPool& pool() const { return pool_; }

  // `create` is one of the library's dnnl_*_primitive_desc_create.
  absl::StatusOr<PrimitiveDescriptor> Describe(
      std::string_view what,
      absl::FunctionRef<dnnl_status_t(dnnl_primitive_desc_t*, dnnl_engine_t,
                                      const_dnnl_primitive_attr_t)>
          create) const;

  // The thunk takes a pointer for each argument. One that the primitive wants
  // in another layout is reordered through the workspace.
  absl::StatusOr<Thunk> Instantiate(const PrimitiveDescriptor& descriptor,
                                    std::span<const Argument> arguments) const;

  int get_num_threads() const override { return pool_.threads(); }
  bool get_in_parallel() const override { return pool_.forked(); }
  void parallel_for(int count,
                    const std::function<void(int, int)>& body) override;
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

 private:
  ThreadPool& pool_;
  std::shared_ptr<dnnl_engine> engine_;
  std::shared_ptr<dnnl_stream> stream_;
  std::shared_ptr<dnnl_primitive_attr> attributes_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_ONEDNN_H_
