// NCCL's entry points, for the devices of one process or of several.
//
// On a nonblocking communicator a group's work only reaches its stream when the
// caller has polled for it, and until then the communicator takes no other.

#include "nccl.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "support/status.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/numbers.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/stand_ins/wire.h"

namespace tarry::simgpu {
namespace {

enum Kind : uint8_t {
  kAllReduce,
  kAllGather,
  kBroadcast,
  kReduceScatter,
  kReduce,
  kMessages
};

// What all ranks must agree on.
struct Signature {
  Kind kind;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int root = 0;

  bool operator==(const Signature&) const = default;
  std::string ToString() const {
    constexpr const char* kNames[] = {
        "ncclAllReduce", "ncclAllGather",
        "ncclBroadcast", "ncclReduceScatter",
        "ncclReduce",    "a group of ncclSend and ncclRecv"};
    return absl::StrFormat("%s(count %d, type %d, op %d, root %d)",
                           kNames[kind], count, type, op, root);
  }
};

// A send or a receive.
struct Message {
  bool sends;
  int peer;
  const void* data;
  size_t bytes;
};

struct Call {
  Signature signature;
  const void* from;
  void* to;
  int device = 0;
  int rank = 0;
  std::vector<Message> messages;  // Of kMessages, in order.
};

// What a rank sends: this, and then its bytes.
struct Parcel {
  Signature signature;
  int64_t place;
  int rank;
  size_t bytes;
};

// The calls that hold the same place in each rank's sequence.
struct Collective {
  std::shared_ptr<Meeting> meeting;
  std::shared_ptr<std::vector<Call>> calls;  // Of this process.
};

struct Clique {
  size_t size = 0;
  size_t own = 0;              // The ranks in this process.
  std::shared_ptr<Wire> wire;  // Used unless that is all of them.
  // Whether all ranks have come. Only a nonblocking communicator has to wait.
  std::shared_future<bool> formed;
  std::mutex mutex;
  std::map<int64_t, Collective> incomplete;
};

struct Communicator {
  using Handle = ncclComm_t;
  std::shared_ptr<Clique> clique;
  int rank;
  int device;
  bool is_blocking = true;
  int64_t next = 0;
  // The thread that called last, and whether its group is still open.
  std::atomic<std::thread::id> caller;
  std::atomic<bool> is_in_group = false;
  // What a nonblocking group has yet to issue, and whether a poll has found so.
  std::vector<std::function<void()>> pending;
  bool was_polled = false;
  // The sends and receives of the open group, which run as one call.
  std::shared_ptr<Call> messages;
};

// A group holds its calls back until it ends.
struct Deferred {
  std::shared_ptr<Communicator> communicator;
  std::function<void()> work;
};
thread_local int group_depth = 0;
thread_local std::vector<Deferred> grouped;
// The cliques that this thread's group is making, by their ids.
thread_local std::map<std::string, std::shared_ptr<Clique>> forming;

struct Hub {
  using Handle = void*;
  std::string address;
  std::shared_ptr<Wire> wire = std::make_shared<Wire>();
};

ncclResult_t Defer(const std::shared_ptr<Communicator>& communicator,
                   std::function<void()> work) {
  ncclGroupStart();
  communicator->caller = std::this_thread::get_id();
  communicator->is_in_group = true;
  grouped.push_back({communicator, std::move(work)});
  return ncclGroupEnd();
}

ncclResult_t StateOf(const Communicator& communicator) {
  if (!communicator.pending.empty()) return ncclInProgress;
  const std::shared_future<bool>& formed = communicator.clique->formed;
  if (!formed.valid()) return ncclSuccess;
  if (formed.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return ncclInProgress;
  }
  return formed.get() ? ncclSuccess : ncclSystemError;
}

// Calls `body` with the host's type for a known type.
template <typename Body>
void WithType(ncclDataType_t type, Body body) {
  if (type == ncclInt8) body.template operator()<int8_t>();
  if (type == ncclUint8) body.template operator()<uint8_t>();
  if (type == ncclInt32) body.template operator()<int32_t>();
  if (type == ncclUint32) body.template operator()<uint32_t>();
  if (type == ncclInt64) body.template operator()<int64_t>();
  if (type == ncclUint64) body.template operator()<uint64_t>();
  if (type == ncclFloat16) body.template operator()<F16>();
  if (type == ncclBfloat16) body.template operator()<BF16>();
  if (type == ncclFloat32) body.template operator()<float>();
  if (type == ncclFloat64) body.template operator()<double>();
}

size_t SizeOf(ncclDataType_t type) {
  size_t size = 0;
  WithType(type, [&]<typename T>() { size = sizeof(T); });
  return size;
}

// Like NCCL's, the minimum and maximum drop a NaN.
template <typename T>
T Combine(ncclRedOp_t op, T a, T b) {
  if (op == ncclSum) return T(a + b);
  if (op == ncclProd) return T(a * b);
  if (std::isnan(static_cast<double>(a))) return b;
  return (op == ncclMin ? b < a : b > a) ? b : a;
}

absl::StatusOr<std::string> Pack(const std::vector<Call>& calls, int64_t place,
                                 size_t copies) {
  std::string parcels;
  for (const auto& [signature, from, to, device, rank, messages] : calls) {
    const bool sends = signature.kind != kBroadcast || rank == signature.root;
    const Parcel parcel = {
        signature, place, rank,
        sends ? signature.count * SizeOf(signature.type) * copies : 0};
    parcels.append(reinterpret_cast<const char*>(&parcel), sizeof(parcel));
    if (!sends) continue;
    ASSIGN_OR_RETURN(const std::byte* const part,
                     Resolve(device, from, parcel.bytes));
    parcels.append(reinterpret_cast<const char*>(part), parcel.bytes);
  }
  return parcels;
}

absl::StatusOr<std::string> Evaluate(const Signature& signature, int64_t place,
                                     std::string_view parcels) {
  std::map<int, std::string> parts;
  for (Parcel parcel; !parcels.empty(); parcels.remove_prefix(parcel.bytes)) {
    std::memcpy(&parcel, parcels.data(), sizeof(parcel));
    parcels.remove_prefix(sizeof(parcel));
    if (parcel.signature != signature || parcel.place != place) {
      return absl::AbortedError(absl::StrFormat(
          "rank %d called %s", parcel.rank, parcel.signature.ToString()));
    }
    parts[parcel.rank] = parcels.substr(0, parcel.bytes);
  }
  std::string result;
  for (const auto& [rank, part] : parts) {
    if (signature.kind == kAllGather || signature.kind == kBroadcast ||
        rank == 0) {
      result += part;
      continue;
    }
    WithType(signature.type, [&]<typename T>() {
      T* totals = reinterpret_cast<T*>(result.data());
      for (size_t i = 0; i < part.size() / sizeof(T); ++i) {
        totals[i] = Combine(signature.op, totals[i],
                            reinterpret_cast<const T*>(part.data())[i]);
      }
    });
  }
  return result;
}

// The nth send from one rank to another meets the nth receive there.
absl::Status RunMessages(const std::vector<Call>& calls, int64_t place,
                         Wire* wire) {
  std::optional<std::string> parcels = "";
  for (const Call& call : calls) {
    for (const auto& [sends, peer, data, bytes] : call.messages) {
      if (!sends) continue;
      const Parcel parcel = {
          {.kind = kMessages, .root = peer}, place, call.rank, bytes};
      parcels->append(reinterpret_cast<const char*>(&parcel), sizeof(parcel));
      if (bytes == 0) continue;
      ASSIGN_OR_RETURN(const std::byte* const from,
                       Resolve(call.device, data, bytes));
      parcels->append(reinterpret_cast<const char*>(from), bytes);
    }
  }
  if (wire != nullptr) parcels = wire->Exchange(*std::move(parcels));
  if (!parcels) return absl::OkStatus();
  std::map<std::pair<int, int>, std::deque<std::string_view>> sent;
  Parcel parcel;
  for (std::string_view rest = *parcels; !rest.empty();
       rest.remove_prefix(parcel.bytes)) {
    std::memcpy(&parcel, rest.data(), sizeof(parcel));
    rest.remove_prefix(sizeof(parcel));
    if (parcel.signature.kind != kMessages || parcel.place != place) {
      return absl::AbortedError(absl::StrFormat(
          "rank %d called %s", parcel.rank, parcel.signature.ToString()));
    }
    sent[{parcel.rank, parcel.signature.root}].push_back(
        rest.substr(0, parcel.bytes));
  }
  for (const Call& call : calls) {
    for (const auto& [sends, peer, data, bytes] : call.messages) {
      if (sends) continue;
      auto& queue = sent[{peer, call.rank}];
      if (queue.empty() || queue.front().size() != bytes) {
        return absl::AbortedError(absl::StrFormat(
            "rank %d sent no %d bytes to rank %d", peer, bytes, call.rank));
      }
      if (bytes > 0) {
        ASSIGN_OR_RETURN(std::byte* const to,
                         Resolve(call.device, const_cast<void*>(data), bytes));
        std::memcpy(to, queue.front().data(), bytes);
      }
      queue.pop_front();
    }
    for (const auto& [ends, queue] : sent) {
      if (ends.second != call.rank || queue.empty()) continue;
      return absl::AbortedError(absl::StrFormat(
          "rank %d does not receive what rank %d sent", call.rank, ends.first));
    }
  }
  return absl::OkStatus();
}

absl::Status Run(const std::vector<Call>& calls, int64_t place, Wire* wire,
                 size_t ranks) {
  const Signature& signature = calls.front().signature;
  for (const Call& call : calls) {
    if (call.signature == signature) continue;
    return absl::AbortedError(absl::StrFormat("rank %d called %s", call.rank,
                                              call.signature.ToString()));
  }
  if (signature.kind == kMessages) return RunMessages(calls, place, wire);
  const bool scatters = signature.kind == kReduceScatter;
  const size_t copies = scatters ? ranks : 1;
  ASSIGN_OR_RETURN(std::optional<std::string> parcels,
                   Pack(calls, place, copies));
  if (wire != nullptr) parcels = wire->Exchange(*std::move(parcels));
  // A collective that is aborted leaves garbage, and its stream goes on.
  std::string result(signature.count * SizeOf(signature.type) * copies, '\x55');
  if (parcels) {
    ASSIGN_OR_RETURN(result, Evaluate(signature, place, *parcels));
  }
  const size_t bytes = result.size() / copies;
  for (const Call& call : calls) {
    if (signature.kind == kReduce && call.rank != signature.root) continue;
    ASSIGN_OR_RETURN(std::byte* const to, Resolve(call.device, call.to, bytes));
    std::memcpy(to, result.data() + (scatters ? call.rank * bytes : 0), bytes);
  }
  return absl::OkStatus();
}

void Join(Communicator& communicator, Stream& stream, const Call& call) {
  Clique& clique = *communicator.clique;
  std::lock_guard lock(clique.mutex);
  const int64_t place = communicator.next++;
  const auto [entry, is_first] = clique.incomplete.try_emplace(place);
  Collective& collective = entry->second;
  if (is_first) {
    auto calls = std::make_shared<std::vector<Call>>();
    const auto work = [calls, place, ranks = clique.size,
                       wire =
                           clique.own < clique.size ? clique.wire : nullptr] {
      std::ranges::sort(*calls, {}, &Call::rank);
      return InCall(calls->front().signature.ToString(),
                    Run(*calls, place, wire.get(), ranks));
    };
    collective = {
        std::make_shared<Meeting>(call.signature.ToString(), clique.own, work),
        calls};
  }
  collective.calls->push_back(call);
  const bool is_last = collective.calls->size() == clique.own;
  stream.Enqueue(collective.meeting);
  if (is_last) clique.incomplete.erase(entry);
}

ncclResult_t Submit(Call call, ncclComm_t handle, cudaStream_t stream_handle) {
  const auto communicator = Table<Communicator>().Find(handle);
  const auto stream = Streams().Find(stream_handle);
  const Signature& signature = call.signature;
  const auto reject = [&](std::string_view cause) {
    return Reject(ncclInvalidArgument, signature.ToString() + ": " += cause);
  };
  if (!communicator) return reject("unknown communicator");
  if (StateOf(*communicator) != ncclSuccess) {
    return reject("the communicator has not finished its last call");
  }
  if (!stream || stream->device().ordinal != communicator->device) {
    return reject("the stream is not on the communicator's device");
  }
  // NCCL itself could be captured, but then ranks can deadlock.
  if (CheckNotCaptured(*stream)) return ncclInvalidUsage;
  const size_t ranks = communicator->clique->size;
  const size_t element = SizeOf(signature.type);
  if (!element || signature.op > ncclMin || signature.root < 0 ||
      std::cmp_greater_equal(signature.root, ranks)) {
    return reject("a bad type, operation or root");
  }
  if (!IsAligned(call.from, element) || !IsAligned(call.to, element)) {
    return reject("a misaligned buffer");
  }
  call.device = communicator->device;
  call.rank = communicator->rank;
  if (signature.kind == kMessages) {
    // Alone, a send would wait for a receive that its thread has yet to call.
    if (group_depth == 0) return reject("a send or receive outside a group");
    if (std::cmp_greater_equal(static_cast<unsigned>(call.messages[0].peer),
                               ranks))
      return reject("a bad peer");
    if (stream->device().fault) return ncclUnhandledCudaError;
    if (communicator->messages) {
      communicator->messages->messages.push_back(call.messages[0]);
      return ncclSuccess;
    }
    Note(communicator->device, "collective", {{"stream", stream->id()}});
    const auto group = communicator->messages = std::make_shared<Call>(call);
    return Defer(communicator, [=, &joining = *communicator] {
      Join(joining, *stream, *group);
    });
  }
  // In place, the input is exactly this rank's part of the result.
  const size_t bytes = signature.count * element;
  const bool gathers = signature.kind == kAllGather;
  const auto from = reinterpret_cast<uintptr_t>(call.from);
  const auto to = reinterpret_cast<uintptr_t>(call.to);
  const bool scatters = signature.kind == kReduceScatter;
  const size_t own = communicator->rank * bytes;
  const bool has_root =
      signature.kind == kBroadcast || signature.kind == kReduce;
  if ((!has_root || signature.root == communicator->rank) &&
      from < to + bytes * (gathers ? ranks : 1) &&
      to < from + bytes * (scatters ? ranks : 1) &&
      from + (scatters ? own : 0) != to + (gathers ? own : 0)) {
    return reject("the buffers overlap");
  }
  if (stream->device().fault) return ncclUnhandledCudaError;
  if (!bytes) return ncclSuccess;
  Note(communicator->device, "collective", {{"stream", stream->id()}});
  return Defer(communicator,
               [=, &joining = *communicator] { Join(joining, *stream, call); });
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    default:
      return "unhandled cuda error";
  }
}

const char* ncclGetLastError(ncclComm_t) {
  return IsDriverTooOld() ? "the CUDA driver is too old for this NCCL" : "";
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int count,
                             const int* devices) {
  std::set<int> seen;
  for (int rank = 0; rank < count; ++rank) {
    const int device = devices ? devices[rank] : rank;
    if (device < 0 || device >= IntegerSetting("SIM_GPU_COUNT", 1) ||
        !seen.insert(device).second) {
      return Reject(ncclInvalidUsage, "a missing or repeated device");
    }
  }
  auto clique = std::make_shared<Clique>();
  clique->size = clique->own = count;
  for (int rank = 0; rank < count; ++rank) {
    handles[rank] = Table<Communicator>().Add(std::make_shared<Communicator>(
        clique, rank, devices ? devices[rank] : rank));
  }
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (IsDriverTooOld()) return ncclUnhandledCudaError;
  Hub hub;
  hub.address = hub.wire->Listen();
  if (hub.address.empty()) return Reject(ncclSystemError, "cannot listen");
  *id = {};
  hub.address.copy(id->internal, sizeof(id->internal) - 1);
  Table<Hub>().Add(std::move(hub));
  return ncclSuccess;
}

// All the ranks of a process must join in one group, and rank 0 must be in the
// process that made the id. Only nonblocking communicators are made this way.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int count,
                                    ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (!CurrentDevice() || rank < 0 || rank >= count) {
    return Reject(ncclInvalidArgument, "no current context, or a bad rank");
  }
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  if (!config || config->magic != defaults.magic || config->blocking != 0) {
    return Reject(ncclInvalidArgument, "no configuration, or a blocking one");
  }
  const std::string address = id.internal;
  const bool is_first = !forming.contains(address);
  if (is_first) forming[address] = std::make_shared<Clique>();
  const std::shared_ptr<Clique> clique = forming[address];
  clique->size = count;
  ++clique->own;
  const auto communicator = std::make_shared<Communicator>(
      clique, rank, CurrentDevice()->ordinal, /*is_blocking=*/false);
  *handle = Table<Communicator>().Add(communicator);
  if (is_first) clique->wire = std::make_shared<Wire>();
  for (const auto& hub : Table<Hub>().All()) {
    if (rank == 0 && hub->address == address)
      clique->wire = std::move(hub->wire);
  }
  return Defer(communicator, [] {});
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  const auto communicator = Table<Communicator>().Find(handle);
  if (!communicator) return Reject(ncclInvalidArgument, "unknown communicator");
  if (std::exchange(communicator->was_polled, true)) {
    for (const auto& work : std::exchange(communicator->pending, {})) work();
  }
  *error = StateOf(*communicator);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  const auto communicator = Table<Communicator>().Find(handle);
  if (!communicator || StateOf(*communicator) == ncclInProgress) {
    return Reject(ncclInvalidArgument, "an unknown or busy communicator");
  }
  Table<Communicator>().Remove(handle);
  return ncclSuccess;
}

