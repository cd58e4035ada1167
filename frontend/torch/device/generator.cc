#include "frontend/torch/device/generator.h"

#include <ATen/EmptyTensor.h>
#include <torch/library.h>

#include <cstring>
#include <mutex>

#include "frontend/torch/device/storage.h"

namespace tarry::pytorch {
namespace {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(RandomStream next = {})
      : GeneratorImpl(TheDevice(),
                      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        next_(next) {}

  static c10::DeviceType device_type() { return kDeviceType; }  // NOLINT

  RandomStream Next() {
    const std::scoped_lock lock(mutex_);
    return {next_.seed, next_.index++};
  }

  void set_current_seed(uint64_t seed) override { next_ = {seed, 0}; }
  uint64_t current_seed() const override { return next_.seed; }
  void set_offset(uint64_t offset) override { next_.index = offset; }
  uint64_t get_offset() const override { return next_.index; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return next_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(next_), "RNG state is wrong size");
    std::memcpy(&next_, state.data(), sizeof(next_));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state =
        at::detail::empty_cpu({sizeof(next_)}, c10::kByte);
    std::memcpy(state.mutable_data_ptr(), &next_, sizeof(next_));
    return state.getIntrusivePtr();
  }

 private:
  Generator* clone_impl() const override { return new Generator(next_); }

  RandomStream next_;
};

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("default_generator", [] { return DefaultGenerator(); });
}

}  // namespace

const at::Generator& DefaultGenerator() {
  static const auto& generator = *new at::Generator(NewGenerator());
  return generator;
}

at::Generator NewGenerator() { return at::make_generator<Generator>(); }

RandomStream NextStream(const std::optional<at::Generator>& generator) {
  return at::get_generator_or_default<Generator>(generator, DefaultGenerator())
      ->Next();
}

}  // namespace tarry::pytorch
