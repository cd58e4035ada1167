// The routines of runtime/device/fft.h on the CPU.
//
// Many lines of f32 are transformed side by side in vectors, one dimension at a
// time: see butterflies.h. That leaves to ducc the doubles, the lengths with a
// large factor, and the lines that are very few, very short or very long.

#include "runtime/device/fft.h"

#include <algorithm>
#include <complex>
#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/cpu/library/butterflies.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/cpu/library/vectors.h"
#include "support/math.h"

namespace tarry::runtime::cpu {
namespace {

using enum Fft::Kind;

constexpr int64_t kFewestRows = 4;
// A row must fill the widest vector.
constexpr int64_t kFewestFloatsInRow = 16;
// A vector of longer lines would be far larger than the cache.
constexpr int64_t kLongestLine = 1 << 14;
constexpr int64_t kFloatsPerTask = 1 << 14;

// Exchanges the off-diagonal blocks of each size, from `kSize` down.
template <int kSize, typename V, int... kLane>
[[gnu::always_inline]] inline void Transpose(
    V* square, std::integer_sequence<int, kLane...> lanes) {
  constexpr int kLanes = sizeof...(kLane);
#pragma unroll
  for (int row = 0; row < kLanes; ++row) {
    if ((row & kSize) != 0) continue;
    const V a = square[row], b = square[row + kSize];
    square[row] = __builtin_shufflevector(
        a, b, ((kLane & kSize) != 0 ? kLanes + kLane - kSize : kLane)...);
    square[row + kSize] = __builtin_shufflevector(
        a, b, ((kLane & kSize) != 0 ? kLanes + kLane : kLane + kSize)...);
  }
  if constexpr (kSize > 1) Transpose<kSize / 2>(square, lanes);
}

// Copies a square of floats, of which `from(i)` is row `i` and `to(i)` takes
// column `i`.
template <int kLanes>
[[gnu::always_inline]] inline void CopyTransposed(const auto& from,
                                                  const auto& to) {
  Vector<kLanes> square[kLanes];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) square[i] = Load<kLanes>(from(i));
  Transpose<kLanes / 2>(square, std::make_integer_sequence<int, kLanes>());
#pragma unroll
  for (int i = 0; i < kLanes; ++i) Store(square[i], to(i));
}

// Dense rows, of which a vector has one in each lane. Spare lanes repeat the
// last row, and the last square of a row overlaps the one before it.
struct Rows {
  float* data;
  int64_t count, floats;

  // Gives `vectors` one vector for each float of a row.
  void Read(float* vectors) const {
    WithVectors([*this, vectors]<int kLanes> [[gnu::always_inline]] () {
      for (int64_t next = 0; next < floats; next += kLanes) {
        const int64_t first = std::min(next, floats - kLanes);
        CopyTransposed<kLanes>(
            [&](int i) { return Row(i) + first; },
            [&](int i) { return vectors + (first + i) * kLanes; });
      }
    });
  }

  // Float `i` of each row comes from the vector at `vectors + offsets[i]`.
  void Write(const float* vectors, const int32_t* offsets) const {
    WithVectors(
        [*this, vectors, offsets]<int kLanes> [[gnu::always_inline]] () {
          for (int64_t next = 0; next < floats; next += kLanes) {
            const int64_t first = std::min(next, floats - kLanes);
            CopyTransposed<kLanes>(
                [&](int i) { return vectors + offsets[first + i]; },
                [&](int i) { return Row(i) + first; });
          }
        });
  }

