#include "runtime/cpu/library/onednn.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "oneapi/dnnl/dnnl_debug.h"
#include "oneapi/dnnl/dnnl_threadpool.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// Takes ownership of what `create` makes.
template <typename T, typename Create>
absl::StatusOr<std::shared_ptr<T>> Own(dnnl_status_t (*destroy)(T*),
                                       std::string_view what, Create create) {
  T* handle = nullptr;
  RETURN_IF_ERROR(ToStatus(create(&handle), what));
  return std::shared_ptr<T>(handle, destroy);
}

dnnl_data_type_t DataType(proto::DType dtype) {
  if (dtype == proto::F16) return dnnl_f16;
  if (dtype == proto::BF16) return dnnl_bf16;
  return dtype == proto::F32 ? dnnl_f32 : dnnl_data_type_undef;
}

// Primitives that run one after another, over the caller's memory and a
// workspace.
class Sequence {
 public:
  Sequence(std::shared_ptr<dnnl_engine> engine, dnnl_stream_t stream)
      : engine_(std::move(engine)), stream_(stream) {}

  int64_t workspace_bytes() const { return workspace_bytes_; }

  absl::StatusOr<dnnl_memory_t> AddMemory(const_dnnl_memory_desc_t layout,
                                          int pointer, int64_t offset = 0) {
    ASSIGN_OR_RETURN(
        auto memory,
        Own(dnnl_memory_destroy, "create an operand", [&](auto* out) {
          return dnnl_memory_create(out, layout, engine_.get(),
                                    DNNL_MEMORY_NONE);
        }));
    memories_.push_back({std::move(memory), pointer, offset});
    return memories_.back().memory.get();
  }

  absl::StatusOr<dnnl_memory_t> AddTemporary(const_dnnl_memory_desc_t layout) {
    const int64_t offset = RoundUp(workspace_bytes_, 64);
    workspace_bytes_ =
        offset + static_cast<int64_t>(dnnl_memory_desc_get_size(layout));
    return AddMemory(layout, kWorkspace, offset);
  }

  absl::Status AddCall(const PrimitiveDescriptor& descriptor,
                       std::vector<dnnl_exec_arg_t> arguments) {
    const_dnnl_memory_desc_t scratchpad = dnnl_primitive_desc_query_md(
        descriptor.get(), dnnl_query_scratchpad_md, 0);
    if (dnnl_memory_desc_get_size(scratchpad) > 0) {
      ASSIGN_OR_RETURN(dnnl_memory_t memory, AddTemporary(scratchpad));
      arguments.push_back({DNNL_ARG_SCRATCHPAD, memory});
    }
    ASSIGN_OR_RETURN(
        auto primitive,
        Own(dnnl_primitive_destroy, "create a primitive", [&](auto* out) {
          return dnnl_primitive_create(out, descriptor.get());
        }));
    calls_.push_back({std::move(primitive), std::move(arguments)});
    return absl::OkStatus();
  }

