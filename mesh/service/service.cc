#include "mesh/service/service.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "mesh/discovery/cluster.h"
#include "mesh/discovery/route.h"
#include "runtime/distributed/mesh.h"

namespace tarry::mesh {
namespace {

constexpr absl::Duration kTimeToSayHello = absl::Seconds(30);
// After a failure during startup, how long to wait to tell latecomers why.
constexpr absl::Duration kTimeForLatecomers = absl::Seconds(5);
// Silence is declared a little early, so a late check still meets the timeout.
constexpr double kTimeoutFraction = 0.95;
constexpr size_t kMostNamed = 8;
// Older roll calls are dropped. No process lags this far behind the others.
constexpr size_t kMostRolls = 1 << 16;
// What it costs to hold an entry, besides its text.
constexpr int64_t kEntryOverhead = 64;

int64_t HeldBytes(std::string_view key, std::string_view value) {
  return std::ssize(key) + std::ssize(value) + kEntryOverhead;
}

void Reject(Service::Caller& caller, std::string cause) {
  wire::Notice notice;
  notice.set_failure(std::move(cause));
  caller.Send(std::move(notice));
  caller.Close();
}

void SendHeartbeat(Service::Caller& caller) {
  wire::Notice notice;
  notice.mutable_heartbeat();
  caller.Send(std::move(notice));
}

std::string List(std::vector<std::string> names) {
  if (names.size() > kMostNamed) {
    const size_t more = names.size() - kMostNamed;
    names.resize(kMostNamed);
    names.push_back(absl::StrCat("and ", more, " more"));
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace

void Service::Connect(Caller& caller) {
  absl::MutexLock lock(mutex_);
  connections_.try_emplace(&caller);
}

void Service::Receive(Caller& caller, wire::Request request) {
  absl::MutexLock lock(mutex_);
  const int index = connections_.at(&caller).index;
  if (index < 0) {
    return request.has_hello() ? Admit(caller, request.hello())
                               : caller.Close();
  }
  wire::Member& member = peers_[index].member;
  if (!failure_.empty() || member.state() != wire::Member::PRESENT) return;
  member.set_silent_seconds(0);
  switch (request.kind_case()) {
    case wire::Request::kHeartbeat:
      if (request.heartbeat().stall() != member.progress().stall()) {
        stalled_ = absl::ZeroDuration();
      }
      *member.mutable_progress() = request.heartbeat();
      return SendHeartbeat(caller);
    case wire::Request::kOffer:
      return Offer(index, std::move(*request.mutable_offer()));
    case wire::Request::kPut:
      return Put(index, std::move(*request.mutable_put()));
    case wire::Request::kGet:
      return Get(index, request.get());
    case wire::Request::kSummons: {
      wire::Notice notice;
      *notice.mutable_summons() = request.summons();
      return Broadcast(notice);
    }
    case wire::Request::kRollCall:
      return CallRoll(index, request.roll_call());
    case wire::Request::kAbort:
      return Fail(request.abort().empty() ? NameOf(index) + " gave up"
                                          : request.abort());
    case wire::Request::kLeave:
      *member.mutable_progress() = request.leave();
      return Leave(index);
    default:
      return Fail(NameOf(index) + " sent a request of no known kind");
  }
}

void Service::Disconnect(Caller& caller) {
  absl::MutexLock lock(mutex_);
  const int index = connections_.extract(&caller).mapped().index;
  if (index < 0) return;
  peers_[index].caller = nullptr;
  if (failure_.empty() &&
      peers_[index].member.state() == wire::Member::PRESENT) {
    MarkLost(index, "was killed or has crashed: its connection closed");
  }
}

void Service::Admit(Caller& caller, const wire::Hello& hello) {
  const std::string name = ProcessName(hello.index(), hello.host());
  if (hello.index() < 0 || hello.index() >= hello.count() ||
      hello.count() > kMaxProcesses || !(hello.timeout_seconds() > 0)) {
    return Reject(caller, name + " sent a malformed greeting");
  }
  if (peers_.empty()) {
    first_ = hello;
    peers_.resize(hello.count());
  }
  // A process of another job is rejected without failing this job.
  if (hello.job() != first_.job()) {
    return Reject(caller, name +
                              " found the mesh service of another job at its "
                              "address; choose a free port with TARRY_MESH");
  }
  ++arrived_;
  since_arrival_ = absl::ZeroDuration();
  if (std::string reason = RejectionReason(hello); !reason.empty()) {
    Fail(std::move(reason));
  }
  if (!failure_.empty()) return Reject(caller, failure_);

  Peer& peer = peers_[hello.index()];
  peer.caller = &caller;
  peer.member.set_state(wire::Member::PRESENT);
  *peer.member.mutable_hello() = hello;
  connections_.at(&caller).index = hello.index();
  SendHeartbeat(caller);
  if (arrived_ == count()) WelcomeAll();
}

std::string Service::RejectionReason(const wire::Hello& hello) const {
  const std::string name = ProcessName(hello.index(), hello.host());
  const std::string first = ProcessName(first_.index(), first_.host());
  if (hello.version() != first_.version()) {
    return absl::StrFormat("%s runs another version of tarry (%s) than %s (%s)",
                           name, hello.version(), first, first_.version());
  }
  if (hello.count() != count()) {
    return absl::StrFormat("%s expects %d processes, but %s expects %d", name,
                           hello.count(), first, count());
  }
  const wire::Member& existing = peers_[hello.index()].member;
  if (existing.state() == wire::Member::ABSENT) return "";
  return absl::StrFormat(
      "the index of process %d is repeated: pid %d on %s and pid %d on %s both "
      "claim it",
      hello.index(), existing.hello().pid(), existing.hello().host(),
      hello.pid(), hello.host());
}

void Service::WelcomeAll() {
  wire::Notice notice;
  notice.mutable_welcome()->set_standalone(!peers_[0].member.hello().serves());
  // Processes on the service's own host may have connected by loopback.
  std::string outer_address;
  for (const Peer& peer : peers_) {
    const wire::Hello& hello = peer.member.hello();
    notice.mutable_welcome()->add_hosts(hello.host());
    if (!IsLoopback(hello.service_address())) {
      outer_address = hello.service_address();
    }
  }
  for (const Peer& peer : peers_) {
    const std::string& own = peer.member.hello().own_address();
    notice.mutable_welcome()->set_address(
        IsLoopback(own) && !outer_address.empty() ? outer_address : own);
    if (peer.caller != nullptr) peer.caller->Send(notice);
  }
}

bool Service::ChargeBytes(int index, const wire::Entry& entry) {
  held_bytes_ += HeldBytes(entry.key(), entry.value());
  if (held_bytes_ <= kMaxHeldBytes) return true;
  Fail(absl::StrCat(NameOf(index), " made the mesh service hold more than ",
                    kMaxHeldBytes, " bytes"));
  return false;
}

void Service::Offer(int index, wire::Entry offer) {
  if (!ChargeBytes(index, offer)) return;
  Channel& channel = channels_[offer.key()];
  channel.offers.resize(count());
  if (channel.offers[index].empty()) ++channel.offering;
  channel.offers[index].push_back(std::move(*offer.mutable_value()));
  if (offer.key() != runtime::kAdvanceChannel) ++peers_[index].open_offers;
  if (channel.offering == count()) Complete(offer.key(), channel);
  CheckDeparted();
}

void Service::Complete(const std::string& name, Channel& channel) {
  wire::Notice notice;
  wire::Round& round = *notice.mutable_round();
  round.set_channel(name);
  absl::flat_hash_map<std::string, int> numbers;
  for (int index = 0; index < count(); ++index) {
    std::deque<std::string>& offers = channel.offers[index];
    held_bytes_ -= HeldBytes(name, offers.front());
    const auto [entry, is_new] =
        numbers.try_emplace(std::move(offers.front()), numbers.size());
    if (is_new) round.add_distinct(entry->first);
    round.add_choices(entry->second);
    offers.pop_front();
    if (offers.empty()) --channel.offering;
    if (name != runtime::kAdvanceChannel) --peers_[index].open_offers;
  }
  if (numbers.size() == 1) round.clear_choices();
  if (channel.offering == 0) channels_.erase(name);
  stalled_ = absl::ZeroDuration();
  Broadcast(notice);
}

void Service::Put(int index, wire::Entry entry) {
  if (const auto old = values_.find(entry.key()); old != values_.end()) {
    held_bytes_ -= HeldBytes(old->first, old->second);
  }
  if (!ChargeBytes(index, entry)) return;
  values_[entry.key()] = std::move(*entry.mutable_value());
  if (auto waiters = waiters_.extract(entry.key())) {
    for (const int waiter : waiters.mapped()) {
      held_bytes_ -= HeldBytes(entry.key(), "");
      Get(waiter, entry.key());
    }
  }
}

void Service::Get(int index, const std::string& key) {
  wire::Notice notice;
  notice.mutable_value()->set_key(key);
  if (const auto found = values_.find(key); found != values_.end()) {
    notice.mutable_value()->set_value(found->second);
    if (Caller* caller = peers_[index].caller) caller->Send(std::move(notice));
  } else if (ChargeBytes(index, notice.value())) {
    waiters_[key].push_back(index);
    CheckDeparted();
  }
}

void Service::CallRoll(int index, const wire::RollCall& call) {
  if (!rolls_.contains(call.key())) roll_keys_.push_back(call.key());
  if (roll_keys_.size() > kMostRolls) {
    rolls_.erase(roll_keys_.front());
    roll_keys_.pop_front();
  }
  auto& [present, attendance] = rolls_[call.key()];
  const bool is_open = attendance == Attendance::kOpen;
  if (is_open || attendance == Attendance::kSome) present.insert(index);
  if (std::ssize(present) == count()) {
    attendance = is_open ? Attendance::kAll : Attendance::kLate;
    present = {};
  } else if (is_open && call.close()) {
    attendance = Attendance::kSome;
  }
  wire::Notice notice;
  notice.mutable_value()->set_key(call.key());
  notice.mutable_value()->set_value(
      std::string(1, static_cast<char>(attendance)));
  peers_[index].caller->Send(std::move(notice));
}

void Service::Leave(int index) {
  peers_[index].member.set_state(wire::Member::LEFT);
  peers_[index].caller->Close();
  ++left_;
  CheckDeparted();
}

void Service::CheckDeparted() {
  if (left_ == 0 || left_ == count()) return;
  const bool nobody_to_put = left_ == count() - 1 && !waiters_.empty();
  for (int index = 0; index < count(); ++index) {
    if (peers_[index].member.state() != wire::Member::LEFT) continue;
    const auto lacks = [&](const auto& channel) {
      return channel.second.offers[index].empty();
    };
    if (nobody_to_put || std::ranges::any_of(channels_, lacks)) {
      return Fail(absl::StrCat(NameOf(index), " left early", LastSeen(index),
                               ", and the others still need it"));
    }
  }
}

void Service::Tick(absl::Duration elapsed) {
  absl::MutexLock lock(mutex_);
  for (auto& [caller, connection] : connections_) {
    if (connection.index < 0 && (connection.age += elapsed) > kTimeToSayHello) {
      caller->Close();
    }
  }
  since_arrival_ += elapsed;
  if (peers_.empty() || !failure_.empty()) return;
  CheckSilence(elapsed);
  CheckArrivals();
  CheckStall(elapsed);
}

void Service::CheckSilence(absl::Duration elapsed) {
  for (int index = 0; index < count() && failure_.empty(); ++index) {
    wire::Member& member = peers_[index].member;
    if (member.state() != wire::Member::PRESENT) continue;
    member.set_silent_seconds(member.silent_seconds() +
                              absl::ToDoubleSeconds(elapsed));
    const double timeout = member.hello().timeout_seconds();
    if (member.silent_seconds() < kTimeoutFraction * timeout) continue;
    MarkLost(index,
             absl::StrFormat("has been silent for %g s (TARRY_MESH_TIMEOUT): "
                             "it is stopped, or its link is cut",
                             timeout));
  }
}

void Service::CheckArrivals() {
  if (arrived_ >= count() ||
      since_arrival_ < absl::Seconds(first_.timeout_seconds())) {
    return;
  }
  std::vector<std::string> absent, present;
  for (int index = 0; index < count(); ++index) {
    (peers_[index].member.state() == wire::Member::ABSENT ? absent : present)
        .push_back(NameOf(index));
  }
  Fail(absl::StrFormat(
      "%s never joined: nobody has for %g s (TARRY_MESH_TIMEOUT); present "
      "are %s",
      List(absent), first_.timeout_seconds(), List(present)));
}

// Fails the job if every process stays blocked. A slow one is not blocked.
void Service::CheckStall(absl::Duration elapsed) {
  std::vector<std::string> stalled;
  for (int index = 0; index < count(); ++index) {
    if (peers_[index].member.progress().stall() != 0) {
      stalled.push_back(NameOf(index));
    } else if (peers_[index].open_offers == 0) {
      stalled.clear();
      break;
    }
  }
  stalled_ = stalled.empty() ? absl::ZeroDuration() : stalled_ + elapsed;
  if (stalled_ < absl::Seconds(first_.timeout_seconds())) return;
  Fail(
      absl::StrFormat("%s waited for tensors for %g s (TARRY_MESH_TIMEOUT), "
                      "and none came: a link between them is cut",
                      List(stalled), first_.timeout_seconds()));
}

void Service::MarkLost(int index, std::string_view how) {
  peers_[index].member.set_state(wire::Member::LOST);
  Fail(absl::StrCat(NameOf(index), " ", how, LastSeen(index)));
}

void Service::Fail(std::string cause) {
  if (!failure_.empty()) return;
  failure_ = std::move(cause);
  for (const Peer& peer : peers_) {
    if (peer.caller != nullptr) Reject(*peer.caller, failure_);
  }
}

void Service::Broadcast(const wire::Notice& notice) {
  for (const Peer& peer : peers_) {
    if (peer.caller != nullptr) peer.caller->Send(notice);
  }
}

std::string Service::NameOf(int index) const {
  return ProcessName(index, peers_[index].member.hello().host());
}

std::string Service::LastSeen(int index) const {
  const wire::Progress& progress = peers_[index].member.progress();
  if (progress.source_line().empty()) return "";
  return absl::StrCat(" (last seen after ", progress.steps(), " steps, at ",
                      progress.source_line(), ")");
}

wire::Roster Service::roster() const {
  absl::MutexLock lock(mutex_);
  wire::Roster roster;
  for (const Peer& peer : peers_) *roster.add_members() = peer.member;
  roster.set_failure(failure_);
  return roster;
}

bool Service::finished() const {
  absl::MutexLock lock(mutex_);
  if (failure_.empty()) return left_ > 0 && left_ == count();
  return arrived_ >= count() || since_arrival_ > kTimeForLatecomers;
}

}  // namespace tarry::mesh
