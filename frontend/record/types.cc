#include "frontend/record/types.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/xxhash.h"

namespace tarry::frontend {
namespace {

static_assert(int{TARRY_BOOL} == proto::BOOL && int{TARRY_F16} == proto::F16 &&
              int{TARRY_F64} == proto::DType_MAX);

// Rounds twice, as frameworks do on the host.
uint64_t EncodeHalf(double real, const llvm::fltSemantics& format) {
  llvm::APFloat value(static_cast<float>(real));
  bool inexact = false;
  value.convert(format, llvm::APFloat::rmNearestTiesToEven, &inexact);
  return value.bitcastToAPInt().getZExtValue();
}

}  // namespace

absl::Status CheckType(const tarry_type& type) {
  if (static_cast<uint32_t>(type.dtype) > TARRY_F64 || type.rank < 0) {
    return absl::InvalidArgumentError("unknown dtype or negative rank");
  }
  const Ints sizes(type.sizes, type.rank);
  int64_t bytes = BytesOf(static_cast<DType>(type.dtype));
  for (int64_t size : sizes) {
    if (size < 0 ||
        __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the sizes [", absl::StrJoin(sizes, ", "),
                       "] are negative or too large"));
    }
  }
  return absl::OkStatus();
}

std::string ToString(const Type& type) {
  return absl::StrCat(NameOf(type.dtype), "[", absl::StrJoin(type.sizes, ", "),
                      "]");
}

uint64_t Encode(tarry_scalar scalar, DType dtype) {
  switch (dtype) {
    case proto::BOOL:
      return scalar.integer != 0 ? 1 : 0;
    case proto::F16:
      return EncodeHalf(scalar.real, llvm::APFloat::IEEEhalf());
    case proto::BF16:
      return EncodeHalf(scalar.real, llvm::APFloat::BFloat());
    case proto::F32:
      return std::bit_cast<uint32_t>(static_cast<float>(scalar.real));
    case proto::F64:
      return std::bit_cast<uint64_t>(scalar.real);
    default:
      return scalar.integer & (~uint64_t{0} >> (64 - 8 * BytesOf(dtype)));
  }
}

void Hasher::Append(Ints words) {
  words_.push_back(std::ssize(words));
  for (int64_t word : words) words_.push_back(word);
}

void Hasher::Append(std::string_view text) {
  words_.push_back(std::ssize(text));
  const size_t start = words_.size();
  words_.resize(start + CeilDiv(std::ssize(text), sizeof(int64_t)));
  std::memcpy(words_.data() + start, text.data(), text.size());
}

Fingerprint Hasher::Finish() const {
  const llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits({reinterpret_cast<const uint8_t*>(words_.data()),
                          words_.size() * sizeof(int64_t)});
  return {hash.low64, hash.high64};
}

}  // namespace tarry::frontend
