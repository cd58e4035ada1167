// Attention a tile at a time, so that the scores never leave the cache.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "runtime/cpu/library/onednn.h"
#include "runtime/cpu/library/sgemm.h"
#include "runtime/cpu/library/softmax.h"
#include "support/math.h"
#include "support/routines.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kMostQueries = 128, kMostKeys = 512;  // In a tile.

// A call's operands and then its results, each with sizes of 1 up to rank 4.
struct Attention {
  static absl::StatusOr<Attention> Parse(const proto::Step& call) {
    const bool gradients = call.call().routine() == kAttentionGradients;
    Attention attention = {.inputs = call.operands_size(),
                           .gradients = gradients,
                           .causal = HasFlag(call, "causal")};
    for (const auto* list : {&call.operands(), &call.results()}) {
      for (proto::Operand operand : *list) {
        const int rank = std::max(operand.sizes_size(), 4);
        operand.mutable_sizes()->Resize(rank, 1);
        operand.mutable_strides()->Resize(rank, 0);
        attention.operands.push_back(std::move(operand));
      }
    }
    if (attention.HasRightShapes()) return attention;
    return MalformedCall(call, "f32 operands and results of matching sizes");
  }

  bool HasRightShapes() const {
    using Sizes = std::array<int64_t, 4>;
    const auto& q = operands[kAttentionQuery].sizes();
    const int64_t keys = operands[kAttentionKey].sizes(1);
    const bool has_bias = inputs > AttentionBiasPosition(gradients);
    const Sizes query = {q[0], q[1], q[2], q[3]},
                key = {q[0], keys, q[2], q[3]};
    const Sizes rows = {q[0], q[2], q[1], 1};
    std::vector<Sizes> expected = {query, key, key, {1, 1, 1, 1}};
    if (gradients) expected.insert(expected.end(), {query, rows, rows});
    if (has_bias) expected.push_back({q[0], q[2], q[1], keys});
    expected.insert(expected.end(), {query, gradients ? key : rows});
    if (gradients) expected.push_back(key);
    if (expected.size() != operands.size() ||
        inputs + (gradients ? 3 : 2) != std::ssize(operands))
      return false;
    const size_t logsumexp =
        gradients ? size_t{kAttentionLogsumexp} : inputs + 1;
    if (operands[logsumexp].sizes(3) == 2) expected[logsumexp][3] = 2;
    return std::ranges::equal(
        operands, expected,
        [](const proto::Operand& operand, const Sizes& sizes) {
          return operand.dtype() == proto::F32 &&
                 std::ranges::equal(operand.sizes(), sizes);
        });
  }

  std::vector<proto::Operand> operands;
  int inputs;
  bool gradients, causal;
};

void Scale(const Floats& matrix, int64_t row, float factor) {
  float* x = matrix.data + row * matrix.row_stride;
  for (int64_t i = 0; i < matrix.columns; ++i) x[i] *= factor;
}

// One head of one sequence.
class Head {
 public:
  Head(const Attention& call, Pointers pointers, int64_t number)
      : call_(call),
        pointers_(pointers),
        batch_(number / call.operands[kAttentionQuery].sizes(2)),
        head_(number % call.operands[kAttentionQuery].sizes(2)),
        query_(Sequence(kAttentionQuery)),
        key_(Sequence(kAttentionKey)),
        value_(Sequence(kAttentionValue)),
        scale_(*reinterpret_cast<const float*>(pointers[kAttentionScale])) {}

  // Each row keeps its largest score so far, and sums that are relative to it.
  absl::Status Attend(int64_t begin, int64_t end, const Floats& tile) const {
    const Floats output = Sequence(call_.inputs).Rows(begin, end);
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
          const float rescale = std::exp(before - most[i]);
          sums[i] *= rescale;
          Scale(output, i, rescale);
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
    const int results = call_.inputs;
    const Floats of_query = Sequence(results), of_key = Sequence(results + 1),
                 of_value = Sequence(results + 2);
    for (const Floats& sum : {of_key, of_value}) {
      for (int64_t i = 0; i < sum.rows; ++i) {
        std::fill_n(sum.Rows(i, i + 1).data, sum.columns, 0);
      }
    }
    for (int64_t begin = 0; begin < query_.rows; begin += tile.rows) {
      const int64_t end = std::min(begin + tile.rows, query_.rows);
      const Floats gradient = Sequence(kAttentionGradient).Rows(begin, end);
      for (int64_t first = 0; first < KeysBefore(end); first += kMostKeys) {
        ASSIGN_OR_RETURN(const Floats weights, Scores(begin, end, first, tile));
        const int64_t last = first + weights.columns;
        const int64_t count = RoundUp(weights.columns, kRowLanes);
        const Floats score_gradients =
            other.Rows(0, weights.rows).Columns(0, weights.columns);
        RETURN_IF_ERROR(Sgemm(gradient, value_.Rows(first, last).Transposed(),
                              score_gradients));
        for (int64_t i = 0; i < weights.rows; ++i) {
          float* row = weights.Rows(i, i + 1).data;
          passes_.exponentiate(row, count,
                               *RowOf(kAttentionLogsumexp, begin + i));
          if (const float* logarithm =
                  SecondTerm(kAttentionLogsumexp, begin + i)) {
            Scale(weights, i, std::exp(-*logarithm));
          }
          passes_.weigh(score_gradients.Rows(i, i + 1).data, count,
                        *RowOf(kAttentionDelta, begin + i), row);
        }
        RETURN_IF_ERROR(Sgemm(weights.Transposed(), gradient,
                              of_value.Rows(first, last), 1, 1));
        RETURN_IF_ERROR(Sgemm(score_gradients.Transposed(),
                              query_.Rows(begin, end), of_key.Rows(first, last),
                              scale_, 1));
        RETURN_IF_ERROR(Sgemm(score_gradients, key_.Rows(first, last),
                              of_query.Rows(begin, end), scale_,
                              first > 0 ? 1 : 0));
      }
    }
    return absl::OkStatus();
  }

