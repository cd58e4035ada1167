// Joins the simulated GPUs of several processes, through Unix sockets that meet
// at one of them. Those pass between network namespaces too.

#ifndef TARRY_TESTS_SIMGPU_STAND_INS_WIRE_H_
#define TARRY_TESTS_SIMGPU_STAND_INS_WIRE_H_

#include <atomic>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace tarry::simgpu {

// As on real links, a process that has died is waited for until `Cut`.
class Wire {
 public:
  Wire() = default;
  Wire(const Wire&) = delete;
  ~Wire();

  // Makes this the hub, and returns its address. Empty on failure.
  std::string Listen();
  // Returns once all the ranks are there, of which this process has `own`; or
  // false once cut.
  bool Connect(const std::string& address, int own, int ranks);

  // What all processes have sent, in some order. Empty once cut.
  std::optional<std::string> Exchange(std::string own);
  void Cut() { cut_ = true; }

 private:
  bool Move(int socket, char* data, size_t bytes, bool sending) const;
  bool Send(int socket, std::string& message) const;
  // Appends to `message`.
  bool Receive(int socket, std::string& message) const;

  int listener_ = -1;
  std::vector<int> sockets_;
  std::atomic<bool> cut_ = false;
};

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_STAND_INS_WIRE_H_
