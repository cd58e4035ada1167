#include "runtime/cpu/library/matmul.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <numbers>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/cpu/library/epilogue.h"
#include "runtime/cpu/library/vectors.h"
#include "support/math.h"

namespace tarry::runtime::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A batch of small integers, with a NaN after each row or column.
struct Sample {
  Sample(int64_t batch, int64_t rows, int64_t columns, bool transposed,
         int64_t gap = 1) {
    const int64_t leading = (transposed ? rows : columns) + gap;
    const int64_t extent = leading * (transposed ? columns : rows);
    for (int64_t size : {batch, rows, columns}) operand.add_sizes(size);
    operand.add_strides(extent);
    operand.add_strides(transposed ? 1 : leading);
    operand.add_strides(transposed ? leading : 1);
    operand.set_dtype(proto::F32);
    std::minstd_rand random(rows + columns);
    for (int64_t i = 0; i < batch * extent; ++i) {
      values.push_back(i % leading >= leading - gap
                           ? NAN
                           : static_cast<float>(random() % 5) - 2);
    }
  }

  float& At(int64_t matrix, int64_t row, int64_t column) {
    return values[matrix * operand.strides(0) + row * operand.strides(1) +
                  column * operand.strides(2)];
  }

  // Rounds to the nearest bf16, with ties to even, if that is the type.
  std::vector<std::byte> Bytes() const {
    const int64_t width = BytesOf(operand.dtype());
    std::vector<std::byte> bytes(values.size() * width);
    for (size_t i = 0; i < values.size(); ++i) {
      auto bits = std::bit_cast<uint32_t>(values[i]);
      if (width == 2) bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
      std::memcpy(&bytes[i * width], &bits, width);
    }
    return bytes;
  }

  void PackIntoPanels() {
    const int64_t k = operand.sizes(1), n = operand.sizes(2);
    std::vector<float> panels;
    for (int64_t matrix = 0; matrix < operand.sizes(0); ++matrix) {
      for (int64_t i = 0; i < k * RoundUp(n, kPanelColumns); ++i) {
        const int64_t column =
            i / kPanelColumns / k * kPanelColumns + i % kPanelColumns;
        panels.push_back(column < n ? At(matrix, i / kPanelColumns % k, column)
                                    : 0);
      }
    }
    values = std::move(panels);
    operand.set_strides(0, k * RoundUp(n, kPanelColumns));
  }

  proto::Operand operand;
  std::vector<float> values;
};

enum class Variant : uint8_t { kPlain, kPacked, kEpilogue, kBf16, kBf16ToF32 };
using Sizes = std::array<int64_t, 4>;

void Check(OneDnn& onednn, Sizes sizes, int transposed, Variant variant) {
  const auto [batch, m, k, n] = sizes;
  const bool has_epilogue = variant == Variant::kEpilogue;
  Sample a(batch, m, k, transposed % 2 == 1), b(batch, k, n, transposed > 1);
  Sample bias(1, 1, n, false), addend(batch, m, n, false, transposed % 2);
  Sample actual = addend, expected = addend;
  for (int64_t matrix = 0; matrix < batch; ++matrix) {
    const auto view = [&](Sample& x) {
      return Floats::Of(Matrix(x.operand),
                        reinterpret_cast<std::byte*>(x.values.data()), matrix);
    };
    const Floats x = view(a), y = view(b), z = view(expected);
    for (int64_t i = 0; i < m * n; ++i) {
      float sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += x.at(i / n, j) * y.at(j, i % n);
      float& place = z.at(i / n, i % n);
      place = has_epilogue
                  ? std::clamp(sum + bias.values[i % n] + place, -9.0f, 20.0f)
                  : sum;
    }
  }
  if (variant == Variant::kPacked) b.PackIntoPanels();
  if (variant >= Variant::kBf16) {
    for (Sample* x : {&a, &b}) x->operand.set_dtype(proto::BF16);
  }
  if (variant == Variant::kBf16) {
    for (Sample* x : {&actual, &expected}) x->operand.set_dtype(proto::BF16);
  }
  Matmul call = {.lhs = a.operand,
                 .rhs = b.operand,
                 .result = actual.operand,
                 .packed = variant == Variant::kPacked};
  std::vector memory = {a.Bytes(), b.Bytes(), actual.Bytes()};
  if (has_epilogue) {
    call.epilogue = {.bias = bias.operand,
                     .addend = addend.operand,
                     .activation = {Activation::kClamp, {-9, 20}}};
    memory.insert(memory.begin() + 2, {bias.Bytes(), addend.Bytes()});
  }
  const absl::StatusOr<Thunk> thunk = PlanMatmul(onednn, call);
  ASSERT_TRUE(thunk.ok()) << thunk.status();
  std::vector<std::byte*> pointers;
  pointers.reserve(memory.size());
  for (auto& bytes : memory) pointers.push_back(bytes.data());
  // These bits are NaNs, and the last 64 bytes must stay as they are.
  std::vector workspace(thunk->workspace_bytes + 64, std::byte{0xff});
  ASSERT_TRUE(thunk->run(pointers, workspace.data()).ok());
  EXPECT_EQ(std::count(workspace.end() - 64, workspace.end(), std::byte{0xff}),
            64);
  EXPECT_TRUE(memory.back() == expected.Bytes())
      << testing::PrintToString(sizes) << " in order " << transposed
      << ", variant " << static_cast<int>(variant);
}