  float* Row(int64_t lane) const {
    return data + std::min(lane, count - 1) * floats;
  }
};

// Transforms the last dimension. A real signal of even length is taken as half
// as many complex numbers, and one of odd length gets imaginary parts of zero.
class RowPass {
 public:
  explicit RowPass(const Fft& fft)
      : kind_(fft.kind),
        length_(fft.sizes.back()),
        rows_(fft.batch * Product(fft.sizes) / length_),
        is_halved_(kind_ != kComplex && length_ % 2 == 0),
        butterflies_(is_halved_ ? length_ / 2 : length_, fft.inverse) {
    for (int64_t k = 0; is_halved_ && 4 * k <= length_; ++k) {
      const std::complex<float> root =
          RootOfUnity(4 * k + length_, 4 * length_);
      twiddles_.push_back(fft.inverse ? std::conj(root) : root);
    }
    const std::vector<int32_t>& places = butterflies_.places();
    for (int32_t i = 0; i < FloatsIn(kRealToComplex); ++i) {
      const int32_t vector = is_halved_ && kind_ == kRealToComplex ? i
                             : !is_halved_ && kind_ == kComplexToReal
                                 ? 2 * places[i]
                                 : 2 * places[i / 2] + i % 2;
      offsets_.push_back(static_cast<int32_t>(vector * ActiveLanes()));
    }
  }

  int64_t groups() const { return CeilDiv(rows_, ActiveLanes()); }
  int64_t FloatsOfPoints() const {
    return 2 * (std::ssize(butterflies_.places()) + 1) * ActiveLanes();
  }

  // `points` and `spare` each have room for `FloatsOfPoints()`.
  void Run(int64_t group, float* input, float* output, float* points,
           float* spare) const {
    const auto rows_of = [&](float* data, int64_t floats) {
      const int64_t first = group * ActiveLanes();
      return Rows{data + first * floats, rows_ - first, floats};
    };
    const Rows from = rows_of(input, FloatsIn(kComplexToReal));
    const Rows to = rows_of(output, FloatsIn(kRealToComplex));
    if (kind_ == kComplex || (is_halved_ && kind_ == kRealToComplex)) {
      from.Read(points);
    } else {
      from.Read(spare);
      is_halved_ ? MixHalves(spare, points) : Complete(spare, points);
    }
    butterflies_.Run(points);
    if (kind_ != kRealToComplex || !is_halved_)
      return to.Write(points, offsets_.data());
    MixHalves(points, spare);
    to.Write(spare, offsets_.data());
  }

 private:
  // The floats in a row of the input or the output: the one that is a spectrum
  // if the transform is of the kind `if_spectrum`.
  int64_t FloatsIn(Fft::Kind if_spectrum) const {
    if (kind_ == kComplex) return 2 * length_;
    return kind_ == if_spectrum ? 2 * (length_ / 2 + 1) : length_;
  }

  // Goes between a signal's spectrum and the transform of its pairs, either
  // way. Each mixes the frequencies `k` and `half - k` of the other.
  void MixHalves(const float* from, float* to) const {
    WithVectors([this, from, to]<int kLanes> [[gnu::always_inline]] () {
      using P = Point<kLanes>;
      const int64_t half = length_ / 2;
      const bool to_spectrum = kind_ == kRealToComplex;
      const float scale = to_spectrum ? 0.5F : 1;
      const int32_t* const places = butterflies_.places().data();
      const std::complex<float>* const twiddles = twiddles_.data();
      const auto place = [&](int64_t k) {
        return to_spectrum ? places[k == half ? 0 : k] : k;
      };
      for (int64_t k = 0; 2 * k <= half; ++k) {
        const P a = P::At(from, place(k)) * scale;
        const P b = P::At(from, place(half - k)).Conjugate() * scale;
        const P even = a + b, odd = (a - b) * twiddles[k];
        P low = even + odd, high = (even - odd).Conjugate();
        // The sign of such a zero decides the phase.
        if (k == 0 && to_spectrum) low.imag = high.imag = 0;
        low.StoreAt(to, k);
        high.StoreAt(to, half - k);
      }
    });
  }

  // Makes all the points of an odd length, from a signal or from its spectrum.
  void Complete(const float* from, float* to) const {
    WithVectors([this, from, to]<int kLanes> [[gnu::always_inline]] () {
      using P = Point<kLanes>;
      for (int64_t i = 0; i < length_; ++i) {
        if (kind_ == kRealToComplex) {
          P{Load<kLanes>(from + i * kLanes), 0}.StoreAt(to, i);
        } else if (2 * i < length_) {
          P::At(from, i).StoreAt(to, i);
        } else {
          P::At(from, length_ - i).Conjugate().StoreAt(to, i);
        }
      }
    });
  }

