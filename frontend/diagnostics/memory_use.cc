#include "frontend/diagnostics/memory_use.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

using Kind = MemoryUse::Kind;

constexpr size_t kMostItems = 6;
// An item with less than this part of the total is not worth listing.
constexpr int64_t kLeastItemDivisor = 200;
constexpr std::array<std::string_view, MemoryUse::kKinds> kKindNames = {
    "weights", "gradients", "optimizer state", "activations",
    "other tensors that are alive"};

std::string Size(int64_t bytes) { return InBytes(static_cast<double>(bytes)); }

// The backward pass makes gradients of activations too, and may recompute
// activations. Only what leaves that pass, as it is or through a transpose or a
// conversion, is taken for the gradient of a weight.
absl::flat_hash_set<const Value*> GradientsOfWeights(const Graph& graph) {
  const Tape& tape = *graph.tape;
  absl::flat_hash_set<const Value*> gradients;
  for (const Graph::Result& result : graph.results)
    gradients.insert(result.value);
  for (const TapeNode* node : std::views::reverse(graph.nodes)) {
    const bool is_backward = RoleOf(tape, *node) == Role::kGradient;
    const auto inputs = tape.InputsOf(*node), outputs = tape.OutputsOf(*node);
    for (const ValuePtr& input : inputs) {
      if (!input || input->role != Role::kGradient) continue;
      const bool is_copied =
          inputs.size() == 1 && gradients.contains(outputs[0].get()) &&
          Product(outputs[0]->type.sizes) == Product(input->type.sizes);
      if (!is_backward || is_copied) gradients.insert(input.get());
    }
  }
  return gradients;
}

Kind KindOfTemporary(const HeldTensor& tensor, const Tape& tape,
                     const TapeNode& node,
                     const absl::flat_hash_set<const Value*>& gradients) {
  const Role role = RoleOf(tape, node);
  if (role != Role::kGradient) return KindOf(role);
  // One call may give the gradients of both a layer's input and its weight.
  const auto outputs = tape.OutputsOf(node);
  const auto is_tensor = [&](const ValuePtr& output) {
    return gradients.contains(output.get()) &&
           (outputs.size() == 1 ||
            Product(output->type.sizes) == Product(tensor.sizes));
  };
  return std::ranges::any_of(outputs, is_tensor) ? MemoryUse::kGradients
                                                 : MemoryUse::kActivations;
}

// State that was loaded from a checkpoint gets its role only with its update.
std::vector<Kind> KindsOfArguments(const Graph& graph) {
  std::vector<Kind> kinds;
  kinds.reserve(graph.arguments.size());
  for (const Value* argument : graph.arguments)
    kinds.push_back(KindOf(argument->role));
  for (const Graph::Result& result : graph.results) {
    if (result.donor >= 0) kinds[result.donor] = KindOf(result.value->role);
  }
  return kinds;
}

std::string InSeconds(double seconds) {
  return seconds < 1 ? absl::StrFormat("%.3g ms", 1e3 * seconds)
                     : absl::StrFormat("%.2f s", seconds);
}

}  // namespace

int64_t MemoryUse::total_bytes() const {
  return std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
}

double MemoryUse::lost_seconds() const {
  return std::max(recompute_seconds,
                  unlimited_seconds > 0 ? seconds - unlimited_seconds : 0);
}

Kind KindOf(Role role) {
  switch (role) {
    case Role::kGradient:
      return MemoryUse::kGradients;
    case Role::kOptimizerState:
      return MemoryUse::kOptimizerState;
    case Role::kWeight:
      return MemoryUse::kWeights;
    case Role::kNone:
      break;
  }
  return MemoryUse::kActivations;
}

Role RoleOf(const Tape& tape, const TapeNode& node) {
  Role role = Role::kNone;
  for (const ValuePtr& output : tape.OutputsOf(node)) {
    if (output) role = std::max(role, output->role);
  }
  return role;
}

Origins::Origins(const Graph& graph) {
  // The results are in the order of the nodes' outputs.
  int32_t node = -1;
  int64_t outputs = 0;
  for (const Graph::Result& result : graph.results) {
    while (outputs <= result.output)
      outputs += std::ssize(graph.nodes[++node]->function->outputs);
    of_results_.push_back(node);
  }
}

int32_t Origins::Of(const HeldTensor& tensor) const {
  return tensor.place == HeldTensor::kResult ? of_results_[tensor.index]
                                             : tensor.origin;
}

