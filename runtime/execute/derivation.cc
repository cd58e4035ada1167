#include "runtime/execute/derivation.h"

#include <span>
#include <utility>

#include "runtime/execute/gate.h"
#include "runtime/execute/loading.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

absl::StatusOr<Buffer> Issue(const Program& program, int64_t result_bytes,
                             const proto::Derived& derived,
                             const Invocation& invocation, Device& device) {
  Allocator& allocator = device.allocator();
  ASSIGN_OR_RETURN(Buffer result, allocator.Allocate(result_bytes));
  ASSIGN_OR_RETURN(
      const Buffer scratch,
      allocator.Allocate(program.scratch_bytes(), Allocator::Lifetime::kBrief));
  Frame frame = {.scratch = scratch.get(), .fault = device.fault_record()};
  for (const int parameter : derived.parameters())
    frame.tensors.push_back(invocation.arguments[parameter]->buffer.get());
  frame.tensors.push_back(result.get());

  std::vector<uint64_t> scalars;
  scalars.reserve(derived.scalars_size());
  for (const int scalar : derived.scalars())
    scalars.push_back(invocation.scalars[scalar]);
  const auto bytes = std::as_bytes(std::span(scalars));
  RETURN_IF_ERROR(device.Write(bytes.data(), {.row_bytes = std::ssize(bytes)},
                               frame.scratch + program.scalars_offset()));
  RETURN_IF_ERROR(program.Run(0, program.step_count(), frame));
  return result;
}

// An error if a check of an earlier execution has failed.
absl::Status AwaitEarlierChecks(Device& device) {
  ASSIGN_OR_RETURN(const FaultRecord fault,
                   Synchronize(device, /*read_fault=*/true));
  return fault.failed == 0 ? absl::OkStatus() : SkippedError();
}

// Leaves the fault record clear, since the other steps number their checks
// differently, and a head start must leave no trace.
Outcome AwaitOwnChecks(const proto::Program& program, Device& device) {
  const absl::StatusOr<FaultRecord> fault =
      Synchronize(device, /*read_fault=*/true);
  if (!fault.ok() || fault->failed == 0) return {fault.status()};
  if (absl::Status cleared = device.ClearFault(); !cleared.ok())
    return {std::move(cleared)};
  return OutcomeOfFault(*fault, program);
}

}  // namespace

Outcome Derive(const Invocation& invocation, int index, Device& device,
               int device_index, ThunkCache& thunks) {
  const LoadedExecutable& loaded = *invocation.loaded;
  const proto::Derived& derived = loaded.ProgramOf(device_index).derived(index);
  const proto::Executable& source =
      loaded.executable.derivations(derived.derivation());
  Derivation& derivation = *loaded.derivations[derived.derivation()];
  const bool has_checks = source.programs(0).checks_size() > 0;

  absl::StatusOr<Buffer> result = [&]() -> absl::StatusOr<Buffer> {
    std::optional<Program>& program = derivation.programs[device_index];
    if (!program) {
      const Loading loading;
      ASSIGN_OR_RETURN(program, Program::PrepareDerivation(loaded.executable,
                                                           source, thunks));
    }
    if (has_checks) RETURN_IF_ERROR(AwaitEarlierChecks(device));
    return Issue(*program, derivation.result_bytes, derived, invocation,
                 device);
  }();
  if (!result.ok()) return {std::move(result).status()};
  Outcome outcome =
      has_checks ? AwaitOwnChecks(source.programs(0), device) : Outcome();
  if (outcome.status.ok())
    invocation.derived[index]->buffer = *std::move(result);
  return outcome;
}

}  // namespace tarry::runtime
