// Each algorithm against loops in f64, with the vectors of each processor.

#include "runtime/cpu/convolution/convolution.h"

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/cpu/library/vectors.h"
#include "support/packed_convolution.h"

namespace tarry::runtime::cpu {
namespace {

using Sizes = std::vector<int64_t>;
using enum Convolution::Kind;

struct Case {
  Sizes input, filter, strides, padding, dilations;
  int64_t groups = 1;
};

proto::Operand ChannelsLast(const Sizes& sizes) {
  Sizes stored = sizes;
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  auto strides = DenseStrides<Sizes>(stored);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return StridedOperand(proto::F32, sizes, strides);
}

Convolution CallOf(const Case& c, Convolution::Kind kind) {
  Sizes output = {c.input[0], c.filter[0]};
  for (size_t d = 0; d < c.strides.size(); ++d) {
    const int64_t reach = (c.filter[d + 2] - 1) * c.dilations[d] + 1;
    output.push_back(
        (c.input[d + 2] + 2 * c.padding[d] - reach) / c.strides[d] + 1);
  }
  return {kind,
          ChannelsLast(c.input),
          DenseOperand(proto::F32, c.filter),
          ChannelsLast(output),
          c.strides,
          c.padding,
          c.dilations,
          c.groups};
}

// The tensors of a call, in the call's order.
struct Sample {
  // Small integers keep every algorithm exact.
  explicit Sample(const Convolution& call, bool integers = true) : call(call) {
    std::minstd_rand random(1);
    std::normal_distribution<float> normal;
    const auto draw = [&](const proto::Operand& tensor) {
      std::vector<float> values(Product(tensor.sizes()));
      for (float& value : values)
        value = integers ? static_cast<int>(random() % 7) - 3 : normal(random);
      return values;
    };
    lhs = draw(call.kind == kInput ? call.output : call.input);
    rhs = draw(call.kind == kFilter ? call.output : call.filter);
    result = draw(call.kind == kInput    ? call.input
                  : call.kind == kFilter ? call.filter
                                         : call.output);
  }

  std::vector<double> Expected() const {
    std::vector<double> sums(result.size());
    const int64_t features = call.filter.sizes(0);
    const int64_t depth = call.filter.sizes(1);
    const int64_t taps = Product(call.filter.sizes()) / features / depth;
    const int64_t pixels = Product(call.output.sizes()) / features;
    for (int64_t i = 0; i < pixels * taps; ++i) {
      int64_t pixel = i / taps, tap = i % taps, start = 0;
      bool is_inside = true;
      for (int d = call.spatial_rank() - 1; d >= 0; --d) {
        const int64_t at = pixel % call.output.sizes(d + 2) * call.strides[d] +
                           tap % call.filter.sizes(d + 2) * call.dilations[d] -
                           call.padding[d];
        is_inside &= at >= 0 && at < call.input.sizes(d + 2);
        start += at * call.input.strides(d + 2);
        pixel /= call.output.sizes(d + 2);
        tap /= call.filter.sizes(d + 2);
      }
      start += pixel * call.input.strides(0);
      for (int64_t f = 0; f < features && is_inside; ++f) {
        const int64_t first = start + f / (features / call.groups) * depth;
        const int64_t y = i / taps * features + f;
        for (int64_t c = 0, w = f * depth * taps + i % taps; c < depth;
             ++c, w += taps) {
          if (call.kind == kOutput) sums[y] += double{lhs[first + c]} * rhs[w];
          if (call.kind == kInput) sums[first + c] += double{lhs[y]} * rhs[w];
          if (call.kind == kFilter) sums[w] += double{lhs[first + c]} * rhs[y];
        }
      }
    }
    return sums;
  }

