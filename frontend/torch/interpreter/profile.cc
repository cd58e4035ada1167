// What a profile needs of PyTorch: source lines, and ranges in
// `torch.profiler`. The backward pass has no Python frames of its own, so its
// ops take the line of the op that they differentiate.

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>
#include <vector>

#include "frontend/api/diagnostics_api.h"
#include "frontend/torch/interpreter/host.h"

namespace tarry::pytorch {
namespace {

// The lines of the latest autograd nodes, by their sequence numbers.
class ForwardLines {
 public:
  // A node is made just before its op runs, so the first line seen for it is
  // the right one.
  void Note(uint64_t node, const char* line) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[node % entries_.size()];
    if (entry.node != node) entry = {node, line};
  }

  std::string Find(uint64_t node) {
    const std::scoped_lock lock(mutex_);
    const Entry& entry = entries_[node % entries_.size()];
    return entry.node == node ? entry.line : "";
  }

 private:
  struct Entry {
    uint64_t node = UINT64_MAX;
    std::string line;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_{1 << 16};
};

void* BeginRange(const char* name) {
  auto* range = new at::RecordFunction(at::RecordScope::FUNCTION);
  if (range->isActive()) range->before(std::string(name));
  return range;
}

void EndRange(void* range) { delete static_cast<at::RecordFunction*>(range); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the package finds them by name.
extern "C" C10_EXPORT void tarry_torch_profile_line(char* text,
                                                    int64_t capacity) {
  static auto& lines = *new ForwardLines;
  const auto node = torch::autograd::get_current_node();
  if (const std::string line = node ? lines.Find(node->sequence_nr()) : "";
      !line.empty()) {
    std::snprintf(text, capacity, "%s backward", line.c_str());
    return;
  }
  SourceLine(text, capacity);
  if (!node) lines.Note(at::sequence_number::peek() - 1, text);
}

extern "C" C10_EXPORT const tarry_annotator tarry_torch_annotator = {
    BeginRange, EndRange, tarry_torch_profile_line};
// NOLINTEND(readability-identifier-naming)

}  // namespace tarry::pytorch
