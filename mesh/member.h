// A process's membership of a mesh.

#ifndef TARRY_MESH_MEMBER_H_
#define TARRY_MESH_MEMBER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "mesh/cluster.h"
#include "runtime/mesh.h"

namespace tarry::mesh {

struct Identity;

// The outcome of a roll call.
enum class Attendance : uint8_t {
  kOpen,  // Some processes have not come yet.
  kAll,
  kSome,  // It was closed before all had come.
  kLate,  // The same, but the rest have come since.
};

// Adds what it takes to deal with processes whose programs part ways.
class Member : public runtime::Mesh {
 public:
  // If this process is waiting for a round on `channel`, tells the others so.
  // `position` counts the places that all programs pass, such as steps. A
  // process at an earlier position is merely behind, and is not summoned.
  virtual void Summon(std::string_view channel, int64_t position) = 0;
  // Whether a process has called for an offer that this one has yet to make.
  virtual bool IsSummoned(std::string_view channel, int64_t position) const = 0;
  // Returns after `timeout`, or once a summons has come since the last return.
  virtual void AwaitSummons(absl::Duration timeout) = 0;

  // Notes that this process has come to `key`, and waits for the service to say
  // whether all have. Once any process has heard that they have, or that the
  // roll call is closed, every process hears the same.
  virtual absl::StatusOr<Attendance> CallRoll(std::string_view key,
                                              bool close) = 0;
};

// Starts to join. Process 0 also starts the service, if its address is on this
// host and free. Processes of another `version` cannot be in one mesh.
absl::StatusOr<std::shared_ptr<Member>> Join(const Cluster& cluster,
                                             const Identity& identity,
                                             const std::string& version);

// How the mesh's library, which brings gRPC with it, is entered once opened.
using JoinFunction = absl::StatusOr<std::shared_ptr<Member>> (*)(
    const Cluster& cluster, const std::string& version);
inline constexpr char kLibrary[] = "libtarry_mesh.so";
inline constexpr char kJoinSymbol[] = "tarry_mesh_join_function";

}  // namespace tarry::mesh

#endif  // TARRY_MESH_MEMBER_H_
