#include "mesh/client/member.h"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "mesh/discovery/route.h"
#include "mesh/service/ticker.h"
#include "mesh/service/transport.h"
#include "support/status.h"

namespace tarry::mesh {
namespace {

constexpr absl::Duration kLongestHeartbeat = absl::Milliseconds(500);
constexpr int kHeartbeatsInTimeout = 20;
constexpr size_t kLongestCause = 16 << 10;
// How long a failure gets to reach the service before the process may exit.
constexpr absl::Duration kFlushTime = absl::Seconds(1);

class Answer final : public runtime::Latch<runtime::Reply> {
 public:
  void Resolve(absl::Status status, wire::Round round = {}) {
    round_ = std::move(round);
    End(std::move(status));
  }

  bool unanimous() const override { return round_.choices().empty(); }
  const std::string& answer(int process) const override {
    return round_.distinct(unanimous() ? 0 : round_.choices(process));
  }

 private:
  wire::Round round_;
};

class PolledEvent final : public runtime::Event {
 public:
  explicit PolledEvent(std::function<bool()> ended)
      : ended_(std::move(ended)) {}

  bool Wait(absl::Duration timeout) override {
    const absl::Time deadline = absl::Now() + timeout;
    while (!ended_()) {
      if (absl::Now() >= deadline) return false;
      absl::SleepFor(absl::Milliseconds(2));
    }
    return true;
  }
  absl::Status status() const override { return absl::OkStatus(); }

 private:
  const std::function<bool()> ended_;
};

std::string HostName() {
  char name[256] = {};
  gethostname(name, sizeof(name) - 1);
  return name;
}

bool IsWellFormed(const wire::Round& round, int count) {
  const auto in_range = [&](int choice) {
    return 0 <= choice && choice < round.distinct_size();
  };
  return round.choices().empty()
             ? round.distinct_size() == 1
             : round.choices_size() == count &&
                   std::ranges::all_of(round.choices(), in_range);
}

class GrpcMember final : public Member {
 public:
  GrpcMember(const Cluster& cluster, const Route& route,
             const Identity& identity, const std::string& version)
      : cluster_(cluster) {
    if (cluster.index == 0 && route.listener) {
      // A taken port is not an error yet: `tarry mesh` may be serving there.
      auto server = Server::Start(*route.listener, identity);
      port_taken_ = !server.ok();
      if (server.ok()) server_ = *std::move(server);
    }
    wire::Request request;
    wire::Hello& hello = *request.mutable_hello();
    hello.set_version(version);
    hello.set_job(cluster.job);
    hello.set_index(cluster.index);
    hello.set_count(cluster.count);
    hello.set_host(host_);
    hello.set_pid(getpid());
    hello.set_timeout_seconds(absl::ToDoubleSeconds(cluster.timeout));
    hello.set_own_address(route.own_address);
    hello.set_service_address(route.service.host);
    hello.set_serves(server_ != nullptr);
    link_ = Attend(route.service, identity,
                   {std::bind_front(&GrpcMember::Receive, this),
                    std::bind_front(&GrpcMember::End, this)});
    Send(std::move(request));
    ticker_.emplace(heartbeat(), std::bind_front(&GrpcMember::Tick, this));
  }

  int index() const override { return cluster_.index; }
  int count() const override { return cluster_.count; }
  std::shared_ptr<runtime::Event> joined() const override { return joined_; }

  absl::Status status() const override {
    absl::MutexLock lock(mutex_);
    return status_;
  }

  std::string NameOf(int process) const override {
    absl::MutexLock lock(mutex_);
    return NameLocked(process);
  }

  std::string address() const override {
    absl::MutexLock lock(mutex_);
    return welcome_.address();
  }

  std::shared_ptr<runtime::Reply> Offer(std::string_view channel,
                                        std::string payload) override {
    wire::Request request;
    request.mutable_offer()->set_key(channel);
    request.mutable_offer()->set_value(std::move(payload));
    return Ask(std::move(request), rounds_, channel);
  }

  void Put(std::string_view key, std::string value) override {
    wire::Request request;
    request.mutable_put()->set_key(key);
    request.mutable_put()->set_value(std::move(value));
    if (Fits(request)) Send(std::move(request));
  }

  std::shared_ptr<runtime::Reply> Get(std::string_view key) override {
    wire::Request request;
    request.set_get(key);
    return Ask(std::move(request), lookups_, key);
  }

  void Summon(std::string_view channel, int64_t position) override {
    absl::ReleasableMutexLock lock(mutex_);
    if (!rounds_.contains(channel)) return;
    wire::Request request;
    wire::Summons& summons = *request.mutable_summons();
    summons.set_channel(channel);
    summons.set_round(offers_[channel]);
    summons.set_position(position);
    if (!NoteSummons(summons)) return;
    lock.Release();
    Send(std::move(request));
  }

