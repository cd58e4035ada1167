// Tensor types, and the hashes that identify what is made of them.

#ifndef TARRY_FRONTEND_RECORD_TYPES_H_
#define TARRY_FRONTEND_RECORD_TYPES_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "frontend/api/api.h"
#include "runtime/client/client.h"
#include "runtime/format/executable.h"
#include "support/dtype.h"
#include "support/math.h"

namespace tarry::frontend {

using Type = runtime::ArrayType;
using Sizes = absl::InlinedVector<int64_t, 6>;
using Ints = std::span<const int64_t>;

using tarry::BytesOf;
inline int64_t BytesOf(const Type& type) {
  return Product(type.sizes) * BytesOf(type.dtype);
}

inline Sizes ToSizes(Ints values) { return {values.begin(), values.end()}; }

// Rejects an unknown dtype, a negative size, and more bytes than can be
// counted.
absl::Status CheckType(const tarry_type& type);

// Such as "f32[2, 3]".
std::string ToString(const Type& type);

// The bits of `scalar` as an element of `dtype`.
uint64_t Encode(tarry_scalar scalar, DType dtype);

// A 128-bit hash, wide enough to serve as an identity.
using Fingerprint = std::pair<uint64_t, uint64_t>;

class Hasher {
 public:
  template <typename... Parts>
  Hasher& Add(const Parts&... parts) {
    (Append(parts), ...);
    return *this;
  }

  Fingerprint Finish() const;

 private:
  void Append(int64_t word) { words_.push_back(word); }
  void Append(Ints words);
  void Append(std::string_view text);
  void Append(const Type& type) { Add(type.dtype, type.sizes); }
  void Append(const Fingerprint& part) { Add(part.first, part.second); }

  absl::InlinedVector<int64_t, 64> words_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_TYPES_H_
