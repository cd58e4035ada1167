#include "frontend/api/dlpack.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "support/dtype.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::frontend::dlpack {
namespace {

using Ints = std::span<const int64_t>;

constexpr int64_t kAlignment = 256;  // As DLPack asks.

// In the order of `tarry_dtype`.
constexpr DLDataTypeCode kCodes[] = {kDLBool,  kDLUInt, kDLInt,   kDLInt,
                                     kDLInt,   kDLInt,  kDLFloat, kDLBfloat,
                                     kDLFloat, kDLFloat};
static_assert(std::size(kCodes) == TARRY_F64 + 1);

Ints SizesOf(const tarry_type& type) { return Ints(type.sizes, type.rank); }

DType DTypeOf(const tarry_type& type) { return static_cast<DType>(type.dtype); }

DLDataType ToDlpack(DType dtype) {
  return {static_cast<uint8_t>(kCodes[dtype]),
          static_cast<uint8_t>(8 * BytesOf(dtype)), 1};
}

// Every other function here takes only types that this one has accepted.
absl::StatusOr<int64_t> CountBytes(const tarry_type& type) {
  if (static_cast<size_t>(type.dtype) >= std::size(kCodes) || type.rank < 0 ||
      (type.rank > 0 && type.sizes == nullptr)) {
    return absl::InvalidArgumentError(
        "a tensor has an unknown dtype, a negative rank or no shape");
  }
  int64_t bound = kAlignment;
  for (int64_t size : SizesOf(type)) {
    if (size < 0 ||
        __builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound)) {
      return absl::InvalidArgumentError(
          absl::StrCat("a tensor's sizes [", absl::StrJoin(SizesOf(type), ", "),
                       "] are negative or too large"));
    }
  }
  return Product(SizesOf(type)) * BytesOf(DTypeOf(type));
}

std::string Describe(const tarry_type& type) {
  return absl::StrCat(NameOf(DTypeOf(type)), "[",
                      absl::StrJoin(SizesOf(type), ", "), "]");
}

bool IsDense(Ints sizes, Ints strides) {
  int64_t expected = 1;
  for (size_t d = sizes.size(); d-- > 0; expected *= sizes[d]) {
    if (sizes[d] != 1 && strides[d] != expected) return false;
  }
  return true;
}

// Returns the end of what it wrote.
std::byte* Gather(Ints sizes, Ints strides, int64_t width,
                  const std::byte* from, std::byte* to) {
  if (IsDense(sizes, strides)) {
    return std::copy_n(from, Product(sizes) * width, to);
  }
  for (int64_t i = 0; i < sizes[0]; ++i) {
    to = Gather(sizes.subspan(1), strides.subspan(1), width,
                from + i * strides[0] * width, to);
  }
  return to;
}

struct Holder : DLManagedTensorVersioned {
  ~Holder() { std::free(dl_tensor.data); }

  std::vector<int64_t> sizes, strides;
};

}  // namespace

absl::StatusOr<tarry_type> TypeOf(const DLTensor* tensor) {
  if (tensor == nullptr) return absl::InvalidArgumentError("a tensor is null");
  const DLDataType dtype = tensor->dtype;
  int known = 0;
  for (; known < std::ssize(kCodes); ++known) {
    const DLDataType candidate = ToDlpack(static_cast<DType>(known));
    if (candidate.code == dtype.code && candidate.bits == dtype.bits) break;
  }
  if (known == std::ssize(kCodes) || dtype.lanes != 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "tarry has no dtype for DLPack's code %d with %d bits and %d lanes",
        dtype.code, dtype.bits, dtype.lanes));
  }
  const tarry_type type = {static_cast<tarry_dtype>(known), tensor->ndim,
                           tensor->shape};
  RETURN_IF_ERROR(CountBytes(type).status());
  return type;
}

absl::Status CheckType(const DLTensor* tensor, const tarry_type& expected) {
  ASSIGN_OR_RETURN(const tarry_type type, TypeOf(tensor));
  if (type.dtype == expected.dtype &&
      std::ranges::equal(SizesOf(type), SizesOf(expected))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "expected ", Describe(expected), ", but got ", Describe(type)));
}

absl::StatusOr<std::shared_ptr<const std::byte>> Densify(
    const DLTensor* tensor, const tarry_type& expected) {
  ASSIGN_OR_RETURN(const int64_t bytes, CountBytes(expected));
  RETURN_IF_ERROR(CheckType(tensor, expected));
  const Ints sizes = SizesOf(expected);
  const DLDeviceType device = tensor->device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a tensor must lie in host memory, not on DLPack's device type ",
        static_cast<int>(device)));
  }
  if (bytes == 0) return nullptr;
  if (tensor->data == nullptr) {
    return absl::InvalidArgumentError("a tensor has no data");
  }
  const std::byte* first =
      static_cast<const std::byte*>(tensor->data) + tensor->byte_offset;
  const std::vector<int64_t> dense = DenseStrides<std::vector<int64_t>>(sizes);
  const Ints strides(tensor->strides ? tensor->strides : dense.data(),
                     expected.rank);
  if (IsDense(sizes, strides)) {
    return std::shared_ptr<const std::byte>(first, [](const std::byte*) {});
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<DLManagedTensorVersioned> copy,
                   Allocate(expected));
  auto* data = static_cast<std::byte*>(copy->dl_tensor.data);
  Gather(sizes, strides, BytesOf(DTypeOf(expected)), first, data);
  return std::shared_ptr<const std::byte>(copy, data);
}

absl::StatusOr<Owned> Allocate(const tarry_type& type) {
  ASSIGN_OR_RETURN(const int64_t bytes, CountBytes(type));
  void* data = nullptr;
  if (bytes > 0 && posix_memalign(&data, kAlignment, bytes) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the host has no memory for ", Describe(type)));
  }
  auto* holder = new Holder{};
  holder->sizes.assign(SizesOf(type).begin(), SizesOf(type).end());
  holder->strides = DenseStrides<std::vector<int64_t>>(holder->sizes);
  holder->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  holder->flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  holder->deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Holder*>(self);
  };
  holder->dl_tensor = {
      .data = data,
      .device = {kDLCPU, 0},
      .ndim = type.rank,
      .dtype = ToDlpack(DTypeOf(type)),
      .shape = holder->sizes.data(),
      .strides = holder->strides.data(),
  };
  return Owned(holder);
}

}  // namespace tarry::frontend::dlpack