  bool IsSummoned(std::string_view channel, int64_t position) const override {
    absl::MutexLock lock(mutex_);
    const auto summons = summonses_.find(channel);
    const auto offers = offers_.find(channel);
    return summons != summonses_.end() &&
           summons->second.position() <= position &&
           summons->second.round() >
               (offers == offers_.end() ? 0 : offers->second);
  }

  void AwaitSummons(absl::Duration timeout) override {
    absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&has_new_summons_), timeout);
    has_new_summons_ = false;
  }

  absl::StatusOr<Attendance> CallRoll(std::string_view key,
                                      bool close) override {
    wire::Request request;
    request.mutable_roll_call()->set_key(key);
    request.mutable_roll_call()->set_close(close);
    const std::shared_ptr<Answer> reply =
        Ask(std::move(request), lookups_, key);
    RETURN_IF_ERROR(reply->Await());
    return static_cast<Attendance>(reply->answer(0)[0]);
  }

  void NoteDevices(std::string_view devices) override {
    absl::MutexLock lock(mutex_);
    progress_.set_devices(devices);
  }

  void NoteProgress(int64_t steps, std::string_view source_line) override {
    absl::MutexLock lock(mutex_);
    progress_.set_steps(steps);
    progress_.set_source_line(source_line);
  }

  void NoteStalled(bool stalled) override {
    absl::MutexLock lock(mutex_);
    progress_.set_stall(stalled ? ++stalls_ : 0);
  }

  absl::Status Abort(std::string_view cause) override {
    wire::Request request;
    request.set_abort(cause.substr(0, kLongestCause));
    absl::ReleasableMutexLock lock(mutex_);
    const bool is_first_failure = status_.ok();
    Fail(request.abort());
    absl::Status failure = status_;
    lock.Release();
    if (is_first_failure) Send(std::move(request));
    return failure;
  }

  std::shared_ptr<runtime::Event> Leave() override {
    wire::Request request;
    {
      absl::MutexLock lock(mutex_);
      *request.mutable_leave() = progress_;
      leaving_ = true;
    }
    Send(std::move(request));
    return std::make_shared<PolledEvent>(
        [this, deadline = absl::Now() + kFlushTime] {
          absl::ReleasableMutexLock lock(mutex_);
          if (!ended_ && (status_.ok() || absl::Now() < deadline)) return false;
          lock.Release();
          return Disconnect();
        });
  }

 private:
  using Pending =
      absl::flat_hash_map<std::string, std::deque<std::shared_ptr<Answer>>>;

  void Send(wire::Request request) {
    absl::ReaderMutexLock lock(transport_mutex_);
    if (link_) link_->Send(std::move(request));
  }

  // Returns false while others still need the service in this process. Having
  // used TLS, gRPC holds up a process's exit unless its objects are all gone.
  bool Disconnect() {
    absl::MutexLock lock(transport_mutex_);
    if (server_ && !server_->service().finished()) return false;
    link_.reset();
    server_.reset();
    return true;
  }

  absl::Duration heartbeat() const {
    return std::min(kLongestHeartbeat, cluster_.timeout / kHeartbeatsInTimeout);
  }

  bool Fits(const wire::Request& request) {
    const size_t bytes = request.ByteSizeLong();
    if (std::cmp_less_equal(bytes, kMaxEntryBytes)) return true;
    Abort(absl::StrFormat("%s has a message of %d bytes, but the mesh takes %d",
                          NameOf(index()), bytes, kMaxEntryBytes))
        .IgnoreError();
    return false;
  }

  std::shared_ptr<Answer> Ask(wire::Request request, Pending& pending,
                              std::string_view key) {
    auto answer = std::make_shared<Answer>();
    // Requests go out in the order in which their answers are queued.
    absl::MutexLock in_order(asking_);
    Fits(request);
    absl::ReleasableMutexLock lock(mutex_);
    if (!status_.ok() || leaving_) {
      answer->Resolve(status_.ok() ? absl::UnavailableError(
                                         "this process has left the mesh")
                                   : status_);
      return answer;
    }
    pending[key].push_back(answer);
    if (request.has_offer()) ++offers_[key];
    lock.Release();
    Send(std::move(request));
    return answer;
  }

  void Receive(wire::Notice notice) {
    absl::MutexLock lock(mutex_);
    heard_ = true;
    silence_ = absl::ZeroDuration();
    if (!status_.ok() || notice.has_heartbeat()) return;
    if (notice.has_failure()) return Fail(notice.failure());
    if (notice.welcome().hosts_size() == count() && welcome_.hosts().empty()) {
      welcome_ = notice.welcome();
      return joined_->Resolve(absl::OkStatus());
    }
    if (notice.has_summons()) {
      has_new_summons_ |= NoteSummons(notice.summons());
      return;
    }
    if (notice.has_round()) {
      const std::string channel = notice.round().channel();
      return Deliver(rounds_, channel, std::move(*notice.mutable_round()));
    }
    wire::Round value;
    if (notice.has_value()) value.add_distinct(notice.value().value());
    Deliver(lookups_, notice.value().key(), std::move(value));
  }

