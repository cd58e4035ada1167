// The device code behind builtins.h. The build compiles it to PTX for the
// oldest GPU that CUDA 12 drives.

#include "runtime/cuda/driver/builtin_device.h"

namespace tarry::runtime::cuda::builtin {
namespace {

// For the float types, all of whose values a double holds exactly.
double Load(DType dtype, const void* data, Int index) {
  switch (dtype) {
    case DType::kF16:
      return static_cast<const _Float16*>(data)[index];
    case DType::kBF16:
      return static_cast<const __bf16*>(data)[index];
    case DType::kF32:
      return static_cast<const float*>(data)[index];
    default:
      return static_cast<const double*>(data)[index];
  }
}

void Store(DType dtype, void* data, Int index, double value) {
  switch (dtype) {
    case DType::kF16:
      static_cast<_Float16*>(data)[index] = static_cast<float>(value);
      break;
    case DType::kBF16:
      static_cast<__bf16*>(data)[index] = static_cast<float>(value);
      break;
    case DType::kF32:
      static_cast<float*>(data)[index] = value;
      break;
    default:
      static_cast<double*>(data)[index] = value;
      break;
  }
}

// Minus zero counts as less than zero.
bool IsLess(double a, double b) {
  return a < b || (a == b && __builtin_signbit(a) && !__builtin_signbit(b));
}

double Combine(Combiner combiner, double a, double b) {
  switch (combiner) {
    case Combiner::kAdd:
      return a + b;
    case Combiner::kMul:
      return a * b;
    case Combiner::kMin:
      return IsLess(b, a) || __builtin_isnan(b) ? b : a;
    case Combiner::kMax:
      return IsLess(a, b) || __builtin_isnan(b) ? b : a;
  }
}

// Sums and products wrap around.
template <typename T>
void CombineIntegers(const CombineArguments& a, Int i) {
  const T* const terms = static_cast<const T*>(a.from) + i;
  T total = terms[0];
#pragma nounroll
  for (Int array = 1; array < a.arrays; ++array) {
    const T term = terms[array * a.pitch];
    const unsigned long x = total, y = term;
    if (a.combiner == Combiner::kAdd) total = x + y;
    if (a.combiner == Combiner::kMul) total = x * y;
    if (a.combiner == Combiner::kMin && term < total) total = term;
    if (a.combiner == Combiner::kMax && term > total) total = term;
  }
  static_cast<T*>(a.to)[i] = total;
}

// Calls `finish(result, sum of term(result, k))`. The order of the additions
// depends on the sizes alone, so every run and every GPU gets the same bits.
void Sum(const Sums& sums, const auto& term, const auto& finish) {
  Int result = ThreadIndex();
  const Int lane = PopCoordinate(result, sums.lanes);
  const Int terms = result < sums.count ? sums.terms : 0;
  double sum = 0;
#pragma nounroll
  for (Int k = lane; k < terms; k += sums.lanes) sum += term(result, k);
#pragma nounroll
  for (int distance = sums.lanes / 2; distance > 0; distance /= 2) {
    sum += FromLaneAbove(sum, distance);
  }
  if (lane == 0 && result < sums.count) finish(result, sum);
}

Int Offset(const StridedMatrices& matrices, Int batch, Int row, Int column) {
  return batch * matrices.batch_stride + row * matrices.row_stride +
         column * matrices.column_stride;
}

// One product of a convolution. `result` is a flat index in the tensor that is
// computed, and `k` one over the dimensions that it lacks.
double ConvolutionTerm(const ConvolutionArguments& a, Int result, Int k) {
  const bool of_input = a.kind == ConvolutionKind::kInput;
  const bool of_filter = a.kind == ConvolutionKind::kFilter;
  // An index over [image, position...] and one over [feature, tap...] remain
  // once the innermost dimensions are taken off.
  Int channel = 0, feature = 0, group = 0;
  if (of_filter) {
    channel = PopCoordinate(result, a.channels);
  } else {
    const Int own = PopCoordinate(result, of_input ? a.channels : a.features);
    const Int summed = PopCoordinate(k, of_input ? a.features : a.channels);
    channel = of_input ? own : summed;
    feature = of_input ? summed : own;
    group = PopCoordinate(result, a.groups);
  }
  Int pixel = of_filter ? k : result, tap = of_filter ? result : k;

  Int input = 0, filter = 0, output = 0;
  Int inputs = 1, taps = 1, outputs = 1;
#pragma unroll
  for (int d = kSpatialRank - 1; d >= 0; --d) {
    const Spatial& dim = a.spatial[d];
    const Int w = PopCoordinate(tap, dim.filter);
    const Int position =
        PopCoordinate(pixel, of_input ? dim.input : dim.output);
    const Int shift = w * dim.dilation - dim.padding;
    const Int y = of_input ? (position - shift) / dim.stride : position;
    const Int x = y * dim.stride + shift;
    if (x < 0 || x >= dim.input || y < 0 || y >= dim.output ||
        (of_input && x != position)) {
      return 0;
    }
    input += x * inputs, inputs *= dim.input;
    filter += w * taps, taps *= dim.filter;
    output += y * outputs, outputs *= dim.output;
  }
  if (of_filter) {
    feature = PopCoordinate(tap, a.features);
    group = tap;
  }
  input = ((pixel * inputs + input) * a.groups + group) * a.channels + channel;
  filter =
      ((group * a.features + feature) * taps + filter) * a.channels + channel;
  output =
      ((pixel * outputs + output) * a.groups + group) * a.features + feature;
  const DType dtype = a.sums.dtype;
  return (of_input ? Load(dtype, a.output, output)
                   : Load(dtype, a.input, input)) *
         (of_filter ? Load(dtype, a.output, output)
                    : Load(dtype, a.filter, filter));
}

}  // namespace

KERNEL tarry_combine(const CombineArguments a) {
  const Int i = ThreadIndex();
  if (i >= a.count) return;
  if (a.dtype <= DType::kU8) return CombineIntegers<unsigned char>(a, i);
  if (a.dtype == DType::kI8) return CombineIntegers<signed char>(a, i);
  if (a.dtype == DType::kI16) return CombineIntegers<short>(a, i);
  if (a.dtype == DType::kI32) return CombineIntegers<int>(a, i);
  if (a.dtype == DType::kI64) return CombineIntegers<Int>(a, i);
  double value = Load(a.dtype, a.from, i);
#pragma nounroll
  for (Int array = 1; array < a.arrays; ++array) {
    value =
        Combine(a.combiner, value, Load(a.dtype, a.from, array * a.pitch + i));
  }
  Store(a.dtype, a.to, i, value);
}

KERNEL tarry_spread(const SpreadArguments a) {
  const Int i = ThreadIndex();
  if (i >= a.count) return;
  const Int place = i / a.row * a.pitch + i % a.row;
  const auto copy = [&]<typename T>(T) {
    T* const dense = static_cast<T*>(a.dense) + i;
    T* const strided = static_cast<T*>(a.strided) + place;
    *(a.gathers ? dense : strided) = *(a.gathers ? strided : dense);
  };
  if (a.element_bytes == 1) copy(char{});
  if (a.element_bytes == 2) copy(short{});
  if (a.element_bytes == 4) copy(int{});
  if (a.element_bytes == 8) copy(Int{});
}

KERNEL tarry_matmul(const MatmulArguments a) {
  const DType dtype = a.sums.dtype;
  const auto term = [&](Int batch, Int k) {
    const Int column = PopCoordinate(batch, a.columns);
    const Int row = PopCoordinate(batch, a.rows);
    return Load(dtype, a.lhs.data, Offset(a.lhs, batch, row, k)) *
           Load(dtype, a.rhs.data, Offset(a.rhs, batch, k, column));
  };
  Sum(a.sums, term, [&](Int batch, double sum) {
    const Int column = PopCoordinate(batch, a.columns);
    const Int row = PopCoordinate(batch, a.rows);
    if (a.bias != nullptr)
      sum += Load(a.result_dtype, a.bias, row * a.bias_row_stride + column);
    Store(a.result_dtype, a.result.data, Offset(a.result, batch, row, column),
          sum);
  });
}

KERNEL tarry_convolution(const ConvolutionArguments a) {
  void* const computed = a.kind == ConvolutionKind::kInput    ? a.input
                         : a.kind == ConvolutionKind::kFilter ? a.filter
                                                              : a.output;
  Sum(
      a.sums, [&](Int result, Int k) { return ConvolutionTerm(a, result, k); },
      [&](Int result, double sum) {
        Store(a.sums.dtype, computed, result, sum);
      });
}

KERNEL tarry_addresses(const AddressesArguments a) {
  const Int i = ThreadIndex();
  if (i < a.count) a.addresses[i] = a.first + i * a.pitch_bytes;
}

KERNEL tarry_permutation(const PermutationArguments a) {
  const Int matrix = ThreadIndex();
  if (matrix >= a.batch) return;
  int* const order = a.order + matrix * a.rows;
  for (int row = 0; row < a.rows; ++row) order[row] = row;
  for (int row = 0; row < a.swaps; ++row) {
    const Int other = Int{a.pivots[matrix * a.swaps + row]} - 1;
    if (other < 0 || other >= a.rows) continue;
    const int displaced = order[row];
    order[row] = order[other];
    order[other] = displaced;
  }
}

}  // namespace tarry::runtime::cuda::builtin