  Convolution call;
  std::vector<float> lhs, rhs, result;
};

void RunThunk(const absl::StatusOr<Thunk>& thunk,
              std::initializer_list<std::vector<float>*> tensors) {
  ASSERT_TRUE(thunk.ok()) << thunk.status();
  std::vector<std::byte*> pointers;
  for (std::vector<float>* tensor : tensors)
    pointers.push_back(reinterpret_cast<std::byte*>(tensor->data()));
  std::vector<float> room(thunk->workspace_bytes / sizeof(float) + 16, NAN);
  auto* workspace = reinterpret_cast<std::byte*>(
      RoundUp(reinterpret_cast<int64_t>(room.data()), 64));
  ASSERT_TRUE(thunk->run(pointers, workspace).ok());
}

void ExpectSame(const std::vector<float>& actual,
                const std::vector<double>& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_TRUE(actual[i] == expected[i] ||
                (std::isnan(actual[i]) && std::isnan(expected[i])))
        << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
}

// The calls that pack the filter of `call`, and that use it with an epilogue.
std::pair<proto::Step, proto::Step> PackedCalls(const Convolution& call,
                                                bool winograd) {
  const bool transposed = call.kind == kInput;
  const proto::Operand& result = transposed ? call.input : call.output;
  proto::Step pack;
  SetParameter(pack, "strides", call.strides);
  SetParameter(pack, "dilations", call.dilations);
  SetParameter(pack, "groups", {{call.groups}});
  SetFlag(pack, "transposed", transposed);
  SetFlag(pack, "winograd", winograd);
  proto::Step use = pack;
  pack.mutable_call()->set_routine(kPackFilter);
  *pack.add_operands() = call.filter;
  *pack.add_results() = DenseOperand(
      proto::F32,
      {{FilterMatrices::Of(call.filter.sizes(), call.groups, transposed)
            .PackedSize(winograd)}});
  use.mutable_call()->set_routine(kPackedConvolution);
  SetParameter(use, "padding", call.padding);
  SetParameter(use, "filter", call.filter.sizes());
  SetParameter(use, Activation::kParameter,
               Activation{Activation::kClamp, {-20, 30}}.Encode());
  *use.add_operands() = transposed ? call.output : call.input;
  *use.add_operands() = pack.results(0);
  *use.add_operands() = DenseOperand(proto::F32, {{result.sizes(1)}});
  *use.add_operands() = *use.add_results() = result;
  return {pack, use};
}

class ConvolutionTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(onednn_.Start().ok()); }
  void TearDown() override { ActiveVectorUnit() = best_; }
  OneDnn& onednn() { return onednn_; }

  void Compute(Algorithm algorithm, Sample& sample) {
    RunThunk(PrepareWith(algorithm, sample.call, onednn_),
             {&sample.lhs, &sample.rhs, &sample.result});
  }

  void Check(Algorithm algorithm, const Case& c) {
    for (const Convolution::Kind kind : {kOutput, kInput, kFilter}) {
      const Sample sample(CallOf(c, kind));
      const std::vector<double> expected = sample.Expected();
      for (int unit = 0; unit <= static_cast<int>(best_); ++unit) {
        SCOPED_TRACE(testing::Message()
                     << "kind " << int{kind} << ", unit " << unit << ", input "
                     << testing::PrintToString(c.input));
        ActiveVectorUnit() = static_cast<VectorUnit>(unit);
        Sample copy = sample;
        Compute(algorithm, copy);
        ExpectSame(copy.result, expected);
        if (kind != kFilter)
          CheckEpilogue(sample, algorithm == Algorithm::kWinograd, expected);
      }
    }
  }

 private:
  void CheckEpilogue(Sample sample, bool winograd,
                     std::vector<double> expected) {
    auto [pack, use] = PackedCalls(sample.call, winograd);
    std::vector<float> packed(pack.results(0).sizes(0), NAN);
    std::vector<float> addend = sample.result;
    std::vector<float> bias(addend.end() - use.operands(2).sizes(0),
                            addend.end());
    RunThunk(PrepareConvolution(pack, onednn_), {&sample.rhs, &packed});
    RunThunk(PrepareConvolution(use, onednn_),
             {&sample.lhs, &packed, &bias, &addend, &sample.result});
    std::vector<double> with_addend = expected;
    for (size_t i = 0; i < expected.size(); ++i) {
      const double biased = expected[i] + bias[i % bias.size()];
      with_addend[i] = std::clamp(biased + addend[i], -20.0, 30.0);
      expected[i] = std::clamp(biased, -20.0, 30.0);
    }
    ExpectSame(sample.result, with_addend);

    use.mutable_operands()->RemoveLast();
    RunThunk(PrepareConvolution(use, onednn_),
             {&sample.lhs, &packed, &bias, &sample.result});
    ExpectSame(sample.result, expected);
  }

  const VectorUnit best_ = ActiveVectorUnit();
  ThreadPool pool_{3};
  OneDnn onednn_{pool_};
};

TEST_F(ConvolutionTest, RandomGeometries) {
  std::minstd_rand engine(1);
  const auto random = [&](int64_t least, int64_t most) -> int64_t {
    return least + engine() % (most - least + 1);
  };
  for (int i = 0; i < 90; ++i) {
    const bool depthwise = i % 2 == 0;
    const int64_t groups = depthwise ? random(2, 45) : random(1, 2);
    const int64_t depth = depthwise ? 1 : random(1, 9);
    Case c = {.input = {random(1, 2), groups * depth},
              .filter = {groups * (depthwise ? 1 : random(1, 19)), depth},
              .groups = groups};
    for (int d = 0; d <= i % 3; ++d) {
      c.strides.push_back(random(1, 4));
      c.dilations.push_back(random(1, 3));
      c.padding.push_back(random(0, 3));
      c.filter.push_back(random(1, 5 - i % 3));
      const int64_t reach = (c.filter.back() - 1) * c.dilations[d] + 1;
      c.input.push_back(std::max<int64_t>(reach - 2 * c.padding[d], 1) +
                        random(0, 20 >> i % 3));
    }
    Check(Algorithm::kDirect, c);
  }
}

