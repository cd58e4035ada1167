#include "frontend/lockstep/stops.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace tarry::frontend::lockstep {
namespace {

// Keeps a stop well within the size of a message.
constexpr int kLongestPath = 1 << 14;

Stop::Kind KindOf(CutReason reason) {
  switch (reason) {
    case CutReason::kStep:
      return Stop::STEP;
    case CutReason::kRead:
      return Stop::READ;
    case CutReason::kSync:
      return Stop::SYNC;
    case CutReason::kFailure:
      return Stop::FAILURE;
    default:
      return Stop::AUTOMATIC;
  }
}

// Whether a process can do by itself what it has stopped for.
bool CanGoAhead(const Stop& stop) {
  return stop.kind() == Stop::READ || stop.kind() == Stop::SYNC ||
         stop.kind() == Stop::AUTOMATIC;
}

Name LastOf(const Stop& stop) {
  return stop.values().empty() ? 0 : *stop.values().rbegin();
}

uint64_t PlaceOf(const Stop& stop) {
  return Hasher().Add(LastOf(stop), int{stop.kind()}).Finish().first;
}

absl::flat_hash_map<Name, int> CountNames(const Stop& stop) {
  absl::flat_hash_map<Name, int> counts;
  for (const Name name : stop.values()) ++counts[name];
  return counts;
}

std::string Action(const Stop& stop) {
  static constexpr const char* kActions[] = {
      "ends a training step",
      "reads a value",
      "calls sync",
      "launches a long run of operations",
      "reports a failure",
      "reads a split tensor, of which not all processes hold their parts,",
      "left early",
      "is busy or waiting outside tarry"};
  const char* where = stop.kind() == Stop::LEAVE ? ", last seen at " : " at ";
  return absl::StrCat(kActions[stop.kind()],
                      stop.source_line().empty() ? "" : where,
                      stop.source_line());
}

}  // namespace

Stop StopAt(const CutSite& site, const Tape& tape) {
  NameValues(tape);
  Stop stop;
  stop.set_kind(KindOf(site.reason));
  stop.set_source_line(site.source_line);
  for (const Value* value : PendingValues(tape)) {
    if (value->lineage.glanced) stop.add_glanced(stop.values_size());
    stop.add_values(value->lineage.name);
  }
  ValueSet seen;
  for (const Node& node : tape.nodes()) {
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input && !input->pending() && seen.insert(input.get()).second) {
        stop.add_arguments(input->lineage.name);
      }
    }
  }
  return stop;
}

void NoteMove(const Stop& stop, Move move, Stop& path) {
  if (path.went_ahead_size() + path.went_alone_size() >= kLongestPath) return;
  if (move == Move::kAhead) path.add_went_ahead(LastOf(stop));
  if (move == Move::kAlone) path.add_went_alone(PlaceOf(stop));
}

Stops::Stops(std::vector<Stop> stops)
    : stops_(std::move(stops)), shared_(CountNames(stops_[0])) {
  for (const Stop& stop : std::span(stops_).subspan(1)) {
    auto counts = CountNames(stop);
    for (auto& [name, count] : shared_) count = std::min(count, counts[name]);
  }
}

int Stops::Shared(Name name) const {
  const auto found = shared_.find(name);
  return found == shared_.end() ? 0 : found->second;
}

bool Stops::AllTake(Name argument) const {
  return absl::c_all_of(stops_, [&](const Stop& stop) {
    return absl::c_contains(stop.arguments(), argument);
  });
}

bool Stops::alike() const {
  return absl::c_all_of(stops_, [&](const Stop& stop) {
    return stop.graph() == stops_[0].graph() &&
           absl::c_equal(stop.values(), stops_[0].values());
  });
}

bool Stops::has_absence() const {
  return absl::c_any_of(
      stops_, [](const Stop& stop) { return stop.kind() == Stop::ABSENT; });
}

Move Stops::PrecedentFor(const Stop& stop) const {
  for (const Stop& other : stops_) {
    if (!CanGoAhead(stop) || PlaceOf(other) == PlaceOf(stop)) continue;
    if (absl::c_contains(other.went_ahead(), LastOf(stop))) return Move::kAhead;
    if (absl::c_contains(other.went_alone(), PlaceOf(stop)))
      return Move::kAlone;
  }
  return Move::kRepeat;
}

