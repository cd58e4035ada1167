// Random number generators: a Philox key, and a count of the streams used.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_GENERATOR_H_
#define TARRY_FRONTEND_TORCH_DEVICE_GENERATOR_H_

#include <ATen/core/Generator.h>

#include <cstdint>
#include <optional>

namespace tarry::pytorch {

struct RandomStream {
  uint64_t seed = c10::default_rng_seed_val;
  uint64_t index = 0;
};

const at::Generator& DefaultGenerator();
at::Generator NewGenerator();

// Takes the stream for one random op from `generator`, or the default one.
RandomStream NextStream(const std::optional<at::Generator>& generator);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_GENERATOR_H_
