#include "runtime/device/fft.h"

#include <algorithm>
#include <complex>
#include <exception>
#include <optional>
#include <span>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/format/executable.h"
#include "support/math.h"
#include "third_party/ducc/ducc.h"

namespace tarry::runtime {
namespace {

using Sizes = std::vector<int64_t>;

constexpr int64_t kGreatestRank = 3;
constexpr int64_t kElementsPerTask = 1 << 14;
constexpr int64_t kMostTasks = 256;

std::optional<Fft::Kind> KindNamed(std::string_view routine) {
  if (routine == "fft.c2c") return Fft::Kind::kComplex;
  if (routine == "fft.r2c") return Fft::Kind::kRealToComplex;
  if (routine == "fft.c2r") return Fft::Kind::kComplexToReal;
  return std::nullopt;
}

bool IsDense(const proto::Operand& operand, proto::DType dtype,
             const Sizes& sizes) {
  if (operand.dtype() != dtype || !std::ranges::equal(operand.sizes(), sizes))
    return false;
  const auto strides = DenseStrides<Sizes>(sizes);
  for (int d = 0; d < operand.sizes_size(); ++d) {
    if (sizes[d] != 1 && operand.strides(d) != strides[d]) return false;
  }
  return true;
}

ducc::Problem ProblemOf(const Fft& fft, ThreadPool& pool) {
  ducc::Problem problem;
  // ducc splits a lone vector among threads only if it has no other dimension.
  if (fft.batch > 1) problem.shape.push_back(fft.batch);
  for (const int64_t size : fft.sizes) {
    problem.axes.push_back(problem.shape.size());
    problem.shape.push_back(size);
  }
  problem.tasks = std::clamp<int64_t>(
      fft.batch * Product(fft.sizes) / kElementsPerTask, 1, kMostTasks);
  problem.parallel_for = [&pool](size_t count, const ducc::Task& task) {
    pool.Run(static_cast<int64_t>(count), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(i);
    });
  };
  return problem;
}

template <typename T>
void Transform(const Fft& fft, const ducc::Problem& problem, void* input,
               void* output) {
  using Transforms = ducc::Transforms<T>;
  using Complex = std::complex<T>;
  switch (fft.kind) {
    case Fft::Kind::kComplex:
      return Transforms::ComplexToComplex(problem, static_cast<Complex*>(input),
                                          static_cast<Complex*>(output),
                                          fft.inverse);
    case Fft::Kind::kRealToComplex:
      return Transforms::RealToComplex(problem, static_cast<T*>(input),
                                       static_cast<Complex*>(output));
    case Fft::Kind::kComplexToReal:
      return Transforms::ComplexToReal(problem, static_cast<Complex*>(input),
                                       static_cast<T*>(output));
  }
}

}  // namespace

absl::StatusOr<Fft> Fft::Parse(const proto::Step& call) {
  const auto malformed = [&] {
    return MalformedCall(call,
                         "a `rank` from 1 to 3, and dense tensors of f32 or "
                         "f64 whose sizes suit an fft.c2c, fft.r2c or fft.c2r");
  };
  const std::optional<Kind> kind = KindNamed(call.call().routine());
  const std::span<const int64_t> rank = ParameterOf(call, "rank");
  const bool to_real = kind == Kind::kComplexToReal;
  if (!kind || rank.size() != 1 || rank[0] < 1 || rank[0] > kGreatestRank ||
      call.operands_size() != 1 || call.results_size() != (to_real ? 2 : 1)) {
    return malformed();
  }
  const proto::Operand &input = call.operands(0), &output = call.results(0);
  const proto::Operand &signal = to_real ? output : input,
                       &spectrum = to_real ? input : output;
  const proto::DType dtype = input.dtype();

  Sizes sizes(signal.sizes().begin(), signal.sizes().end());
  if (kind == Kind::kComplex && !sizes.empty()) sizes.pop_back();
  if (std::ssize(sizes) < rank[0] || Product(sizes) == 0) return malformed();
  Sizes pairs = sizes;
  if (kind != Kind::kComplex) pairs.back() = pairs.back() / 2 + 1;
  pairs.push_back(2);
  if ((dtype != proto::F32 && dtype != proto::F64) ||
      !IsDense(signal, dtype, kind == Kind::kComplex ? pairs : sizes) ||
      !IsDense(spectrum, dtype, pairs) ||
      (to_real && !IsDense(call.results(1), dtype, pairs))) {
    return malformed();
  }

  const Sizes transformed(sizes.end() - rank[0], sizes.end());
  return Fft{
      .kind = *kind,
      .inverse = kind == Kind::kComplex ? HasFlag(call, "inverse") : to_real,
      .dtype = dtype,
      .batch = Product(sizes) / Product(transformed),
      .sizes = transformed,
      .input_bytes = Product(input.sizes()) * BytesOf(dtype)};
}

absl::Status Fft::RunOnHost(std::byte* input, std::byte* output,
                            ThreadPool& pool) const {
  try {
    const auto transform =
        dtype == proto::F32 ? Transform<float> : Transform<double>;
    transform(*this, ProblemOf(*this, pool), input, output);
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("an FFT failed: ", error.what()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Thunk> PrepareFftOnHost(const proto::Step& call,
                                       ThreadPool& pool) {
  ASSIGN_OR_RETURN(const Fft fft, Fft::Parse(call));
  return Thunk{[fft, &pool](Pointers pointers, std::byte*) {
    return fft.RunOnHost(fft.Input(pointers), Fft::Output(pointers), pool);
  }};
}

}  // namespace tarry::runtime
