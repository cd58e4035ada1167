#include "runtime/cpu/convolution/primitive.h"

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/strings/match.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

absl::StatusOr<Layout> ChannelsLast(proto::DType dtype,
                                    const proto::Operand& operand) {
  constexpr dnnl_format_tag_t kTags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  return TaggedLayout(dtype, operand.sizes(), kTags[operand.sizes_size() - 3]);
}

// oneDNN gives groups a dimension of their own.
proto::Operand GroupedFilter(const Convolution& call) {
  if (call.groups == 1) return call.filter;
  const int64_t features = call.filter.sizes(0) / call.groups;
  proto::Operand filter;
  filter.add_sizes(call.groups);
  filter.add_strides(features * call.filter.strides(0));
  filter.MergeFrom(call.filter);
  filter.set_sizes(1, features);
  return filter;
}

absl::StatusOr<PrimitiveDescriptor> Describe(const OneDnn& onednn,
                                             const Convolution& call,
                                             const_dnnl_memory_desc_t input,
                                             const_dnnl_memory_desc_t filter,
                                             const_dnnl_memory_desc_t output) {
  dnnl_dims_t strides = {}, gaps = {}, padding = {};
  for (int d = 0; d < call.spatial_rank(); ++d) {
    strides[d] = call.strides[d];
    gaps[d] = call.dilations[d] - 1;
    padding[d] = call.padding[d];
  }
  constexpr std::string_view kWhat = "plan a convolution";
  ASSIGN_OR_RETURN(
      PrimitiveDescriptor forward,
      onednn.Describe(kWhat, [&](auto* out, auto engine, auto attributes) {
        return dnnl_convolution_forward_primitive_desc_create(
            out, engine, dnnl_forward_training, dnnl_convolution_direct, input,
            filter, nullptr, output, strides, gaps, padding, padding,
            attributes);
      }));
  if (call.kind == Convolution::kOutput) return forward;
  // The forward convolution guides a gradient's choice of layout.
  return onednn.Describe(kWhat, [&](auto* out, auto engine, auto attributes) {
    if (call.kind == Convolution::kInput) {
      return dnnl_convolution_backward_data_primitive_desc_create(
          out, engine, dnnl_convolution_direct, input, filter, output, strides,
          gaps, padding, padding, forward.get(), attributes);
    }
    return dnnl_convolution_backward_weights_primitive_desc_create(
        out, engine, dnnl_convolution_direct, input, filter, nullptr, output,
        strides, gaps, padding, padding, forward.get(), attributes);
  });
}

// oneDNN's last resorts are plain loops, and matmuls of a whole image's
// patches.
bool IsOptimized(const PrimitiveDescriptor& descriptor) {
  const char* name = "";
  dnnl_primitive_desc_query(descriptor.get(), dnnl_query_impl_info_str, 0,
                            static_cast<void*>(&name));
  return !absl::StartsWith(name, "ref") && !absl::StrContains(name, "gemm:");
}

}  // namespace

absl::StatusOr<ConvolutionPrimitive> ConvolutionPrimitive::Plan(
    const OneDnn& onednn, const Convolution& call) {
  const proto::DType dtype = call.dtype();
  const proto::Operand grouped = GroupedFilter(call);
  ASSIGN_OR_RETURN(const Layout input, ChannelsLast(dtype, call.input));
  ASSIGN_OR_RETURN(const Layout output, ChannelsLast(dtype, call.output));
  ASSIGN_OR_RETURN(const Layout filter,
                   StridedLayout(dtype, grouped.sizes(), grouped.strides()));
  const bool for_input = call.kind == Convolution::kInput;
  const bool for_filter = call.kind == Convolution::kFilter;
  const bool for_output = call.kind == Convolution::kOutput;
  ConvolutionPrimitive primitive = {
      .arguments = {{
          {for_input ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, input, for_input},
          {for_filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, filter,
           for_filter},
          {for_output ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, output, for_output},
      }}};

  // oneDNN chooses such a layout, and `Instantiate` reorders a tensor to match.
  const auto any = [&](const proto::Operand& tensor) {
    return TaggedLayout(dtype, tensor.sizes(), dnnl_format_tag_any);
  };
  ASSIGN_OR_RETURN(const Layout any_filter, any(grouped));
  ASSIGN_OR_RETURN(
      primitive.descriptor,
      Describe(onednn, call, input.get(), any_filter.get(), output.get()));
  primitive.is_fast = IsOptimized(primitive.descriptor);
  if (primitive.is_fast) return primitive;

  // It may have an optimised kernel for blocks of channels.
  ASSIGN_OR_RETURN(const Layout any_input, any(call.input));
  ASSIGN_OR_RETURN(const Layout any_output, any(call.output));
  const absl::StatusOr<PrimitiveDescriptor> blocked = Describe(
      onednn, call, any_input.get(), any_filter.get(), any_output.get());
  if (blocked.ok() && IsOptimized(*blocked)) primitive.descriptor = *blocked;
  return primitive;
}

}  // namespace tarry::runtime::cpu
