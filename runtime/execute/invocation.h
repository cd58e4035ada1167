// What a client hands to a worker.

#ifndef TARRY_RUNTIME_EXECUTE_INVOCATION_H_
#define TARRY_RUNTIME_EXECUTE_INVOCATION_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/device/event.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/counters.h"
#include "runtime/execute/program.h"
#include "runtime/execute/replay.h"
#include "runtime/execute/stages.h"

namespace tarry::runtime {

struct Repadding;

// One device's part of an array. Once queued, only its worker touches it.
struct Shard {
  ShardLayout layout;
  // The whole uploaded array, until an execution moves this part to the device.
  Buffer host;
  // Until then, counts the upload against the device's limit.
  std::shared_ptr<void> reservation;
  // For a replicated array: the first device's shard, until this one has copied
  // it.
  std::shared_ptr<const Shard> original;
  // Set until it has been copied from a shard that has other padding.
  std::shared_ptr<const Repadding> repadding;
  // Null, as are the three sources above, for a result that was never computed.
  Buffer buffer;
};

struct Derivation;     // See derivation.h.
struct DerivedTensor;  // Likewise.

// An executable that is ready to run.
struct LoadedExecutable {
  proto::Executable executable;
  // Whether any device's program has checks.
  bool has_checks = false;
  // Whether only the first device runs it, because all devices share the host's
  // memory and would compute the same values.
  bool first_device_only = false;
  // What one execution adds to the counters, apart from flops and bytes.
  Counters counts;
  // What an execution holds on the first device: its parameters, the results
  // that have no donor, and its arena.
  int64_t peak_bytes = 0;
  // What it needs besides. Known once the first device has prepared it.
  std::atomic<int64_t> workspace_bytes = 0;
  // One per device. Each worker prepares its own on first use.
  std::vector<std::optional<Program>> programs;
  // One per device. Set only if the device can record its work.
  std::vector<std::optional<Replay>> replays;
  // Whether the latest execution was short, and whether a download followed it.
  // If both, a CPU runs the next execution on the caller's thread.
  std::atomic<bool> was_brief = false;
  bool was_read = false;
  // Whether a head start has run out of memory. No other is tried then.
  std::atomic<bool> lacked_room = false;
  std::optional<StepUses> uses;  // See `UsesOf`.
  // One for each of the executable's.
  std::vector<std::shared_ptr<Derivation>> derivations;
  // The part of `peak_bytes` that derived tensors take.
  int64_t derived_bytes = 0;

  // Which of the executable's programs a device runs.
  const proto::Program& ProgramOf(int device) const {
    return executable.programs(executable.programs_size() == 1 ? 0 : device);
  }
};

// A `Stages::Preview` that has been queued.
struct PreviewRequest : Stages::Preview {
  Buffer host;
  std::shared_ptr<Completion> completion;  // Null once it has been issued.
};

struct Invocation {
  std::shared_ptr<LoadedExecutable> loaded;
  std::vector<std::shared_ptr<Shard>> arguments;
  std::vector<std::shared_ptr<Shard>> results;
  // One for each of `proto::Program::derived`; null if an argument is missing.
  std::vector<std::shared_ptr<DerivedTensor>> derived;
  // Which arguments cannot be overwritten, as when one is passed twice.
  std::vector<bool> preserved;
  std::vector<uint64_t> scalars;
  // Counts the calls of `Client::Recover`. After a failure, the later
  // executions of the same generation are skipped.
  int64_t generation = 0;
  std::optional<uint64_t> fingerprint;  // As in `ExecuteOptions`.
  std::vector<std::shared_ptr<Event>> permits;
  std::shared_ptr<Timing> timing;
  // Whether an argument may yet have to be copied from its `original`.
  bool copies_originals = false;
  std::shared_ptr<const Stages> stages;  // May be null.
  std::vector<PreviewRequest> previews;
  bool has_head_start = false;  // Whether it goes on with the one before it.
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_INVOCATION_H_
