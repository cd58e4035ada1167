#include "frontend/execute/rollback.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace tarry::frontend {
namespace {

// The fault that marks an output of `node`, if one does.
std::shared_ptr<Fault> FaultOf(const Tape& tape, const TapeNode& node) {
  for (const ValuePtr& output : tape.OutputsOf(node)) {
    if (output && output->fault) return output->fault;
  }
  return nullptr;
}

// Where the thread of `use` would have raised `fault`, had it run eagerly. That
// is no earlier than `tape`, since the tapes before it have been committed.
ProgramPoint FailurePoint(const Tape& tape, OpenUpdates updates,
                          const Fault& fault, ProgramPoint use) {
  if (!fault.reported && fault.origin && fault.origin->thread == use.thread) {
    use.position = std::min(use.position, fault.origin->position);
  }
  for (const TapeNode& node : tape.nodes()) {
    if (node.point.position >= use.position) break;
    if (node.point.thread == use.thread &&
        FaultOf(tape, node).get() == &fault) {
      use = node.point;
    }
  }
  // An update is undone whole, even if memory ran out in the middle of it.
  const auto update = std::ranges::find_if(
      updates, [&](const Update& each) { return each.Covers(use); });
  if (update != updates.end()) use.position = update->begin;
  use.position = std::max(use.position, tape.begin());
  return use;
}

// Whether `write` replaces a value that the program had before `start`.
bool IsUndoable(const Tape& tape, const InPlaceWrite& write,
                ProgramPoint start) {
  const Storage& storage = *write.storage;
  if (write.undone || !storage.self || write.point.position < start.position ||
      (storage.created.thread == start.thread &&
       storage.created.position >= start.position)) {
    return false;
  }
  // An op may make its result with one call and fill it with the next, as by
  // scattering into zeros. If that fails, the zeros must not pass for it.
  const Fault* fault = write.after->fault.get();
  return fault == nullptr || fault->origin != write.point ||
         write.before->tape != tape.id() ||
         storage.created.position + 1 != write.point.position;
}

// An update after `start` is undone whole, even for a model that is newer than
// `start`, since its optimizer goes back too.
ProgramPoint FirstUndone(ProgramPoint start, const InPlaceWrite& write,
                         OpenUpdates updates) {
  for (const Update& update : updates) {
    if (update.Covers(write.point))
      start.position = std::max(start.position, update.begin);
  }
  return start;
}

// A new fault among the calls that precede `update`. The update need not depend
// on it: two models may share one backward pass, and have an optimizer each.
std::optional<Rollback::Start> FaultBefore(const Tape& tape,
                                           OpenUpdates updates,
                                           const Update& update) {
  absl::flat_hash_set<const Value*> needed;
  for (const InPlaceWrite& write : tape.writes()) {
    if (write.storage->self && update.Covers(write.point))
      needed.insert(write.after.get());
  }
  std::optional<Rollback::Start> latest, found;
  for (const TapeNode& node : std::views::reverse(tape.nodes())) {
    const std::shared_ptr<Fault> fault = FaultOf(tape, node);
    if (fault && !fault->reported && fault->origin &&
        fault->origin->position >= tape.begin() &&
        fault->origin->position <= update.end &&
        fault->origin->thread == update.thread) {
      latest = {*fault->origin, fault};
    }
    if (std::ranges::none_of(tape.OutputsOf(node), [&](const ValuePtr& output) {
          return needed.contains(output.get());
        })) {
      continue;
    }
    found = latest;
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input) needed.insert(input.get());
    }
  }
  if (found)
    found->point = FailurePoint(tape, updates, *found->fault, found->point);
  return found;
}

}  // namespace

