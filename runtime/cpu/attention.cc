#include "runtime/cpu/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "runtime/cpu/sgemm.h"
#include "runtime/cpu/softmax.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kMostQueries = 128, kMostKeys = 512;  // In a tile.

// Positions among the step's addresses.
enum Input : uint8_t { kQuery, kKey, kValue, kScale, kGradient, kLog, kDelta };

void Scale(const Floats& matrix, int64_t row, float factor) {
  float* x = matrix.data + row * matrix.row_stride;
  for (int64_t i = 0; i < matrix.columns; ++i) x[i] *= factor;
}

// One head of one sequence.
class Head {
 public:
  Head(const proto::Attention& call, Pointers pointers, int64_t number)
      : call_(call),
        pointers_(pointers),
        batch_(number / call.inputs(kQuery).sizes(2)),
        head_(number % call.inputs(kQuery).sizes(2)),
        query_(Sequence(kQuery)),
        key_(Sequence(kKey)),
        value_(Sequence(kValue)),
        scale_(*reinterpret_cast<const float*>(pointers[kScale])) {}

  // Each row keeps its largest score so far, and sums that are relative to it.
  absl::Status Attend(int64_t begin, int64_t end, const Floats& tile) const {
    const Floats output = Sequence(call_.inputs_size()).Rows(begin, end);
    std::array<float, kMostQueries> most, sums = {};
    most.fill(-kInfinity);
    for (int64_t first = 0; first < KeysBefore(end); first += kMostKeys) {
      ASSIGN_OR_RETURN(const Floats weights, Scores(begin, end, first, tile));
      const int64_t count = RoundUp(weights.columns, kRowLanes);
      for (int64_t i = 0; i < weights.rows; ++i) {
        float* row = weights.Rows(i, i + 1).data;
        const float before = most[i];
        most[i] = std::max(before, passes_.maximum(row, count));
        if (first > 0 && before != most[i]) {
          const float fading = std::exp(before - most[i]);
          sums[i] *= fading;
          Scale(output, i, fading);
        }
        sums[i] += passes_.exponentiate(row, count,
                                        most[i] == -kInfinity ? 0 : most[i]);
      }
      RETURN_IF_ERROR(Sgemm(weights,
                            value_.Rows(first, first + weights.columns), output,
                            1, first > 0 ? 1 : 0));
    }
    for (int64_t i = 0; i < output.rows; ++i) {
      if (sums[i] != 0) Scale(output, i, 1 / sums[i]);
      WriteLogsumexp(begin + i, sums[i] == 0 ? kInfinity : most[i],
                     sums[i] == 0 ? 0 : std::log(sums[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Differentiate(const Floats& tile, const Floats& other) const {
    const int results = call_.inputs_size();
    const Floats of_query = Sequence(results), of_key = Sequence(results + 1),
                 of_value = Sequence(results + 2);
    for (const Floats& sum : {of_key, of_value}) {
      for (int64_t i = 0; i < sum.rows; ++i) {
        std::fill_n(sum.Rows(i, i + 1).data, sum.columns, 0);
      }
    }
    for (int64_t begin = 0; begin < query_.rows; begin += tile.rows) {
      const int64_t end = std::min(begin + tile.rows, query_.rows);
      const Floats gradient = Sequence(kGradient).Rows(begin, end);
      for (int64_t first = 0; first < KeysBefore(end); first += kMostKeys) {
        ASSIGN_OR_RETURN(const Floats weights, Scores(begin, end, first, tile));
        const int64_t last = first + weights.columns;
        const int64_t count = RoundUp(weights.columns, kRowLanes);
        const Floats slopes =
            other.Rows(0, weights.rows).Columns(0, weights.columns);
        RETURN_IF_ERROR(
            Sgemm(gradient, value_.Rows(first, last).Transposed(), slopes));
        for (int64_t i = 0; i < weights.rows; ++i) {
          float* row = weights.Rows(i, i + 1).data;
          passes_.exponentiate(row, count, *RowOf(kLog, begin + i));
          if (const float* logarithm = SecondTerm(kLog, begin + i)) {
            Scale(weights, i, std::exp(-*logarithm));
          }
          passes_.weigh(slopes.Rows(i, i + 1).data, count,
                        *RowOf(kDelta, begin + i), row);
        }
        RETURN_IF_ERROR(Sgemm(weights.Transposed(), gradient,
                              of_value.Rows(first, last), 1, 1));
        RETURN_IF_ERROR(Sgemm(slopes.Transposed(), query_.Rows(begin, end),
                              of_key.Rows(first, last), scale_, 1));
        RETURN_IF_ERROR(Sgemm(slopes, key_.Rows(first, last),
                              of_query.Rows(begin, end), scale_,
                              first > 0 ? 1 : 0));
      }
    }
    return absl::OkStatus();
  }

 private:
  const proto::Operand& OperandAt(int position) const {
    const int inputs = call_.inputs_size();
    return position < inputs ? call_.inputs(position)
                             : call_.results(position - inputs);
  }

  // Of an operand [batch, length, heads, depth].
  Floats Sequence(int position) const {
    const proto::Operand& operand = OperandAt(position);
    const int64_t length = operand.sizes(1), depth = operand.sizes(3);
    return {reinterpret_cast<float*>(pointers_[position]) +
                batch_ * operand.strides(0) + head_ * operand.strides(2),
            length, depth, length == 1 ? depth : operand.strides(1)};
  }

  // Of an operand [batch, heads, queries, any].
  float* RowOf(int position, int64_t query) const {
    const auto& strides = OperandAt(position).strides();
    return reinterpret_cast<float*>(pointers_[position]) + batch_ * strides[0] +
           head_ * strides[1] + query * strides[2];
  }

  // Of a logsumexp that is kept as two terms, as ir/attention.h describes.
  // Otherwise null.
  float* SecondTerm(int position, int64_t query) const {
    const proto::Operand& operand = OperandAt(position);
    if (operand.sizes(3) == 1) return nullptr;
    return RowOf(position, query) + operand.strides(3);
  }

  void WriteLogsumexp(int64_t query, float largest, float logarithm) const {
    const int position = call_.inputs_size() + 1;
    float* second = SecondTerm(position, query);
    *RowOf(position, query) = second ? largest : largest + logarithm;
    if (second) *second = logarithm;
  }

  // The keys that some query before `end` sees.
  int64_t KeysBefore(int64_t end) const {
    return call_.causal() ? std::min(end, key_.rows) : key_.rows;
  }

  // Fills a part of `tile` for the keys from `first` on. The padding of each
  // row, like a key that its query does not see, is minus infinity.
  absl::StatusOr<Floats> Scores(int64_t begin, int64_t end, int64_t first,
                                const Floats& tile) const {
    const int64_t last = std::min(first + kMostKeys, KeysBefore(end));
    const Floats scores = tile.Rows(0, end - begin).Columns(0, last - first);
    RETURN_IF_ERROR(Sgemm(query_.Rows(begin, end),
                          key_.Rows(first, last).Transposed(), scores, scale_));
    const int bias = (call_.gradients() ? kDelta : kScale) + 1;
    for (int64_t i = 0; i < scores.rows; ++i) {
      float* row = scores.Rows(i, i + 1).data;
      const int64_t seen = std::clamp<int64_t>(
          KeysBefore(begin + i + 1) - first, 0, scores.columns);
      std::fill(row + seen, row + RoundUp(scores.columns, kRowLanes),
                -kInfinity);
      if (bias == call_.inputs_size()) continue;
      const int64_t stride = call_.inputs(bias).strides(3);
      const float* terms = RowOf(bias, begin + i) + first * stride;
      for (int64_t j = 0; j < seen; ++j) row[j] += terms[j * stride];
    }
    return scores;
  }

  const RowPasses& passes_ = RowPasses::Get();
  const proto::Attention& call_;
  const Pointers pointers_;
  const int64_t batch_, head_;
  const Floats query_, key_, value_;
  const float scale_;
};

}  // namespace

Routine PrepareAttention(ThreadPool& pool, const proto::Attention& call) {
  const auto& sizes = call.inputs(kQuery).sizes();
  const int64_t queries = sizes[1], keys = call.inputs(kKey).sizes(1);
  // Lower tiles skip more of a short triangle.
  const int64_t rows =
      std::min(queries, call.causal() && queries <= kMostKeys ? kMostQueries / 2
                                                              : kMostQueries);
  // One more vector keeps a column out of a single set of the cache.
  const int64_t pitch =
      RoundUp(std::min(keys, kMostKeys), kRowLanes) + kRowLanes;
  // A head's gradients are sums over all its queries, so it is one task.
  const int64_t parts = call.gradients() ? 1 : CeilDiv(queries, rows);
  const int64_t tasks = sizes[0] * sizes[2] * parts;
  const int64_t room = 2 * rows * pitch;

  const auto run = [=, &pool](Pointers pointers, std::byte* workspace) {
    return pool.Deal(tasks, [&](int worker, int64_t task) {
      const Floats tiles = {reinterpret_cast<float*>(workspace) + worker * room,
                            2 * rows, pitch, pitch};
      const Floats tile = tiles.Rows(0, rows);
      const Head head(call, pointers, task / parts);
      const int64_t begin = task % parts * rows;
      return call.gradients()
                 ? head.Differentiate(tile, tiles.Rows(rows, 2 * rows))
                 : head.Attend(begin, std::min(begin + rows, queries), tile);
    });
  };
  return {run, pool.WorkersFor(tasks) * room * int64_t{sizeof(float)}};
}

}  // namespace tarry::runtime::cpu
