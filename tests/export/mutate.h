// Damages files, for the fuzz tests of their readers.

#ifndef TARRY_TESTS_EXPORT_MUTATE_H_
#define TARRY_TESTS_EXPORT_MUTATE_H_

#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"

namespace tarry {

// FUZZ_ROUNDS asks for a longer run.
inline int FuzzRounds(int usual) {
  const char* text = std::getenv("FUZZ_ROUNDS");
  int rounds = 0;
  return text != nullptr && absl::SimpleAtoi(text, &rounds) ? rounds : usual;
}

// Makes a few edits. What they put in is from `bytes` itself, or random, or the
// start of a number that is too large, as text or as protobuf's varint.
inline std::string Mutate(std::string bytes, std::mt19937_64& random) {
  constexpr std::string_view kHuge[] = {"9223372036854775807",
                                        "\xff\xff\xff\xff\xff\xff\xff\xff\x7f"};
  const auto below = [&](size_t end) { return random() % end; };
  for (size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    const size_t at = below(bytes.size()), length = 1 + below(9);
    // clang-format off
    switch (below(8)) {
      case 0:  bytes.erase(at, length); break;
      case 1:  bytes.insert(at, bytes.substr(below(bytes.size()), length)); break;
      case 2:  bytes.replace(at, length, kHuge[below(2)].substr(0, 3 * length)); break;
      case 3:  bytes[at] = static_cast<char>(random()); break;
      case 4:  bytes[at] = bytes[below(bytes.size())]; break;
      default: bytes[at] = static_cast<char>(bytes[at] ^ (1 << below(8)));
    }
    // clang-format on
  }
  return bytes;
}

}  // namespace tarry

#endif  // TARRY_TESTS_EXPORT_MUTATE_H_
