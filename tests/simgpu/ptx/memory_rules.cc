// Loads, stores and atomics.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/numbers.h"
#include "tests/simgpu/ptx/decoder.h"
#include "tests/simgpu/ptx/types.h"

namespace tarry::simgpu {
namespace {

// Which of an op's registers holds the address. Its data comes first.
constexpr int kAddress = 4;

// Where a space starts among generic addresses.
constexpr uint64_t kWindowSize = uint64_t{1} << 32;
constexpr uint64_t Window(Space space) {
  return space == Space::kGlobal
             ? 0
             : (0xF000 + static_cast<int>(space)) * kWindowSize;
}

absl::StatusOr<Region> FindInSpace(Warp& warp, int lane, Space space,
                                   uint64_t address, uint64_t bytes) {
  Launch& launch = warp.launch();
  Region region;
  if (space == Space::kGeneric) {
    space = Space::kGlobal;
    for (Space window : {Space::kShared, Space::kLocal}) {
      if (address - Window(window) < kWindowSize) space = window;
    }
    region.begin = Window(space);
  }
  if (space == Space::kGlobal) return FindRegion(launch.device, address, bytes);
  const Region whole = space == Space::kShared  ? launch.shared
                       : space == Space::kLocal ? warp.Local(lane)
                                                : launch.parameters;
  region.size = whole.size;
  region.data = whole.data;
  if (region.Contains(address, bytes)) return region;
  return absl::OutOfRangeError(absl::StrFormat(
      "out of bounds: %d bytes at offset %d of %d bytes of %s memory", bytes,
      static_cast<int64_t>(address - region.begin), region.size,
      space == Space::kShared  ? "shared"
      : space == Space::kLocal ? "local"
                               : "parameter"));
}

// Where each lane's access falls on the host. Inactive lanes get some place
// that is safe to read.
class Access {
 public:
  Access(const Op* op, Warp& warp, uint64_t bytes)
      : op_(op),
        warp_(warp),
        bytes_(bytes),
        addresses_(warp.Get<uint64_t>(op->registers[kAddress])),
        recent_(warp.launch().recent[op - warp.launch().kernel.ops.data()]) {
    if (warp.launch().traffic && op->space == Space::kGlobal) Count();
  }

  // The first lane's place, if the whole warp steps evenly through the region
  // that this op touched last.
  std::byte* Strided(uint64_t stride) const {
    const uint64_t span = stride * (kWarpSize - 1);
    const uint64_t first = addresses_[0];
    const uint64_t address = first + op_->immediate;
    if (warp_.active() != kAllLanes ||
        addresses_[kWarpSize - 1] - first != span || address % bytes_ ||
        !recent_.Contains(address, span + bytes_)) {
      return nullptr;
    }
    uint64_t deviation = 0;
    for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
      deviation |= (addresses_[lane] - first) ^ (lane * stride);
    }
    return deviation ? nullptr : recent_.At(address);
  }

  // False after a fault.
  bool Locate() { return LocateTogether() || LocateEach(); }

  template <typename T>
  T* At(int lane) const {
    return reinterpret_cast<T*>(base_ + offsets_[lane]);
  }

 private:
  [[gnu::noinline]] void Count() const {
    Lanes<uint64_t> active;
    size_t count = 0;
    ForEachLane(warp_.active(), [&](int lane) {
      active[count++] = addresses_[lane] + op_->immediate;
    });
    warp_.launch().traffic->Count({active.data(), count}, bytes_);
  }

