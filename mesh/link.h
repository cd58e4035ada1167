// One end of a member's call to the service.

#ifndef TARRY_MESH_LINK_H_
#define TARRY_MESH_LINK_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace tarry::mesh {

// Of a key with its value, or of a channel with an offer.
inline constexpr int64_t kMaxEntryBytes = int64_t{4} << 20;
// Of all the values and unanswered offers that the service holds.
inline constexpr int64_t kMaxHeldBytes = int64_t{256} << 20;

// Neither method blocks, or calls back.
template <typename Message>
class Link {
 public:
  virtual ~Link() = default;
  virtual void Send(Message message) = 0;
  // Once all has been sent. Later messages are dropped.
  virtual void Close() = 0;
};

inline std::string ProcessName(int index, std::string_view host) {
  return absl::StrCat("process ", index, host.empty() ? "" : " on ", host);
}

}  // namespace tarry::mesh

#endif  // TARRY_MESH_LINK_H_
