#include "runtime/format/format1.h"

#include <cstdint>
#include <initializer_list>

#include "runtime/format/executable.h"
#include "support/routines.h"

namespace tarry::runtime {
namespace {

namespace format1 = proto::format1;

proto::Target Upgrade(const format1::Target& old) {
  proto::Target target;
  proto::Hardware& hardware = *target.mutable_hardware();
  hardware.set_kind(old.kind());
  hardware.set_architecture(old.architecture());
  hardware.set_core_count(old.core_count());
  hardware.set_memory_bytes(old.memory_bytes());
  proto::Topology& topology = *target.mutable_topology();
  topology.set_hosts(std::max(old.process_count(), 1));
  topology.set_devices_per_host(old.device_count());
  topology.set_host_index(old.process_index());
  target.mutable_options()->set_deterministic(old.deterministic());
  return target;
}

// A file has one host, so a split is along the device axis.
proto::Tensor Upgrade(const format1::Tensor& old) {
  return ToTensor(old.dtype(), old.sizes(),
                  {{Split(), Split{old.split_dim(), old.split_unit()}}});
}

// The last of `operands` is the result.
void SetCall(proto::Step& step, std::string_view routine, DType dtype,
             std::initializer_list<proto::Operand> operands) {
  step.mutable_call()->set_routine(routine);
  for (const proto::Operand& operand : operands) {
    const bool is_result = &operand == operands.end() - 1;
    (*(is_result ? step.add_results() : step.add_operands()) = operand)
        .set_dtype(dtype);
  }
}

void Upgrade(const format1::Matmul& old, proto::Step& step) {
  SetCall(step, kMatmul, old.dtype(), {old.lhs(), old.rhs(), old.result()});
  if (old.has_bias())
    (*step.add_operands() = old.bias()).set_dtype(old.dtype());
  if (old.wide_result()) step.mutable_results(0)->set_dtype(proto::F32);
  SetFlag(step, "allow_tf32", old.allow_tf32());
  step.mutable_call()->set_tunable(old.tunable());
}

void Upgrade(const format1::Convolution& old, proto::Step& step) {
  const proto::Operand &input = old.input(), &filter = old.filter(),
                       &output = old.output();
  if (old.kind() == format1::Convolution::INPUT) {
    SetCall(step, kConvolutionInputGradient, old.dtype(),
            {output, filter, input});
  } else if (old.kind() == format1::Convolution::FILTER) {
    SetCall(step, kConvolutionFilterGradient, old.dtype(),
            {input, output, filter});
  } else {
    SetCall(step, kConvolution, old.dtype(), {input, filter, output});
  }
  SetParameter(step, "strides", old.strides());
  SetParameter(step, "padding", old.padding());
  SetParameter(step, "dilations", old.dilations());
  SetParameter(step, "groups", {{old.groups()}});
  SetFlag(step, "allow_tf32", old.allow_tf32());
  step.mutable_call()->set_tunable(old.tunable());
}

void Upgrade(const format1::Attention& old, proto::Step& step) {
  step.mutable_call()->set_routine(old.gradients() ? kAttentionGradients
                                                   : kAttention);
  for (const auto& x : old.inputs())
    (*step.add_operands() = x).set_dtype(proto::F32);
  for (const auto& x : old.results())
    (*step.add_results() = x).set_dtype(proto::F32);
  SetFlag(step, "causal", old.causal());
}

void Upgrade(const format1::AllReduce& old, proto::Step& step) {
  proto::Collective& collective = *step.mutable_collective();
  collective.set_axes(kAllAxes.to_ulong());
  collective.set_combiner(old.combiner());
  collective.set_overlapped_steps(old.overlapped_steps());
  for (const auto& part : old.parts()) {
    *step.add_operands() =
        DenseOperand(old.dtype(), {{part.count()}}, part.from());
    *step.add_results() =
        DenseOperand(old.dtype(), {{part.count()}}, part.to());
  }
}

void Upgrade(const format1::AllGather& old, int device, int device_count,
             proto::Step& step) {
  const format1::Tensor& whole = old.tensor();
  proto::Collective& collective = *step.mutable_collective();
  collective.set_kind(proto::Collective::ALL_GATHER);
  collective.set_axes(kAllAxes.to_ulong());
  *collective.mutable_from() = ToProto({whole.split_dim(), whole.split_unit()});
  std::vector<int64_t> part(whole.sizes().begin(), whole.sizes().end());
  if (static_cast<size_t>(whole.split_dim()) < part.size() &&
      whole.split_unit() > 0) {
    int64_t& size = part[whole.split_dim()];
    size = ShardRange(size, whole.split_unit(), device, device_count).size;
  }
  *step.add_operands() = DenseOperand(whole.dtype(), part, old.from());
  *step.add_results() = DenseOperand(whole.dtype(), whole.sizes(), old.to());
}

proto::Program Upgrade(const format1::Program& old, int device,
                       int device_count) {
  proto::Program program;
  program.set_first_commit_step(old.first_commit_step());
  program.set_arena_bytes(old.arena_bytes());
  program.set_dot_flops(old.dot_flops());
  *program.mutable_donors() = old.donors();
  *program.mutable_checks() = old.checks();
  for (const format1::Step& from : old.steps()) {
    proto::Step& step = *program.add_steps();
    if (from.has_launch()) *step.mutable_launch() = from.launch();
    if (from.has_copy()) *step.mutable_copy() = from.copy();
    if (from.has_matmul()) Upgrade(from.matmul(), step);
    if (from.has_convolution()) Upgrade(from.convolution(), step);
    if (from.has_attention()) Upgrade(from.attention(), step);
    if (from.has_all_reduce()) Upgrade(from.all_reduce(), step);
    if (from.has_all_gather())
      Upgrade(from.all_gather(), device, device_count, step);
    step.set_label(from.label());
    step.set_result_types(from.results());
    step.set_bytes(from.bytes());
    step.set_operations(from.operations());
    *step.mutable_origins() = from.origins();
  }
  return program;
}

}  // namespace

proto::Model Upgrade(const format1::Model& old) {
  proto::Model model;
  *model.mutable_inputs() = old.inputs();
  *model.mutable_outputs() = old.outputs();
  *model.mutable_weights() = old.weights();
  *model.mutable_variables() = old.variables();
  *model.mutable_notes() = old.notes();
  model.set_structure(old.structure());

  const format1::Executable& from = old.executable();
  proto::Executable& to = *model.mutable_executable();
  *to.mutable_target() = Upgrade(from.target());
  *to.mutable_kernels() = from.kernels();
  to.set_scalar_count(from.scalar_count());
  for (const auto& tensor : from.parameters())
    *to.add_parameters() = Upgrade(tensor);
  for (const auto& tensor : from.results()) *to.add_results() = Upgrade(tensor);
  for (const format1::Program& program : from.programs()) {
    const int device = to.programs_size();
    *to.add_programs() = Upgrade(program, device, from.programs_size());
  }
  return model;
}

}  // namespace tarry::runtime