  Fft::Kind kind_;
  int64_t length_, rows_;
  bool is_halved_;
  Butterflies butterflies_;
  std::vector<std::complex<float>> twiddles_;  // For `MixHalves`.
  std::vector<int32_t> offsets_;               // For `Rows::Write`.
};

// Neighbouring complex numbers, of which each lane has one.
template <int... kLane>
struct Pairs {
  static constexpr int kLanes = sizeof...(kLane);

  explicit Pairs(std::integer_sequence<int, kLane...> /*lanes*/) {}

  [[gnu::always_inline]] static Point<kLanes> Read(const float* from) {
    const auto a = Load<kLanes>(from), b = Load<kLanes>(from + kLanes);
    return {__builtin_shufflevector(a, b, (2 * kLane)...),
            __builtin_shufflevector(a, b, (2 * kLane + 1)...)};
  }
  [[gnu::always_inline]] static void Write(const Point<kLanes>& z, float* to) {
    Store(__builtin_shufflevector(z.real, z.imag,
                                  (kLane / 2 + kLane % 2 * kLanes)...),
          to);
    Store(__builtin_shufflevector(
              z.real, z.imag, ((kLanes + kLane) / 2 + kLane % 2 * kLanes)...),
          to + kLanes);
  }
};

// Transforms the middle dimension of [matrices, length, columns], in place.
class ColumnPass {
 public:
  ColumnPass(int64_t matrices, int64_t length, int64_t columns, bool inverse)
      : length_(length),
        columns_(columns),
        across_(columns / ActiveLanes()),
        full_groups_(matrices * across_),
        leftovers_(matrices * (columns % ActiveLanes())),
        butterflies_(length, inverse) {}

  int64_t groups() const {
    return full_groups_ + CeilDiv(leftovers_, ActiveLanes());
  }
  int64_t FloatsOfPoints() const { return 2 * length_ * ActiveLanes(); }

  void Run(int64_t group, float* data, float* points) const {
    if (group >= full_groups_)
      return RunOnLeftovers(group - full_groups_, data, points);
    data += Start(group / across_, group % across_ * ActiveLanes());
    WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
      const Pairs pairs{std::make_integer_sequence<int, kLanes>()};
      const int64_t length = length_, stride = 2 * columns_;
      const int32_t* const places = butterflies_.places().data();
      float *const column = data, *const line = points;
      for (int64_t i = 0; i < length; ++i)
        pairs.Read(column + i * stride).StoreAt(line, i);
      butterflies_.Run(line);
      for (int64_t i = 0; i < length; ++i)
        pairs.Write(Point<kLanes>::At(line, places[i]), column + i * stride);
    });
  }

 private:
  int64_t Start(int64_t matrix, int64_t column) const {
    return 2 * (matrix * length_ * columns_ + column);
  }

  // The columns that fill no vector share one with those of other matrices. A
  // spectrum usually has one such column.
  void RunOnLeftovers(int64_t group, float* data, float* points) const {
    const int64_t lanes = ActiveLanes(), each = columns_ % lanes;
    const int64_t count = std::min(lanes, leftovers_ - group * lanes);
    const auto column_of = [&](int64_t lane) {
      const int64_t number = group * lanes + lane;
      return data + Start(number / each, across_ * lanes + number % each);
    };
    if (count < lanes) std::fill_n(points, FloatsOfPoints(), 0);
    for (int64_t lane = 0; lane < count; ++lane) {
      const float* from = column_of(lane);
      for (int64_t i = 0; i < length_; ++i, from += 2 * columns_) {
        points[2 * i * lanes + lane] = from[0];
        points[(2 * i + 1) * lanes + lane] = from[1];
      }
    }
    butterflies_.Run(points);
    for (int64_t lane = 0; lane < count; ++lane) {
      float* to = column_of(lane);
      for (const int64_t place : butterflies_.places()) {
        to[0] = points[2 * place * lanes + lane];
        to[1] = points[(2 * place + 1) * lanes + lane];
        to += 2 * columns_;
      }
    }
  }

  int64_t length_, columns_;
  int64_t across_;  // The full vectors in a row.
  int64_t full_groups_, leftovers_;
  Butterflies butterflies_;
};