MemoryUse MemoryUseOf(const Graph& graph, const Forecast& forecast,
                      int64_t other_bytes, int64_t limit_bytes) {
  MemoryUse use = {.limit_bytes = limit_bytes,
                   .seconds = forecast.seconds,
                   .recompute_seconds = forecast.recompute_seconds,
                   .unlimited_seconds = forecast.unlimited_seconds};
  if (forecast.held.empty()) return use;
  const auto gradients = GradientsOfWeights(graph);
  const std::vector<Kind> of_arguments = KindsOfArguments(graph);
  const Origins origins(graph);
  const auto kind_of = [&](const HeldTensor& tensor) {
    if (tensor.place == HeldTensor::kResult)
      return KindOf(graph.results[tensor.index].value->role);
    const bool is_copy =
        tensor.index >= 0 && tensor.index < std::ssize(of_arguments);
    if (is_copy) return of_arguments[tensor.index];
    return tensor.origin >= 0
               ? KindOfTemporary(tensor, *graph.tape,
                                 *graph.nodes[tensor.origin], gradients)
               : MemoryUse::kActivations;
  };

  // By kind, type, operation and line.
  absl::btree_map<std::tuple<Kind, DType, decltype(HeldTensor::sizes),
                             std::string_view, std::string_view>,
                  MemoryUse::Item>
      items;
  for (const HeldTensor& tensor : forecast.held) {
    const Kind kind = kind_of(tensor);
    use.bytes[kind] += tensor.bytes;
    std::string_view op, line;
    if (const int32_t origin = origins.Of(tensor); origin >= 0) {
      op = ShortOpName(graph.nodes[origin]->function->name);
      line = graph.tape->SourceLineOf(*graph.nodes[origin]);
    }
    MemoryUse::Item& item = items[{kind, tensor.dtype, tensor.sizes, op, line}];
    item.bytes += tensor.bytes;
    ++item.count;
  }
  use.bytes[MemoryUse::kActivations] +=
      std::max<int64_t>(forecast.peak_bytes - use.total_bytes(), 0);
  use.bytes[MemoryUse::kOtherTensors] = other_bytes;

  for (auto& [key, item] : items) {
    if (item.bytes <= forecast.peak_bytes / kLeastItemDivisor) continue;
    const auto& [kind, dtype, sizes, op, line] = key;
    item.kind = kind;
    item.type = ToString(Type{dtype, ToSizes(sizes)});
    item.source = absl::StrCat(op, line.empty() ? "" : " at ", line);
    use.largest.push_back(std::move(item));
  }
  std::ranges::stable_sort(use.largest, std::greater(),
                           &MemoryUse::Item::bytes);
  if (use.largest.size() > kMostItems) use.largest.resize(kMostItems);
  return use;
}

std::string Tabulate(const MemoryUse& use) {
  std::string text;
  for (size_t kind = 0; kind < use.bytes.size(); ++kind) {
    if (use.bytes[kind] == 0) continue;
    absl::StrAppendFormat(&text, "  %10s  %s\n", Size(use.bytes[kind]),
                          kKindNames[kind]);
  }
  if (!use.largest.empty()) text += "The largest tensors at the peak:\n";
  for (const auto& [kind, bytes, count, type, source] : use.largest) {
    absl::StrAppendFormat(&text, "  %10s  %s: %s%s%s%s\n", Size(bytes),
                          kKindNames[kind],
                          count > 1 ? absl::StrCat(count, " of ") : "", type,
                          source.empty() ? "" : ", from ", source);
  }
  return text;
}

void Annotate(CompilationRecord& record, const MemoryUse& use) {
  if (use.total_bytes() == 0) return;
  std::vector<std::string> parts;
  for (size_t kind = 0; kind < use.bytes.size(); ++kind) {
    if (use.bytes[kind] > 0)
      parts.push_back(
          absl::StrCat(Size(use.bytes[kind]), " of ", kKindNames[kind]));
  }
  record.memory_note = absl::StrCat(
      "Its predicted peak on a device is ", Size(use.total_bytes()),
      ", and the limit is ", Size(use.limit_bytes), ": ",
      absl::StrJoin(parts, ", "), ".");
  const double lost = use.lost_seconds();
  if (lost <= 0 || lost >= use.seconds) return;
  record.seconds_lost_to_memory = lost;
  record.slowdown = lost / (use.seconds - lost);
  absl::StrAppendFormat(
      &record.memory_note,
      " It is estimated to take %s, which is %.0f%% more than with no limit%s.",
      InSeconds(use.seconds), 100 * record.slowdown,
      use.recompute_seconds > 0 ? absl::StrCat("; recomputing values takes ",
                                               InSeconds(use.recompute_seconds))
                                : "");
}

void AssignRole(const Tape& tape, int64_t position, Role role) {
  const ThreadId thread = ThisThread();
  for (const TapeNode& node : std::views::reverse(tape.nodes())) {
    if (node.point.position < position) break;
    if (node.point.thread != thread) continue;
    for (const ValuePtr& output : tape.OutputsOf(node)) {
      if (output) output->role = std::max(output->role, role);
    }
  }
}

}  // namespace tarry::frontend