// Frees this rank's stream from the collectives that others have not joined.
ncclResult_t ncclCommAbort(ncclComm_t handle) {
  const auto communicator = Table<Communicator>().Find(handle);
  if (!communicator) return Reject(ncclInvalidArgument, "unknown communicator");
  // A blocking call lasts as long as a lost peer makes it, so no other thread
  // can know that it has returned.
  const std::thread::id caller = communicator->caller;
  if (caller != std::thread::id() && caller != std::this_thread::get_id() &&
      (communicator->is_blocking || communicator->is_in_group)) {
    return Reject(ncclInvalidUsage,
                  "another thread may be inside the communicator");
  }
  Clique& clique = *communicator->clique;
  if (clique.wire) clique.wire->Cut();
  std::lock_guard lock(clique.mutex);
  for (const auto& [place, collective] : clique.incomplete) {
    if (place < communicator->next) Stream::Abandon(*collective.meeting);
  }
  Table<Communicator>().Remove(handle);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (!group_depth) return Reject(ncclInvalidUsage, "no group was started");
  if (--group_depth) return ncclSuccess;
  for (const auto& [address, clique] : std::exchange(forming, {})) {
    clique->formed = std::async(
        std::launch::async, &Wire::Connect, clique->wire, address,
        static_cast<int>(clique->own), static_cast<int>(clique->size));
  }
  ncclResult_t result = ncclSuccess;
  for (auto& [communicator, work] : std::exchange(grouped, {})) {
    if (communicator->is_blocking) {
      work();
    } else {
      communicator->pending.push_back(std::move(work));
      communicator->was_polled = false;
      result = ncclInProgress;
    }
    communicator->is_in_group = false;
    communicator->messages.reset();
  }
  return result;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count,
                           ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  return Submit({{kAllReduce, count, type, op}, from, to}, communicator,
                stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count,
                           ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return Submit({{kAllGather, count, type}, from, to}, communicator, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count,
                           ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return Submit({{kBroadcast, count, type, ncclSum, root}, from, to},
                communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count,
                               ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t communicator, cudaStream_t stream) {
  return Submit({{kReduceScatter, count, type, op}, from, to}, communicator,
                stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count,
                        ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  return Submit({{kReduce, count, type, op, root}, from, to}, communicator,
                stream);
}

// Stricter than NCCL: every rank must have such a group at the same point.
ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t communicator, cudaStream_t stream) {
  return Submit({.signature = {kMessages, 0, ncclUint8},
                 .messages = {{true, peer, from, count * SizeOf(type)}}},
                communicator, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return Submit({.signature = {kMessages, 0, ncclUint8},
                 .messages = {{false, peer, to, count * SizeOf(type)}}},
                communicator, stream);
}

}  // extern "C"
}  // namespace tarry::simgpu