TEST_F(ConvolutionTest, DirectInSeveralBlocks) {
  for (const Case& c : std::vector<Case>{
           {{1, 50, 5, 4}, {270, 50, 3, 3}, {1, 1}, {1, 1}, {1, 1}},
           {{2, 3, 41, 37}, {20, 3, 7, 7}, {2, 2}, {3, 3}, {1, 1}},
           {{1, 270, 9}, {210, 270, 4}, {2}, {1}, {1}},
           {{3, 8, 700}, {12, 4, 5}, {1}, {4}, {2}, 2}}) {
    Check(Algorithm::kDirect, c);
  }
}

TEST_F(ConvolutionTest, DepthwiseInSeveralBlocks) {
  for (const Case& c : std::vector<Case>{
           {{2, 301, 3, 3}, {301, 1, 5, 5}, {1, 1}, {2, 2}, {1, 1}, 301},
           {{2, 157, 19, 43}, {157, 1, 3, 3}, {2, 2}, {1, 1}, {1, 1}, 157},
           {{1, 29, 5, 17}, {29, 1, 7, 7}, {1, 1}, {3, 3}, {1, 1}, 29},
           {{1, 24, 1500}, {24, 1, 4}, {1}, {3}, {1}, 24}}) {
    Check(Algorithm::kDirect, c);
  }
}

TEST_F(ConvolutionTest, ThinInputs) {
  for (const int64_t channels : {1, 3}) {
    Sample sample(CallOf(
        {{7, channels, 9, 8}, {13, channels, 5, 3}, {2, 1}, {2, 0}, {1, 1}},
        kInput));
    Compute(Algorithm::kThin, sample);
    ExpectSame(sample.result, sample.Expected());
  }
}

TEST_F(ConvolutionTest, Winograd) {
  for (const Case& c : std::vector<Case>{
           {{3, 17, 15, 18}, {21, 17, 3, 3}, {1, 1}, {1, 1}, {1, 1}},
           {{1, 70, 7, 8}, {65, 70, 3, 3}, {1, 1}, {0, 3}, {1, 1}},
           {{2, 390, 1, 3}, {16, 390, 3, 3}, {1, 1}, {1, 2}, {1, 1}}}) {
    Check(Algorithm::kWinograd, c);
  }
}

TEST_F(ConvolutionTest, WinogradSpreadsNoInfinity) {
  const Case c = {{1, 16, 9, 8}, {16, 16, 3, 3}, {1, 1}, {0, 0}, {1, 1}};
  for (const Convolution::Kind kind : {kOutput, kInput, kFilter}) {
    for (const float special : {INFINITY, NAN}) {
      Sample sample(CallOf(c, kind));
      sample.lhs[16 * 10 + 3] = special;
      Compute(Algorithm::kWinograd, sample);
      ExpectSame(sample.result, sample.Expected());
    }
  }
}

TEST_F(ConvolutionTest, WinogradIsAsAccurateAsOneDnn) {
  const Case c = {{2, 64, 14, 14}, {64, 64, 3, 3}, {1, 1}, {1, 1}, {1, 1}};
  for (const Convolution::Kind kind : {kOutput, kInput, kFilter}) {
    Sample sample(CallOf(c, kind), /*integers=*/false);
    const std::vector<double> expected = sample.Expected();
    const auto error_of = [&](Algorithm algorithm) {
      Compute(algorithm, sample);
      double squares = 0;
      for (size_t i = 0; i < expected.size(); ++i)
        squares += std::pow(sample.result[i] - expected[i], 2);
      return std::sqrt(squares);
    };
    EXPECT_LE(error_of(Algorithm::kWinograd), error_of(Algorithm::kPrimitive));
  }
}

TEST_F(ConvolutionTest, RejectsAFilterThatIsPackedOtherwise) {
  const Case c = {{1, 16, 6, 6}, {16, 16, 3, 3}, {1, 1}, {1, 1}, {1, 1}};
  auto [pack, use] = PackedCalls(CallOf(c, kOutput), /*winograd=*/false);
  for (proto::Step* call : {&pack, &use}) {
    EXPECT_TRUE(PrepareConvolution(*call, onednn()).ok());
    SetFlag(*call, "winograd", true);
    EXPECT_TRUE(
        absl::IsInvalidArgument(PrepareConvolution(*call, onednn()).status()));
  }
}

}  // namespace
}  // namespace tarry::runtime::cpu