// An automatic cut may have come early for a process's extra operations, which
// can be mended only while the tape is uncut. Or the tape is mostly its own.
bool Stops::CanYield(const Stop& stop) const {
  return CanGoAhead(stop) && (stop.kind() != Stop::AUTOMATIC ||
                              stop.tentative() || !IsMostlyShared(stop));
}

bool Stops::AreTogether() const {
  const Stop& first = stops_[0];
  const auto all_share = [&](auto property) {
    return absl::c_all_of(stops_, [&](const Stop& stop) {
      return std::invoke(property, stop) == std::invoke(property, first);
    });
  };
  if (!all_share(&Stop::kind) || first.kind() == Stop::COLLECT) return false;
  if (all_share(LastOf)) return true;
  if (first.kind() == Stop::AUTOMATIC) return false;
  return !CanYield(first) ||
         all_share([](const Stop& stop) { return stop.source_line(); });
}

int64_t Stops::ProgressOf(const Stop& stop) const {
  return stop.values_size() - absl::c_count_if(stop.glanced(), [&](int i) {
           return 0 <= i && i < stop.values_size() && !Shared(stop.values(i));
         });
}

bool Stops::IsMostlyShared(const Stop& stop) const {
  return 2 * absl::c_count_if(stop.values(),
                              [&](Name name) { return Shared(name) > 0; }) >
         ProgressOf(stop);
}

int Stops::collector() const {
  return static_cast<int>(std::ranges::find_if(stops_, &Stop::collected) -
                          stops_.begin());
}

Move Stops::MoveOf(int process) const {
  if (collector() < std::ssize(stops_)) return Move::kCollect;
  const Stop& own = of(process);
  // A process that comes later retraces the others' path, so that the same
  // values are computed, and the same pending, in all.
  if (absl::c_any_of(stops_, [&](const Stop& stop) {
        return PrecedentFor(stop) != Move::kRepeat;
      })) {
    return PrecedentFor(own);
  }
  if (has_absence()) {
    if (CanGoAhead(own)) return Move::kAhead;
    const bool lacks_tensor = absl::c_any_of(
        stops_, [](const Stop& stop) { return stop.kind() == Stop::COLLECT; });
    return lacks_tensor && absl::c_none_of(stops_, CanGoAhead) ? Move::kMismatch
                                                               : Move::kRepeat;
  }
  if (AreTogether()) {
    const bool ready =
        own.tentative() || std::ranges::none_of(stops_, &Stop::tentative);
    return ready ? Move::kTogether : Move::kRepeat;
  }
  // Whoever is least far along has not yet come to where the others are.
  const Stop* last = nullptr;
  for (const Stop& stop : stops_) {
    if (CanYield(stop) && (!last || ProgressOf(stop) < ProgressOf(*last))) {
      last = &stop;
    }
  }
  if (last == nullptr) return Move::kMismatch;
  const bool automatic = last->kind() == Stop::AUTOMATIC;
  const bool lags = automatic && IsMostlyShared(*last);
  if (automatic && !lags && absl::c_all_of(stops_, [](const Stop& stop) {
        return stop.kind() == Stop::AUTOMATIC;
      })) {
    return Move::kMismatch;
  }
  if (!CanYield(own) || own.kind() != last->kind() ||
      own.source_line() != last->source_line() ||
      LastOf(own) != LastOf(*last)) {
    return Move::kRepeat;
  }
  return lags ? Move::kPostpone : Move::kAlone;
}

int64_t Stops::LagOf(int process) const {
  int64_t furthest = 0;
  for (const Stop& stop : stops_) {
    furthest = std::max(furthest, ProgressOf(stop));
  }
  return std::max<int64_t>(furthest - ProgressOf(of(process)), 1);
}

std::string Explain(const Stop& stop, const Stops& stops, const Tape* tape,
                    std::span<Value* const> wanted) {
  std::string text = Action(stop);
  if (tape == nullptr) return text;
  const ValueSet needed =
      Ancestry(*tape, wanted, [](const Value&) { return false; });
  const auto is_stray = [&](const ValuePtr& value) {
    return value && value->pending() && needed.contains(value.get()) &&
           !stops.Shared(value->lineage.name);
  };
  for (const Node& node : tape->nodes()) {
    if (std::ranges::none_of(tape->OutputsOf(node), is_stray)) continue;
    absl::StrAppend(&text, ", having run ", tape->Describe(node));
    for (const ValuePtr& input : tape->InputsOf(node)) {
      if (!input || input->pending() || stops.AllTake(input->lineage.name)) {
        continue;
      }
      const std::string* line = input->lineage.uploaded_at;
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
