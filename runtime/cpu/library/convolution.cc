// Convolutions on the CPU, by oneDNN.

#include <array>
#include <cstdint>
#include <string_view>

#include "runtime/cpu/library/thin_convolution.h"
#include "runtime/cpu/library/unfolded_convolution.h"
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

absl::StatusOr<Thunk> PlanConvolution(OneDnn& onednn, const Convolution& call) {
  if (ShouldUnfold(call)) return PrepareUnfolded(onednn, call);
  if (IsThin(call, onednn.pool().threads())) {
    return PrepareThin(onednn.pool(), call);
  }
  const proto::DType dtype = call.dtype();
  const proto::Operand grouped = GroupedFilter(call);
  ASSIGN_OR_RETURN(const Layout input, ChannelsLast(dtype, call.input));
  ASSIGN_OR_RETURN(const Layout output, ChannelsLast(dtype, call.output));
  ASSIGN_OR_RETURN(const Layout filter,
                   StridedLayout(dtype, grouped.sizes(), grouped.strides()));
  // oneDNN chooses the filter's layout, and `Instantiate` reorders it to match.
  ASSIGN_OR_RETURN(const Layout any_filter,
                   TaggedLayout(dtype, grouped.sizes(), dnnl_format_tag_any));
  ASSIGN_OR_RETURN(
      const PrimitiveDescriptor descriptor,
      Describe(onednn, call, input.get(), any_filter.get(), output.get()));

  const bool for_input = call.kind == Convolution::kInput;
  const bool for_filter = call.kind == Convolution::kFilter;
  const bool for_output = call.kind == Convolution::kOutput;
  const std::array<OneDnn::Argument, 3> arguments = {{
      {for_input ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, input, for_input},
      {for_filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, filter,
       for_filter},
      {for_output ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, output, for_output},
  }};
  return onednn.Instantiate(descriptor, arguments);
}

}  // namespace

absl::StatusOr<Thunk> PrepareConvolution(const proto::Step& call,
                                         OneDnn& onednn) {
  ASSIGN_OR_RETURN(const Convolution convolution, Convolution::Parse(call));
  ASSIGN_OR_RETURN(Thunk thunk, PlanConvolution(onednn, convolution));
  return convolution.InCallOrder(std::move(thunk));
}

}  // namespace tarry::runtime::cpu
