// What a contraction does to its sums while they are still in the cache:
//
//   result = activation(sums + bias + addend)
//
// Each part is optional. The bias and the addend follow the call's two
// operands, in that order. The bias is a dense vector with an element for each
// column or feature. The addend has the result's sizes and strides. Any further
// operands are 0-d, and replace the activation's `arguments` in order.

#ifndef TARRY_SUPPORT_EPILOGUE_H_
#define TARRY_SUPPORT_EPILOGUE_H_

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tarry {

struct Activation {
  // Files hold these numbers.
  enum Kind : uint8_t {
    kNone,
    kClamp,      // Between its arguments. A NaN among the three gives NaN.
    kLeakyRelu,  // Its first argument is the slope below zero.
    kHardSwish,
    kSigmoid,
    kSilu,
    kTanh,
    kGelu,
    kTanhGelu,
  };

  // The call's parameter that holds `Encode()`.
  static constexpr std::string_view kParameter = "activation";

  std::array<int64_t, 3> Encode() const {
    return {kind, std::bit_cast<uint32_t>(arguments[0]),
            std::bit_cast<uint32_t>(arguments[1])};
  }

  // An empty list stands for no activation.
  static std::optional<Activation> Decode(std::span<const int64_t> values) {
    if (values.empty()) return Activation{};
    if (values.size() != 3 || values[0] < 0 || values[0] > kTanhGelu)
      return std::nullopt;
    const auto real = [&](int i) {
      return std::bit_cast<float>(static_cast<uint32_t>(values[i]));
    };
    return Activation{static_cast<Kind>(values[0]), {real(1), real(2)}};
  }

  Kind kind = kNone;
  std::array<float, 2> arguments = {};
};

}  // namespace tarry

#endif  // TARRY_SUPPORT_EPILOGUE_H_