  std::string ServiceName() const {
    const std::string at = cluster_.service.ToString();
    if (welcome_.standalone()) return "`tarry mesh` at " + at;
    return absl::StrCat(NameLocked(0), ", which serves the mesh at ", at, ",");
  }

  void End(const absl::Status& status) {
    absl::MutexLock lock(mutex_);
    ended_ = true;
    if (leaving_) return;
    if (!heard_ && absl::IsUnauthenticated(status)) {
      return Fail(absl::StrCat(
          NameLocked(index()), " has refused the server at ",
          cluster_.service.ToString(), ": ", status.message(),
          port_taken_ ? "; choose a free port with TARRY_MESH" : ""));
    }
    if (!heard_ && port_taken_) return Fail(PortTaken());
    // gRPC's codes for a different kind of server and for an oversized message.
    if (absl::IsUnimplemented(status) || absl::IsResourceExhausted(status)) {
      return Fail(absl::StrCat("the server at ", cluster_.service.ToString(),
                               " ended the call of ", NameLocked(index()), ": ",
                               status.ToString()));
    }
    Fail(absl::StrCat(ServiceName(),
                      " was killed or has crashed: its connection closed"));
  }

  void Tick(absl::Duration elapsed) {
    wire::Request request;
    absl::ReleasableMutexLock lock(mutex_);
    if (ended_ || !status_.ok()) return;
    if ((silence_ += elapsed) > cluster_.timeout - heartbeat()) {
      if (!heard_ && port_taken_) return Fail(PortTaken());
      return Fail(absl::StrFormat(
          "%s %s for %g s (TARRY_MESH_TIMEOUT)%s", ServiceName(),
          heard_ ? "has been silent" : "never joined: nobody has answered",
          absl::ToDoubleSeconds(cluster_.timeout),
          heard_ ? ": it is stopped, or the link to it is cut" : ""));
    }
    if (!heard_) return;
    *request.mutable_heartbeat() = progress_;
    lock.Release();
    Send(std::move(request));
  }

  std::string PortTaken() const {
    return absl::StrCat(NameLocked(0), " cannot serve the mesh at ",
                        cluster_.service.ToString(),
                        ": another program has the port; choose a free one "
                        "with TARRY_MESH");
  }

  // The methods below require `mutex_`.
  std::string NameLocked(int process) const {
    if (process == index()) return ProcessName(process, host_);
    if (process < welcome_.hosts_size()) {
      return ProcessName(process, welcome_.hosts(process));
    }
    return ProcessName(process, process == 0 ? cluster_.service.host : "");
  }

  // Returns whether `summons` applies to a process that earlier ones did not.
  bool NoteSummons(const wire::Summons& summons) {
    wire::Summons& known = summonses_[summons.channel()];
    if (std::pair(summons.round(), -summons.position()) <=
        std::pair(known.round(), -known.position())) {
      return false;
    }
    known = summons;
    return true;
  }

  void Deliver(Pending& pending, const std::string& key, wire::Round round) {
    const auto found = pending.find(key);
    if (found == pending.end() || !IsWellFormed(round, count())) {
      return Fail(ServiceName() + " sent a notice that makes no sense");
    }
    found->second.front()->Resolve(absl::OkStatus(), std::move(round));
    found->second.pop_front();
    if (found->second.empty()) pending.erase(found);
  }

  void Fail(std::string_view cause) {
    if (!status_.ok()) return;
    status_ = absl::UnavailableError(cause);
    if (welcome_.hosts().empty()) joined_->Resolve(status_);
    for (Pending* pending : {&rounds_, &lookups_}) {
      for (const auto& [key, answers] : std::exchange(*pending, {})) {
        for (const auto& answer : answers) answer->Resolve(status_);
      }
    }
  }

  const Cluster cluster_;
  const std::string host_ = HostName();
  const std::shared_ptr<Answer> joined_ = std::make_shared<Answer>();
  bool port_taken_ = false;

  absl::Mutex asking_;
  mutable absl::Mutex mutex_;
  absl::Status status_;
  wire::Welcome welcome_;
  wire::Progress progress_;
  int64_t stalls_ = 0;
  Pending rounds_, lookups_;
  // By channel: how many offers this process has made, and the last summons.
  absl::flat_hash_map<std::string, int64_t> offers_;
  absl::flat_hash_map<std::string, wire::Summons> summonses_;
  bool has_new_summons_ = false;
  absl::Duration silence_;
  bool heard_ = false;
  bool leaving_ = false;
  bool ended_ = false;

  absl::Mutex transport_mutex_;
  // Declared last, because their threads use the members above.
  std::unique_ptr<Server> server_;
  std::unique_ptr<Link<wire::Request>> link_;
  std::optional<Ticker> ticker_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Member>> Join(const Cluster& cluster,
                                             const Identity& identity,
                                             const std::string& version) {
  ASSIGN_OR_RETURN(const Route route, FindRoute(cluster.service));
  return std::make_shared<GrpcMember>(cluster, route, identity, version);
}

}  // namespace tarry::mesh
