#include "mesh/service/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdlib>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "mesh/discovery/route.h"
#include "mesh/service/mesh.grpc.pb.h"
#include "mesh/service/ticker.h"

namespace tarry::mesh {
namespace {

namespace tls = ::grpc::experimental;

constexpr int kMaxRequestBytes = kMaxEntryBytes + 1024;
constexpr int kMaxNoticeBytes = kMaxHeldBytes;
constexpr int kRedialMilliseconds = 100;
constexpr absl::Duration kServiceTick = absl::Milliseconds(50);
constexpr absl::Duration kHandshakeCheck = absl::Milliseconds(200);
// How long the last messages get to be sent at shutdown.
constexpr absl::Duration kFlushTime = absl::Seconds(1);

// gRPC tells why a handshake failed only in the text of its error.
absl::Status ToStatus(const grpc::Status& status) {
  const std::string text = status.error_message();
  if (absl::StrContains(text, "certificate verify failed") ||
      absl::StrContains(text, "bad signature")) {
    return absl::UnauthenticatedError(
        "it has another token (TARRY_MESH_TOKEN, or else "
        "~/.config/tarry/mesh-token) or is an impostor");
  }
  if (absl::StrContains(text, "SSL routines")) {
    return absl::UnauthenticatedError(
        "it is another program, or an older version of tarry");
  }
  return {static_cast<absl::StatusCode>(status.error_code()), text};
}

std::shared_ptr<tls::CertificateProviderInterface> ProviderOf(
    const Identity& identity) {
  return std::make_shared<tls::StaticDataCertificateProvider>(
      identity.certificate, std::vector<tls::IdentityKeyCertPair>{
                                {identity.private_key, identity.certificate}});
}

// In TLS 1.3 certificates travel encrypted, and a client shows its own only
// once the server has proved itself. So neither an eavesdropper nor a false
// server gets anything that depends on the token.
void RequireIdentity(tls::TlsCredentialsOptions& options) {
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  options.set_min_tls_version(grpc_tls_version::TLS1_3);
  // Otherwise gRPC logs every failed handshake.
  if (absl::MinLogLevel() < absl::LogSeverityAtLeast::kWarning &&
      std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  }
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(
    const Identity& identity) {
  tls::TlsServerCredentialsOptions options(ProviderOf(identity));
  RequireIdentity(options);
  options.set_cert_request_type(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return tls::TlsServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> ClientCredentials(
    const Identity& identity) {
  tls::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(ProviderOf(identity));
  RequireIdentity(options);
  // The handshake verifies the certificate. It names no host, so the check of
  // the host's name that would follow is left out.
  options.set_certificate_verifier(
      std::make_shared<tls::NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  return tls::TlsCredentials(options);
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

class MemberStream final : public Stream<ServerReactor, wire::Notice> {
 public:
  explicit MemberStream(Service& service) : service_(service) {
    service_.Connect(*this);
    StartRead(&request_);
  }

  void OnReadDone(bool read) override {
    if (!read) {
      service_.Disconnect(*this);
      return Close();
    }
    service_.Receive(*this, std::move(request_));
    StartRead(&request_);
  }

  void OnDone() override { delete this; }

 private:
  void End() override { Finish(grpc::Status::OK); }

  Service& service_;
  wire::Request request_;
};

class GrpcServer final : public Server, public wire::Mesh::CallbackService {
 public:
  ~GrpcServer() override {
    if (server_)
      server_->Shutdown(absl::ToChronoTime(absl::Now() + kFlushTime));
  }

  bool Listen(const Endpoint& listener, const Identity& identity) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(listener.ToString(), ServerCredentials(identity));
    // Two services on one port would each get some of the processes.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    return server_ != nullptr;
  }

  const mesh::Service& service() const override { return service_; }

  ServerReactor* Attend(grpc::CallbackServerContext*) override {
    return new MemberStream(service_);
  }

  grpc::ServerUnaryReactor* Inspect(grpc::CallbackServerContext* context,
                                    const wire::Nothing*,
                                    wire::Roster* roster) override {
    *roster = service_.roster();
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  mesh::Service service_;
  Ticker ticker_{kServiceTick,
                 [this](absl::Duration time) { service_.Tick(time); }};
  std::unique_ptr<grpc::Server> server_;
};

std::shared_ptr<grpc::Channel> Dial(const Endpoint& service,
                                    const Identity& identity) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxNoticeBytes);
  // Clusters set http_proxy for outside traffic; the service is inside.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kRedialMilliseconds);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2 * kRedialMilliseconds);
  const bool v6 = service.host.find(':') != std::string::npos;
  return grpc::CreateCustomChannel(
      absl::StrCat(v6 ? "ipv6:" : "ipv4:", service.ToString()),
      ClientCredentials(identity), arguments);
}

absl::StatusOr<wire::Roster> AskForRoster(wire::Mesh::Stub& stub,
                                          absl::Duration timeout) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  wire::Roster roster;
  const grpc::Status status = stub.Inspect(&context, {}, &roster);
  if (!status.ok()) return ToStatus(status);
  return roster;
}

class Call final
    : public Stream<grpc::ClientBidiReactor<wire::Request, wire::Notice>,
                    wire::Request> {
 public:
  Call(const Endpoint& service, const Identity& identity, Receiver receiver)
      : channel_(Dial(service, identity)),
        stub_(channel_),
        receiver_(std::move(receiver)) {
    context_.set_wait_for_ready(true);
    stub_.async()->Attend(&context_, this);
    AddHold();  // For the writes, which start outside any reaction.
    StartRead(&notice_);
    StartCall();
    handshake_check_.emplace(kHandshakeCheck,
                             [this](absl::Duration) { CheckHandshake(); });
  }

  ~Call() override {
    handshake_check_.reset();
    context_.TryCancel();
    done_.WaitForNotification();
  }

  void OnReadDone(bool read) override {
    if (!read) return Close();
    receiver_.on_notice(std::move(notice_));
    StartRead(&notice_);
  }

  void OnDone(const grpc::Status& status) override {
    receiver_.on_end(refused_.HasBeenNotified() ? refusal_ : ToStatus(status));
    done_.Notify();
  }

 private:
  void End() override { RemoveHold(); }

  // A wait-for-ready call never reports a failed handshake, and would retry for
  // ever. So this makes an ordinary call, which returns the last failure.
  void CheckHandshake() {
    if (done_.HasBeenNotified() || refused_.HasBeenNotified() ||
        channel_->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) {
      return;
    }
    refusal_ = AskForRoster(stub_, kFlushTime).status();
    if (!absl::IsUnauthenticated(refusal_)) return;
    refused_.Notify();
    context_.TryCancel();
  }

  const std::shared_ptr<grpc::Channel> channel_;
  wire::Mesh::Stub stub_;
  const Receiver receiver_;
  grpc::ClientContext context_;
  wire::Notice notice_;
  absl::Status refusal_;
  absl::Notification refused_, done_;
  std::optional<Ticker> handshake_check_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const Endpoint& listener, const Identity& identity) {
  auto service = std::make_unique<GrpcServer>();
  // Checking the port first keeps gRPC from logging an error.
  if (IsFree(listener) && service->Listen(listener, identity)) return service;
  return absl::UnavailableError(absl::StrCat(
      "cannot listen at ", listener.ToString(), ": the port is taken"));
}

std::unique_ptr<Link<wire::Request>> Attend(const Endpoint& service,
                                            const Identity& identity,
                                            Receiver receiver) {
  return std::make_unique<Call>(service, identity, std::move(receiver));
}

absl::StatusOr<wire::Roster> Inspect(const Endpoint& service,
                                     const Identity& identity,
                                     absl::Duration timeout) {
  wire::Mesh::Stub stub(Dial(service, identity));
  return AskForRoster(stub, timeout);
}

}  // namespace tarry::mesh
