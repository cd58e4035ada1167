// Thunks (steps that are ready to run), and the registry of library routines.

#ifndef TARRY_RUNTIME_DEVICE_THUNK_H_
#define TARRY_RUNTIME_DEVICE_THUNK_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "runtime/format/executable.h"
#include "support/routines.h"
#include "support/status.h"

namespace tarry::runtime {

// Where a step's addresses lie, in the order of `AddressesOf`.
using Pointers = std::span<std::byte* const>;

// A prepared step. It keeps no reference to the `proto::Step`.
struct Thunk {
  using Function =
      std::function<absl::Status(Pointers pointers, std::byte* workspace)>;

  Function run;
  int64_t workspace_bytes = 0;
  // If set, `run` only starts the step, and this ends it. Other steps may use
  // the workspace in between.
  Function join;
  // If set and true, `run` is still being autotuned and must not be captured.
  std::function<bool()> is_tuning;
  // False if `run` can never be captured, as when it waits for the host.
  bool capturable = true;

  absl::Status RunAndJoin(Pointers pointers, std::byte* workspace) const {
    absl::Status status = run(pointers, workspace);
    if (join) status.Update(join(pointers, workspace));
    return status;
  }
};

// One line of a platform's registry. `Resources` are one device's threads,
// streams and library handles. Every operand of `call` lies within its buffer;
// `prepare` checks all else that it relies on.
template <typename Resources>
struct Routine {
  std::string_view family;  // "linalg" stands for "linalg.qr" too.
  absl::StatusOr<Thunk> (*prepare)(const proto::Step& call,
                                   Resources& resources);
};

template <typename Resources>
absl::StatusOr<Thunk> PrepareFromRegistry(
    std::span<const Routine<Resources>> registry, const proto::Step& call,
    Resources& resources) {
  for (const auto& [family, prepare] : registry) {
    if (family == FamilyOf(call.call().routine()))
      return prepare(call, resources);
  }
  const auto add_name = [](std::string* out,
                           const Routine<Resources>& routine) {
    out->append(routine.family);
  };
  return InvalidArgument("this kind of device has no routine '",
                         call.call().routine(), "', only ",
                         absl::StrJoin(registry, ", ", add_name));
}

// The error of a routine whose operands or parameters are not as it needs them.
inline absl::Status MalformedCall(const proto::Step& call,
                                  std::string_view need) {
  const auto add_type = [](std::string* out, const proto::Operand& operand) {
    out->append(DescribeType(operand));
  };
  return InvalidArgument(
      "the routine '", call.call().routine(), "' needs ", need,
      ", but is called as (", absl::StrJoin(call.operands(), ", ", add_type),
      ") -> (", absl::StrJoin(call.results(), ", ", add_type), ")");
}

inline constexpr int64_t kGreatestAlignment = 16;

// The alignment in bytes that a routine may assume for `address`.
inline int64_t Alignment(const proto::Address& address) {
  return std::gcd(address.offset(), kGreatestAlignment);
}

// Booleans reduce as bytes, with "any" as their maximum.
inline proto::Collective::Combiner EffectiveCombiner(const proto::Step& step) {
  const proto::Collective::Combiner combiner = step.collective().combiner();
  const bool any = step.operands(0).dtype() == proto::BOOL &&
                   combiner == proto::Collective::ADD;
  return any ? proto::Collective::MAX : combiner;
}

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_THUNK_H_
