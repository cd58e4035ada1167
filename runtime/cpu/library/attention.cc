// Attention a tile at a time, so that the scores never leave the cache.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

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
                           .causal = HasFlag(call, "causal"),
                           .dropout = HasFlag(call, "dropout")};
    for (const auto* list : {&call.operands(), &call.results()}) {
      for (proto::Operand operand : *list) {
        const int rank = std::max(operand.sizes_size(), 4);
        operand.mutable_sizes()->Resize(rank, 1);
        operand.mutable_strides()->Resize(rank, 0);
        attention.operands.push_back(std::move(operand));
      }
    }
    if (!gradients && call.call().routine() != kAttention) {
      return InvalidArgument("the CPU has no routine '", call.call().routine(),
                             "'");
    }
    if (attention.HasRightShapes()) return attention;
    return MalformedCall(call, "f32 operands and results of matching sizes");
  }

  bool HasRightShapes() const {
    using Sizes = std::array<int64_t, 4>;
    const auto& q = operands[kAttentionQuery].sizes();
    const int64_t keys = operands[kAttentionKey].sizes(1);
    const int64_t shared = operands[kAttentionKey].sizes(2);
    if (shared < 1 || q[2] % shared != 0) return false;
    const Sizes query = {q[0], q[1], q[2], q[3]},
                key = {q[0], keys, shared, q[3]},
                of_key = {q[0], keys, q[2], q[3]};
    const Sizes rows = {q[0], q[2], q[1], 1};
    std::vector<Sizes> expected = {query, key, key, {1, 1, 1, 1}};
    if (gradients) expected.insert(expected.end(), {query, rows, rows});
    if (has_bias()) expected.push_back({q[0], q[2], q[1], keys});
    if (dropout)
      expected.insert(expected.end(),
                      {Sizes{q[0], q[2], 1, 1}, Sizes{1, 1, 1, 1}});
    expected.insert(expected.end(), {query, gradients ? of_key : rows});
    if (gradients) expected.push_back(of_key);
    if (expected.size() != operands.size() ||
        inputs + (gradients ? 3 : 2) != std::ssize(operands))
      return false;
    const size_t logsumexp =
        gradients ? size_t{kAttentionLogsumexp} : inputs + 1;
    if (operands[logsumexp].sizes(3) == 2) expected[logsumexp][3] = 2;
    return std::ranges::equal(
        operands, expected,
        [&](const proto::Operand& operand, const Sizes& sizes) {
          const bool is_seeds = dropout && &operand == &operands[seeds()];
          return operand.dtype() == (is_seeds ? proto::I64 : proto::F32) &&
                 std::ranges::equal(operand.sizes(), sizes);
        });
  }

  int bias() const { return AttentionBiasPosition(gradients); }
  int seeds() const { return inputs - 2; }
  int rate() const { return inputs - 1; }
  bool has_bias() const { return (dropout ? seeds() : inputs) > bias(); }

  std::vector<proto::Operand> operands;
  int inputs;
  bool gradients, causal, dropout;
};

void Scale(const Floats& matrix, int64_t row, float factor) {
  float* x = matrix.data + row * matrix.row_stride;
  for (int64_t i = 0; i < matrix.columns; ++i) x[i] *= factor;
}

