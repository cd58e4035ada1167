#include "tests/simgpu/tensor.h"

#include <cstring>

#include "support/math.h"
#include "support/status.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/numbers.h"

namespace tarry::simgpu {
namespace {

template <typename Body>
auto WithElement(Element element, Body body) {
  if (element == Element::kF16) return body.template operator()<F16>();
  if (element == Element::kBF16) return body.template operator()<BF16>();
  if (element == Element::kF32) return body.template operator()<float>();
  return body.template operator()<double>();
}

template <typename T, typename Visit>
void Walk(const Tensor& tensor, size_t dim, T* at, Visit& visit) {
  for (int64_t i = 0; i < tensor.sizes[dim]; ++i, at += tensor.strides[dim]) {
    if (dim + 1 == tensor.sizes.size()) {
      visit(*at);
    } else {
      Walk(tensor, dim + 1, at, visit);
    }
  }
}

template <typename Visit>
absl::Status ForEachElement(const Tensor& tensor, int device, Visit visit) {
  ASSIGN_OR_RETURN(std::byte* const host,
                   Resolve(device, tensor.data, tensor.SpanBytes()));
  WithElement(tensor.element, [&]<typename T>() {
    Walk(tensor, 0, reinterpret_cast<T*>(host), visit);
  });
  return absl::OkStatus();
}

}  // namespace

int64_t SizeOf(Element element) {
  return WithElement(element,
                     []<typename T>() -> int64_t { return sizeof(T); });
}

const char* NameOf(Element element) {
  constexpr const char* kNames[] = {"f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(element)];
}

double ReadScale(Element element, const void* scale) {
  return element == Element::kF64 ? *static_cast<const double*>(scale)
                                  : *static_cast<const float*>(scale);
}

int64_t Tensor::SpanBytes() const {
  int64_t last = 0;
  for (size_t i = 0; i < sizes.size(); ++i) last += (sizes[i] - 1) * strides[i];
  return (last + 1) * SizeOf(element);
}

bool Tensor::Overlaps(const Tensor& other) const {
  const int64_t distance =
      reinterpret_cast<intptr_t>(other.data) - reinterpret_cast<intptr_t>(data);
  return distance < SpanBytes() && -distance < other.SpanBytes();
}

absl::StatusOr<std::vector<double>> Tensor::Read(int device,
                                                 bool as_tf32) const {
  std::vector<double> values(Product(sizes));
  RETURN_IF_ERROR(ForEachElement(
      *this, device, [as_tf32, next = values.data()](double value) mutable {
        *next++ = as_tf32 ? ToTF32(static_cast<float>(value)) : value;
      }));
  return values;
}

absl::Status Tensor::Write(int device, const std::vector<double>& values,
                           double alpha, double beta) const {
  return ForEachElement(
      *this, device,
      [alpha, beta, next = values.data()]<typename T>(T& element) mutable {
        element = T(alpha * *next++ + (beta == 0 ? 0 : beta * element));
      });
}

absl::Status UseWorkspace(int device, void* workspace, uint64_t bytes) {
  if (!bytes) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::byte* const host, Resolve(device, workspace, bytes));
  std::memset(host, kPoison, bytes);
  return absl::OkStatus();
}

}  // namespace tarry::simgpu
