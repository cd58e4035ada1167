#include "frontend/lockstep/lockstep.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "frontend/lockstep/aside.h"
#include "support/status.h"

namespace tarry::frontend::lockstep {
namespace {

// Sets it apart from a vote.
constexpr std::string_view kStopMark = "stop";
constexpr size_t kMostRemembered = 1 << 14;
constexpr int64_t kMostKeptBytes = 64 << 20;
constexpr size_t kMostExplained = 4;
// For work that one device would probably have no room for.
constexpr absl::Duration kLongPatience = absl::Minutes(10);

uint64_t PlaceOf(const Tape& tape, const CutSite& site) {
  return OutlineOf(tape) + static_cast<uint64_t>(site.reason);
}

uint64_t SituationOf(const Tape& tape, const Graph& own) {
  Hasher hasher;
  hasher.Add(OutlineOf(tape), own.key);
  for (const Node* node : own.nodes) hasher.Add(node - tape.nodes().data());
  return hasher.Finish().first;
}

template <typename Table>
Table& WithRoom(Table& table) {
  if (table.size() >= kMostRemembered) table.clear();
  return table;
}

}  // namespace

// A run of rounds on the channel of the votes, which no other thread may enter.
class Lockstep::Negotiation {
 public:
  Negotiation(Lockstep& lockstep, Session& session)
      : lockstep_(lockstep), mesh_(lockstep.mesh_), session_(session) {
    lockstep_.busy_ = over_;
  }
  ~Negotiation() {
    lockstep_.busy_.reset();
    over_->End();
  }

  const Stops& stops() const { return *stops_; }

  absl::StatusOr<std::shared_ptr<const std::byte>> Collect(
      const Value& value, const std::string& source_line) {
    const Name name = value.lineage.name;
    // Mostly all are reading it, and the runtime's vote is all that it takes.
    if (!lockstep_.others_absent_) {
      auto download = lockstep_.client_.StartDownload(value.array, name);
      absl::Status status = Await(download.event);
      if (status.ok()) return download.data;
      if (!runtime::IsOutOfStep(status)) return status;
    }
    Stop stop;
    stop.set_kind(Stop::COLLECT);
    stop.set_source_line(source_line);
    stop.set_collected(name);
    RETURN_IF_ERROR(StandAt(stop).status());
    return collected_;
  }

  // Repeats `stop` until this process has a move of its own. `wanted` are the
  // values of `tape`, which may be null, to explain a mismatch by.
  absl::StatusOr<Move> StandAt(const Stop& stop, const Tape* tape = nullptr,
                               std::span<Value* const> wanted = {}) {
    tape_ = tape;
    wanted_ = wanted;
    while (true) {
      ASSIGN_OR_RETURN(const Move move, TakeTurn(stop));
      if (move != Move::kRepeat) return move;
    }
  }

  // One round of that.
  absl::StatusOr<Move> TakeTurn(const Stop& stop) {
    stop_ = stop;
    stop_.MergeFrom(lockstep_.path_);
    ASSIGN_OR_RETURN(auto stops, Exchange(stop_, kStopMark));
    // Those who voted have now learnt that they must negotiate.
    if (stops.empty()) return Move::kRepeat;
    RETURN_IF_ERROR(DropUnservable(stops));
    stops_.emplace(std::move(stops));
    Move move = stops_->MoveOf(mesh_.index());
    if (move == Move::kMismatch) return Mismatch();
    if (move == Move::kCollect) {
      ASSIGN_OR_RETURN(const bool served, HandOver());
      if (!served) move = Move::kRepeat;
    }
    NoteMove(stop_, move, lockstep_.path_);
    lockstep_.others_absent_ = stops_->has_absence() && move != Move::kRepeat;
    return move;
  }