void Clear(const Floats& matrix) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    std::fill_n(matrix.Rows(i, i + 1).data, matrix.columns, 0);
  }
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
    bool has_terms = false;
    for (int64_t start = 0; start < KeysBefore(end); start += kMostKeys) {
      const auto [first, last] = VisibleKeys(begin, end, start);
      if (first == last) continue;
      ASSIGN_OR_RETURN(const Floats weights,
                       Scores(begin, end, first, last, tile));
      const int64_t count = RoundUp(weights.columns, kRowLanes);
      ForEachRow(weights, begin, first, [&](int64_t i, const float* factors) {
        float* row = weights.Rows(i, i + 1).data;
        const float before = most[i];
        most[i] = std::max(before, passes_.maximum(row, count));
        if (has_terms && before != most[i]) {
          const float rescale = std::exp(before - most[i]);
          sums[i] *= rescale;
          Scale(output, i, rescale);
        }
        sums[i] += passes_.exponentiate(row, count,
                                        most[i] == -kInfinity ? 0 : most[i]);
        if (factors != nullptr) passes_.weigh(row, count, 0, factors);
      });
      RETURN_IF_ERROR(Sgemm(weights, value_.Rows(first, last), output, 1,
                            std::exchange(has_terms, true) ? 1 : 0));
    }
    if (!has_terms) Clear(output);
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
    Clear(of_key);
    Clear(of_value);
    for (int64_t begin = 0; begin < query_.rows; begin += tile.rows) {
      const int64_t end = std::min(begin + tile.rows, query_.rows);
      const Floats gradient = Sequence(kAttentionGradient).Rows(begin, end);
      bool has_terms = false;
      for (int64_t start = 0; start < KeysBefore(end); start += kMostKeys) {
        const auto [first, last] = VisibleKeys(begin, end, start);
        if (first == last) continue;
        ASSIGN_OR_RETURN(const Floats weights,
                         Scores(begin, end, first, last, tile));
        const int64_t count = RoundUp(weights.columns, kRowLanes);
        const Floats score_gradients =
            other.Rows(0, weights.rows).Columns(0, weights.columns);
        RETURN_IF_ERROR(Sgemm(gradient, value_.Rows(first, last).Transposed(),
                              score_gradients));
        ForEachRow(weights, begin, first, [&](int64_t i, const float* factors) {
          float* row = weights.Rows(i, i + 1).data;
          float* of_row = score_gradients.Rows(i, i + 1).data;
          passes_.exponentiate(row, count,
                               *RowOf(kAttentionLogsumexp, begin + i));
          if (const float* logarithm =
                  SecondTerm(kAttentionLogsumexp, begin + i)) {
            Scale(weights, i, std::exp(-*logarithm));
          }
          if (factors != nullptr) passes_.weigh(of_row, count, 0, factors);
          passes_.weigh(of_row, count, *RowOf(kAttentionDelta, begin + i), row);
          if (factors != nullptr) passes_.weigh(row, count, 0, factors);
        });
        RETURN_IF_ERROR(Sgemm(weights.Transposed(), gradient,
                              of_value.Rows(first, last), 1, 1));
        RETURN_IF_ERROR(Sgemm(score_gradients.Transposed(),
                              query_.Rows(begin, end), of_key.Rows(first, last),
                              scale_, 1));
        RETURN_IF_ERROR(Sgemm(score_gradients, key_.Rows(first, last),
                              of_query.Rows(begin, end), scale_,
                              std::exchange(has_terms, true) ? 1 : 0));
      }
      if (!has_terms) Clear(of_query.Rows(begin, end));
    }
    return absl::OkStatus();
  }

 private:
  // This head's matrix in an operand [batch, length, heads, depth].
  Floats Sequence(int position) const {
    const proto::Operand& operand = call_.operands[position];
    const int64_t length = operand.sizes(1), depth = operand.sizes(3);
    const int64_t group =
        call_.operands[kAttentionQuery].sizes(2) / operand.sizes(2);
    return {reinterpret_cast<float*>(pointers_[position]) +
                batch_ * operand.strides(0) +
                head_ / group * operand.strides(2),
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

  // The keys of the tile that starts at `start`, without those at either end
  // that no query from `begin` to `end` sees. The first is a multiple of 16.
  std::pair<int64_t, int64_t> VisibleKeys(int64_t begin, int64_t end,
                                          int64_t start) const {
    const int64_t stop = std::min(start + kMostKeys, KeysBefore(end));
    if (!call_.has_bias()) return {start, stop};
    const auto& strides = call_.operands[call_.bias()].strides();
    const int64_t stride = strides[3];
    int64_t first = stop, last = start;
    // Later queries tend to see more keys, which shortens the other searches.
    for (int64_t i = strides[2] == 0 ? begin : end - 1; i >= begin; --i) {
      const float* terms = RowOf(call_.bias(), i);
      int64_t low = start, high = stop;
      while (low < first && terms[low * stride] == -kInfinity) ++low;
      first = low;
      if (first == stop) continue;
      while (high > last && terms[(high - 1) * stride] == -kInfinity) --high;
      last = high;
    }
    if (first == stop) return {stop, stop};
    return {first / kRowLanes * kRowLanes, last};
  }

  // Calls `visit` with the number of each row of `tile`, and with its factors
  // of dropout or null. The tile starts at query `begin` and key `first`.
  void ForEachRow(const Floats& tile, int64_t begin, int64_t first,
                  const auto& visit) const {
    if (!call_.dropout) {
      for (int64_t i = 0; i < tile.rows; ++i) visit(i, nullptr);
      return;
    }
    const auto& strides = call_.operands[call_.seeds()].strides();
    const Dropout dropout = {
        reinterpret_cast<const uint64_t*>(
            pointers_[call_.seeds()])[batch_ * strides[0] + head_ * strides[1]],
        *reinterpret_cast<const float*>(pointers_[call_.rate()])};
    std::array<float, kMostKeys> upper, lower;
    for (int64_t i = 0; i < tile.rows; ++i) {
      if (i % 16 >= 8) continue;
      passes_.draw(dropout, begin + i, first,
                   RoundUp(tile.columns, 2 * kRowLanes), upper.data(),
                   lower.data());
      visit(i, upper.data());
      if (i + 8 < tile.rows) visit(i + 8, lower.data());
    }
  }

  // Fills a part of `tile` for the keys from `first` to `last`. The padding of
  // each row, like a key that its query does not see, is minus infinity.
  absl::StatusOr<Floats> Scores(int64_t begin, int64_t end, int64_t first,
                                int64_t last, const Floats& tile) const {
    const Floats scores = tile.Rows(0, end - begin).Columns(0, last - first);
    RETURN_IF_ERROR(Sgemm(query_.Rows(begin, end),
                          key_.Rows(first, last).Transposed(), scores, scale_));
    const int bias = call_.bias();
    for (int64_t i = 0; i < scores.rows; ++i) {
      float* row = scores.Rows(i, i + 1).data;
      const int64_t seen = std::clamp<int64_t>(
          KeysBefore(begin + i + 1) - first, 0, scores.columns);
      std::fill(row + seen, row + RoundUp(scores.columns, kRowLanes),
                -kInfinity);
      if (!call_.has_bias()) continue;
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
