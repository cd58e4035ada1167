#include "frontend/dlpack.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::frontend::dlpack {
namespace {

using Ints = std::span<const int64_t>;

constexpr int64_t kAlignment = 256;  // As DLPack asks.

// In the order of `tarry_dtype`.
constexpr struct {
  const char* name;
  uint8_t code, bits;
} kDTypes[] = {
    {"bool", kDLBool, 8},  {"u8", kDLUInt, 8},      {"i8", kDLInt, 8},
    {"i16", kDLInt, 16},   {"i32", kDLInt, 32},     {"i64", kDLInt, 64},
    {"f16", kDLFloat, 16}, {"bf16", kDLBfloat, 16}, {"f32", kDLFloat, 32},
    {"f64", kDLFloat, 64},
};
static_assert(std::size(kDTypes) == TARRY_F64 + 1);

Ints SizesOf(const tarry_type& type) { return Ints(type.sizes, type.rank); }

int64_t WidthOf(const tarry_type& type) { return kDTypes[type.dtype].bits / 8; }

// Every other function here takes only types that this one has accepted.
absl::StatusOr<int64_t> CountBytes(const tarry_type& type) {
  if (static_cast<size_t>(type.dtype) >= std::size(kDTypes) || type.rank < 0 ||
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
  return Product(SizesOf(type)) * WidthOf(type);
}

std::string Describe(const tarry_type& type) {
  return absl::StrCat(kDTypes[type.dtype].name, "[",
                      absl::StrJoin(SizesOf(type), ", "), "]");
}

std::vector<int64_t> DenseStrides(Ints sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t d = sizes.size(); d > 1; --d) {
    strides[d - 2] = strides[d - 1] * std::max<int64_t>(sizes[d - 1], 1);
  }
  return strides;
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
  const auto* row = std::ranges::find_if(kDTypes, [&](const auto& known) {
    return known.code == dtype.code && known.bits == dtype.bits;
  });
  if (row == std::end(kDTypes) || dtype.lanes != 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "tarry has no dtype for DLPack's code %d with %d bits and %d lanes",
        dtype.code, dtype.bits, dtype.lanes));
  }
  const tarry_type type = {static_cast<tarry_dtype>(row - kDTypes),
                           tensor->ndim, tensor->shape};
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
  const std::vector<int64_t> dense = DenseStrides(sizes);
  const Ints strides(tensor->strides ? tensor->strides : dense.data(),
                     expected.rank);
  if (IsDense(sizes, strides) && expected.dtype != TARRY_BOOL) {
    return std::shared_ptr<const std::byte>(first, [](const std::byte*) {});
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<DLManagedTensorVersioned> copy,
                   Allocate(expected));
  auto* data = static_cast<std::byte*>(copy->dl_tensor.data);
  std::byte* end = Gather(sizes, strides, WidthOf(expected), first, data);
  // To C any byte but 0 is true; kernels count on 1.
  if (expected.dtype == TARRY_BOOL) {
    std::replace_if(
        data, end, [](std::byte byte) { return byte != std::byte{0}; },
        std::byte{1});
  }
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
  holder->strides = DenseStrides(holder->sizes);
  holder->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  holder->flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  holder->deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Holder*>(self);
  };
  holder->dl_tensor = {
      .data = data,
      .device = {kDLCPU, 0},
      .ndim = type.rank,
      .dtype = {kDTypes[type.dtype].code, kDTypes[type.dtype].bits, 1},
      .shape = holder->sizes.data(),
      .strides = holder->strides.data(),
  };
  return Owned(holder);
}

}  // namespace tarry::frontend::dlpack