 private:
  // This head's matrix in an operand [batch, length, heads, depth].
  Floats Sequence(int position) const {
    const proto::Operand& operand = call_.operands[position];
    const int64_t length = operand.sizes(1), depth = operand.sizes(3);
    return {reinterpret_cast<float*>(pointers_[position]) +
                batch_ * operand.strides(0) + head_ * operand.strides(2),
            length, depth, length == 1 ? depth : operand.strides(1)};
  }

  // The row for `query` in an operand [batch, heads, queries, any].
  float* RowOf(int position, int64_t query) const {
    const auto& strides = call_.operands[position].strides();
    return reinterpret_cast<float*>(pointers_[position]) + batch_ * strides[0] +
           head_ * strides[1] + query * strides[2];
  }

  // The second term of a two-term logsumexp (support/routines.h), or null.
  float* SecondTerm(int position, int64_t query) const {
    const proto::Operand& operand = call_.operands[position];
    if (operand.sizes(3) == 1) return nullptr;
    return RowOf(position, query) + operand.strides(3);
  }

  void WriteLogsumexp(int64_t query, float largest, float logarithm) const {
    const int position = call_.inputs + 1;
    float* second = SecondTerm(position, query);
    *RowOf(position, query) = second ? largest : largest + logarithm;
    if (second) *second = logarithm;
  }

  // The number of keys that the queries before `end` can see.
  int64_t KeysBefore(int64_t end) const {
    return call_.causal ? std::min(end, key_.rows) : key_.rows;
  }

  // Fills a part of `tile` for the keys from `first` on. The padding of each
  // row, like a key that its query does not see, is minus infinity.
  absl::StatusOr<Floats> Scores(int64_t begin, int64_t end, int64_t first,
                                const Floats& tile) const {
    const int64_t last = std::min(first + kMostKeys, KeysBefore(end));
    const Floats scores = tile.Rows(0, end - begin).Columns(0, last - first);
    RETURN_IF_ERROR(Sgemm(query_.Rows(begin, end),
                          key_.Rows(first, last).Transposed(), scores, scale_));
    const int bias = AttentionBiasPosition(call_.gradients);
    for (int64_t i = 0; i < scores.rows; ++i) {
      float* row = scores.Rows(i, i + 1).data;
      const int64_t seen = std::clamp<int64_t>(
          KeysBefore(begin + i + 1) - first, 0, scores.columns);
      std::fill(row + seen, row + RoundUp(scores.columns, kRowLanes),
                -kInfinity);
      if (bias == call_.inputs) continue;
      const int64_t stride = call_.operands[bias].strides(3);
      const float* terms = RowOf(bias, begin + i) + first * stride;
      for (int64_t j = 0; j < seen; ++j) row[j] += terms[j * stride];
    }
    return scores;
  }

  const RowPasses& passes_ = RowPasses::Get();
  const Attention& call_;
  const Pointers pointers_;
  const int64_t batch_, head_;
  const Floats query_, key_, value_;
  const float scale_;
};

}  // namespace

absl::StatusOr<Thunk> PrepareAttention(const proto::Step& step,
                                       OneDnn& onednn) {
  ASSIGN_OR_RETURN(const Attention call, Attention::Parse(step));
  ThreadPool& pool = onednn.pool();
  const auto& sizes = call.operands[kAttentionQuery].sizes();
  const int64_t queries = sizes[1],
                keys = call.operands[kAttentionKey].sizes(1);
  // With a causal mask, shorter tiles skip more of the masked scores.
  const int64_t rows =
      std::min(queries, call.causal && queries <= kMostKeys ? kMostQueries / 2
                                                            : kMostQueries);
  // Padding by one vector keeps a column from mapping to a single cache set.
  const int64_t pitch =
      RoundUp(std::min(keys, kMostKeys), kRowLanes) + kRowLanes;
  // A head's gradients are sums over all its queries, so it is one task.
  const int64_t parts = call.gradients ? 1 : CeilDiv(queries, rows);
  const int64_t tasks = sizes[0] * sizes[2] * parts;
  const int64_t room = 2 * rows * pitch;

  const auto run = [=, &pool](Pointers pointers, std::byte* workspace) {
    return pool.ForEachWithWorker(tasks, [&](int worker, int64_t task) {
      const Floats tiles = {reinterpret_cast<float*>(workspace) + worker * room,
                            2 * rows, pitch, pitch};
      const Floats tile = tiles.Rows(0, rows);
      const Head head(call, pointers, task / parts);
      const int64_t begin = task % parts * rows;
      return call.gradients
                 ? head.Differentiate(tile, tiles.Rows(rows, 2 * rows))
                 : head.Attend(begin, std::min(begin + rows, queries), tile);
    });
  };
  return Thunk{run, pool.WorkersFor(tasks) * room * int64_t{sizeof(float)}};
}

}  // namespace tarry::runtime::cpu
