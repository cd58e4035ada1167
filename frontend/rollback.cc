#include "frontend/rollback.h"

#include <utility>

namespace tarry::frontend {

std::shared_ptr<Fault> Rollback::CauseIn(const Tape& tape) {
  for (const auto& [storage, before, after] : tape.overwrites()) {
    if (storage->self && after && after->fault && !before->fault) {
      return after->fault;
    }
  }
  return nullptr;
}

void Rollback::Revoke(Tape& tape) {
  for (const auto& [storage, before, after] : tape.overwrites()) {
    if (!storage->self || !after) continue;
    if (!storage->restored) {
      if (before->fault) continue;
      storage->restored = Hold(before);
      storages_.push_back(storage);
    }
    if (storage->content.get() == after) {
      auto stand_in = std::make_shared<Value>(after->type);
      stand_in->fault = fault_;
      storage->content = Hold(std::move(stand_in));
    }
    // Another storage that shares the new value has a right to it.
    if (after->pending() && after->holders == 0) after->fault = fault_;
  }
  tape.ForgetOverwrites();
}

void Rollback::Restore() {
  for (const std::shared_ptr<Storage>& storage : std::exchange(storages_, {})) {
    storage->content = std::exchange(storage->restored, {});
  }
}

}  // namespace tarry::frontend
