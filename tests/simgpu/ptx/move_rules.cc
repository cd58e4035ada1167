// Moves, selections and packing.

#include <cstdint>
#include <vector>

#include "tests/simgpu/ptx/decoder.h"
#include "tests/simgpu/ptx/pairs.h"
#include "tests/simgpu/ptx/types.h"

namespace tarry::simgpu {
namespace {

void Move(Decoder& d) {
  const Type type = d.TakeType();
  const std::vector<Operand>& targets = d.operand(0).items;
  const std::vector<Operand>& sources = d.operand(1).items;
  if (!sources.empty()) {
    std::vector<Value> parts;
    parts.reserve(sources.size());
    for (const Operand& source : sources) {
      parts.push_back(
          d.Read(source, type.bytes / static_cast<int>(sources.size())));
    }
    return d.Write(Pack(d, parts));
  }
  const Value whole = d.Read(1, type.bytes);
  if (type.kind == Type::kPred) {
    return d.Write(d.Apply([](Pred p) { return p != 0; }, whole));
  }
  if (targets.empty()) return d.Write(whole);
  const int count = static_cast<int>(targets.size());
  for (int i = 0; i < count; ++i) {
    d.Write(targets[i], Unpack(d, whole, i, type.bytes / count));
  }
}

void Select(Decoder& d) {
  WithBits(d.TakeType().bytes, [&]<typename T>() {
    d.Map([](T a, T b, Pred p) -> T {
      const T mask = -static_cast<T>(p != 0);
      return (a & mask) | (b & ~mask);
    });
  });
}

}  // namespace

Value Pack(Decoder& d, const std::vector<Value>& parts) {
  const int part_bytes = parts.front().bytes;
  const int bytes = part_bytes * static_cast<int>(parts.size());
  Value whole = d.Resize(parts.front(), bytes);
  for (size_t i = 1; i < parts.size(); ++i) {
    whole = WithBits(bytes, [&]<typename T>() {
      return d.Apply([](T low, T high, T n) -> T { return low | high << n; },
                     whole, d.Resize(parts[i], bytes),
                     d.Constant(i * part_bytes * 8, bytes));
    });
  }
  return whole;
}

Value Unpack(Decoder& d, Value whole, int index, int bytes) {
  if (index > 0) {
    whole = WithBits(whole.bytes, [&]<typename T>() {
      return d.Apply([](T a, T n) -> T { return a >> n; }, whole,
                     d.Constant(int64_t{8} * index * bytes, whole.bytes));
    });
  }
  return d.Resize(whole, bytes);
}

Value ForEachElement(
    Decoder& d, Type type,
    absl::FunctionRef<Value(Type, const std::vector<Value>&)> apply) {
  const int count = type.is_pair ? 2 : 1;
  const Type element{type.kind, type.bytes / count};
  std::vector<Value> results;
  for (int index = 0; index < count; ++index) {
    // Room for any instruction's sources, so that too few is no crash.
    std::vector<Value> sources(3);
    for (size_t i = 1; i < d.operand_count(); ++i) {
      if (i > sources.size()) break;
      sources[i - 1] = Unpack(d, d.Read(i, type.bytes), index, element.bytes);
    }
    results.push_back(apply(element, sources));
  }
  return Pack(d, results);
}

Rules MoveRules() { return {{"mov", Move}, {"selp", Select}}; }

}  // namespace tarry::simgpu
