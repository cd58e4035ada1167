// Attention a tile at a time, so that the scores never leave the cache.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "runtime/cpu/library/few_rows.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/cpu/library/panels.h"
#include "runtime/cpu/library/softmax.h"
#include "runtime/cpu/library/vectors.h"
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
    if (!attention.HasRightShapes())
      return MalformedCall(call, "f32 operands and results of matching sizes");
    if (attention.operands[kAttentionQuery].sizes(1) == 1 && !gradients &&
        !attention.causal && !attention.dropout) {
      attention.TreatGroupsAsQueries();
    }
    return attention;
  }

  // With one query, the heads that share a key and a value become the queries
  // of one head. The keys and the values are then read once for all of them.
  void TreatGroupsAsQueries() {
    const int64_t shared = operands[kAttentionKey].sizes(2);
    const int64_t group = operands[kAttentionQuery].sizes(2) / shared;
    if (group == 1) return;
    const auto regroup = [&](int position, int heads, int queries) {
      proto::Operand& operand = operands[position];
      operand.set_sizes(queries, group);
      operand.set_strides(queries, operand.strides(heads));
      operand.set_sizes(heads, shared);
      operand.set_strides(heads, group * operand.strides(heads));
    };
    regroup(kAttentionQuery, 2, 1);
    regroup(inputs, 2, 1);
    regroup(inputs + 1, 1, 2);
    if (has_bias()) regroup(bias(), 1, 2);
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

void Clear(const Floats& matrix) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    std::fill_n(matrix.Rows(i, i + 1).data, matrix.columns, 0);
  }
}

// A worker's memory: a tile of scores, one of their gradients, and room to pack
// the right operand of any one product.
struct Workspace {
  Floats scores, gradients;
  float* panels;
};

// One head of one sequence.
class Head {
 public:
  Head(const Attention& call, Pointers pointers, int64_t number,
       const Workspace& workspace)
      : call_(call),
        pointers_(pointers),
        workspace_(workspace),
        batch_(number / call.operands[kAttentionQuery].sizes(2)),
        head_(number % call.operands[kAttentionQuery].sizes(2)),
        query_(Sequence(kAttentionQuery)),
        key_(Sequence(kAttentionKey)),
        value_(Sequence(kAttentionValue)),
        bias_(call.has_bias() ? Table(call.bias()) : Floats{}),
        scale_(*reinterpret_cast<const float*>(pointers[kAttentionScale])) {}

  // Each row keeps its largest score so far, and sums that are relative to it.
  void Attend(int64_t begin, int64_t end) const {
    const Floats output = Sequence(call_.inputs).Rows(begin, end);
    std::array<float, kMostQueries> most, sums, of_tile;
    std::fill_n(most.begin(), output.rows, -kInfinity);
    std::fill_n(sums.begin(), output.rows, 0);
    bool has_terms = false;
    for (int64_t start = 0; start < KeysBefore(end); start += kMostKeys) {
      const auto [first, last] = VisibleKeys(begin, end, start);
      if (first == last) continue;
      const Floats weights = Scores(begin, end, first, last, of_tile);
      const int64_t count = RoundUp(weights.columns, lanes_);
      ForEachRow(weights, begin, first, [&](int64_t i, const float* factors) {
        const float before = most[i];
        most[i] = std::max(before, of_tile[i]);
        if (has_terms && before != most[i]) {
          const float rescale = std::exp(before - most[i]);
          sums[i] *= rescale;
          ScaleRow(&output.at(i, 0), output.columns, rescale);
        }
        sums[i] += Exponentiate(&weights.at(i, 0), count,
                                most[i] == -kInfinity ? 0 : most[i], factors);
      });
      Multiply(weights, value_.Rows(first, last), output,
               std::exchange(has_terms, true));
    }
    if (!has_terms) Clear(output);
    // support/routines.h says when a logsumexp has two terms.
    const Floats logsumexp = Table(call_.inputs + 1).Rows(begin, end);
    for (int64_t i = 0; i < output.rows; ++i) {
      const bool is_empty = sums[i] == 0;
      if (!is_empty) ScaleRow(&output.at(i, 0), output.columns, 1 / sums[i]);
      if (logsumexp.columns == 2) logsumexp.at(i, 1) = 0;
      logsumexp.at(i, 0) = is_empty ? kInfinity : most[i];
      if (!is_empty)
        logsumexp.at(i, logsumexp.columns - 1) += std::log(sums[i]);
    }
  }

