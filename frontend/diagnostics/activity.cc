#include "frontend/diagnostics/activity.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "frontend/record/types.h"
#include "support/packed_convolution.h"
#include "support/routines.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

using Texts = std::vector<std::string_view>;

void AddOnce(std::string_view text, Texts& texts) {
  if (!text.empty() && !absl::c_contains(texts, text)) texts.push_back(text);
}

// A dimension that is broadcast takes no memory.
int64_t ElementsOf(const proto::Operand& operand) {
  int64_t count = 1;
  for (int d = 0; d < operand.sizes_size(); ++d) {
    if (operand.strides(d) != 0) count *= operand.sizes(d);
  }
  return count;
}

std::string SizesOf(const proto::Operand& operand) {
  return absl::StrCat("[", absl::StrJoin(operand.sizes(), ", "), "]");
}

// Such as "input gradient of f32[8, 3, 9, 9] * [4, 3, 3, 3]". A routine without
// a formula here shows its first operand.
std::string DescribeCall(const proto::Step& call) {
  const std::string_view routine = call.call().routine(),
                         family = FamilyOf(routine);
  const std::string dtype = NameOf(call.operands(0).dtype());
  if (routine == kMatmul)
    return absl::StrCat(DescribeType(call.operands(0)), " x ",
                        DescribeType(call.operands(1)).substr(dtype.size()));
  if (routine == kPackedMatmul) {
    const auto& lhs = call.operands(0).sizes();
    return absl::StrCat(DescribeType(call.operands(0)), " x packed [",
                        *lhs.rbegin(), ", ", *call.results(0).sizes().rbegin(),
                        "]");
  }
  const std::string start =
      routine == family
          ? dtype
          : absl::StrCat(absl::StrReplaceAll(routine.substr(family.size() + 1),
                                             {{"_", " "}}),
                         " of ", dtype);
  if (family == kConvolution && routine != kPackFilter) {
    const Ints strides = ParameterOf(call, "strides");
    const std::string filter =
        routine == kPackedConvolution
            ? absl::StrCat("[",
                           absl::StrJoin(ParameterOf(call, "filter"), ", "),
                           HasFlag(call, "winograd") ? "] by Winograd" : "]")
            : SizesOf(routine == kConvolutionFilterGradient ? call.results(0)
                                                            : call.operands(1));
    return absl::StrCat(
        start,
        SizesOf(routine == kConvolutionInputGradient ? call.results(0)
                                                     : call.operands(0)),
        " * ", filter,
        Product(strides) > 1 ? " stride " + absl::StrJoin(strides, "x") : "");
  }
  return absl::StrCat(
      start, SizesOf(call.operands(0)),
      family == kAttention
          ? " over " + Counted(call.operands(kAttentionKey).sizes(1), "key")
          : "");
}

Activity Describe(const proto::Step& step,
                  const proto::Executable& executable) {
  if (step.has_launch()) {
    return {.kind = "kernel",
            .shapes = step.result_types(),
            .kernel = executable.kernels(step.launch().kernel()).name(),
            .bytes = step.bytes(),
            .operations = step.operations()};
  }
  if (step.has_copy())
    return {.kind = "copy", .name = "copy", .bytes = 2 * step.copy().bytes()};
  const auto bytes_of = [](const auto& operands) {
    int64_t bytes = 0;
    for (const proto::Operand& operand : operands)
      bytes += ElementsOf(operand) * BytesOf(operand.dtype());
    return bytes;
  };
  const int64_t read = bytes_of(step.operands()),
                written = bytes_of(step.results());
  if (step.has_call()) {
    return {.kind = std::string(FamilyOf(step.call().routine())),
            .shapes = DescribeCall(step),
            .bytes = read + written,
            .operations = step.operations()};
  }
  const DType dtype = step.results(0).dtype();
  return {.kind = "collective",
          .name = std::string(KindOf(step)),
          .shapes =
              step.collective().kind() == proto::Collective::ALL_REDUCE
                  ? absl::StrCat(ToString({dtype, {written / BytesOf(dtype)}}),
                                 " in ", Counted(step.results_size(), "part"))
                  : DescribeType(step.results(0)),
          .bytes = std::max(read, written)};
}

const proto::Program& ProgramOf(const proto::Executable& executable,
                                int device) {
  return executable.programs(executable.programs_size() == 1 ? 0 : device);
}

// All the steps of a derivation as one activity.
Activity DescribeDerivation(const proto::Executable& derivation) {
  Activity activity = {.kind = "hoisted",
                       .shapes = ToString(Type::Of(derivation.results(0)))};
  Texts labels;
  for (const proto::Step& step : derivation.programs(0).steps()) {
    AddOnce(step.label(), labels);
    activity.bytes += step.bytes();
    activity.operations += step.operations();
  }
  activity.name = labels.empty() ? activity.kind : absl::StrJoin(labels, " + ");
  return activity;
}

}  // namespace

const proto::Step* StepOf(const runtime::Lap& lap,
                          const proto::Executable& executable, int device) {
  if (lap.step < 0 || lap.kind == runtime::Lap::Kind::kDerive) return nullptr;
  return &ProgramOf(executable, device).steps(lap.step);
}

Activity ActivityOf(const runtime::Lap& lap,
                    const proto::Executable& executable, int device,
                    std::span<const Caller> callers) {
  using enum runtime::Lap::Kind;
  if (lap.kind == kBind) return {"overhead", "load, upload and allocate"};
  if (lap.kind == kVote) return {"overhead", "agree with the other devices"};
  if (lap.kind == kDerive) {
    return DescribeDerivation(executable.derivations(
        ProgramOf(executable, device).derived(lap.step).derivation()));
  }
  const proto::Step& step = *StepOf(lap, executable, device);
  Activity activity = Describe(step, executable);
  Texts names, lines;
  for (const int32_t origin : step.origins()) {
    if (origin < 0 || origin >= std::ssize(callers)) continue;
    AddOnce(ShortOpName(callers[origin].name), names);
    AddOnce(callers[origin].source_line, lines);
  }
  if (activity.name.empty()) activity.name = absl::StrJoin(names, " + ");
  if (activity.name.empty()) activity.name = step.label();
  if (activity.name.empty()) activity.name = activity.kind;
  activity.source = absl::StrJoin(lines, "; ");
  if (lap.kind == kJoin) {
    activity.name.insert(0, "wait for ");
    activity.bytes = 0;
  }
  return activity;
}

}  // namespace tarry::frontend