  absl::Status Run(Pointers pointers, std::byte* workspace) const {
    for (const auto& [memory, pointer, offset] : memories_) {
      std::byte* base = pointer == kWorkspace ? workspace : pointers[pointer];
      RETURN_IF_ERROR(
          ToStatus(dnnl_memory_set_data_handle(memory.get(), base + offset),
                   "bind an operand"));
    }
    for (const auto& [primitive, arguments] : calls_) {
      RETURN_IF_ERROR(
          ToStatus(dnnl_primitive_execute(primitive.get(), stream_,
                                          static_cast<int>(arguments.size()),
                                          arguments.data()),
                   "run a primitive"));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kWorkspace = -1;

  struct Memory {
    std::shared_ptr<dnnl_memory> memory;
    int pointer;
    int64_t offset;
  };

  struct Call {
    std::shared_ptr<dnnl_primitive> primitive;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  const std::shared_ptr<dnnl_engine> engine_;
  dnnl_stream_t const stream_;
  std::vector<Memory> memories_;
  std::vector<Call> calls_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace

bool HasIsa(dnnl_cpu_isa_t isa) {
  return (dnnl_get_effective_cpu_isa() & isa) == isa;
}

absl::Status ToStatus(dnnl_status_t status, std::string_view what) {
  if (status == dnnl_success) return absl::OkStatus();
  return {
      status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                   : absl::StatusCode::kInternal,
      absl::StrCat("oneDNN could not ", what, ": ", dnnl_status2str(status))};
}

absl::StatusOr<Layout> StridedLayout(proto::DType dtype,
                                     std::span<const int64_t> sizes,
                                     std::span<const int64_t> strides) {
  return Own(dnnl_memory_desc_destroy, "describe an operand", [&](auto* out) {
    return dnnl_memory_desc_create_with_strides(
        out, static_cast<int>(sizes.size()), sizes.data(), DataType(dtype),
        strides.data());
  });
}

absl::StatusOr<Layout> TaggedLayout(proto::DType dtype,
                                    std::span<const int64_t> sizes,
                                    dnnl_format_tag_t tag) {
  return Own(dnnl_memory_desc_destroy, "describe an operand", [&](auto* out) {
    return dnnl_memory_desc_create_with_tag(out, static_cast<int>(sizes.size()),
                                            sizes.data(), DataType(dtype), tag);
  });
}

absl::Status OneDnn::Start() {
  // Primitives are planned for this many threads. The setting is per thread.
  RETURN_IF_ERROR(
      ToStatus(dnnl_threadpool_interop_set_max_concurrency(pool_.threads()),
               "set its thread count"));
  ASSIGN_OR_RETURN(engine_, Own(dnnl_engine_destroy, "start", [](auto* out) {
                     return dnnl_engine_create(out, dnnl_cpu, 0);
                   }));
  ASSIGN_OR_RETURN(stream_, Own(dnnl_stream_destroy, "start", [&](auto* out) {
                     return dnnl_threadpool_interop_stream_create(
                         out, engine_.get(),
                         static_cast<threadpool_iface*>(this));
                   }));
  ASSIGN_OR_RETURN(attributes_, Own(dnnl_primitive_attr_destroy, "start",
                                    dnnl_primitive_attr_create));
  return ToStatus(dnnl_primitive_attr_set_scratchpad_mode(
                      attributes_.get(), dnnl_scratchpad_mode_user),
                  "start");
}

absl::StatusOr<PrimitiveDescriptor> OneDnn::Describe(
    std::string_view what,
    absl::FunctionRef<dnnl_status_t(dnnl_primitive_desc_t*, dnnl_engine_t,
                                    const_dnnl_primitive_attr_t)>
        create) const {
  return Own(dnnl_primitive_desc_destroy, what, [&](auto* out) {
    return create(out, engine_.get(), attributes_.get());
  });
}

absl::StatusOr<Thunk> OneDnn::Instantiate(
    const PrimitiveDescriptor& descriptor,
    std::span<const Argument> arguments) const {
  auto sequence = std::make_shared<Sequence>(engine_, stream_.get());
  std::vector<dnnl_exec_arg_t> operands;
  std::vector<std::pair<PrimitiveDescriptor, std::vector<dnnl_exec_arg_t>>>
      afterwards;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const auto& [role, layout, written] = arguments[i];
    const_dnnl_memory_desc_t from = layout.get();
    const_dnnl_memory_desc_t to = dnnl_primitive_desc_query_md(
        descriptor.get(), dnnl_query_exec_arg_md, role);
    ASSIGN_OR_RETURN(dnnl_memory_t source, sequence->AddMemory(from, i));
    if (dnnl_memory_desc_equal(from, to) != 0) {
      operands.push_back({role, source});
      continue;
    }
    ASSIGN_OR_RETURN(dnnl_memory_t target, sequence->AddTemporary(to));
    operands.push_back({role, target});
    if (written) {
      std::swap(from, to);
      std::swap(source, target);
    }
    ASSIGN_OR_RETURN(PrimitiveDescriptor reorder,
                     Describe("plan a reorder",
                              [&](auto* out, auto engine, auto attributes) {
                                return dnnl_reorder_primitive_desc_create(
                                    out, from, engine, to, engine, attributes);
                              }));
    std::vector<dnnl_exec_arg_t> ends = {{DNNL_ARG_FROM, source},
                                         {DNNL_ARG_TO, target}};
    if (written) {
      afterwards.emplace_back(std::move(reorder), std::move(ends));
    } else {
      RETURN_IF_ERROR(sequence->AddCall(reorder, std::move(ends)));
    }
  }
  RETURN_IF_ERROR(sequence->AddCall(descriptor, std::move(operands)));
  for (auto& [reorder, ends] : afterwards) {
    RETURN_IF_ERROR(sequence->AddCall(reorder, std::move(ends)));
  }
  return Thunk{.run = std::bind_front(&Sequence::Run, sequence),
               .workspace_bytes = sequence->workspace_bytes()};
}

void OneDnn::parallel_for(int count,
                          const std::function<void(int, int)>& body) {
  pool_.Run(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(static_cast<int>(i), count);
  });
}

}  // namespace tarry::runtime::cpu
