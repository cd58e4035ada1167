// Matmuls and convolutions against loops. Small integers keep them exact.

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"
#include "runtime/client/test_util.h"
#include "support/math.h"
#include "support/routines.h"

namespace tarry::runtime {
namespace {

using Operands = std::array<proto::Operand, 3>;

constexpr std::string_view kConvolutions[] = {
    kConvolution, kConvolutionInputGradient, kConvolutionFilterGradient};

// The bits of a small integer in a float type.
uint64_t Encode(proto::DType dtype, int value) {
  const auto single = std::bit_cast<uint32_t>(static_cast<float>(value));
  switch (dtype) {
    case proto::F64:
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    case proto::BF16:
      return single >> 16;
    case proto::F16:
      return value == 0 ? 0 : (single >> 13) - (112 << 10);
    default:
      return single;
  }
}

std::vector<uint8_t> Encode(proto::DType dtype,
                            const std::vector<int>& values) {
  const int64_t width = BytesOf(dtype);
  std::vector<uint8_t> bytes(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = Encode(dtype, values[i]);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

void ForEachIndex(const Sizes& sizes, absl::FunctionRef<void(const Sizes&)> f) {
  Sizes index(sizes.size());
  for (int64_t flat = 0; flat < Product(sizes); ++flat) {
    int64_t rest = flat;
    for (size_t d = 0; d < sizes.size(); rest /= sizes[d++]) {
      index[d] = rest % sizes[d];
    }
    f(index);
  }
}

int64_t Offset(const proto::Operand& operand, const Sizes& index) {
  int64_t offset = 0;
  for (int d = 0; d < operand.sizes_size(); ++d) {
    offset += index[d] * operand.strides(d);
  }
  return offset;
}

// `order` lists the dimensions from the innermost, and `gap` pads the strides.
void LayOut(proto::Operand& operand, const Sizes& sizes,
            const std::vector<int>& order, int64_t gap = 0) {
  operand.mutable_sizes()->Assign(sizes.begin(), sizes.end());
  operand.mutable_strides()->Resize(operand.sizes_size(), 0);
  int64_t stride = 1;
  for (int d : order) {
    operand.set_strides(d, stride);
    stride = stride * sizes[d] + gap;
  }
}

class LibrariesTest : public DeviceTest {
 protected:
  // Says that the elements at three indices, one in each operand, are related:
  // the computed one gains the product of the other two.
  using Relate = absl::FunctionRef<void(const std::array<Sizes, 3>&)>;

  void SetUp() override { Open(1); }

  int Random(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }

  void Check(proto::Step step, proto::DType dtype, Operands operands,
             int computed, absl::FunctionRef<void(Relate)> definition) {
    std::array<std::vector<int>, 3> values;
    std::vector<proto::Tensor> parameters;
    Arrays arguments;
    for (int i = 0; i < 3; ++i) {
      Sizes last(operands[i].sizes().begin(), operands[i].sizes().end());
      for (int64_t& size : last) --size;
      values[i].resize(Offset(operands[i], last) + 1);
      if (i == computed) continue;
      for (int& value : values[i]) value = Random(0, 1);
      // A view need not start at the start of its buffer.
      std::vector<int> padded = values[i];
      const int shift = step.call().routine() == kMatmul ? Random(0, 1) : 0;
      padded.insert(padded.begin(), shift, 0);
      *operands[i].mutable_address() =
          Parameter(static_cast<int>(arguments.size()), shift * BytesOf(dtype));
      parameters.push_back(Tensor(dtype, {std::ssize(padded)}));
      arguments.push_back(Upload(parameters.back(), Encode(dtype, padded)));
    }
    *operands[computed].mutable_address() = Result(0);

    for (int i = 0; i < 3; ++i) {
      operands[i].set_dtype(dtype);
      *(i == computed ? step.add_results() : step.add_operands()) = operands[i];
    }
    definition([&](const std::array<Sizes, 3>& indices) {
      const auto at = [&](int i) -> int& {
        return values[i % 3][Offset(operands[i % 3], indices[i % 3])];
      };
      at(computed) += at(computed + 1) * at(computed + 2);
    });
    const proto::Tensor result = Tensor(dtype, {std::ssize(values[computed])});
    EXPECT_EQ(Download<uint8_t>(
                  Compute(Build(parameters, {result}, {step}), arguments)[0]),
              Encode(dtype, values[computed]))
        << step.ShortDebugString();
  }

  void CheckRandomMatmul(proto::DType dtype) {
    const auto size = [&] { return Random(0, 3) == 0 ? 1 : Random(2, 40); };
    const int64_t batch = Random(1, 3), m = size(), k = size(), n = size();
    proto::Step step;
    step.mutable_call()->set_routine(kMatmul);
    Operands operands;
    const auto lay_out = [&](proto::Operand& input, const Sizes& sizes) {
      const std::vector<int> orders[] = {{2, 1, 0}, {1, 2, 0}, {2, 0, 1},
                                         {1, 0, 2}, {2, 1},    {1, 2}};
      LayOut(input, sizes, orders[Random(0, 5)], Random(0, 1));
    };
    lay_out(operands[0], {batch, m, k});
    lay_out(operands[1], {batch, k, n});
    LayOut(operands[2], {batch, m, n}, {2, 1, 0});
    Check(step, dtype, operands, 2, [&](Relate relate) {
      ForEachIndex({batch, m, k, n}, [&](const Sizes& i) {
        relate({{{i[0], i[1], i[2]}, {i[0], i[2], i[3]}, {i[0], i[1], i[3]}}});
      });
    });
  }

  void CheckRandomConvolution(proto::DType dtype, int kind, int spatial) {
    const int64_t groups = Random(0, 1) == 0 ? 1 : Random(2, 3);
    Sizes strides, dilations, padding;
    const int64_t channels = Random(1, 3), features = Random(1, 3);
    Sizes input = {Random(1, 2), groups * channels};
    Sizes filter = {groups * features, channels};
    Sizes output = {input[0], filter[0]};
    std::vector<int> channels_last = {1, 0}, row_major = {1, 0};
    for (int d = 0; d < spatial; ++d) {
      strides.push_back(Random(1, 2));
      dilations.push_back(Random(1, 2));
      padding.push_back(Random(0, 1));
      filter.push_back(Random(1, 3));
      const int64_t reach = (filter.back() - 1) * dilations[d] + 1;
      input.push_back(reach + Random(0, 3));
      output.push_back((input.back() + 2 * padding[d] - reach) / strides[d] +
                       1);
      channels_last.insert(channels_last.begin() + 1, d + 2);
      row_major.insert(row_major.begin(), d + 2);
    }
    proto::Step step;
    step.mutable_call()->set_routine(kConvolutions[kind]);
    SetParameter(step, "strides", strides);
    SetParameter(step, "dilations", dilations);
    SetParameter(step, "padding", padding);
    SetParameter(step, "groups", {{groups}});
    Operands operands;
    LayOut(operands[0], input, channels_last);
    LayOut(operands[1], output, channels_last);
    const bool plain = GetParam() == proto::Hardware::CPU && Random(0, 1) == 1;
    LayOut(operands[2], filter, plain ? row_major : channels_last);

    constexpr int kComputed[] = {1, 0, 2};
    Check(step, dtype, operands, kComputed[kind], [&](Relate relate) {
      ForEachIndex(output, [&](const Sizes& y) {
        ForEachIndex(filter, [&](const Sizes& w) {
          if (w[0] != y[1]) return;
          Sizes x = {y[0], y[1] / features * channels + w[1]};
          for (int d = 0; d < spatial; ++d) {
            x.push_back(y[d + 2] * strides[d] - padding[d] +
                        w[d + 2] * dilations[d]);
            if (x.back() < 0 || x.back() >= input[d + 2]) return;
          }
          relate({x, y, w});
        });
      });
    });
  }

 private:
  std::mt19937 random_{1};
};
TARRY_TEST_ON_EVERY_DEVICE(LibrariesTest);

TEST_P(LibrariesTest, MultipliesStridedBatches) {
  const auto dtypes = LibraryTypes(client().target().hardware(), kMatmul);
  ASSERT_FALSE(dtypes.empty());
  for (const DType dtype : dtypes) {
    for (int i = 0; i < 60; ++i) {
      CheckRandomMatmul(dtype);
    }
  }
}

TEST_P(LibrariesTest, ConvolvesInEveryDirection) {
  const auto dtypes = LibraryTypes(client().target().hardware(), kConvolution);
  ASSERT_FALSE(dtypes.empty());
  for (const DType dtype : dtypes) {
    for (int i = 0; i < 72; ++i) {
      CheckRandomConvolution(dtype, i % 3, i / 3 % 3 + 1);
    }
  }
}

// The simulated libraries refuse: every plan, batches, calls that they have
// planned, and gradients without atomics.
class RefusingLibrariesTest : public LibrariesTest {};
INSTANTIATE_TEST_SUITE_P(Devices, RefusingLibrariesTest,
                         testing::Values(proto::Hardware::CUDA));

TEST_P(RefusingLibrariesTest, StillGiveEveryResult) {
  for (const auto& [name, value] : {std::pair("SIM_GPU_LARGEST_BATCH", "0"),
                                    std::pair("SIM_GPU_LARGEST_BATCH", "1"),
                                    std::pair("SIM_GPU_REFUSE_CALLS", "1"),
                                    std::pair("SIM_GPU_ONLY_ATOMICS", "1")}) {
    SCOPED_TRACE(name);
    setenv(name, value, /*replace=*/1);
    Open(1);
    for (const auto dtype : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
      for (int i = 0; i < 18; ++i) {
        CheckRandomMatmul(dtype);
        CheckRandomConvolution(dtype, i % 3, i / 3 % 3 + 1);
      }
    }
    Close();
    unsetenv(name);
  }
}

}  // namespace
}  // namespace tarry::runtime
