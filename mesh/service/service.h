// The mesh service's state and logic, independent of the transport.

#ifndef TARRY_MESH_SERVICE_SERVICE_H_
#define TARRY_MESH_SERVICE_SERVICE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "mesh/service/link.h"
#include "mesh/service/mesh.pb.h"

namespace tarry::mesh {

// Serves one job, which the first process to join defines. Thread-safe.
class Service {
 public:
  using Caller = Link<wire::Notice>;

  // `caller` must stay alive from `Connect` to `Disconnect`.
  void Connect(Caller& caller);
  void Receive(Caller& caller, wire::Request request);
  void Disconnect(Caller& caller);

  void Tick(absl::Duration elapsed);

  wire::Roster roster() const;
  // Whether all processes have left, or have had time to learn of a failure.
  bool finished() const;

 private:
  struct Peer {
    wire::Member member;
    Caller* caller = nullptr;
    int64_t open_offers = 0;
  };
  struct Connection {
    int index = -1;
    absl::Duration age;
  };
  // Each process's offers that are not yet part of a complete round.
  struct Channel {
    std::vector<std::deque<std::string>> offers;
    int offering = 0;
  };

  struct Roll {
    absl::flat_hash_set<int> present;  // Emptied once all are.
    Attendance attendance = Attendance::kOpen;
  };

  void Admit(Caller& caller, const wire::Hello& hello);
  // Why the sender of `hello` cannot join the job. Empty if it can.
  std::string RejectionReason(const wire::Hello& hello) const;
  void WelcomeAll();
  void Offer(int index, wire::Entry offer);
  void Complete(const std::string& name, Channel& channel);
  void Put(int index, wire::Entry entry);
  void Get(int index, const std::string& key);
  void CallRoll(int index, const wire::RollCall& call);
  void Leave(int index);
  // Fails the job if anybody waits for a process that has left.
  void CheckDeparted();
  void CheckSilence(absl::Duration elapsed);
  void CheckArrivals();
  void CheckStall(absl::Duration elapsed);
  bool ChargeBytes(int index, const wire::Entry& entry);

  void MarkLost(int index, std::string_view how);
  void Fail(std::string cause);
  void Broadcast(const wire::Notice& notice);
  std::string NameOf(int index) const;
  // Such as " (last seen after 7 steps, at train.py:12)".
  std::string LastSeen(int index) const;
  int count() const { return static_cast<int>(peers_.size()); }

  mutable absl::Mutex mutex_;
  wire::Hello first_;
  std::vector<Peer> peers_;
  absl::flat_hash_map<Caller*, Connection> connections_;
  int arrived_ = 0;
  int left_ = 0;
  absl::Duration since_arrival_;
  absl::Duration stalled_;
  std::string failure_;

  absl::flat_hash_map<std::string, Channel> channels_;
  absl::flat_hash_map<std::string, std::string> values_;
  absl::flat_hash_map<std::string, std::vector<int>> waiters_;
  int64_t held_bytes_ = 0;

  absl::flat_hash_map<std::string, Roll> rolls_;
  std::deque<std::string> roll_keys_;  // The oldest first.
};

}  // namespace tarry::mesh

#endif  // TARRY_MESH_SERVICE_SERVICE_H_
