#include "frontend/distributed/lockstep/sync_points.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace tarry::frontend::lockstep {
namespace {

// Keeps a sync point well within the size of a message.
constexpr int kMaxHistory = 1 << 14;

SyncPoint::Kind KindOf(CutReason reason) {
  switch (reason) {
    case CutReason::kStep:
      return SyncPoint::STEP;
    case CutReason::kRead:
      return SyncPoint::READ;
    case CutReason::kSync:
      return SyncPoint::SYNC;
    case CutReason::kFailure:
      return SyncPoint::FAILURE;
    default:
      return SyncPoint::AUTOMATIC;
  }
}

// Whether a process can do by itself what it has stopped for.
bool CanGoAhead(const SyncPoint& point) {
  return point.kind() == SyncPoint::READ || point.kind() == SyncPoint::SYNC ||
         point.kind() == SyncPoint::AUTOMATIC;
}

ValueHash LastOf(const SyncPoint& point) {
  return point.values().empty() ? 0 : *point.values().rbegin();
}

uint64_t KeyOf(const SyncPoint& point) {
  return Hasher().Add(LastOf(point), int{point.kind()}).Finish().first;
}

absl::flat_hash_map<ValueHash, int> CountHashes(const SyncPoint& point) {
  absl::flat_hash_map<ValueHash, int> counts;
  for (const ValueHash hash : point.values()) ++counts[hash];
  return counts;
}

std::string Action(const SyncPoint& point) {
  static constexpr const char* kActions[] = {
      "ends a training step",
      "reads a value",
      "calls sync",
      "launches a long run of operations",
      "reports a failure",
      "reads a split tensor, of which not all processes hold their parts,",
      "left early",
      "is busy or waiting outside tarry"};
  const char* where =
      point.kind() == SyncPoint::LEAVE ? ", last seen at " : " at ";
  return absl::StrCat(kActions[point.kind()],
                      point.source_line().empty() ? "" : where,
                      point.source_line());
}

}  // namespace

SyncPoint SyncPointAt(const CutSite& site, const Tape& tape) {
  HashValues(tape);
  SyncPoint point;
  point.set_kind(KindOf(site.reason));
  point.set_source_line(site.source_line);
  for (const Value* value : PendingValues(tape)) {
    if (value->mesh.read_locally) point.add_read_locally(point.values_size());
    point.add_values(value->mesh.hash);
  }
  ValueSet seen;
  for (const TapeNode& node : tape.nodes()) {
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input && !input->pending() && seen.insert(input.get()).second) {
        point.add_arguments(input->mesh.hash);
      }
    }
  }
  return point;
}

void NoteDecision(const SyncPoint& point, Decision decision,
                  SyncPoint& history) {
  if (history.went_ahead_size() + history.went_alone_size() >= kMaxHistory)
    return;
  if (decision == Decision::kAhead) history.add_went_ahead(LastOf(point));
  if (decision == Decision::kAlone) history.add_went_alone(KeyOf(point));
}

SyncPoints::SyncPoints(std::vector<SyncPoint> points)
    : points_(std::move(points)), shared_(CountHashes(points_[0])) {
  for (const SyncPoint& point : std::span(points_).subspan(1)) {
    auto counts = CountHashes(point);
    for (auto& [hash, count] : shared_) count = std::min(count, counts[hash]);
  }
}

int SyncPoints::Shared(ValueHash hash) const {
  const auto found = shared_.find(hash);
  return found == shared_.end() ? 0 : found->second;
}

bool SyncPoints::AllTake(ValueHash argument) const {
  return absl::c_all_of(points_, [&](const SyncPoint& point) {
    return absl::c_contains(point.arguments(), argument);
  });
}

bool SyncPoints::identical() const {
  return absl::c_all_of(points_, [&](const SyncPoint& point) {
    return point.graph() == points_[0].graph() &&
           absl::c_equal(point.values(), points_[0].values());
  });
}

int64_t SyncPoints::CountOf(SyncPoint::Kind kind) const {
  return std::ranges::count(points_, kind, &SyncPoint::kind);
}

Decision SyncPoints::PrecedentFor(const SyncPoint& point) const {
  for (const SyncPoint& other : points_) {
    if (!CanGoAhead(point) || KeyOf(other) == KeyOf(point)) continue;
    if (absl::c_contains(other.went_ahead(), LastOf(point)))
      return Decision::kAhead;
    if (absl::c_contains(other.went_alone(), KeyOf(point)))
      return Decision::kAlone;
  }
  return Decision::kWait;
}

// An automatic cut is local if extra operations made it come early, which can
// be fixed only before the tape is cut, or if most of the tape is unshared.
bool SyncPoints::MayBeLocal(const SyncPoint& point) const {
  return CanGoAhead(point) && (point.kind() != SyncPoint::AUTOMATIC ||
                               point.tentative() || !IsMostlyShared(point));
}

