// What every layer knows of the element types.

#ifndef TARRY_SUPPORT_DTYPE_H_
#define TARRY_SUPPORT_DTYPE_H_

#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "support/dtype.pb.h"

namespace tarry {

using DType = proto::DType;

constexpr bool IsHalf(DType dtype) {
  return dtype == proto::F16 || dtype == proto::BF16;
}

constexpr bool IsFloat(DType dtype) {
  return IsHalf(dtype) || dtype == proto::F32 || dtype == proto::F64;
}

// The type in which arithmetic on `dtype` is done.
constexpr DType Widened(DType dtype) {
  return IsHalf(dtype) ? proto::F32 : dtype;
}

// The size of one element, in bytes.
constexpr int64_t BytesOf(DType dtype) {
  if (dtype == proto::I64 || dtype == proto::F64) return 8;
  if (dtype == proto::I32 || dtype == proto::F32) return 4;
  return dtype == proto::I16 || IsHalf(dtype) ? 2 : 1;
}

// Such as "bf16".
inline std::string NameOf(DType dtype) {
  return absl::AsciiStrToLower(proto::DType_Name(dtype));
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_DTYPE_H_
