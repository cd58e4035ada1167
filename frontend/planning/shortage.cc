#include "frontend/planning/shortage.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "frontend/diagnostics/memory_use.h"
#include "frontend/planning/what_if.h"
#include "runtime/format/executable.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

std::string Size(int64_t bytes) { return InBytes(static_cast<double>(bytes)); }

std::string Headline(const Shortage& shortage, const CutSite& site) {
  return absl::StrCat(
      "out of memory: ",
      site.reason == CutReason::kStep ? "the training step" : "the work",
      site.source_line.empty() ? "" : " that ends at ", site.source_line,
      " needs ", Size(shortage.forecast.peak_bytes + shortage.other_bytes),
      " on a device by its smallest plan, and the limit (TARRY_MEMORY_LIMIT, "
      "or the device's memory) is ",
      Size(shortage.limit_bytes));
}

// The other tensors are taken to spread evenly over the further devices.
std::string AdviceOnDevices(const Shortage& shortage, proto::Target target) {
  target.mutable_hardware()->set_memory_bytes(shortage.limit_bytes);
  // A plan that leaves no margin may yet fail for lack of workspace.
  target.mutable_hardware()->set_memory_bytes(BudgetOn(target, 0));
  const absl::StatusOr<DeviceCount> count = FewestDevices(
      target, shortage.forecast.peak_bytes + shortage.other_bytes,
      [&](proto::Target larger) -> absl::StatusOr<int64_t> {
        larger.mutable_hardware()->set_memory_bytes(shortage.limit_bytes);
        const int64_t others = shortage.other_bytes * MeshOf(target).size() /
                               MeshOf(larger).size();
        ASSIGN_OR_RETURN(const WhatIf plan,
                         PlanOn(shortage.graph, larger, others));
        return plan.forecast.peak_bytes + others;
      });
  return count.ok() ? Describe(*count) + " " : "";
}

std::string_view AdviceOnTensors(const Shortage& shortage,
                                 const MemoryUse& use) {
  if (shortage.forecast.peak_bytes <= shortage.limit_bytes)
    return "It would fit if the other tensors were freed.";
  return use.total_bytes() - use.bytes[MemoryUse::kActivations] <
                 shortage.limit_bytes
             ? "A smaller batch, or smaller tensors, would need less."
             : "A smaller batch would not be enough.";
}

// Marks calls as failed, and keeps the fault's origin at the earliest of them.
class Marker {
 public:
  Marker(const Graph& graph, const std::shared_ptr<Fault>& fault)
      : graph_(graph), tape_(*graph.tape), fault_(fault) {}

  bool has_marked() const { return has_marked_; }

  bool HasFailed(const TapeNode& node) const {
    return std::ranges::any_of(
        tape_.OutputsOf(node),
        [](const ValuePtr& output) { return output && output->fault; });
  }

  void Fail(const TapeNode& node) {
    Mark(node);
    tape_.SpreadFaults();
    if (!tape_.ends_step() || has_failed_training_) return;
    if (HasFailedUpdate()) FailTraining();
  }

  // The step is undone whole, so the rest of it is not worth computing.
  void FailTraining() {
    has_failed_training_ = true;
    for (const TapeNode* node : graph_.nodes) {
      if (IsTraining(*node) && node->point.thread == Trainer()) Mark(*node);
    }
    tape_.SpreadFaults();
  }

 private:
  ThreadId Trainer() const { return graph_.nodes.back()->point.thread; }

  bool IsTraining(const TapeNode& node) const {
    const Role role = RoleOf(tape_, node);
    return role == Role::kGradient || role == Role::kOptimizerState;
  }

  // Of a gradient, an optimizer's state or a weight. What writes to a weight
  // before the backward pass initialises it, and is no update.
  bool HasFailedUpdate() const {
    const auto first = std::ranges::find_if(
        graph_.nodes, [&](const TapeNode* node) { return IsTraining(*node); });
    return std::any_of(first, graph_.nodes.end(), [&](const TapeNode* node) {
      return RoleOf(tape_, *node) != Role::kNone && HasFailed(*node);
    });
  }

  void Mark(const TapeNode& node) {
    has_marked_ = true;
    for (const ValuePtr& output : tape_.OutputsOf(node)) {
      if (output && output->pending()) output->fault = fault_;
    }
    if (!fault_->origin || node.point.position < fault_->origin->position)
      fault_->origin = node.point;
  }

  const Graph& graph_;
  const Tape& tape_;
  const std::shared_ptr<Fault>& fault_;
  bool has_marked_ = false, has_failed_training_ = false;
};

}  // namespace

absl::Status ExplainShortage(const Shortage& shortage,
                             const absl::Status& failure, const CutSite& site,
                             const proto::Target* target) {
  const MemoryUse use = MemoryUseOf(shortage.graph, shortage.forecast,
                                    shortage.other_bytes, shortage.limit_bytes);
  std::string table = Tabulate(use);
  if (table.empty()) return failure;
  if (!shortage.is_foreseen()) {
    table.pop_back();
    return absl::ResourceExhaustedError(
        absl::StrCat(failure.message(), "\nThe plan was to hold:\n", table));
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(Headline(shortage, site), "\n", table,
                   target != nullptr ? AdviceOnDevices(shortage, *target) : "",
                   AdviceOnTensors(shortage, use)));
}

bool FailWhatDoesNotFit(const Shortage& shortage,
                        const std::shared_ptr<Fault>& fault) {
  const Graph& graph = shortage.graph;
  const Origins origins(graph);
  int64_t room = shortage.limit_bytes - shortage.other_bytes;
  std::vector<std::pair<int32_t, const HeldTensor*>> made;
  for (const HeldTensor& tensor : shortage.forecast.held) {
    if (tensor.place == HeldTensor::kParameter) room -= tensor.bytes;
    if (const int32_t origin = origins.Of(tensor); origin >= 0)
      made.emplace_back(origin, &tensor);
  }
  std::ranges::stable_sort(made, {}, [](const auto& x) { return x.first; });
  // With no room even for the arguments, no call is more at fault than another.
  if (room < 0) made.clear();

  Marker marker(graph, fault);
  int64_t temporaries = 0;
  for (const auto& [origin, tensor] : made) {
    const TapeNode& node = *graph.nodes[origin];
    const bool is_temporary = tensor->place == HeldTensor::kTemporary;
    // A failure may well leave the temporaries with nothing to serve.
    if (marker.has_marked() && (is_temporary || marker.HasFailed(node)))
      continue;
    if (tensor->bytes <= room - temporaries) {
      is_temporary ? temporaries += tensor->bytes : room -= tensor->bytes;
      continue;
    }
    if (!fault->origin && 2 * tensor->bytes >= shortage.forecast.peak_bytes) {
      fault->status = AppendToHeadline(
          fault->status,
          absl::StrCat(", for a tensor ", ToString(LargestOutput(node)),
                       " (in ", graph.tape->Describe(node), ")"));
    }
    marker.Fail(node);
    temporaries = 0;
  }
  if (!marker.has_marked() && graph.tape->ends_step()) marker.FailTraining();
  return marker.has_marked();
}

const Type& LargestOutput(const TapeNode& node) {
  return *std::ranges::max_element(
      node.function->output_types, {},
      [](const Type& type) { return BytesOf(type); });
}

absl::Status AppendToHeadline(const absl::Status& status,
                              std::string_view text) {
  std::string message(status.message());
  message.insert(std::min(message.find('\n'), message.size()), text);
  return {status.code(), message};
}

}  // namespace tarry::frontend
