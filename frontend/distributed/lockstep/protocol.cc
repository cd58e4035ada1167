#include "frontend/distributed/lockstep/protocol.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::frontend::lockstep {
namespace {

// Tells a sync point from a vote, which uses the same channel.
constexpr std::string_view kSyncPointTag = "stop";
constexpr std::string_view kPlanTag = "plan";
// Of the split values that are kept in case another process reads them.
constexpr int64_t kMostKeptBytes = 64 << 20;
constexpr int64_t kKeptShare = 16;  // Of one device's memory.
constexpr size_t kMostExplained = 4;
// For work that one device would probably have no room for.
constexpr absl::Duration kLongSummonTimeout = absl::Minutes(10);

uint64_t CutKey(const Tape& tape, const CutSite& site) {
  return HashFunctions(tape) + static_cast<uint64_t>(site.reason);
}

uint64_t AgreementKey(const Tape& tape, const Graph& own) {
  Hasher hasher;
  hasher.Add(HashFunctions(tape), own.key);
  for (const TapeNode* node : own.nodes) hasher.Add(node - tape.nodes().data());
  return hasher.Finish().first;
}

}  // namespace

bool DropLocalCopies(std::span<Value* const> values) {
  bool any = false;
  for (Value* value : values)
    any |= std::exchange(value->mesh.local_copy, nullptr) != nullptr;
  return any;
}

// A run of rounds on the channel of the votes, which no other thread may enter.
class Protocol::Negotiation {
 public:
  Negotiation(Protocol& protocol, Session& session)
      : protocol_(protocol), mesh_(protocol.mesh_), session_(session) {
    protocol_.busy_ = over_;
  }
  ~Negotiation() {
    protocol_.busy_.reset();
    over_->End();
  }

  const SyncPoints& points() const { return *points_; }

  absl::StatusOr<std::shared_ptr<const std::byte>> Gather(
      const Value& value, const std::string& source_line) {
    const ValueHash hash = value.mesh.hash;
    // Usually all processes read the value, and the runtime's vote suffices.
    if (!protocol_.others_absent_) {
      auto download = protocol_.client_.StartDownload(value.array, hash);
      absl::Status status = Await(download.event);
      if (status.ok()) return download.data;
      if (!runtime::IsOutOfStep(status)) return status;
    }
    SyncPoint point;
    point.set_kind(SyncPoint::GATHER);
    point.set_source_line(source_line);
    point.set_gathered(hash);
    RETURN_IF_ERROR(SyncAt(point).status());
    return gathered_;
  }

  // Repeats `point` until this process has a decision other than `kWait`.
  // `wanted` are the values of `tape`, which may be null, to explain a mismatch
  // by.
  absl::StatusOr<Decision> SyncAt(const SyncPoint& point,
                                  const Tape* tape = nullptr,
                                  std::span<Value* const> wanted = {}) {
    tape_ = tape;
    wanted_ = wanted;
    while (true) {
      ASSIGN_OR_RETURN(const Decision decision, SyncOnce(point));
      if (decision != Decision::kWait) return decision;
    }
  }

  // One round of `SyncAt`.
  absl::StatusOr<Decision> SyncOnce(const SyncPoint& point) {
    point_ = point;
    point_.MergeFrom(protocol_.history_);
    ASSIGN_OR_RETURN(auto points, Exchange(point_, kSyncPointTag));
    // The processes that voted now know that they must negotiate.
    if (points.empty()) return Decision::kWait;
    RETURN_IF_ERROR(DropUnservable(points));
    points_.emplace(std::move(points));
    Decision decision = points_->DecisionFor(mesh_.index());
    if (decision == Decision::kMismatch) return Mismatch();
    if (decision == Decision::kGather) {
      ASSIGN_OR_RETURN(const bool served, ServeGather());
      if (!served) decision = Decision::kWait;
    }
    NoteDecision(point_, decision, protocol_.history_);
    protocol_.others_absent_ =
        points_->CountOf(SyncPoint::ABSENT) > 0 && decision != Decision::kWait;
    return decision;
  }

  // Returns each process's message, or one message if all are equal. Returns
  // none if some process sent a message without `tag`.
  template <typename Message>
  absl::StatusOr<std::vector<Message>> Exchange(const Message& own,
                                                std::string_view tag = "") {
    ASSIGN_OR_RETURN(const auto round,
                     Round(absl::StrCat(tag, own.SerializeAsString())));
    std::vector<Message> messages(round->unanimous() ? 1 : mesh_.count());
    for (int process = 0; process < std::ssize(messages); ++process) {
      const std::string_view answer = round->answer(process);
      if (!answer.starts_with(tag)) return std::vector<Message>();
      if (!messages[process].ParseFromString(answer.substr(tag.size()))) {
        return mesh_.Abort(mesh_.NameOf(process) + " sent a garbled message");
      }
    }
    return messages;
  }