  bool LocateTogether() {
    if (recent_.size < bytes_) return false;
    const uint64_t shift = op_->immediate - recent_.begin;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      offsets_[lane] = addresses_[lane] + shift;
    }
    if (const uint64_t active = warp_.active(); active != kAllLanes) {
      for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
        offsets_[lane] &= -(active >> lane & 1);
      }
    }
    const uint64_t last = recent_.size - bytes_;
    uint64_t any = 0;
    uint64_t any_room = 0;
    for (uint64_t offset : offsets_) {
      any |= offset;
      any_room |= last - offset;
    }
    base_ = recent_.data;
    return static_cast<int64_t>(any | any_room) >= 0 && any % bytes_ == 0;
  }

  [[gnu::noinline]] bool LocateEach() {
    const int first = std::countr_zero(warp_.active());
    for (Mask lanes = warp_.active(); lanes; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      const absl::StatusOr<std::byte*> place = LocateOne(lane);
      if (!place.ok()) {
        warp_.Fault(op_, lane, place.status());
        return false;
      }
      if (lane == first) {
        base_ = *place;
        offsets_.fill(0);
      }
      offsets_[lane] = *place - base_;
    }
    return true;
  }

  absl::StatusOr<std::byte*> LocateOne(int lane) {
    const uint64_t address = addresses_[lane] + op_->immediate;
    if (address % bytes_) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "misaligned: %#x is not a multiple of %d", address, bytes_));
    }
    if (recent_.Contains(address, bytes_)) return recent_.At(address);
    const absl::StatusOr<Region> region =
        FindInSpace(warp_, lane, op_->space, address, bytes_);
    if (!region.ok()) return region.status();
    const bool is_private =
        op_->space == Space::kLocal || region->begin == Window(Space::kLocal);
    if (!is_private) recent_ = *region;
    return region->At(address);
  }

  const Op* op_;
  Warp& warp_;
  uint64_t bytes_;
  const uint64_t* addresses_;
  Region& recent_;
  std::byte* base_;
  Lanes<uint64_t> offsets_;
};

template <typename T, int kCount>
const Op* Load(const Op* op, Warp& warp) {
  Access access(op, warp, sizeof(T) * kCount);
  if (const std::byte* data = access.Strided(0)) {
    for (int i = 0; i < kCount; ++i) {
      const T value = reinterpret_cast<const T*>(data)[i];
      std::fill_n(warp.Get<T>(op->registers[i]), kWarpSize, value);
    }
    return op + 1;
  }
  if (kCount == 1) {
    if (const std::byte* data = access.Strided(sizeof(T))) {
      std::memcpy(warp.Get<T>(op->registers[0]), data, sizeof(Lanes<T>));
      return op + 1;
    }
  }
  if (!access.Locate()) return nullptr;
  for (int i = 0; i < kCount; ++i) {
    warp.Set<T>(op->registers[i], [&](T* __restrict result) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        result[lane] = access.At<T>(lane)[i];
      }
    });
  }
  return op + 1;
}

template <typename T, int kCount>
const Op* Store(const Op* op, Warp& warp) {
  Access access(op, warp, sizeof(T) * kCount);
  if (kCount == 1) {
    if (std::byte* data = access.Strided(sizeof(T))) {
      std::memcpy(data, warp.Get<T>(op->registers[0]), sizeof(Lanes<T>));
      return op + 1;
    }
  }
  if (!access.Locate()) return nullptr;
  for (int i = 0; i < kCount; ++i) {
    const T* values = warp.Get<T>(op->registers[i]);
    ForEachLane(warp.active(),
                [&](int lane) { access.At<T>(lane)[i] = values[lane]; });
  }
  return op + 1;
}

// A device runs one warp at a time, so nothing else need be done to be atomic.
template <typename T, typename Update>
const Op* Atomic(const Op* op, Warp& warp) {
  Access access(op, warp, sizeof(T));
  if (!access.Locate()) return nullptr;
  ForEachLane(warp.active(), [&](int lane) {
    const T old = *access.At<T>(lane);
    *access.At<T>(lane) = T(Update{}(old, warp.Get<T>(op->registers[1])[lane],
                                     warp.Get<T>(op->registers[2])[lane]));
    warp.Get<T>(op->registers[0])[lane] = old;
  });
  return op + 1;
}

float FlushingAdd(float a, float b) {
  return FlushSubnormal(FlushSubnormal(a) + FlushSubnormal(b));
}

const Op* AddQuad(const Op* op, Warp& warp) {
  Access access(op, warp, 4 * sizeof(float));
  if (!access.Locate()) return nullptr;
  ForEachLane(warp.active(), [&](int lane) {
    float* sums = access.At<float>(lane);
    for (int i = 0; i < 4; ++i) {
      sums[i] = FlushingAdd(sums[i], warp.Get<float>(op->registers[i])[lane]);
    }
  });
  return op + 1;
}

