// Fits a line by gradient descent, on however many devices there are.
// docs/embedding.md says how to build it.
//
//   CPU_NUM_DEVICES=2 ./regression

#include <tarry/tensor.h>

#include <cstdint>
#include <iostream>
#include <string>

namespace {

using tarry::Tensor;

constexpr int64_t kSamples = 4096;
constexpr int kSteps = 100;
constexpr double kRate = 0.5;

void Fit() {
  std::cout << "devices:";
  for (const std::string& name : tarry::Devices()) std::cout << ' ' << name;

  const Tensor time =
      Tensor::Iota(kSamples).To(TARRY_F32).Reshape({kSamples, 1});
  const Tensor frequencies = Tensor::FromVector<float>({0.3, 0.7, 1.1}, {3});
  const Tensor x = Shard(Sin(time * frequencies), 0);
  const Tensor y =
      MatMul(x, Tensor::FromVector<float>({2, -3, 0.5}, {3, 1})) + 4;

  Tensor weights = Tensor::Zeros({3, 1}), bias = Tensor::Zeros({});
  for (int step = 0; step < kSteps; ++step) {
    {
      const Tensor error = MatMul(x, weights) + bias - y;
      weights -= kRate / kSamples * MatMul(x.Transpose(), error);
      bias -= kRate * Mean(error);
    }  // What has no name by the end of a step need not be stored.
    tarry::MarkStep();
  }

  std::cout.precision(4);
  std::cout << "\nweights:";
  for (float weight : weights.ToVector<float>()) std::cout << ' ' << weight;
  std::cout << "\nbias: " << bias.Item<float>()
            << "\ncollectives: " << tarry::Metrics().collectives << '\n';
}

}  // namespace

int main() {
  try {
    const tarry::Library library;
    Fit();
  } catch (const tarry::Error& error) {
    std::cerr << "regression: " << error.what() << '\n';
    return 1;
  }
}
