// Convolutions on the CPU, by oneDNN.

#include <array>
#include <cstdint>

#include "runtime/cpu/library/thin_convolution.h"
#include "runtime/cpu/library/unfolded_convolution.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

struct Layouts {
  Layout input;
  Layout filter;
  Layout output;
};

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

// `forward` guides the gradients' choice of layout, and is null for the output.
absl::StatusOr<PrimitiveDescriptor> Describe(
    const OneDnn& onednn, const Convolution& call, Convolution::Kind kind,
    const Layouts& layouts, const_dnnl_primitive_desc_t forward) {
  dnnl_dims_t strides = {}, gaps = {}, padding = {};
  for (int d = 0; d < call.spatial_rank(); ++d) {
    strides[d] = call.strides[d];
    gaps[d] = call.dilations[d] - 1;
    padding[d] = call.padding[d];
  }
  auto* input = layouts.input.get();
  auto* filter = layouts.filter.get();
  auto* output = layouts.output.get();
  return onednn.Describe(
      "plan a convolution", [&](auto* out, auto engine, auto attributes) {
        switch (kind) {
          case Convolution::kInput:
            return dnnl_convolution_backward_data_primitive_desc_create(
                out, engine, dnnl_convolution_direct, input, filter, output,
                strides, gaps, padding, padding, forward, attributes);
          case Convolution::kFilter:
            return dnnl_convolution_backward_weights_primitive_desc_create(
                out, engine, dnnl_convolution_direct, input, filter, nullptr,
                output, strides, gaps, padding, padding, forward, attributes);
          default:
            return dnnl_convolution_forward_primitive_desc_create(
                out, engine, dnnl_forward_training, dnnl_convolution_direct,
                input, filter, nullptr, output, strides, gaps, padding, padding,
                attributes);
        }
      });
}

absl::StatusOr<Thunk> PlanConvolution(OneDnn& onednn, const Convolution& call) {
  if (ShouldUnfold(call)) return PrepareUnfolded(onednn, call);
  if (IsThin(call, onednn.pool().threads())) {
    return PrepareThin(onednn.pool(), call);
  }
  const proto::DType dtype = call.dtype();
  const proto::Operand filter = GroupedFilter(call);
  Layouts given;
  ASSIGN_OR_RETURN(given.input, ChannelsLast(dtype, call.input));
  ASSIGN_OR_RETURN(given.output, ChannelsLast(dtype, call.output));
  ASSIGN_OR_RETURN(given.filter,
                   StridedLayout(dtype, filter.sizes(), filter.strides()));
  Layouts asked = given;
  ASSIGN_OR_RETURN(asked.filter,
                   TaggedLayout(dtype, filter.sizes(), dnnl_format_tag_any));

  ASSIGN_OR_RETURN(
      PrimitiveDescriptor descriptor,
      Describe(onednn, call, Convolution::kOutput, asked, nullptr));
  if (call.kind != Convolution::kOutput) {
    ASSIGN_OR_RETURN(
        descriptor, Describe(onednn, call, call.kind, asked, descriptor.get()));
  }

  const bool for_input = call.kind == Convolution::kInput;
  const bool for_filter = call.kind == Convolution::kFilter;
  const bool for_output = call.kind == Convolution::kOutput;
  const std::array<OneDnn::Argument, 3> arguments = {{
      {for_input ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, given.input, for_input},
      {for_filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, given.filter,
       for_filter},
      {for_output ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, given.output, for_output},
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
