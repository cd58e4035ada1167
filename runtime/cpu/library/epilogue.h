// Applies the epilogue of support/epilogue.h to a block of a result.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_EPILOGUE_H_
#define TARRY_RUNTIME_CPU_LIBRARY_EPILOGUE_H_

#include <cmath>
#include <cstdint>

#include "runtime/cpu/library/floats.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"
#include "support/epilogue.h"

namespace tarry::runtime::cpu {

struct Epilogue {
  // `pointers` are all of the call's. A row of its result has `row_stride`.
  static Epilogue Of(const EpilogueOperands& call, Pointers pointers,
                     int64_t row_stride);

  // The epilogue of the block that starts at this element.
  Epilogue At(int64_t row, int64_t column) const {
    return {bias ? bias + column : nullptr,
            addend ? addend + row * addend_stride + column : nullptr,
            addend_stride, activation};
  }

  bool empty() const {
    return !bias && !addend && activation.kind == Activation::kNone;
  }

  // Whether the activation is a clamp, and neither of its bounds is NaN.
  bool clamps() const {
    return activation.kind == Activation::kClamp &&
           !std::isunordered(activation.arguments[0], activation.arguments[1]);
  }

  // Updates the row-major `block` in place.
  void Apply(const Floats& block) const;

  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  Activation activation;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_EPILOGUE_H_