bool SyncPoints::AreTogether() const {
  const SyncPoint& first = points_[0];
  const auto all_share = [&](auto property) {
    return absl::c_all_of(points_, [&](const SyncPoint& point) {
      return std::invoke(property, point) == std::invoke(property, first);
    });
  };
  if (!all_share(&SyncPoint::kind) || first.kind() == SyncPoint::GATHER)
    return false;
  if (all_share(LastOf)) return true;
  if (first.kind() == SyncPoint::AUTOMATIC) return false;
  return !MayBeLocal(first) ||
         all_share([](const SyncPoint& point) { return point.source_line(); });
}

int64_t SyncPoints::ProgressOf(const SyncPoint& point) const {
  return point.values_size() -
         absl::c_count_if(point.read_locally(), [&](int i) {
           return 0 <= i && i < point.values_size() && !Shared(point.values(i));
         });
}

bool SyncPoints::IsMostlyShared(const SyncPoint& point) const {
  return 2 * absl::c_count_if(
                 point.values(),
                 [&](ValueHash hash) { return Shared(hash) > 0; }) >
         ProgressOf(point);
}

int SyncPoints::gatherer() const {
  return static_cast<int>(std::ranges::find_if(points_, &SyncPoint::gathered) -
                          points_.begin());
}

Decision SyncPoints::DecisionFor(int process) const {
  if (gatherer() < std::ssize(points_)) return Decision::kGather;
  const SyncPoint& own = of(process);
  // A process that comes later repeats the others' decisions, so that the same
  // values are computed, and the same pending, in all.
  if (absl::c_any_of(points_, [&](const SyncPoint& point) {
        return PrecedentFor(point) != Decision::kWait;
      })) {
    return PrecedentFor(own);
  }
  if (CountOf(SyncPoint::ABSENT) > 0) {
    if (CanGoAhead(own)) return Decision::kAhead;
    const bool lacks_tensor = CountOf(SyncPoint::GATHER) > 0;
    return lacks_tensor && absl::c_none_of(points_, CanGoAhead)
               ? Decision::kMismatch
               : Decision::kWait;
  }
  if (AreTogether()) {
    const bool ready =
        own.tentative() || std::ranges::none_of(points_, &SyncPoint::tentative);
    return ready ? Decision::kTogether : Decision::kWait;
  }
  // Whoever is least far along has not yet come to where the others are.
  const SyncPoint* last = nullptr;
  for (const SyncPoint& point : points_) {
    if (MayBeLocal(point) && (!last || ProgressOf(point) < ProgressOf(*last))) {
      last = &point;
    }
  }
  if (last == nullptr) return Decision::kMismatch;
  const bool lags =
      last->kind() == SyncPoint::AUTOMATIC && IsMostlyShared(*last);
  if (!lags && CountOf(SyncPoint::AUTOMATIC) == std::ssize(points_)) {
    return Decision::kMismatch;
  }
  if (!MayBeLocal(own) || own.kind() != last->kind() ||
      own.source_line() != last->source_line() ||
      LastOf(own) != LastOf(*last)) {
    return Decision::kWait;
  }
  return lags ? Decision::kPostpone : Decision::kAlone;
}

int64_t SyncPoints::LagOf(int process) const {
  int64_t furthest = 0;
  for (const SyncPoint& point : points_) {
    furthest = std::max(furthest, ProgressOf(point));
  }
  return std::max<int64_t>(furthest - ProgressOf(of(process)), 1);
}

std::string Explain(const SyncPoint& point, const SyncPoints& points,
                    const Tape* tape, std::span<Value* const> wanted) {
  std::string text = Action(point);
  if (tape == nullptr) return text;
  const ValueSet needed =
      Dependencies(*tape, wanted, [](const Value&) { return false; });
  const auto is_unshared = [&](const ValuePtr& value) {
    return value && value->pending() && needed.contains(value.get()) &&
           !points.Shared(value->mesh.hash);
  };
  for (const TapeNode& node : tape->nodes()) {
    if (std::ranges::none_of(tape->OutputsOf(node), is_unshared)) continue;
    absl::StrAppend(&text, ", having run ", tape->Describe(node));
    for (const ValuePtr& input : tape->InputsOf(node)) {
      if (!input || input->pending() || points.AllTake(input->mesh.hash)) {
        continue;
      }
      const std::string* line = input->mesh.uploaded_at;
      absl::StrAppend(&text, " on ", ToString(input->type),
                      " data that is not the same everywhere",
                      line != nullptr ? ", uploaded at " + *line : "");
      break;
    }
    break;
  }
  return text;
}

}  // namespace tarry::frontend::lockstep