std::vector<Rollback::Start> Rollback::StartsIn(const Tape& tape,
                                                OpenUpdates updates) {
  std::vector<Start> starts;
  for (const InPlaceWrite& write : tape.writes()) {
    const std::shared_ptr<Fault>& fault = write.after->fault;
    if (!fault || write.undone || !write.storage->self ||
        (write.before->fault && !write.storage->restored)) {
      continue;
    }
    if (std::ranges::any_of(starts, [&](const Start& start) {
          return start.fault == fault &&
                 start.point.thread == write.point.thread;
        })) {
      continue;
    }
    const ProgramPoint point = FailurePoint(tape, updates, *fault, write.point);
    if (IsUndoable(tape, write, point)) starts.push_back({point, fault});
  }
  if (std::ranges::none_of(tape.nodes(), [&](const TapeNode& node) {
        return FaultOf(tape, node) != nullptr;
      })) {
    return starts;
  }
  for (const Update& update : updates) {
    if (auto start = FaultBefore(tape, updates, update)) {
      starts.push_back(*std::move(start));
    }
  }
  return starts;
}

bool Rollback::Revoke(Tape& tape, OpenUpdates updates) {
  // Undoing one thread's writes may invalidate those of another, so repeat.
  for (bool revoked = false;; revoked = true) {
    for (Start& start : StartsIn(tape, updates)) Extend(std::move(start));
    if (!RevokeWrites(tape, updates)) return revoked;
    tape.SpreadFaults();
  }
}

void Rollback::Extend(Start start) {
  const auto known =
      std::ranges::find(starts_, start.point.thread,
                        [](const Start& other) { return other.point.thread; });
  if (known == starts_.end()) {
    starts_.push_back(std::move(start));
  } else if (start.point.position < known->point.position) {
    *known = std::move(start);
  }
}

bool Rollback::RevokeWrites(Tape& tape, OpenUpdates updates) {
  absl::flat_hash_set<const Value*> discarded;
  for (InPlaceWrite& write : tape.writes()) {
    const Start* start = StartOf(write.point.thread);
    if (start == nullptr ||
        !IsUndoable(tape, write, FirstUndone(start->point, write, updates)))
      continue;
    Storage& storage = *write.storage;
    if (!write.before->fault) {
      int64_t& earliest =
          storages_.try_emplace(write.storage, INT64_MAX).first->second;
      if (write.point.position < earliest) {
        earliest = write.point.position;
        storage.restored = Hold(write.before);
      }
    }
    if (!storage.restored) continue;
    write.undone = true;
    discarded.insert(write.after.get());
    if (storage.content.get() == write.after) {
      auto placeholder = std::make_shared<Value>(write.after->type);
      placeholder->fault = start->fault;
      storage.content = Hold(std::move(placeholder));
    }
  }
  if (discarded.empty()) return false;

  // Whatever was computed from a discarded value fails too. A value that
  // another storage still holds is not marked.
  for (const TapeNode& node : tape.nodes()) {
    const Start* start = StartOf(node.point.thread);
    if (!start || node.point.position < start->point.position) continue;
    for (const ValuePtr& output : tape.OutputsOf(node)) {
      if (discarded.contains(output.get()) && output->pending() &&
          output->holders == 0) {
        output->fault = start->fault;
      }
    }
  }
  tape.ForgetOverwrites();
  return true;
}

void Rollback::Restore() {
  for (const auto& [storage, position] : std::exchange(storages_, {})) {
    Hold earlier = std::exchange(storage->restored, {});
    // Otherwise another thread has since given it a good value.
    if (storage->content && storage->content->fault) {
      storage->content = std::move(earlier);
    }
  }
}

bool Rollback::IsObsolete() const {
  const auto lacked_memory = [](const Start& start) {
    return absl::IsResourceExhausted(start.fault->status);
  };
  const auto is_deleted = [](const auto& entry) { return !entry.first->self; };
  return !storages_.empty() && std::ranges::all_of(starts_, lacked_memory) &&
         std::ranges::all_of(storages_, is_deleted);
}

const Rollback::Start* Rollback::StartOf(ThreadId thread) const {
  for (const Start& start : starts_) {
    if (start.point.thread == thread) return &start;
  }
  return nullptr;
}

const std::shared_ptr<Fault>& Rollback::fault() const {
  const Start* own = StartOf(ThisThread());
  return (own != nullptr ? *own : starts_.front()).fault;
}

}  // namespace tarry::frontend
