// Tensors on the host, whose elements know how far rounding may move them.

#ifndef TARRY_TESTS_CONFORMANCE_TENSOR_H_
#define TARRY_TESTS_CONFORMANCE_TENSOR_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace tarry::conformance {

// Holds every value of every element type, i64 included.
using Number = long double;

struct Element {
  Number value = 0;
  // A correct device stays this close, however it orders and rounds its work.
  Number error = 0;

  // Anything goes: the result is unspecified, or hangs on a near tie.
  static Element Unknown() { return {.error = INFINITY}; }
  // A zero that may have either sign. One with no error must have its own.
  static Element AnyZero() {
    return {.error = std::numeric_limits<Number>::min()};
  }
  bool known() const { return std::isfinite(error); }
  bool Admits(Number actual) const;
};

// The distance from 1 to the next value of a float type.
Number Epsilon(mlir::Type element);
Number Largest(mlir::Type element);
Number SmallestNormal(mlir::Type element);
// The nearest value of a float type; an integer wraps around.
Number Round(Number value, mlir::Type element);

uint64_t ToBits(Number value, mlir::Type element);
Number FromBits(uint64_t bits, mlir::Type element);

using Index = llvm::ArrayRef<int64_t>;

// Visits the indices of `shape` in row-major order.
void ForEachIndex(Index shape, llvm::function_ref<void(Index)> visit);

struct Tensor {
  explicit Tensor(mlir::RankedTensorType type)
      : type(type), elements(type.getNumElements()) {}

  static Tensor FromBytes(mlir::RankedTensorType type, const std::byte* bytes);
  std::vector<std::byte> ToBytes() const;

  Index shape() const { return type.getShape(); }
  mlir::Type element() const { return type.getElementType(); }
  int64_t OffsetOf(Index index) const;
  Element& operator[](Index index) { return elements[OffsetOf(index)]; }
  Element operator[](Index index) const { return elements[OffsetOf(index)]; }

  mlir::RankedTensorType type;
  std::vector<Element> elements;
};

}  // namespace tarry::conformance

#endif  // TARRY_TESTS_CONFORMANCE_TENSOR_H_
