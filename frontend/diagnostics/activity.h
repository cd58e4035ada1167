// What a device was doing during a lap, in the user's terms.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_ACTIVITY_H_
#define TARRY_FRONTEND_DIAGNOSTICS_ACTIVITY_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/device/timing.h"
#include "runtime/format/executable.pb.h"

namespace tarry::frontend {

// A recorded call. The origins of an executable's steps index a list of these.
struct Caller {
  std::string_view name;
  std::string_view source_line;

  bool operator==(const Caller&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Caller& caller) {
    return H::combine(std::move(hash), caller.name, caller.source_line);
  }
};

// As `tarry_profile_row`.
struct Activity {
  std::string kind, name, shapes, kernel, source;
  int64_t bytes = 0, operations = 0;

  auto operator<=>(const Activity&) const = default;
};

// Null if the lap is not that of a step.
const proto::Step* StepOf(const runtime::Lap& lap,
                          const proto::Executable& executable, int device);

Activity ActivityOf(const runtime::Lap& lap,
                    const proto::Executable& executable, int device,
                    std::span<const Caller> callers);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_ACTIVITY_H_
