// This process's place in a mesh, from joining to leaving.

#ifndef TARRY_FRONTEND_MEMBERSHIP_H_
#define TARRY_FRONTEND_MEMBERSHIP_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api.h"
#include "frontend/session.h"
#include "mesh/member.h"
#include "runtime/client.h"
#include "runtime/mesh.h"

namespace tarry::frontend {

class Membership {
 public:
  // Does nothing if the environment names no cluster. Otherwise opens the
  // mesh's library, waits for all processes, and settles their devices.
  absl::Status Join(Session& session, std::string_view version);

  // Null for a process on its own, for which the rest is not.
  mesh::Member* mesh() const { return member_.get(); }
  const runtime::ClientOptions& options() const { return options_; }
  tarry_place place() const;

  void SetNetwork(const tarry_network& network);
  // For a rank, before its device has started.
  void KeepOneDevice();
  // Returns once all processes are about to start their devices.
  absl::Status AwaitOthers(Session& session);
  bool is_starting() const { return all_starting_ != nullptr; }
  // Asks those that this process waits for there to start theirs, whatever
  // their programs are doing. A rank does not, since they must become ranks.
  void SummonToStart();
  bool IsSummonedToStart() const;

 private:
  std::shared_ptr<mesh::Member> member_;
  runtime::ClientOptions options_;
  std::string service_, address_;
  bool is_rank_ = false;  // From the start.
  std::shared_ptr<runtime::Reply> all_starting_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_MEMBERSHIP_H_
