// The reference for scalar functions and combiners, with bounds on the error.

#ifndef TARRY_TESTS_CONFORMANCE_ARITHMETIC_H_
#define TARRY_TESTS_CONFORMANCE_ARITHMETIC_H_

#include <cstdint>

#include "ir/dialect.h"
#include "tests/conformance/tensor.h"

namespace tarry::conformance {

// `from` is the type of the last operand, and `to` that of the result.
Element Apply(ScalarFunction function, llvm::ArrayRef<Element> operands,
              mlir::Type from, mlir::Type to);

// Combines elements in an order that the device is free to choose.
class Accumulator {
 public:
  enum class Rounding : uint8_t {
    kEachStep,     // To the element type.
    kSingle,       // Half-precision sums are kept in f32.
    kTransformed,  // As that, but by an algorithm that is never exact.
  };

  Accumulator(Combiner combiner, mlir::Type element, Rounding rounding);

  void Add(Element term);
  void AddProduct(Element a, Element b);
  Element Result() const;

 private:
  Combiner combiner_;
  mlir::Type element_;
  Rounding rounding_;
  bool is_real_sum_;
  Element total_;
  int64_t count_ = 0;
  Number magnitude_ = 0;
  bool on_grid_ = true;
  bool all_negative_ = true;
};

}  // namespace tarry::conformance

#endif  // TARRY_TESTS_CONFORMANCE_ARITHMETIC_H_
