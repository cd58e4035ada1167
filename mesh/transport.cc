#include "mesh/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <deque>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "mesh/mesh.grpc.pb.h"
#include "mesh/route.h"
#include "mesh/ticker.h"
#include "mesh/token.h"

namespace tarry::mesh {
namespace {

constexpr char kTokenKey[] = "tarry-token-bin";
constexpr int kMaxRequestBytes = kMaxEntryBytes + 1024;
constexpr int kMaxNoticeBytes = kMaxHeldBytes;
constexpr int kRedialMilliseconds = 100;
constexpr absl::Duration kServiceTick = absl::Milliseconds(50);
// For the last messages to get out.
constexpr absl::Duration kGrace = absl::Seconds(1);

absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

// A reactor may have one write in flight, so the others queue.
template <typename Reactor, typename Message>
class Stream : public Reactor, public Link<Message> {
 public:
  void Send(Message message) final {
    absl::ReleasableMutexLock lock(mutex_);
    if (closing_) return;
    const Message& queued = queue_.emplace_back(std::move(message));
    if (queue_.size() > 1) return;
    lock.Release();
    this->StartWrite(&queued);
  }

  void Close() final {
    absl::ReleasableMutexLock lock(mutex_);
    if (std::exchange(closing_, true) || !queue_.empty()) return;
    lock.Release();
    End();
  }

  void OnWriteDone(bool written) final {
    absl::ReleasableMutexLock lock(mutex_);
    queue_.pop_front();
    if (!written) {
      queue_.clear();
      closing_ = true;
    }
    const Message* next = queue_.empty() ? nullptr : &queue_.front();
    const bool closing = closing_;
    lock.Release();
    if (next != nullptr) return this->StartWrite(next);
    if (closing) End();
  }

 private:
  // Called once, with no write in flight.
  virtual void End() = 0;

  absl::Mutex mutex_;
  std::deque<Message> queue_;
  bool closing_ = false;
};

using ServerReactor = grpc::ServerBidiReactor<wire::Request, wire::Notice>;

class Visit final : public Stream<ServerReactor, wire::Notice> {
 public:
  Visit(Coordinator& coordinator, const grpc::Status& admitted)
      : coordinator_(coordinator) {
    if (!admitted.ok()) {
      Finish(admitted);
      return;
    }
    coordinator_.Connect(*this);
    StartRead(&request_);
  }

  void OnReadDone(bool read) override {
    if (!read) {
      coordinator_.Disconnect(*this);
      return Close();
    }
    coordinator_.Receive(*this, std::move(request_));
    StartRead(&request_);
  }

  void OnDone() override { delete this; }

 private:
  void End() override { Finish(grpc::Status::OK); }

  Coordinator& coordinator_;
  wire::Request request_;
};

class Service final : public Server, public wire::Mesh::CallbackService {
 public:
  explicit Service(std::string token) : token_(std::move(token)) {}

  ~Service() override {
    if (server_) server_->Shutdown(absl::ToChronoTime(absl::Now() + kGrace));
  }

  bool Listen(const Endpoint& listener) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(listener.ToString(),
                             grpc::InsecureServerCredentials());
    // Two services on one port would each get some of the processes.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    return server_ != nullptr;
  }

  const Coordinator& coordinator() const override { return coordinator_; }

  ServerReactor* Attend(grpc::CallbackServerContext* context) override {
    return new Visit(coordinator_, Authenticate(*context));
  }

  grpc::ServerUnaryReactor* Inspect(grpc::CallbackServerContext* context,
                                    const wire::Nothing*,
                                    wire::Roster* roster) override {
    const grpc::Status admitted = Authenticate(*context);
    if (admitted.ok()) *roster = coordinator_.roster();
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(admitted);
    return reactor;
  }

 private:
  grpc::Status Authenticate(const grpc::CallbackServerContext& context) const {
    const auto& metadata = context.client_metadata();
    const auto given = metadata.find(kTokenKey);
    if (given != metadata.end() &&
        SameToken({given->second.data(), given->second.size()}, token_)) {
      return grpc::Status::OK;
    }
    return {grpc::StatusCode::UNAUTHENTICATED, "wrong token"};
  }

  const std::string token_;
  Coordinator coordinator_;
  Ticker ticker_{kServiceTick,
                 [this](absl::Duration time) { coordinator_.Tick(time); }};
  std::unique_ptr<grpc::Server> server_;
};

std::unique_ptr<wire::Mesh::Stub> Dial(const Endpoint& service) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxNoticeBytes);
  // Clusters set http_proxy for the way out, which is not the way here.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kRedialMilliseconds);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2 * kRedialMilliseconds);
  const bool v6 = service.host.find(':') != std::string::npos;
  return wire::Mesh::NewStub(grpc::CreateCustomChannel(
      absl::StrCat(v6 ? "ipv6:" : "ipv4:", service.ToString()),
      grpc::InsecureChannelCredentials(), arguments));
}

class Call final
    : public Stream<grpc::ClientBidiReactor<wire::Request, wire::Notice>,
                    wire::Request> {
 public:
  Call(const Endpoint& service, const std::string& token, Receiver receiver)
      : stub_(Dial(service)), receiver_(std::move(receiver)) {
    context_.AddMetadata(kTokenKey, token);
    context_.set_wait_for_ready(true);
    stub_->async()->Attend(&context_, this);
    AddHold();  // For the writes, which start outside any reaction.
    StartRead(&notice_);
    StartCall();
  }

  ~Call() override {
    context_.TryCancel();
    done_.WaitForNotification();
  }

  void OnReadDone(bool read) override {
    if (!read) return Close();
    receiver_.on_notice(std::move(notice_));
    StartRead(&notice_);
  }

  void OnDone(const grpc::Status& status) override {
    receiver_.on_end(ToStatus(status));
    done_.Notify();
  }

 private:
  void End() override { RemoveHold(); }

  const std::unique_ptr<wire::Mesh::Stub> stub_;
  const Receiver receiver_;
  grpc::ClientContext context_;
  wire::Notice notice_;
  absl::Notification done_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Endpoint& listener,
                                                      std::string token) {
  auto service = std::make_unique<Service>(std::move(token));
  // Asking first keeps gRPC from logging.
  if (IsFree(listener) && service->Listen(listener)) return service;
  return absl::UnavailableError(absl::StrCat(
      "cannot listen at ", listener.ToString(), ": the port is taken"));
}

std::unique_ptr<Link<wire::Request>> Attend(const Endpoint& service,
                                            const std::string& token,
                                            Receiver receiver) {
  return std::make_unique<Call>(service, token, std::move(receiver));
}

absl::StatusOr<wire::Roster> Inspect(const Endpoint& service,
                                     const std::string& token,
                                     absl::Duration timeout) {
  grpc::ClientContext context;
  context.AddMetadata(kTokenKey, token);
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  wire::Roster roster;
  const grpc::Status status = Dial(service)->Inspect(&context, {}, &roster);
  if (!status.ok()) return ToStatus(status);
  return roster;
}

}  // namespace tarry::mesh