class VectorFft {
 public:
  static bool Suits(const Fft& fft) {
    const int64_t length = fft.sizes.back();
    return fft.dtype == proto::F32 &&
           length * (fft.kind == kComplex ? 2 : 1) >= kFewestFloatsInRow &&
           fft.batch * Product(fft.sizes) >= kFewestRows * length &&
           std::ranges::all_of(fft.sizes, [](int64_t size) {
             return size <= kLongestLine && Butterflies::Suits(size);
           });
  }

  VectorFft(const Fft& fft, ThreadPool& pool)
      : fft_(fft), pool_(pool), rows_(fft) {
    const int64_t length = fft.sizes.back();
    int64_t matrices = fft.batch * Product(fft.sizes) / length;
    int64_t columns = fft.kind == kComplex ? length : length / 2 + 1;
    floats_per_worker_ = 2 * rows_.FloatsOfPoints();
    for (int64_t d = std::ssize(fft.sizes) - 2; d >= 0; --d) {
      const ColumnPass& pass = columns_.emplace_back(
          matrices /= fft.sizes[d], fft.sizes[d], columns, fft.inverse);
      floats_per_worker_ = std::max(floats_per_worker_, pass.FloatsOfPoints());
      columns *= fft.sizes[d];
    }
  }

  int64_t WorkspaceBytes() const {
    int64_t groups = rows_.groups();
    for (const ColumnPass& pass : columns_)
      groups = std::max(groups, pass.groups());
    return pool_.WorkersFor(groups) * floats_per_worker_ *
           int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    auto* const input = reinterpret_cast<float*>(fft_.Input(pointers));
    auto* const output = reinterpret_cast<float*>(Fft::Output(pointers));
    const auto transform_columns = [&](float* data) {
      for (const ColumnPass& pass : columns_) {
        ForEachGroup(pass, workspace, [&](int64_t group, float* points) {
          pass.Run(group, data, points);
        });
      }
    };
    if (fft_.kind == kComplexToReal) transform_columns(input);
    ForEachGroup(rows_, workspace, [&](int64_t group, float* points) {
      rows_.Run(group, input, output, points, points + rows_.FloatsOfPoints());
    });
    if (fft_.kind != kComplexToReal) transform_columns(output);
    return absl::OkStatus();
  }

 private:
  // Calls `body` with each group of lines, and the memory of its worker.
  void ForEachGroup(const auto& pass, std::byte* workspace,
                    const auto& body) const {
    const int64_t size = CeilDiv(kFloatsPerTask, pass.FloatsOfPoints());
    const auto run = [&](int worker, int64_t task) {
      const int64_t end = std::min(pass.groups(), (task + 1) * size);
      for (int64_t group = task * size; group < end; ++group) {
        body(group,
             reinterpret_cast<float*>(workspace) + worker * floats_per_worker_);
      }
      return absl::OkStatus();
    };
    const int64_t tasks = CeilDiv(pass.groups(), size);
    (tasks == 1 ? run(0, 0) : pool_.ForEachWithWorker(tasks, run))
        .IgnoreError();
  }

  Fft fft_;
  ThreadPool& pool_;
  RowPass rows_;
  std::vector<ColumnPass> columns_;
  int64_t floats_per_worker_;
};

}  // namespace

absl::StatusOr<Thunk> PrepareFft(const proto::Step& call, OneDnn& library) {
  ASSIGN_OR_RETURN(const Fft fft, Fft::Parse(call));
  if (!VectorFft::Suits(fft)) return PrepareFftOnHost(call, library.pool());
  const VectorFft transform(fft, library.pool());
  return Thunk{transform, transform.WorkspaceBytes()};
}

}  // namespace tarry::runtime::cpu
