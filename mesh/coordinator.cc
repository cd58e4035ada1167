#include "mesh/coordinator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "mesh/cluster.h"
#include "mesh/route.h"
#include "runtime/mesh.h"

namespace tarry::mesh {
namespace {

constexpr absl::Duration kTimeToSayHello = absl::Seconds(30);
// For which a job that failed as it formed waits, to tell latecomers why.
constexpr absl::Duration kTimeForLatecomers = absl::Seconds(5);
// A check that comes late must still come within the timeout.
constexpr double kPatience = 0.95;
constexpr size_t kMostNamed = 8;
// The programs of a job are never so many roll calls apart.
constexpr size_t kMostRolls = 1 << 16;
// What it costs to hold an entry, besides its text.
constexpr int64_t kEntryOverhead = 64;

int64_t HeldBytes(std::string_view key, std::string_view value) {
  return std::ssize(key) + std::ssize(value) + kEntryOverhead;
}

void Dismiss(Coordinator::Caller& caller, std::string cause) {
  wire::Notice notice;
  notice.set_failure(std::move(cause));
  caller.Send(std::move(notice));
  caller.Close();
}

void Echo(Coordinator::Caller& caller) {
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

void Coordinator::Connect(Caller& caller) {
  absl::MutexLock lock(mutex_);
  visits_.try_emplace(&caller);
}

void Coordinator::Receive(Caller& caller, wire::Request request) {
  absl::MutexLock lock(mutex_);
  const int index = visits_.at(&caller).seat;
  if (index < 0) {
    return request.has_hello() ? Admit(caller, request.hello())
                               : caller.Close();
  }
  wire::Member& member = seats_[index].member;
  if (!failure_.empty() || member.state() != wire::Member::PRESENT) return;
  member.set_silent_seconds(0);
  switch (request.kind_case()) {
    case wire::Request::kHeartbeat:
      if (request.heartbeat().stall() != member.progress().stall()) {
        stalled_ = absl::ZeroDuration();
      }
      *member.mutable_progress() = request.heartbeat();
      return Echo(caller);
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

void Coordinator::Disconnect(Caller& caller) {
  absl::MutexLock lock(mutex_);
  const int index = visits_.extract(&caller).mapped().seat;
  if (index < 0) return;
  seats_[index].caller = nullptr;
  if (failure_.empty() &&
      seats_[index].member.state() == wire::Member::PRESENT) {
    Lose(index, "was killed or has crashed: its connection closed");
  }
}

void Coordinator::Admit(Caller& caller, const wire::Hello& hello) {
  const std::string name = ProcessName(hello.index(), hello.host());
  if (hello.index() < 0 || hello.index() >= hello.count() ||
      hello.count() > kMaxProcesses || !(hello.timeout_seconds() > 0)) {
    return Dismiss(caller, name + " sent a malformed greeting");
  }
  if (seats_.empty()) {
    first_ = hello;
    seats_.resize(hello.count());
  }
  // A stranger is no reason to end the job.
  if (hello.job() != first_.job()) {
    return Dismiss(caller, name +
                               " found the mesh service of another job at its "
                               "address; choose a free port with TARRY_MESH");
  }
  ++arrived_;
  since_arrival_ = absl::ZeroDuration();
  if (std::string objection = Objection(hello); !objection.empty()) {
    Fail(std::move(objection));
  }
  if (!failure_.empty()) return Dismiss(caller, failure_);

  Seat& seat = seats_[hello.index()];
  seat.caller = &caller;
  seat.member.set_state(wire::Member::PRESENT);
  *seat.member.mutable_hello() = hello;
  visits_.at(&caller).seat = hello.index();
  Echo(caller);
  if (arrived_ == count()) WelcomeAll();
}

std::string Coordinator::Objection(const wire::Hello& hello) const {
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
  const wire::Member& seated = seats_[hello.index()].member;
  if (seated.state() == wire::Member::ABSENT) return "";
  return absl::StrFormat(
      "the index of process %d is repeated: pid %d on %s and pid %d on %s both "
      "claim it",
      hello.index(), seated.hello().pid(), seated.hello().host(), hello.pid(),
      hello.host());
}

void Coordinator::WelcomeAll() {
  wire::Notice notice;
  notice.mutable_welcome()->set_standalone(!seats_[0].member.hello().serves());
  // Those on the service's own host may have come to it by loopback.
  std::string outer_address;
  for (const Seat& seat : seats_) {
    const wire::Hello& hello = seat.member.hello();
    notice.mutable_welcome()->add_hosts(hello.host());
    if (!IsLoopback(hello.service_address())) {
      outer_address = hello.service_address();
    }
  }
  for (const Seat& seat : seats_) {
    const std::string& own = seat.member.hello().own_address();
    notice.mutable_welcome()->set_address(
        IsLoopback(own) && !outer_address.empty() ? outer_address : own);
    if (seat.caller != nullptr) seat.caller->Send(notice);
  }
}

bool Coordinator::Hold(int index, const wire::Entry& entry) {
  held_bytes_ += HeldBytes(entry.key(), entry.value());
  if (held_bytes_ <= kMaxHeldBytes) return true;
  Fail(absl::StrCat(NameOf(index), " made the mesh service hold more than ",
                    kMaxHeldBytes, " bytes"));
  return false;
}

void Coordinator::Offer(int index, wire::Entry offer) {
  if (!Hold(index, offer)) return;
  Channel& channel = channels_[offer.key()];
  channel.offers.resize(count());
  if (channel.offers[index].empty()) ++channel.offering;
  channel.offers[index].push_back(std::move(*offer.mutable_value()));
  if (offer.key() != runtime::kAdvanceChannel) ++seats_[index].open_offers;
  if (channel.offering == count()) Complete(offer.key(), channel);
  CheckDeparted();
}

void Coordinator::Complete(const std::string& name, Channel& channel) {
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
    if (name != runtime::kAdvanceChannel) --seats_[index].open_offers;
  }
  if (numbers.size() == 1) round.clear_choices();
  if (channel.offering == 0) channels_.erase(name);
  stalled_ = absl::ZeroDuration();
  Broadcast(notice);
}

void Coordinator::Put(int index, wire::Entry entry) {
  if (const auto old = values_.find(entry.key()); old != values_.end()) {
    held_bytes_ -= HeldBytes(old->first, old->second);
  }
  if (!Hold(index, entry)) return;
  values_[entry.key()] = std::move(*entry.mutable_value());
  if (auto askers = askers_.extract(entry.key())) {
    for (const int asker : askers.mapped()) {
      held_bytes_ -= HeldBytes(entry.key(), "");
      Get(asker, entry.key());
    }
  }
}

void Coordinator::Get(int index, const std::string& key) {
  wire::Notice notice;
  notice.mutable_value()->set_key(key);
  if (const auto found = values_.find(key); found != values_.end()) {
    notice.mutable_value()->set_value(found->second);
    if (Caller* caller = seats_[index].caller) caller->Send(std::move(notice));
  } else if (Hold(index, notice.value())) {
    askers_[key].push_back(index);
    CheckDeparted();
  }
}

void Coordinator::CallRoll(int index, const wire::RollCall& call) {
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
  seats_[index].caller->Send(std::move(notice));
}

void Coordinator::Leave(int index) {
  seats_[index].member.set_state(wire::Member::LEFT);
  seats_[index].caller->Close();
  ++left_;
  CheckDeparted();
}

void Coordinator::CheckDeparted() {
  if (left_ == 0 || left_ == count()) return;
  const bool nobody_to_put = left_ == count() - 1 && !askers_.empty();
  for (int index = 0; index < count(); ++index) {
    if (seats_[index].member.state() != wire::Member::LEFT) continue;
    const auto lacks = [&](const auto& channel) {
      return channel.second.offers[index].empty();
    };
    if (nobody_to_put || std::ranges::any_of(channels_, lacks)) {
      return Fail(absl::StrCat(NameOf(index), " left early", Whereabouts(index),
                               ", and the others still need it"));
    }
  }
}

void Coordinator::Tick(absl::Duration elapsed) {
  absl::MutexLock lock(mutex_);
  for (auto& [caller, visit] : visits_) {
    if (visit.seat < 0 && (visit.unseated += elapsed) > kTimeToSayHello) {
      caller->Close();
    }
  }
  since_arrival_ += elapsed;
  if (seats_.empty() || !failure_.empty()) return;
  CheckSilence(elapsed);
  CheckArrivals();
  CheckStall(elapsed);
}

void Coordinator::CheckSilence(absl::Duration elapsed) {
  for (int index = 0; index < count() && failure_.empty(); ++index) {
    wire::Member& member = seats_[index].member;
    if (member.state() != wire::Member::PRESENT) continue;
    member.set_silent_seconds(member.silent_seconds() +
                              absl::ToDoubleSeconds(elapsed));
    const double timeout = member.hello().timeout_seconds();
    if (member.silent_seconds() < kPatience * timeout) continue;
    Lose(index,
         absl::StrFormat("has been silent for %g s (TARRY_MESH_TIMEOUT): "
                         "it is stopped, or its link is cut",
                         timeout));
  }
}

void Coordinator::CheckArrivals() {
  if (arrived_ >= count() ||
      since_arrival_ < absl::Seconds(first_.timeout_seconds())) {
    return;
  }
  std::vector<std::string> absent, present;
  for (int index = 0; index < count(); ++index) {
    (seats_[index].member.state() == wire::Member::ABSENT ? absent : present)
        .push_back(NameOf(index));
  }
  Fail(absl::StrFormat(
      "%s never joined: nobody has for %g s (TARRY_MESH_TIMEOUT); present "
      "are %s",
      List(absent), first_.timeout_seconds(), List(present)));
}

// A peer that is only slow is not waiting, so it keeps this from firing.
void Coordinator::CheckStall(absl::Duration elapsed) {
  std::vector<std::string> stalled;
  for (int index = 0; index < count(); ++index) {
    if (seats_[index].member.progress().stall() != 0) {
      stalled.push_back(NameOf(index));
    } else if (seats_[index].open_offers == 0) {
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

void Coordinator::Lose(int index, std::string_view how) {
  seats_[index].member.set_state(wire::Member::LOST);
  Fail(absl::StrCat(NameOf(index), " ", how, Whereabouts(index)));
}

void Coordinator::Fail(std::string cause) {
  if (!failure_.empty()) return;
  failure_ = std::move(cause);
  for (const Seat& seat : seats_) {
    if (seat.caller != nullptr) Dismiss(*seat.caller, failure_);
  }
}

void Coordinator::Broadcast(const wire::Notice& notice) {
  for (const Seat& seat : seats_) {
    if (seat.caller != nullptr) seat.caller->Send(notice);
  }
}

std::string Coordinator::NameOf(int index) const {
  return ProcessName(index, seats_[index].member.hello().host());
}

std::string Coordinator::Whereabouts(int index) const {
  const wire::Progress& progress = seats_[index].member.progress();
  if (progress.source_line().empty()) return "";
  return absl::StrCat(" (last seen after ", progress.steps(), " steps, at ",
                      progress.source_line(), ")");
}

wire::Roster Coordinator::roster() const {
  absl::MutexLock lock(mutex_);
  wire::Roster roster;
  for (const Seat& seat : seats_) *roster.add_members() = seat.member;
  roster.set_failure(failure_);
  return roster;
}

bool Coordinator::finished() const {
  absl::MutexLock lock(mutex_);
  if (failure_.empty()) return left_ > 0 && left_ == count();
  return arrived_ >= count() || since_arrival_ > kTimeForLatecomers;
}

}  // namespace tarry::mesh