  // A message of each process, or one for all. None if one of them sent another
  // kind of thing.
  template <typename Message>
  absl::StatusOr<std::vector<Message>> Exchange(const Message& own,
                                                std::string_view mark = "") {
    ASSIGN_OR_RETURN(const auto round,
                     Round(absl::StrCat(mark, own.SerializeAsString())));
    std::vector<Message> messages(round->unanimous() ? 1 : mesh_.count());
    for (int process = 0; process < std::ssize(messages); ++process) {
      const std::string_view answer = round->answer(process);
      if (!answer.starts_with(mark)) return std::vector<Message>();
      if (!messages[process].ParseFromString(answer.substr(mark.size()))) {
        return mesh_.Abort(mesh_.NameOf(process) + " sent a garbled message");
      }
    }
    return messages;
  }

  // Ends the mesh, with what each process does that the others do not.
  absl::Status Mismatch() {
    ASSIGN_OR_RETURN(const auto round,
                     Round(Explain(stop_, *stops_, tape_, wanted_)));
    // One process speaks for all that stand as it does.
    std::vector<std::pair<int, int>> groups;
    for (int process = 0; process < mesh_.count(); ++process) {
      const auto group = absl::c_find_if(groups, [&](const auto& group) {
        return round->answer(group.first) == round->answer(process) &&
               absl::c_equal(stops_->of(group.first).values(),
                             stops_->of(process).values());
      });
      if (group != groups.end()) {
        ++group->second;
      } else if (groups.size() < kMostExplained) {
        groups.emplace_back(process, 0);
      }
    }
    std::string text = "the processes are out of step:";
    for (const auto& [process, others] : groups) {
      absl::StrAppend(
          &text, "\n  ", mesh_.NameOf(process),
          others > 0 ? absl::StrCat(" (like ", others, " more)") : "", " ",
          round->answer(process));
    }
    return mesh_.Abort(
        text +
        "\nAll must run the same operations on the same data and scalars; "
        "tarry.from_local takes data that differs. Random numbers that only "
        "some draw must come from a generator of their own, or be drawn "
        "within torch.random.fork_rng()");
  }

 private:
  absl::Status Await(const std::shared_ptr<runtime::Event>& event) {
    absl::Status waited = session_.Wait(event);
    if (waited.ok()) return event->status();
    mesh_.Abort(mesh_.NameOf(mesh_.index()) + " was interrupted").IgnoreError();
    return waited;
  }

  absl::StatusOr<std::shared_ptr<runtime::Reply>> Round(std::string offer) {
    auto round = mesh_.Offer(runtime::kExecutionChannel, std::move(offer));
    lockstep_.SummonIfOverdue(absl::ZeroDuration());
    RETURN_IF_ERROR(Await(round));
    return round;
  }

  // Whoever asks for a tensor that a process lacks has to wait: that process
  // may be behind, at a read of its own.
  absl::Status DropUnservable(std::vector<Stop>& stops) {
    if (std::ranges::none_of(stops, &Stop::collected)) return absl::OkStatus();
    Needs held;
    for (const Stop& stop : stops) {
      const Name name = stop.collected();
      if (name != 0 && !lockstep_.split_[name].expired()) held.add_values(name);
    }
    ASSIGN_OR_RETURN(const auto all_held, Exchange(held));
    for (Stop& stop : stops) {
      for (const Needs& each : all_held) {
        if (absl::c_contains(each.values(), stop.collected())) continue;
        stop.clear_collected();
      }
    }
    return absl::OkStatus();
  }

  // Returns whether the tensor is the one that this process has asked for.
  absl::StatusOr<bool> HandOver() {
    const Stop& request = stops_->of(stops_->collector());
    std::shared_ptr<runtime::Array> array =
        lockstep_.split_[request.collected()].lock();
    if (!array) {
      return mesh_.Abort(
          mesh_.NameOf(mesh_.index()) +
          " dropped a tensor while another process was reading it");
    }
    const bool own = stop_.collected() == request.collected();
    auto download =
        lockstep_.client_.StartDownload(std::move(array), request.collected());
    const absl::Status status = Await(download.event);
    // A lack of memory is the reader's concern.
    if (own || !absl::IsResourceExhausted(status)) RETURN_IF_ERROR(status);
    if (own) collected_ = std::move(download.data);
    return own;
  }