// Runs a test with each vector unit that the processor has.
class VectorUnitTest : public testing::TestWithParam<VectorUnit> {
 protected:
  static std::vector<float> Activated(Activation activation,
                                      std::vector<float> x) {
    Epilogue{.activation = activation}.Apply(
        {x.data(), 1, std::ssize(x), std::ssize(x)});
    return x;
  }

 private:
  void SetUp() override { ActiveVectorUnit() = GetParam(); }
  void TearDown() override { ActiveVectorUnit() = best_; }

  const VectorUnit best_ = ActiveVectorUnit();
};

INSTANTIATE_TEST_SUITE_P(Units, VectorUnitTest, testing::ValuesIn([] {
                           std::vector units = {VectorUnit::kPortable,
                                                VectorUnit::kAvx2,
                                                VectorUnit::kAvx512};
                           units.resize(static_cast<int>(ActiveVectorUnit()) +
                                        1);
                           return units;
                         }()));

TEST_P(VectorUnitTest, MultipliesWhereverTheEdgesFall) {
  constexpr Sizes kShapes[] = {
      {1, 1, 1, 1},     {3, 8, 9, 7},      {1, 5, 7, 3},      {1, 12, 32, 64},
      {7, 20, 30, 65},  {1, 601, 20, 41},  {2, 33, 1100, 9},  {1, 13, 301, 131},
      {1, 37, 400, 70}, {1, 49, 17, 1100}, {1, 1, 1043, 270}, {1, 3, 4200, 5},
      {1, 2, 4200, 37}, {1, 70, 1100, 1},  {1, 200, 40, 1},   {1, 23, 401, 50},
      {1, 1, 5000, 1}};
  ThreadPool pool(3);
  OneDnn onednn(pool);
  ASSERT_TRUE(onednn.Start().ok());
  for (const Sizes& sizes : kShapes) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      for (const Variant variant :
           {Variant::kPlain, Variant::kPacked, Variant::kEpilogue,
            Variant::kBf16, Variant::kBf16ToF32}) {
        if (variant != Variant::kEpilogue || sizes[0] == 1)
          Check(onednn, sizes, transposed, variant);
      }
    }
  }
}

TEST_P(VectorUnitTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const auto& [batch, m, k, n] :
       {Sizes{1, 70, 800, 150}, Sizes{1, 2, 900, 300},
        Sizes{1, 20, 3000, 30}}) {
    Sample a(batch, m, k, false), b(batch, k, n, true);
    for (float& value : a.values) value /= 7;
    std::vector<std::vector<std::byte>> results;
    for (const int threads : {1, 2, 5}) {
      ThreadPool pool(threads);
      OneDnn onednn(pool);
      const Sample result(batch, m, n, false);
      const Thunk thunk =
          *PlanMatmul(onednn, {a.operand, b.operand, result.operand});
      std::vector<std::byte> workspace(thunk.workspace_bytes);
      ASSERT_TRUE(thunk
                      .run({{a.Bytes().data(), b.Bytes().data(),
                             results.emplace_back(result.Bytes()).data()}},
                           workspace.data())
                      .ok());
      EXPECT_TRUE(results.back() == results.front());
    }
  }
}

TEST_P(VectorUnitTest, ActivatesAccurately) {
  struct Case {
    Activation activation;
    std::function<double(double)> exact;
    // The formula of GELU has an error in proportion to its input.
    bool is_relative_to_input = false;
  };
  const Case cases[] = {
      {{Activation::kClamp, {0, 6}},
       [](double x) { return x < 0   ? 0
                             : x > 6 ? 6
                                     : x; }},
      {{Activation::kLeakyRelu, {0.25}},
       [](double x) { return x > 0 ? x : x / 4; }},
      {{Activation::kHardSwish},
       [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {{Activation::kSigmoid}, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {{Activation::kSilu}, [](double x) { return x / (1 + std::exp(-x)); }},
      {{Activation::kTanh}, [](double x) { return std::tanh(x); }},
      {{Activation::kGelu},
       [](double x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); },
       true},
      {{Activation::kTanhGelu},
       [](double x) {
         return x / 2 *
                (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                               (x + 0.044715 * x * x * x)));
       },
       true}};
  std::vector<float> inputs = {0,      1e-20f, -1e-6f,    1e-3f,     1e30f,
                               -1e30f, NAN,    kInfinity, -kInfinity};
  for (int i = -4000; i <= 4000; ++i) inputs.push_back(i * 0.00513f);
  for (const auto& [activation, exact, is_relative_to_input] : cases) {
    const std::vector<float> actual = Activated(activation, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      SCOPED_TRACE(testing::Message() << +activation.kind << " " << inputs[i]);
      const double expected = exact(inputs[i]);
      if (std::isfinite(expected)) {
        ASSERT_NEAR(
            actual[i], expected,
            4e-7 * std::abs(is_relative_to_input ? inputs[i] : expected));
      } else {
        ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual[i])
                                         : actual[i] == expected);
      }
    }
  }
  EXPECT_TRUE(std::isnan(Activated({Activation::kClamp, {0, NAN}}, {1})[0]));
}

}  // namespace
}  // namespace tarry::runtime::cpu
