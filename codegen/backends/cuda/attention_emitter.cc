#include "codegen/backends/cuda/attention_emitter.h"

#include <array>
#include <limits>
#include <numbers>

#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class AttentionEmitter : public AttentionBlock {
 public:
  AttentionEmitter(mlir::ImplicitLocOpBuilder& builder,
                   const AttentionKernel& kernel)
      : AttentionBlock(builder, kernel),
        // Scores are scaled by log2(e) for `ex2`, unless a bias could overflow.
        unit_(kernel.has_bias ? 1 : std::numbers::log2e) {}

  void Emit(const std::string& name) {
    Begin(name);
    scale_ = Load(kAttentionScale, proto::F32);
    kept_share_ = Float(1);
    if (kernel_.has_dropout) {
      seed_ = Load(kernel_.seeds(), proto::I64);
      const Value rate = Load(kernel_.rate(), proto::F32);
      threshold_ = Make<arith::FPToSIOp>(
          b_.getI32Type(),
          Make<mlir::math::CeilOp>(Times(rate, Float(kDropoutDraws))));
      kept_share_ = Minus(Float(1), rate);
    }
    if (IsGradient(kernel_.kind)) {
      EmitGradient();
    } else {
      EmitOutput();
    }
    b_.create<mlir::LLVM::ReturnOp>(mlir::ValueRange());
  }

 private:
  Value Is(Value x, double value) {
    return Make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, x, Float(value));
  }
  Value Plus(Value a, Value b) { return Make<arith::AddFOp>(a, b); }
  Value Minus(Value a, Value b) { return Make<arith::SubFOp>(a, b); }
  Value Times(Value a, Value b) { return Make<arith::MulFOp>(a, b); }
  Value Over(Value a, Value b) { return Make<arith::DivFOp>(a, b); }
  // The maximum, ignoring NaN. A NaN score still reaches the output through its
  // own weight.
  Value Larger(Value a, Value b) { return Make<arith::MaxNumFOp>(a, b); }
  Value Exp(Value x) {
    return Transcendental(ScalarFunction::kExp,
                          Times(x, Float(std::numbers::log2e / unit_)));
  }

  // Gives `update` each element's row, column and value.
  void Update(Sums& sums,
              llvm::function_ref<Value(int64_t, int64_t, Value)> update) {
    for (int64_t column = 0; column < sums.held_columns(); ++column) {
      for (int64_t row = 0; row < sums.held_rows(); ++row) {
        sums.at(row, column) = update(row, column, sums.at(row, column));
      }
    }
  }

  void UpdateIf(Value condition, Sums& sums,
                llvm::function_ref<Value(int64_t, int64_t, Value)> update) {
    sums.values = If(condition, sums.values, [&] {
      Sums updated = sums;
      Update(updated, update);
      return updated.values;
    });
  }

  void Scale(Sums& sums, Value factor) {
    Update(sums, [&](int64_t, int64_t, Value x) { return Times(x, factor); });
  }

  // The scores, multiplied by `unit_`, and minus infinity where masked.
  Sums Scores(const Columns& columns) {
    const Value first = columns.first;
    // Every kernel must get the same bits: beside a huge bias, a score's last
    // bit may decide between two floats that lie far apart.
    Sums scores = Products(OwnedByWarp(0), kernel_.warp_rows, columns.tiles[0],
                           kernel_.columns, /*swapped=*/owns_keys_);
    const auto pair_at = [&](int64_t row, int64_t column) {
      const Value own = Row(row), other = Add(first, ColumnOf(column));
      return owns_keys_ ? std::pair(other, own) : std::pair(own, other);
    };
    Scale(scores, Times(scale_, Float(unit_)));
    if (kernel_.has_bias) {
      UpdateIf(
          columns.is_biased, scores, [&](int64_t row, int64_t column, Value x) {
            const auto [query, key] = pair_at(row, column);
            return Plus(x, Load(kernel_.bias(), format_.dtype, query, key));
          });
    }

    const Value end = Add(first, I32(kernel_.columns));
    Value is_cut = Less(column_count(), end);
    if (kernel_.causal) {
      const Value meets_diagonal =
          owns_keys_ ? Less(first, Add(first_row(), I32(kernel_.rows())))
                     : Less(first_row(), end);
      is_cut = Make<arith::OrIOp>(is_cut, meets_diagonal);
    }
    UpdateIf(is_cut, scores, [&](int64_t row, int64_t column, Value x) {
      const auto [query, key] = pair_at(row, column);
      Value seen = Less(owns_keys_ ? query : key, column_count());
      if (kernel_.causal) {
        seen = Make<arith::AndIOp>(seen, Less(key, Add(query, I32(1))));
      }
      return Select(seen, x, Float(-kInfinity));
    });
    return scores;
  }

  // The words of Philox for the 16 by 16 weights at `row` and `column` of the
  // whole matrix. Word `2 * e + h` is for the `e`th of this thread's two
  // neighbouring columns and the `h`th eight queries; its halves are for the
  // two eights of keys.
  std::array<Value, 4> DrawsAt(Value row, Value column) {
    const auto over = [&](Value x, int64_t divisor) {
      return Make<arith::DivUIOp>(x, I32(divisor));
    };
    const auto call = [&](Value queries, Value query, Value keys, Value key) {
      return Philox(seed_, Widen(Add(over(queries, 2), query)),
                    Widen(Add(over(keys, 4), over(key, 2))));
    };
    if (!owns_keys_) return call(row, RowOf(0), column, ColumnOf(0));
    // A call serves two neighbouring keys, which here are two threads' rows.
    // Both need the calls for two queries, so each makes one and they trade.
    const Value is_odd = HasBits(RowOf(0), 1);
    const std::array<Value, 4> made =
        call(column, Add(ColumnOf(0), Narrow(is_odd)), row, RowOf(0));
    std::array<Value, 4> words;
    for (const int h : {0, 1}) {
      const Value got = Exchange(Select(is_odd, made[h], made[2 + h]), 4);
      words[h] = Select(is_odd, got, made[h]);
      words[2 + h] = Select(is_odd, made[2 + h], got);
    }
    return words;
  }

  // Replaces each weight that dropout drops with what `dropped` makes of it.
  void Drop(Sums& weights, Value first,
            llvm::function_ref<Value(Value)> dropped) {
    for (int64_t column = 0; column < weights.columns; column += 16) {
      for (int64_t row = 0; row < weights.rows; row += 16) {
        const std::array<Value, 4> words =
            DrawsAt(Add(first_warp_row(), I32(row)), Add(first, I32(column)));
        for (int64_t i = 0; i < 8; ++i) {
          const int64_t neighbour = i % 2, down = i / 2 % 2, across = i / 4;
          const Value word =
              words[2 * neighbour + (owns_keys_ ? across : down)];
          const Value draw = (owns_keys_ ? down : across) == 0
                                 ? Make<arith::AndIOp>(word, I32(0xffff))
                                 : Make<arith::ShRUIOp>(word, I32(16));
          Value& x =
              weights.at(row / 8 + down, column / 4 + 2 * across + neighbour);
          x = Select(Less(draw, threshold_), dropped(x), x);
        }
      }
    }
  }

  // Online softmax: each row keeps a running maximum, and sums relative to it.
  void EmitOutput() {
    Sums output = Zeros(kernel_.warp_rows, format_.depth);
    const int64_t rows = output.held_rows();
    Values largest(rows, Float(-kInfinity)), totals(rows, Float(0));
    const auto step = [&](const Columns& columns) {
      Sums weights = Scores(columns);
      Values offsets, shrinks;
      for (int64_t row = 0; row < rows; ++row) {
        Value most = largest[row];
        for (int64_t i = 0; i < weights.held_columns(); ++i) {
          most = Larger(most, weights.at(row, i));
        }
        most = AcrossRow(most, [&](Value a, Value b) { return Larger(a, b); });
        offsets.push_back(Select(Is(most, -kInfinity), Float(0), most));
        shrinks.push_back(Exp(Minus(largest[row], offsets[row])));
        totals[row] = Times(totals[row], shrinks[row]);
        largest[row] = most;
      }
      Update(weights, [&](int64_t row, int64_t, Value x) {
        x = Exp(Minus(x, offsets[row]));
        totals[row] = Plus(totals[row], x);
        return x;
      });
      Update(output, [&](int64_t row, int64_t, Value x) {
        return Times(x, shrinks[row]);
      });
      if (kernel_.has_dropout) {
        Drop(weights, columns.first, [&](Value) { return Float(0); });
      }
      AddProduct(weights, columns.tiles[1], output);
    };
    Stream({&largest, &totals, &output.values}, step);

    Values inverses;
    for (int64_t row = 0; row < rows; ++row) {
      const Value total =
          AcrossRow(totals[row], [&](Value a, Value b) { return Plus(a, b); });
      const Value is_fully_masked = Is(total, 0);
      inverses.push_back(Select(is_fully_masked, Float(0),
                                Over(Float(1), Times(total, kept_share_))));
      const Value most = Select(is_fully_masked, Float(kInfinity),
                                Times(largest[row], Float(1 / unit_)));
      const Value logarithm =
          Select(is_fully_masked, Float(0),
                 Times(Transcendental(ScalarFunction::kLog, total),
                       Float(std::numbers::ln2)));
      WriteLogsumexp(Row(row), kernel_.has_bias
                                   ? Values{most, logarithm}
                                   : Values{Plus(most, logarithm)});
    }
    Update(output, [&](int64_t row, int64_t, Value x) {
      return Times(x, inverses[row]);
    });
    WriteResults(output);
  }

  // A weight that dropout drops is negated, which keeps both it and that fact
  // in one register. The results are divided by `kept_share_` only at the end.
  void EmitGradient() {
    llvm::SmallVector<Sums> results(
        kernel_.results(), Zeros(kernel_.warp_rows, kernel_.warp_depth()));
    // Loads a value per query: per held row, or held column if keys are owned.
    const auto of_queries = [&](Value first,
                                llvm::function_ref<Value(Value)> load) {
      Values values;
      const int64_t count =
          owns_keys_ ? kernel_.columns / 4 : kernel_.warp_rows / 8;
      for (int64_t i = 0; i < count; ++i) {
        values.push_back(load(owns_keys_ ? Add(first, ColumnOf(i)) : Row(i)));
      }
      return values;
    };
    // With a bias, `offsets` are the rows' largest scores, and `logarithms` the
    // other terms of their logsumexps.
    Values offsets, logarithms, deltas;
    const auto load_logsumexps = [&](Value first) {
      offsets = of_queries(first, [&](Value query) {
        return Load(kAttentionLogsumexp, proto::F32, query);
      });
      if (!kernel_.has_bias) return;
      logarithms =
          of_queries(first, [&](Value query) { return LoadSecondTerm(query); });
    };
    const auto load_deltas = [&](Value first) {
      deltas = of_queries(first, [&](Value query) {
        return Times(Load(kAttentionDelta, proto::F32, query), kept_share_);
      });
    };
    const auto if_dropped = [&](Value weight, Value yes, Value no) {
      if (!kernel_.has_dropout) return no;
      return Select(
          Make<arith::CmpFOp>(arith::CmpFPredicate::OLT, weight, Float(0)), yes,
          no);
    };
    if (!owns_keys_) {
      load_logsumexps(nullptr);
      load_deltas(nullptr);
    }
    const auto step = [&](const Columns& columns) {
      if (owns_keys_) load_logsumexps(columns.first);
      Sums weights = Scores(columns);
      Update(weights, [&](int64_t row, int64_t column, Value x) {
        const int64_t query = owns_keys_ ? column : row;
        x = Minus(x, Times(offsets[query], Float(unit_)));
        return Exp(kernel_.has_bias ? Minus(x, logarithms[query]) : x);
      });
      if (kernel_.has_dropout) {
        Drop(weights, columns.first,
             [&](Value x) { return Make<arith::NegFOp>(x); });
      }
      if (owns_keys_) {
        Sums kept = weights;
        Update(kept, [&](int64_t, int64_t, Value x) {
          return if_dropped(x, Float(0), x);
        });
        AddProduct(kept, WarpDepthOf(columns.tiles[1]), results[1]);
        load_deltas(columns.first);
      }
      Sums score_gradients = Products(OwnedByWarp(1), kernel_.warp_rows,
                                      columns.tiles[1], kernel_.columns);
      Update(score_gradients, [&](int64_t row, int64_t column, Value x) {
        const Value weight = weights.at(row, column);
        const Value delta = deltas[owns_keys_ ? column : row];
        return Times(weight, if_dropped(weight, delta, Minus(x, delta)));
      });
      AddProduct(score_gradients, WarpDepthOf(columns.tiles[0]), results[0]);
    };
    Stream(
        llvm::map_to_vector(results, [](Sums& sums) { return &sums.values; }),
        step);
    Scale(results[0], Over(scale_, kept_share_));
    if (owns_keys_) Scale(results[1], Over(Float(1), kept_share_));
    WriteResults(results);
  }

  const double unit_;
  Value scale_;
  Value seed_, threshold_;  // A draw below the threshold drops its weight.
  Value kept_share_;        // One minus the rate of dropout.
};

}  // namespace

void EmitAttention(mlir::ImplicitLocOpBuilder& builder, const std::string& name,
                   const AttentionKernel& kernel) {
  AttentionEmitter(builder, kernel).Emit(name);
}

}  // namespace tarry