  Lockstep& lockstep_;
  mesh::Member& mesh_;
  Session& session_;
  const std::shared_ptr<runtime::Latch<>> over_ =
      std::make_shared<runtime::Latch<>>();
  Stop stop_;
  const Tape* tape_ = nullptr;
  std::span<Value* const> wanted_;
  std::optional<Stops> stops_;
  std::shared_ptr<const std::byte> collected_;
};

bool Lockstep::IsNovel(const Function& function) {
  // Shifts out all but the last four calls.
  recent_calls_ = (recent_calls_ << 16) + function.name_hash;
  return WithRoom(sequences_).insert(recent_calls_).second;
}

void Lockstep::NoteUpload(Value& value, Name name,
                          const std::string& source_line) {
  ++activity_;
  value.lineage.name = name;
  if (!source_line.empty() && source_lines_.size() < kMostRemembered) {
    value.lineage.uploaded_at = &*source_lines_.insert(source_line).first;
  }
  if (IsSplit(value)) split_[name] = value.array;
}

bool Lockstep::IsMeetingPlace(const Tape& tape, const CutSite& site) const {
  return meeting_places_.contains(PlaceOf(tape, site));
}

absl::StatusOr<Move> Lockstep::Meet(Session& session, const Tape& tape,
                                    const CutSite& site) {
  const uint64_t place = PlaceOf(tape, site);
  const std::vector<Value*> values = PendingValues(tape);
  Stop stop = StopAt(site, tape);
  stop.set_tentative(true);
  Negotiation negotiation(*this, session);
  ASSIGN_OR_RETURN(const Move move, negotiation.StandAt(stop, &tape, values));
  if (move == Move::kTogether) WithRoom(meeting_places_).insert(place);
  if (move == Move::kPostpone) {
    // A call may make several values, so this errs on the near side.
    postponed_until_ =
        tape.size() + (negotiation.stops().LagOf(mesh_.index()) + 1) / 2;
  }
  return move;
}

bool Lockstep::ShouldCut(bool verdict, int64_t tape_size) {
  if (!postponed_until_) return verdict;
  if (tape_size < *postponed_until_) return false;
  postponed_until_.reset();
  return true;
}

std::optional<Remainder> Lockstep::Adopt(const Tape& tape, Graph& graph) {
  const auto found = terms_.find(SituationOf(tape, graph));
  if (found == terms_.end()) return std::nullopt;
  NameValues(tape);
  return Apply(found->second, tape, graph);
}

absl::StatusOr<Move> Lockstep::Negotiate(Session& session, const Tape& tape,
                                         const CutSite& site,
                                         const Graph& own) {
  const uint64_t situation = SituationOf(tape, own);
  const Wishes wishes(own);
  Stop stop = StopAt(site, tape);
  stop.set_graph(situation);
  Negotiation negotiation(*this, session);
  ASSIGN_OR_RETURN(const Move move,
                   negotiation.StandAt(stop, &tape, wishes.results));
  if (move != Move::kTogether) {
    meeting_places_.erase(PlaceOf(tape, site));
    return move;
  }
  const Stops& stops = negotiation.stops();
  Terms terms;
  if (!stops.alike()) {
    ASSIGN_OR_RETURN(const auto needs,
                     negotiation.Exchange(FindNeeds(tape, wishes, stops)));
    if (std::ranges::all_of(needs, &Needs::strays))
      return negotiation.Mismatch();
    ASSIGN_OR_RETURN(
        const auto drafts,
        negotiation.Exchange(MakeDraft(tape, wishes, stops, needs, terms)));
    if (!AddDonations(drafts, terms)) return negotiation.Mismatch();
  }
  WithRoom(terms_)[situation] = std::move(terms);
  return move;
}

absl::StatusOr<runtime::Execution> Lockstep::Idle() {
  proto::Executable nothing;
  nothing.mutable_target()->set_kind(client_.target().kind());
  nothing.mutable_target()->set_device_count(1);
  nothing.add_programs();
  ASSIGN_OR_RETURN(auto loaded, client_.Load(std::move(nothing)));
  return client_.Execute(std::move(loaded), {}, {}, {.fingerprint = 0});
}

void Lockstep::NoteCommitted(const Graph& graph) {
  others_absent_ = false;
  path_.Clear();
  kept_for_followers_.clear();
  kept_.clear();
  int64_t room = kMostKeptBytes;
  ValueSet donated;
  const auto note = [&](const Value& value, bool lasting) {
    if (!IsSplit(value)) return;
    split_[value.lineage.name] = value.array;
    const int64_t bytes = BytesOf(value.type);
    if (!lasting && bytes > room / 4) return;
    if (!lasting) room -= bytes;
    kept_.push_back(value.array);
  };
  for (const Graph::Result& result : graph.results) {
    if (result.donor < 0) continue;
    donated.insert(graph.arguments[result.donor]);
    split_.erase(graph.arguments[result.donor]->lineage.name);
  }
  for (const Graph::Result& result : graph.results) {
    note(*result.value, result.donor >= 0);
  }
  for (const Value* argument : graph.arguments) {
    if (!donated.contains(argument)) note(*argument, false);
  }
  if (split_.size() <= split_to_prune_) return;
  absl::erase_if(split_,
                 [](const auto& each) { return each.second.expired(); });
  split_to_prune_ = 2 * split_.size();
}

absl::StatusOr<std::shared_ptr<const std::byte>> Lockstep::Collect(
    Session& session, const Value& value, const std::string& source_line) {
  fits_alone_ = true;
  split_[value.lineage.name] = value.array;
  return Negotiation(*this, session).Collect(value, source_line);
}

absl::Status Lockstep::MakeWhole(Session& session,
                                 std::span<Value* const> arguments,
                                 const std::string& source_line) {
  for (Value* argument : arguments) {
    if (!IsSplit(*argument)) continue;
    if (is_ahead() && !absl::c_contains(kept_for_followers_, argument->array)) {
      kept_for_followers_.push_back(argument->array);
    }
    if (argument->lineage.whole) continue;
    ASSIGN_OR_RETURN(const auto bytes,
                     Collect(session, *argument, source_line));
    ASSIGN_OR_RETURN(argument->lineage.whole,
                     client_.Upload(argument->type, bytes.get()));
  }
  return absl::OkStatus();
}

void Lockstep::NoteArrival(int64_t steps, const CutSite& site,
                           bool fits_alone) {
  ++activity_;
  steps_ = steps + (site.reason == CutReason::kStep ? 1 : 0);
  fits_alone_ = fits_alone;
  last_line_ = site.source_line;
  mesh_.NoteProgress(steps, site.source_line);
}

void Lockstep::SummonIfOverdue(absl::Duration standstill) {
  const absl::Duration patience = !fits_alone_     ? kLongPatience
                                  : others_absent_ ? absl::ZeroDuration()
                                                   : kPatience;
  if (standstill >= patience) {
    mesh_.Summon(runtime::kExecutionChannel, position());
  }
}

bool Lockstep::IsSummoned() const {
  return mesh_.IsSummoned(runtime::kExecutionChannel, position());
}

absl::Status Lockstep::AnswerAbsent(Session& session) {
  Stop stop;
  stop.set_kind(Stop::ABSENT);
  return Negotiation(*this, session).TakeTurn(stop).status();
}

absl::Status Lockstep::Leave(Session& session) {
  Stop stop;
  stop.set_kind(Stop::LEAVE);
  stop.set_source_line(last_line_);
  return Negotiation(*this, session).StandAt(stop).status();
}

bool Lockstep::ForgetSplitValues() {
  kept_.clear();
  kept_for_followers_.clear();
  return absl::c_any_of(std::exchange(split_, {}), [](const auto& entry) {
    return !entry.second.expired();
  });
}

}  // namespace tarry::frontend::lockstep
