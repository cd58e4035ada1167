// From PTX's types to the host's. Each function calls `body.operator()<T>()`.

#ifndef TARRY_TESTS_SIMGPU_PTX_TYPES_H_
#define TARRY_TESTS_SIMGPU_PTX_TYPES_H_

#include <cstdint>
#include <type_traits>

#include "tests/simgpu/ptx/syntax.h"

namespace tarry::simgpu {

using Pred = uint8_t;

template <typename Body>
auto WithBits(int bytes, Body body) {
  if (bytes == 1) return body.template operator()<uint8_t>();
  if (bytes == 2) return body.template operator()<uint16_t>();
  if (bytes == 4) return body.template operator()<uint32_t>();
  return body.template operator()<uint64_t>();
}

template <typename Body>
auto WithInteger(Type type, Body body) {
  return WithBits(type.bytes, [&]<typename T>() {
    return type.kind == Type::kSigned
               ? body.template operator()<std::make_signed_t<T>>()
               : body.template operator()<T>();
  });
}

template <typename Body>
auto WithFloat(int bytes, Body body) {
  return bytes == 4 ? body.template operator()<float>()
                    : body.template operator()<double>();
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_TYPES_H_