// Holds back four words on their way to shared memory, which is garbage until
// then.
const Op* StartCopy(const Op* op, Warp& warp) {
  Access access(op, warp, sizeof(PendingCopy::data));
  if (!access.Locate()) return nullptr;
  ForEachLane(warp.active(), [&](int lane) {
    PendingCopy& copy =
        warp.copies().back().emplace_back(access.At<std::byte>(lane));
    for (size_t i = 0; i < 4; ++i) {
      std::memcpy(&copy.data[4 * i],
                  warp.Get<uint32_t>(op->registers[i]) + lane, 4);
    }
    std::memset(copy.target, kPoison, copy.data.size());
  });
  return op + 1;
}

const Op* CommitCopies(const Op* op, Warp& warp) {
  warp.copies().emplace_back();
  return op + 1;
}

// The latest `immediate` of the committed groups may stay pending.
const Op* AwaitCopies(const Op* op, Warp& warp) {
  for (auto& groups = warp.copies(); std::ssize(groups) > op->immediate + 1;
       groups.pop_front()) {
    for (const PendingCopy& copy : groups.front()) {
      std::ranges::copy(copy.data, copy.target);
    }
  }
  return op + 1;
}

// Takes the modifiers that order and cache accesses, which change nothing here.
Op AddressedOp(Decoder& d, const Operand& operand) {
  d.TakeOneOf({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
  d.TakeOneOf({"cta", "gpu", "sys"});
  d.TakeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  const Decoder::Address address = d.ReadAddress(operand);
  Op op{.immediate = address.offset,
        .space = address.space.value_or(d.TakeSpace())};
  op.registers[kAddress] = address.base.where;
  return op;
}

void LoadOrStore(Decoder& d) {
  const bool is_load = d.opcode() != "st";
  if (is_load) d.Take("nc");
  const Type type = d.TakeType();
  const size_t count = d.Take("v4") ? 4 : (d.Take("v2") ? 2 : 1);
  const Operand& data = d.operand(is_load ? 0 : 1);
  const std::vector<Operand> items =
      data.kind == Operand::kList ? data.items : std::vector{data};
  if (items.size() != count || type.bytes * count > 16) {
    return d.Fail("wrong vector size");
  }
  Op op = AddressedOp(d, d.operand(is_load ? 1 : 0));
  op.run = WithBits(type.bytes, [&]<typename T>() -> Op::Handler {
    if (count == 1) return is_load ? Load<T, 1> : Store<T, 1>;
    if (count == 2) return is_load ? Load<T, 2> : Store<T, 2>;
    return is_load ? Load<T, 4> : Store<T, 4>;
  });
  for (size_t i = 0; i < count; ++i) {
    op.registers[i] = is_load ? d.Target(items[i], type.bytes).where
                              : d.Read(items[i], type.bytes).where;
  }
  d.Emit(op);
  for (size_t i = 0; is_load && i < count; ++i) {
    d.Write(items[i], {op.registers[i], type.bytes},
            type.kind == Type::kSigned);
  }
}

template <auto kUpdate>
Op::Handler IntegerAtomic(Type type) {
  return WithInteger(type, []<typename T>() -> Op::Handler {
    return Atomic<T, decltype(kUpdate)>;
  });
}

constexpr auto kAdd = [](auto a, auto b, auto) { return a + b; };

Op::Handler AtomicAdd(Decoder& d, Type type) {
  if (!type.is_float()) return IntegerAtomic<kAdd>(type);
  if (!type.is_half()) {
    constexpr auto kFlushingAdd = [](float a, float b, float) {
      return FlushingAdd(a, b);
    };
    return type.bytes == 8 ? Atomic<double, decltype(kAdd)>
                           : Atomic<float, decltype(kFlushingAdd)>;
  }
  d.Take("noftz");
  if (type.is_pair) return nullptr;
  return type.kind == Type::kF16 ? Atomic<F16, decltype(kAdd)>
                                 : Atomic<BF16, decltype(kAdd)>;
}

Op::Handler AtomicHandler(Decoder& d, Type type) {
  if (d.Take("add")) return AtomicAdd(d, type);
  if (type.is_float()) return nullptr;
  static constexpr std::pair<std::string_view, Op::Handler (*)(Type)> kAll[] = {
      {"and", IntegerAtomic<[](auto a, auto b, auto) { return a & b; }>},
      {"or", IntegerAtomic<[](auto a, auto b, auto) { return a | b; }>},
      {"xor", IntegerAtomic<[](auto a, auto b, auto) { return a ^ b; }>},
      {"min",
       IntegerAtomic<[](auto a, auto b, auto) { return a < b ? a : b; }>},
      {"max",
       IntegerAtomic<[](auto a, auto b, auto) { return a < b ? b : a; }>},
      {"exch", IntegerAtomic<[](auto, auto b, auto) { return b; }>},
      {"cas",
       IntegerAtomic<[](auto a, auto b, auto c) { return a == b ? c : a; }>},
  };
  for (const auto& [name, handler] : kAll) {
    if (d.Take(name)) return handler(type);
  }
  return nullptr;
}

void ReadModifyWrite(Decoder& d) {
  const bool has_result = d.opcode() == "atom";
  const size_t address = has_result;
  const Type type = d.TakeType();
  Op op = AddressedOp(d, d.operand(address));
  if (d.Take("v4")) {
    const std::vector<Operand>& terms = d.operand(address + 1).items;
    if (has_result || !d.Take("add") || !type.is_float() || type.bytes != 4 ||
        op.space != Space::kGlobal || terms.size() != 4) {
      return d.Fail("unknown atomic operation on a vector");
    }
    for (size_t i = 0; i < 4; ++i) op.registers[i] = d.Read(terms[i], 4).where;
    op.run = AddQuad;
    return d.Emit(op);
  }
  op.run = AtomicHandler(d, type);
  if (!op.run) return d.Fail("unknown atomic operation");
  const Value old = d.Temporary(type.bytes);
  op.registers[0] = old.where;
  op.registers[1] = d.Read(address + 1, type.bytes).where;
  op.registers[2] = d.Read(d.operand_count() - 1, type.bytes).where;
  d.Emit(op);
  if (has_result) d.Write(old);
}

std::array<Value, 4> EmitQuadLoad(Decoder& d, Op op) {
  std::array<Value, 4> words;
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = d.Temporary(4);
    op.registers[i] = words[i].where;
  }
  op.run = Load<uint32_t, 4>;
  d.Emit(op);
  return words;
}

void CopyAsynchronously(Decoder& d) {
  if (!d.Take("async")) return d.Fail("unknown copy");
  if (d.Take("commit_group")) return d.Emit({.run = CommitCopies});
  if (d.Take("wait_group")) {
    return d.Emit({.run = AwaitCopies,
                   .immediate = static_cast<int64_t>(d.operand(0).bits)});
  }
  if (d.operand_count() != 3 || d.operand(2).bits != 16) {
    return d.Fail("only whole copies of 16 bytes are simulated");
  }
  // The spaces come in the order of the operands.
  Op store = AddressedOp(d, d.operand(0));
  const auto words = EmitQuadLoad(d, AddressedOp(d, d.operand(1)));
  std::ranges::transform(words, store.registers.begin(), &Value::where);
  store.run = StartCopy;
  d.Emit(store);
}

void ConvertAddress(Decoder& d) {
  d.Take("u64");
  const uint64_t window = Window(d.TakeSpace());
  const Value shift = d.Constant(d.Take("to") ? -window : window, 8);
  d.Write(d.Apply([](uint64_t a, uint64_t b) { return a + b; }, d.Read(1, 8),
                  shift));
}

void Fence(Decoder& d) {
  d.TakeOneOf({"sc", "acq_rel", "acquire", "release"});
  d.TakeOneOf({"cta", "gl", "gpu", "sys"});
}

}  // namespace

std::array<Value, 4> LoadQuad(Decoder& decoder, const Operand& address) {
  return EmitQuadLoad(decoder, AddressedOp(decoder, address));
}

Rules MemoryRules() {
  return {
      {"atom", ReadModifyWrite}, {"cp", CopyAsynchronously},
      {"cvta", ConvertAddress},  {"fence", Fence},
      {"ld", LoadOrStore},       {"ldu", LoadOrStore},
      {"membar", Fence},         {"red", ReadModifyWrite},
      {"st", LoadOrStore},
  };
}

}  // namespace tarry::simgpu
