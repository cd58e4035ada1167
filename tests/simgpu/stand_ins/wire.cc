#include "tests/simgpu/stand_ins/wire.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

namespace tarry::simgpu {
namespace {

constexpr int kPollMilliseconds = 10;

int NewSocket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

bool At(const std::string& path, int socket, auto call) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return call(socket, reinterpret_cast<sockaddr*>(&address), sizeof(address)) ==
         0;
}

}  // namespace

Wire::~Wire() {
  for (const int socket : sockets_) close(socket);
  if (listener_ >= 0) close(listener_);
}

std::string Wire::Listen() {
  // Not under TMPDIR, which may be too long for a socket's address.
  char directory[] = "/tmp/simgpu-XXXXXX";
  if (mkdtemp(directory) == nullptr) return "";
  const std::string path = std::string(directory) + "/hub";
  listener_ = NewSocket();
  return At(path, listener_, bind) && listen(listener_, SOMAXCONN) == 0 ? path
                                                                        : "";
}

bool Wire::Connect(const std::string& address, int own, int ranks) {
  // A message has a character for each rank that it speaks for.
  std::string present(own, '.');
  if (listener_ < 0) {
    const int hub = sockets_.emplace_back(NewSocket());
    return At(address, hub, connect) && Send(hub, present) &&
           Receive(hub, present);
  }
  while (std::ssize(present) < ranks) {
    pollfd waiting = {listener_, POLLIN};
    if (cut_) break;
    if (poll(&waiting, 1, kPollMilliseconds) < 1) continue;
    const int peer = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (peer < 0 || !Receive(sockets_.emplace_back(peer), present))
      return false;
  }
  std::filesystem::remove_all(std::filesystem::path(address).parent_path());
  for (const int peer : sockets_) Send(peer, present);
  return std::ssize(present) == ranks;
}

std::optional<std::string> Wire::Exchange(std::string own) {
  if (listener_ < 0) {
    std::string all;
    if (!Send(sockets_[0], own) || !Receive(sockets_[0], all)) return {};
    return all;
  }
  for (const int peer : sockets_) {
    if (!Receive(peer, own)) return {};
  }
  for (const int peer : sockets_) {
    if (!Send(peer, own)) return {};
  }
  return own;
}

bool Wire::Move(int socket, char* data, size_t bytes, bool sending) const {
  while (bytes > 0 && !cut_) {
    const ssize_t moved =
        sending ? send(socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                : recv(socket, data, bytes, MSG_DONTWAIT);
    if (moved > 0) {
      data += moved;
      bytes -= moved;
      continue;
    }
    const bool alive = moved < 0 && errno == EAGAIN;
    pollfd ready = {socket, static_cast<short>(sending ? POLLOUT : POLLIN)};
    poll(&ready, alive ? 1 : 0, kPollMilliseconds);
  }
  return !cut_;
}

bool Wire::Send(int socket, std::string& message) const {
  size_t size = message.size();
  return Move(socket, reinterpret_cast<char*>(&size), sizeof(size), true) &&
         Move(socket, message.data(), size, true);
}

bool Wire::Receive(int socket, std::string& message) const {
  size_t size = 0;
  if (!Move(socket, reinterpret_cast<char*>(&size), sizeof(size), false)) {
    return false;
  }
  message.resize(message.size() + size);
  return Move(socket, message.data() + message.size() - size, size, false);
}

}  // namespace tarry::simgpu