  // Ends the mesh, with what each process does that the others do not.
  absl::Status Mismatch() {
    ASSIGN_OR_RETURN(const auto round,
                     Round(Explain(point_, *points_, tape_, wanted_)));
    // Processes with the same answer and values are reported as one group.
    std::vector<std::pair<int, int>> groups;
    for (int process = 0; process < mesh_.count(); ++process) {
      const auto group = absl::c_find_if(groups, [&](const auto& group) {
        return round->answer(group.first) == round->answer(process) &&
               absl::c_equal(points_->of(group.first).values(),
                             points_->of(process).values());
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
    protocol_.SummonIfOverdue(absl::ZeroDuration());
    RETURN_IF_ERROR(Await(round));
    return round;
  }

  // Defers a gather of a tensor that some process lacks. That process may be
  // behind, at a read of its own.
  absl::Status DropUnservable(std::vector<SyncPoint>& points) {
    if (std::ranges::none_of(points, &SyncPoint::gathered))
      return absl::OkStatus();
    NeededValues held;
    for (const SyncPoint& point : points) {
      const ValueHash hash = point.gathered();
      if (hash != 0 && !protocol_.split_[hash].expired()) held.add_values(hash);
    }
    ASSIGN_OR_RETURN(const auto all_held, Exchange(held));
    for (SyncPoint& point : points) {
      for (const NeededValues& each : all_held) {
        if (absl::c_contains(each.values(), point.gathered())) continue;
        point.clear_gathered();
      }
    }
    return absl::OkStatus();
  }

  // Returns whether the tensor is the one that this process has asked for.
  absl::StatusOr<bool> ServeGather() {
    const SyncPoint& request = points_->of(points_->gatherer());
    std::shared_ptr<runtime::Array> array =
        protocol_.split_[request.gathered()].lock();
    if (!array) {
      return mesh_.Abort(
          mesh_.NameOf(mesh_.index()) +
          " dropped a tensor while another process was reading it");
    }
    const bool own = point_.gathered() == request.gathered();
    auto download =
        protocol_.client_.StartDownload(std::move(array), request.gathered());
    const absl::Status status = Await(download.event);
    // A lack of memory is the reader's concern.
    if (own || !absl::IsResourceExhausted(status)) RETURN_IF_ERROR(status);
    if (own) gathered_ = std::move(download.data);
    return own;
  }

  Protocol& protocol_;
  mesh::Member& mesh_;
  Session& session_;
  const std::shared_ptr<runtime::Latch<>> over_ =
      std::make_shared<runtime::Latch<>>();
  SyncPoint point_;
  const Tape* tape_ = nullptr;
  std::span<Value* const> wanted_;
  std::optional<SyncPoints> points_;
  std::shared_ptr<const std::byte> gathered_;
};

class Protocol::MeshPeers final : public Peers {
 public:
  MeshPeers(Protocol& protocol, Session& session)
      : protocol_(protocol), negotiation_(protocol, session) {}

  absl::StatusOr<Terms> Agree(const Terms& own) override {
    ASSIGN_OR_RETURN(const auto all, Exchange(ToMessage(own)));
    return CommonTerms(all);
  }

  absl::StatusOr<std::vector<uint64_t>> Intersect(
      std::vector<uint64_t> keys) override {
    NeededValues own;
    own.mutable_values()->Assign(keys.begin(), keys.end());
    ASSIGN_OR_RETURN(const auto all, Exchange(own));
    for (const NeededValues& each : all) {
      const absl::flat_hash_set<uint64_t> held(each.values().begin(),
                                               each.values().end());
      std::erase_if(keys, [&](uint64_t key) { return !held.contains(key); });
    }
    return keys;
  }

  // No process is behind, so none is about to ask for them.
  bool DropSpareArrays() override {
    protocol_.kept_.clear();
    protocol_.kept_for_followers_.clear();
    return !std::exchange(has_dropped_, true);
  }

  absl::Status Reshard(runtime::Client& client, uint64_t key,
                       const std::shared_ptr<runtime::Array>& array,
                       const Sharding& sharding) override {
    // The others go on to split theirs, so there is no way back.
    if (const absl::Status status = client.Reshard(array, sharding);
        !status.ok())
      return runtime::FailMesh(protocol_.mesh_, status);
    if (sharding.splits[kHostAxis]) protocol_.split_[key] = array;
    return absl::OkStatus();
  }

 private:
  template <typename Message>
  absl::StatusOr<std::vector<Message>> Exchange(const Message& own) {
    ASSIGN_OR_RETURN(auto all, negotiation_.Exchange(own, kPlanTag));
    if (!all.empty()) return all;
    return protocol_.mesh_.Abort(
        "the processes cannot agree on a graph's plan");
  }

  Protocol& protocol_;
  Negotiation negotiation_;
  bool has_dropped_ = false;
};

bool Protocol::IsNewSequence(const Function& function) {
  // Shifts out all but the last four calls.
  recent_calls_ = (recent_calls_ << 16) + function.name_hash;
  return !std::exchange(sequences_[recent_calls_], true);
}

void Protocol::NoteUpload(Value& value, const void* data,
                          std::optional<int64_t> part_dim,
                          const std::string& source_line) {
  ++activity_;
  // Each process has different data in its part, so parts are only counted.
  const ValueHash hash =
      part_dim ? Hasher().Add(value.type, *part_dim, parts_++).Finish().first
               : HashData(value.type, data);
  value.mesh.hash = hash;
  if (!source_line.empty() && source_lines_.size() < kCacheCapacity) {
    value.mesh.uploaded_at = &*source_lines_.insert(source_line).first;
  }
  if (SpansHosts(value)) split_[hash] = value.array;
}

bool Protocol::IsKnownCommonCut(const Tape& tape, const CutSite& site) {
  const bool* is_common = common_cuts_.Find(CutKey(tape, site));
  return is_common != nullptr && *is_common;
}

absl::StatusOr<Decision> Protocol::ProposeCut(Session& session,
                                              const Tape& tape,
                                              const CutSite& site) {
  const uint64_t key = CutKey(tape, site);
  const std::vector<Value*> values = PendingValues(tape);
  SyncPoint point = SyncPointAt(site, tape);
  point.set_tentative(true);
  Negotiation negotiation(*this, session);
  ASSIGN_OR_RETURN(const Decision decision,
                   negotiation.SyncAt(point, &tape, values));
  if (decision == Decision::kTogether) common_cuts_[key] = true;
  if (decision == Decision::kPostpone) {
    // A call may make several values, so half of the lag avoids overshooting.
    postponed_size_ =
        tape.size() + (negotiation.points().LagOf(mesh_.index()) + 1) / 2;
  }
  return decision;
}

std::optional<LocalWork> Protocol::ApplyKnownAgreement(const Tape& tape,
                                                       Graph& graph) {
  const Agreement* known = agreements_.Find(AgreementKey(tape, graph));
  if (known == nullptr) return std::nullopt;
  HashValues(tape);
  return Apply(*known, tape, graph);
}

absl::StatusOr<Protocol::Outcome> Protocol::Negotiate(Session& session,
                                                      const Tape& tape,
                                                      const CutSite& site,
                                                      const Graph& own,
                                                      bool needs_plan) {
  const uint64_t key = AgreementKey(tape, own);
  const LiveSet live(own);
  SyncPoint point = SyncPointAt(site, tape);
  point.set_graph(key);
  point.set_needs_plan(needs_plan);
  Negotiation negotiation(*this, session);
  ASSIGN_OR_RETURN(const Decision decision,
                   negotiation.SyncAt(point, &tape, live.results));
  if (decision != Decision::kTogether) {
    common_cuts_[CutKey(tape, site)] = false;
    return Outcome{decision};
  }
  const SyncPoints& points = negotiation.points();
  Agreement agreement;
  if (!points.identical()) {
    ASSIGN_OR_RETURN(const auto needs, negotiation.Exchange(FindNeededValues(
                                           tape, live, points)));
    if (std::ranges::all_of(needs, &NeededValues::has_unshared))
      return negotiation.Mismatch();
    ASSIGN_OR_RETURN(const auto proposals,
                     negotiation.Exchange(
                         MakeProposal(tape, live, points, needs, agreement)));
    if (!AddDonations(proposals, agreement)) return negotiation.Mismatch();
  }
  agreements_[key] = std::move(agreement);
  for (int process = 0; process < mesh_.count(); ++process)
    needs_plan |= points.of(process).needs_plan();
  return Outcome{decision, needs_plan};
}

absl::Status Protocol::PlanTogether(Session& session, PlanSelector selector) {
  MeshPeers peers(*this, session);
  return selector.Select(session, peers);
}

absl::StatusOr<runtime::Execution> Protocol::ExecuteEmpty() {
  proto::Executable nothing;
  nothing.mutable_target()->mutable_hardware()->set_kind(
      client_.target().hardware().kind());
  nothing.mutable_target()->mutable_topology()->set_hosts(1);
  nothing.mutable_target()->mutable_topology()->set_devices_per_host(1);
  nothing.add_programs();
  ASSIGN_OR_RETURN(auto loaded, client_.Load(std::move(nothing)));
  return client_.Execute(std::move(loaded), {}, {}, {.fingerprint = 0});
}

void Protocol::NoteCommitted(const Graph& graph) {
  others_absent_ = false;
  history_.Clear();
  kept_for_followers_.clear();
  kept_.clear();
  int64_t room = std::min(
      kMostKeptBytes, client_.target().hardware().memory_bytes() / kKeptShare);
  ValueSet donated;
  const auto note = [&](const Value& value, bool lasting) {
    if (!SpansHosts(value)) return;
    split_[value.mesh.hash] = value.array;
    const int64_t bytes = BytesOf(value.type);
    if (!lasting && bytes > room / 4) return;
    if (!lasting) room -= bytes;
    kept_.push_back(value.array);
  };
  for (const Graph::Result& result : graph.results) {
    if (result.donor < 0) continue;
    donated.insert(graph.arguments[result.donor]);
    split_.erase(graph.arguments[result.donor]->mesh.hash);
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

absl::StatusOr<std::shared_ptr<const std::byte>> Protocol::Gather(
    Session& session, const Value& value, const std::string& source_line) {
  fits_alone_ = true;
  split_[value.mesh.hash] = value.array;
  return Negotiation(*this, session).Gather(value, source_line);
}

absl::Status Protocol::MakeWhole(Session& session,
                                 std::span<Value* const> arguments,
                                 const std::string& source_line) {
  for (Value* argument : arguments) {
    if (!SpansHosts(*argument)) continue;
    if (is_ahead() && !absl::c_contains(kept_for_followers_, argument->array)) {
      kept_for_followers_.push_back(argument->array);
    }
    if (argument->mesh.local_copy) continue;
    const auto bytes = Gather(session, *argument, source_line);
    auto copy = bytes.ok() ? client_.Upload(argument->type, bytes->get())
                           : bytes.status();
    if (absl::IsResourceExhausted(copy.status())) {
      DropLocalCopies(arguments);
      return {copy.status().code(),
              absl::StrCat(copy.status().message(), "; ",
                           mesh_.NameOf(mesh_.index()),
                           " needs all of each split tensor for what it "
                           "computes by itself at ",
                           source_line, ", so run that in all processes")};
    }
    ASSIGN_OR_RETURN(argument->mesh.local_copy, std::move(copy));
  }
  return absl::OkStatus();
}

void Protocol::NoteArrival(int64_t steps, const CutSite& site,
                           bool fits_alone) {
  ++activity_;
  steps_ = steps + (site.reason == CutReason::kStep ? 1 : 0);
  fits_alone_ = fits_alone;
  last_line_ = site.source_line;
  mesh_.NoteProgress(steps, site.source_line);
}

void Protocol::SummonIfOverdue(absl::Duration idle_time) {
  const absl::Duration timeout = !fits_alone_     ? kLongSummonTimeout
                                 : others_absent_ ? absl::ZeroDuration()
                                                  : kSummonTimeout;
  if (idle_time >= timeout) {
    mesh_.Summon(runtime::kExecutionChannel, position());
  }
}

bool Protocol::IsSummoned() const {
  return mesh_.IsSummoned(runtime::kExecutionChannel, position());
}

absl::Status Protocol::AnswerAbsent(Session& session) {
  SyncPoint point;
  point.set_kind(SyncPoint::ABSENT);
  return Negotiation(*this, session).SyncOnce(point).status();
}

absl::Status Protocol::Leave(Session& session) {
  SyncPoint point;
  point.set_kind(SyncPoint::LEAVE);
  point.set_source_line(last_line_);
  return Negotiation(*this, session).SyncAt(point).status();
}

bool Protocol::ForgetSplitValues() {
  kept_.clear();
  kept_for_followers_.clear();
  return absl::c_any_of(std::exchange(split_, {}), [](const auto& entry) {
    return !entry.second.expired();
  });
}

}  // namespace tarry::frontend::lockstep
