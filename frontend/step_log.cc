#include "frontend/step_log.h"

namespace tarry::frontend {

void StepLog::UndoFrom(Point start, std::vector<int64_t>& undone) {
  std::erase_if(updates_, [&](const Update& update) {
    if (update.thread != start.thread || update.end < start.position) {
      return false;
    }
    undone.push_back(update.begin);
    return true;
  });
}

const StepLog::Update* StepLog::UpdateAt(Point point) const {
  for (const Update& update : updates_) {
    if (update.Covers(point)) return &update;
  }
  return nullptr;
}

}  // namespace tarry::frontend