  void Differentiate() const {
    const int results = call_.inputs;
    const Floats of_query = Sequence(results), of_key = Sequence(results + 1),
                 of_value = Sequence(results + 2);
    const Floats logsumexp = Table(kAttentionLogsumexp),
                 delta = Table(kAttentionDelta);
    Clear(of_key);
    Clear(of_value);
    std::array<float, kMostQueries> unused;
    const int64_t rows = workspace_.scores.rows;
    for (int64_t begin = 0; begin < query_.rows; begin += rows) {
      const int64_t end = std::min(begin + rows, query_.rows);
      const Floats gradient = Sequence(kAttentionGradient).Rows(begin, end);
      bool has_terms = false;
      for (int64_t start = 0; start < KeysBefore(end); start += kMostKeys) {
        const auto [first, last] = VisibleKeys(begin, end, start);
        if (first == last) continue;
        const Floats weights = Scores(begin, end, first, last, unused);
        const int64_t count = RoundUp(weights.columns, lanes_);
        const Floats of_scores = workspace_.gradients.Rows(0, weights.rows)
                                     .Columns(0, weights.columns);
        Multiply(gradient, value_.Rows(first, last).Transposed(), of_scores);
        ForEachRow(weights, begin, first, [&](int64_t i, const float* factors) {
          const int64_t query = begin + i;
          const float correction =
              logsumexp.columns == 2 ? std::exp(-logsumexp.at(query, 1)) : 1;
          DifferentiateRow(
              &weights.at(i, 0), &of_scores.at(i, 0), count,
              {logsumexp.at(query, 0), correction, delta.at(query, 0)}, scale_,
              factors);
        });
        Multiply(weights.Transposed(), gradient, of_value.Rows(first, last),
                 true);
        Multiply(of_scores.Transposed(), query_.Rows(begin, end),
                 of_key.Rows(first, last), true);
        Multiply(of_scores, key_.Rows(first, last), of_query.Rows(begin, end),
                 std::exchange(has_terms, true));
      }
      if (!has_terms) Clear(of_query.Rows(begin, end));
    }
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

  // The same in an operand [batch, heads, queries, any], with any strides.
  Floats Table(int position) const {
    const proto::Operand& operand = call_.operands[position];
    const auto& strides = operand.strides();
    return {reinterpret_cast<float*>(pointers_[position]) +
                batch_ * strides[0] + head_ * strides[1],
            operand.sizes(2), operand.sizes(3), strides[2], strides[3]};
  }

  void Multiply(const Floats& lhs, const Floats& rhs, const Floats& result,
                bool adds = false) const {
    if (lhs.column_stride == 1 &&
        HasFewRows(lhs.rows, rhs.rows, rhs.row_stride == 1)) {
      return MultiplyFewRows(lhs, rhs, result, adds);
    }
    MultiplyPanels(lhs, Pack(rhs, workspace_.panels), result, {.adds = adds});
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
    if (bias_.data == nullptr) return {start, stop};
    const int64_t stride = bias_.column_stride;
    int64_t first = stop, last = start;
    // Later queries tend to see more keys, which shortens the other searches.
    for (int64_t i = bias_.row_stride == 0 ? begin : end - 1; i >= begin; --i) {
      const float* terms = &bias_.at(i, 0);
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
      DrawDropout(dropout, begin + i, first,
                  RoundUp(tile.columns, 2 * kRowLanes), upper.data(),
                  lower.data());
      visit(i, upper.data());
      if (i + 8 < tile.rows) visit(i + 8, lower.data());
    }
  }

  // The tile for the keys from `first` to `last`, and the largest score in each
  // of its rows. A row's padding, like a key that its query does not see, is
  // minus infinity.
  Floats Scores(int64_t begin, int64_t end, int64_t first, int64_t last,
                std::array<float, kMostQueries>& most) const {
    const Floats scores =
        workspace_.scores.Rows(0, end - begin).Columns(0, last - first);
    Multiply(query_.Rows(begin, end), key_.Rows(first, last).Transposed(),
             scores);
    for (int64_t i = 0; i < scores.rows; ++i) {
      const int64_t seen = std::clamp<int64_t>(
          KeysBefore(begin + i + 1) - first, 0, scores.columns);
      most[i] = FinishScores(
          &scores.at(i, 0), seen, RoundUp(scores.columns, lanes_), scale_,
          {bias_.data ? &bias_.at(begin + i, first) : nullptr,
           bias_.column_stride});
    }
    return scores;
  }

  const int64_t lanes_ = ActiveLanes();
  const Attention& call_;
  const Pointers pointers_;
  const Workspace workspace_;
  const int64_t batch_, head_;
  const Floats query_, key_, value_;
  const Floats bias_;  // Its data is null if there is none.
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
  const int64_t tile = rows * pitch;
  const int64_t room =
      2 * tile +
      Panels::DenseSize(std::max(pitch, RoundUp(rows, kRowLanes)), sizes[3]);

  const auto run = [=, &pool](Pointers pointers, std::byte* workspace) {
    return pool.ForEachWithWorker(tasks, [&](int worker, int64_t task) {
      float* own = reinterpret_cast<float*>(workspace) + worker * room;
      const Head head(call, pointers, task / parts,
                      {.scores = {own, rows, pitch, pitch},
                       .gradients = {own + tile, rows, pitch, pitch},
                       .panels = own + 2 * tile});
      const int64_t begin = task % parts * rows;
      if (call.gradients) {
        head.Differentiate();
      } else {
        head.Attend(begin, std::min(begin + rows, queries));
      }
      return absl::OkStatus();
    });
  };
  return Thunk{run, pool.WorkersFor(tasks) * room * int64_t{sizeof(float)}};
}

}  // namespace tarry::runtime::cpu
