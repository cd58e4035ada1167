#include "tests/conformance/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::conformance {
namespace {

using ::llvm::APFloat;

const llvm::fltSemantics& SemanticsOf(mlir::Type element) {
  return llvm::cast<mlir::FloatType>(element).getFloatSemantics();
}

}  // namespace

bool Element::Admits(Number actual) const {
  if (!known()) return true;
  if (actual == value) {
    return error > 0 || std::signbit(actual) == std::signbit(value);
  }
  if (std::isnan(value)) return std::isnan(actual);
  return std::abs(actual - value) <= error;
}

Number Epsilon(mlir::Type element) {
  const auto precision = APFloat::semanticsPrecision(SemanticsOf(element));
  return std::ldexp(1.0, 1 - static_cast<int>(precision));
}

Number Largest(mlir::Type element) {
  return APFloat::getLargest(SemanticsOf(element)).convertToDouble();
}

Number SmallestNormal(mlir::Type element) {
  return std::ldexp(1.0, APFloat::semanticsMinExponent(SemanticsOf(element)));
}

Number Round(Number value, mlir::Type element) {
  if (element.isF32()) return static_cast<float>(value);
  if (element.isF64()) return static_cast<double>(value);
  return FromBits(ToBits(value, element), element);
}

uint64_t ToBits(Number value, mlir::Type element) {
  if (element.isInteger(1)) return value != 0;
  if (element.isInteger()) return static_cast<int64_t>(value);
  if (element.isF32()) {
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  APFloat real(static_cast<double>(value));
  bool lossy = false;
  real.convert(SemanticsOf(element), APFloat::rmNearestTiesToEven, &lossy);
  return real.bitcastToAPInt().getZExtValue();
}

Number FromBits(uint64_t bits, mlir::Type element) {
  if (element.isF32()) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  // The whole byte of an i1, so that a stray bit shows.
  const llvm::APInt word = llvm::APInt(64, bits).trunc(8 * BytesOf(element));
  if (element.isUnsignedInteger()) return word.getZExtValue();
  if (element.isInteger()) return word.getSExtValue();
  return APFloat(SemanticsOf(element), word).convertToDouble();
}

void ForEachIndex(Index shape, llvm::function_ref<void(Index)> visit) {
  if (llvm::is_contained(shape, 0)) return;
  for (Shape index(shape.size(), 0);;) {
    visit(index);
    int64_t dim = std::ssize(shape) - 1;
    for (; dim >= 0 && ++index[dim] == shape[dim]; --dim) index[dim] = 0;
    if (dim < 0) return;
  }
}

Tensor Tensor::FromBytes(mlir::RankedTensorType type, const std::byte* bytes) {
  Tensor tensor(type);
  const int64_t width = BytesOf(tensor.element());
  for (Element& element : tensor.elements) {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes, width);
    element.value = FromBits(bits, tensor.element());
    bytes += width;
  }
  return tensor;
}

std::vector<std::byte> Tensor::ToBytes() const {
  const int64_t width = BytesOf(element());
  std::vector<std::byte> bytes(elements.size() * width);
  for (size_t i = 0; i < elements.size(); ++i) {
    const uint64_t bits = ToBits(elements[i].value, element());
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

int64_t Tensor::OffsetOf(Index index) const {
  int64_t offset = 0;
  for (auto [i, size] : llvm::zip(index, shape())) offset = offset * size + i;
  return offset;
}

}  // namespace tarry::conformance
