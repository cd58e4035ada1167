// One end of a member's call to the service.

#ifndef TARRY_MESH_SERVICE_LINK_H_
#define TARRY_MESH_SERVICE_LINK_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace tarry::mesh {

// Size limit for a key with its value, or a channel name with an offer.
inline constexpr int64_t kMaxEntryBytes = int64_t{4} << 20;
// Size limit for all values and pending offers that the service holds.
inline constexpr int64_t kMaxHeldBytes = int64_t{256} << 20;

// The outcome of a roll call.
enum class Attendance : uint8_t {
  kOpen,  // Some processes have not come yet.
  kAll,
  kSome,  // It was closed before all had come.
  kLate,  // It was closed early, and the rest have come since.
};

// Neither method blocks, or calls back.
template <typename Message>
class Link {
 public:
  virtual ~Link() = default;
  virtual void Send(Message message) = 0;
  // Closes after the queued messages are sent. Later messages are dropped.
  virtual void Close() = 0;
};

inline std::string ProcessName(int index, std::string_view host) {
  return absl::StrCat("process ", index, host.empty() ? "" : " on ", host);
}

}  // namespace tarry::mesh

#endif  // TARRY_MESH_SERVICE_LINK_H_
