#include "frontend/activity.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frontend/types.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

using Texts = std::vector<std::string_view>;

void AddOnce(std::string_view text, Texts& texts) {
  if (!text.empty() && !absl::c_contains(texts, text)) texts.push_back(text);
}

Type TypeOf(DType dtype, const auto& sizes) {
  return {dtype, {sizes.begin(), sizes.end()}};
}

// A dimension that is broadcast takes no memory.
int64_t ElementsOf(const proto::Operand& operand) {
  int64_t count = 1;
  for (int d = 0; d < operand.sizes_size(); ++d) {
    if (operand.strides(d) != 0) count *= operand.sizes(d);
  }
  return count;
}

// Such as "[8, 64, 32]", and then "T" if its columns are contiguous.
std::string Matrices(const proto::Operand& operand) {
  const auto& sizes = operand.sizes();
  const auto first = sizes.begin() + (sizes[0] == 1 ? 1 : 0);
  return absl::StrCat("[", absl::StrJoin(first, sizes.end(), ", "), "]",
                      operand.strides(2) == 1 ? "" : "T");
}

Activity Describe(const proto::Matmul& call) {
  const proto::Operand &lhs = call.lhs(), &rhs = call.rhs();
  const int64_t results = ElementsOf(call.result());
  const int64_t bias = call.has_bias() ? ElementsOf(call.bias()) : 0;
  return {
      .kind = "matmul",
      .shapes =
          absl::StrCat(absl::AsciiStrToLower(proto::DType_Name(call.dtype())),
                       Matrices(lhs), " x ", Matrices(rhs)),
      .bytes =
          WidthOf(call.dtype()) * (ElementsOf(lhs) + ElementsOf(rhs) + bias) +
          WidthOf(call.wide_result() ? proto::F32 : call.dtype()) * results,
      .operations = 2 * results * lhs.sizes(2)};
}

Activity Describe(const proto::Convolution& call) {
  constexpr std::array<std::string_view, 3> kGives = {"", "input gradient of ",
                                                      "filter gradient of "};
  const proto::Operand &input = call.input(), &filter = call.filter();
  const int64_t outputs = ElementsOf(call.output());
  const bool strided = std::ranges::any_of(
      call.strides(), [](int64_t stride) { return stride > 1; });
  return {
      .kind = "convolution",
      .shapes = absl::StrCat(
          kGives[call.kind()], ToString(TypeOf(call.dtype(), input.sizes())),
          " * [", absl::StrJoin(filter.sizes(), ", "), "]",
          strided ? " stride " + absl::StrJoin(call.strides(), "x") : ""),
      .bytes = WidthOf(call.dtype()) *
               (ElementsOf(input) + ElementsOf(filter) + outputs),
      .operations = 2 * outputs * (ElementsOf(filter) / filter.sizes(0))};
}

Activity Describe(const proto::Attention& call) {
  const proto::Operand &query = call.inputs(0), &key = call.inputs(1);
  // The scores of a causal one are a triangle.
  const int64_t products = call.gradients() ? 5 : 2;
  return {.kind = "attention",
          .shapes = absl::StrCat(call.gradients() ? "gradients of " : "",
                                 ToString(TypeOf(proto::F32, query.sizes())),
                                 " over ", Counted(key.sizes(1), "key")),
          .bytes = WidthOf(proto::F32) * (call.gradients() ? 4 : 2) *
                   (ElementsOf(query) + ElementsOf(key)),
          .operations = (call.causal() ? 1 : 2) * products * ElementsOf(query) *
                        key.sizes(1)};
}

Activity Describe(const proto::AllReduce& reduce) {
  int64_t count = 0;
  for (const auto& part : reduce.parts()) count += part.count();
  return {.kind = "collective",
          .name = "all-reduce",
          .shapes = absl::StrCat(ToString({reduce.dtype(), {count}}), " in ",
                                 Counted(reduce.parts_size(), "part")),
          .bytes = WidthOf(reduce.dtype()) * count};
}

Activity Describe(const proto::AllGather& gather) {
  const Type type = TypeOf(gather.tensor().dtype(), gather.tensor().sizes());
  return {.kind = "collective",
          .name = "all-gather",
          .shapes = ToString(type),
          .bytes = BytesOf(type)};
}

Activity Describe(const proto::Step& step,
                  const proto::Executable& executable) {
  switch (step.kind_case()) {
    case proto::Step::kLaunch:
      return {.kind = "kernel",
              .shapes = step.results(),
              .kernel = executable.kernels(step.launch().kernel()).name(),
              .bytes = step.bytes(),
              .operations = step.operations()};
    case proto::Step::kMatmul:
      return Describe(step.matmul());
    case proto::Step::kConvolution:
      return Describe(step.convolution());
    case proto::Step::kAttention:
      return Describe(step.attention());
    case proto::Step::kAllReduce:
      return Describe(step.all_reduce());
    case proto::Step::kAllGather:
      return Describe(step.all_gather());
    case proto::Step::kCopy:
      return {.kind = "copy", .name = "copy", .bytes = 2 * step.copy().bytes()};
    default:
      // Any other kind goes by the name of its field.
      return {.kind = std::string(proto::Step::descriptor()
                                      ->FindFieldByNumber(step.kind_case())
                                      ->name())};
  }
}

}  // namespace

Activity ActivityOf(const runtime::Lap& lap,
                    const proto::Executable& executable, int device,
                    std::span<const Caller> callers) {
  using enum runtime::Lap::Kind;
  if (lap.kind == kBind) return {"overhead", "load, upload and allocate"};
  if (lap.kind == kVote) return {"overhead", "agree with the other devices"};
  const proto::Step& step =
      executable.programs(executable.programs_size() == 1 ? 0 : device)
          .steps(lap.step);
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
