// One primitive as a nest of loops over strided operands, and its kernel.

#ifndef TARRY_CODEGEN_DIRECT_NEST_H_
#define TARRY_CODEGEN_DIRECT_NEST_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "codegen/program/fusion_code.h"
#include "ir/dialect.h"
#include "support/lru_cache.h"

namespace tarry::direct {

// Where elements come from.
enum class Source : uint8_t {
  kMemory,
  kConstant,
  kPosition,  // Each is its own position, as in an iota.
};

struct Nest {
  enum class Kind : uint8_t { kMap, kReduce, kScan, kScatter, kCheck };
  using Numbers = absl::InlinedVector<int64_t, 4>;

  // How the loops index one tensor.
  struct Walk {
    Source source = Source::kMemory;
    proto::DType type = proto::I64;
    int64_t number = 0;  // A constant's bits, or the first position.
    Numbers strides;     // By loop.

    bool operator==(const Walk&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Walk& walk) {
      return H::combine(std::move(hash), walk.source, walk.number,
                        walk.strides);
    }
  };

  // Moves a walk on by `stride` times an index, which is first increased by
  // `bias` and clamped into [0, size).
  struct Jump {
    int64_t size = 0;
    int64_t stride = 0;
    int64_t bias = 0;

    bool operator==(const Jump&) const = default;
  };

  Kind kind = Kind::kMap;
  // Applied to the operands. A conversion to the same type copies.
  ScalarFunction function = ScalarFunction::kConvert;
  Combiner combiner = Combiner::kReplace;
  // The kept loops, and then the inner ones, as in `Kernel`.
  Numbers extents;
  int kept = 0;
  // The operands, then an index for each jump, then the result.
  absl::InlinedVector<Walk, 4> walks;
  // Jumps apply to the first operand, or with `result_jumps` to the result.
  absl::InlinedVector<Jump, 2> jumps;
  bool result_jumps = false;

  bool operator==(const Nest&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Nest& nest) {
    return H::combine(std::move(hash), nest.function, nest.extents, nest.walks);
  }
};

// Caches each nest's kernels. Layers repeat, so most lookups hit.
class NestCache {
 public:
  explicit NestCache(std::unique_ptr<Backend> backend)
      : backend_(std::move(backend)) {}

  const Backend& backend() const { return *backend_; }

  // The operands are all the walks but the last. A check has no message yet.
  FusionCode CodeOf(const Nest& nest);

 private:
  std::unique_ptr<Backend> backend_;
  LruCache<Nest, FusionCode> codes_{2048};
};

}  // namespace tarry::direct

#endif  // TARRY_CODEGEN_DIRECT_NEST_H_
