#include "codegen/backends/cuda/attention_emitter.h"

#include <array>
#include <limits>
#include <numbers>

#include "codegen/backends/cuda/ptx.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class AttentionEmitter : public TileBuilder {
 public:
  AttentionEmitter(mlir::ImplicitLocOpBuilder& builder,
                   const AttentionKernel& kernel)
      : TileBuilder(builder, kernel.format, kernel.threads()),
        kernel_(kernel),
        owns_keys_(kernel.kind == AttentionKind::kKey),
        // Scores are scaled by log2(e) for `ex2`, unless a bias could overflow.
        unit_(kernel.has_bias ? 1 : std::numbers::log2e) {}

  void Emit(const std::string& name) {
    const int64_t buffers = kernel_.operands() + kernel_.results();
    const mlir::ValueRange words =
        StartKernel(b_, name, buffers + 3 + 4 * kernel_.operands(),
                    static_cast<int32_t>(kernel_.threads()))
            .getArguments();
    Start();
    addresses_ = words.take_front(buffers);
    strides_ = words.drop_front(buffers + 3);
    heads_ = Narrow(words[buffers]);
    queries_ = Narrow(words[buffers + 1]);
    keys_ = Narrow(words[buffers + 2]);
    FindRows();
    scale_ = LoadElement(addresses_[kAttentionScale], proto::F32);
    for (int64_t i = 0; i < kernel_.owned_tiles(); ++i) {
      Fetch(Input(Pair(owns_keys_)[i]), first_row_, kernel_.rows(), Owned(i));
    }
    if (IsGradient(kernel_.kind)) {
      EmitGradient();
    } else {
      EmitOutput();
    }
    b_.create<mlir::LLVM::ReturnOp>(mlir::ValueRange());
  }

 private:
  using Tiles = std::array<Value, 2>;
  using Step = llvm::function_ref<void(Value column, Tiles tiles)>;

  static std::array<AttentionOperand, 2> Pair(bool of_keys) {
    if (of_keys) return {kAttentionKey, kAttentionValue};
    return {kAttentionQuery, kAttentionGradient};
  }

  Value Is(Value x, double value) {
    return Make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, x, Float(value));
  }
  Value Plus(Value a, Value b) { return Make<arith::AddFOp>(a, b); }
  Value Minus(Value a, Value b) { return Make<arith::SubFOp>(a, b); }
  Value Times(Value a, Value b) { return Make<arith::MulFOp>(a, b); }
  // The maximum, ignoring NaN. A NaN score still reaches the output through its
  // own weight.
  Value Larger(Value a, Value b) { return Make<arith::MaxNumFOp>(a, b); }
  Value Exp(Value x) {
    return Transcendental(ScalarFunction::kExp,
                          Times(x, Float(std::numbers::log2e / unit_)));
  }

  Value row_count() const { return owns_keys_ ? keys_ : queries_; }
  Value column_count() const { return owns_keys_ ? queries_ : keys_; }

  // Under a causal mask, the blocks with the most columns start first.
  void FindRows() {
    const Value block = Make<mlir::NVVM::BlockIdXOp>(b_.getI32Type());
    const Value tiles = CeilDivide(row_count(), kernel_.rows());
    const Value matrix = Make<arith::DivUIOp>(block, tiles);
    Value tile = Make<arith::RemUIOp>(block, tiles);
    if (!owns_keys_) tile = Make<arith::SubIOp>(Add(tiles, I32(-1)), tile);
    batch_ = Widen(Make<arith::DivUIOp>(matrix, heads_));
    head_ = Widen(Make<arith::RemUIOp>(matrix, heads_));
    first_row_ = Mul(tile, I32(kernel_.rows()));
    warp_row_ =
        Mul(Make<arith::DivUIOp>(thread_, I32(kWarp)), I32(kernel_.warp_rows));
  }

  // The row in the whole matrix of this thread's `held` row.
  Value Row(int64_t held) {
    return Add(Add(first_row_, warp_row_), RowOf(held));
  }

  Value Owned(int64_t i) { return I32(i * kernel_.rows() * format_.pitch()); }
  Value OwnedByWarp(int64_t i) {
    return Add(Owned(i), Mul(warp_row_, I32(format_.pitch())));
  }

  // `position` has a value for each dimension, or null for 0.
  Value Address(int64_t operand, const Values& position) {
    Value address = addresses_[operand];
    for (auto [dim, index] : llvm::enumerate(position)) {
      if (!index) continue;
      address = Add(address, Mul(index, strides_[4 * operand + dim]));
    }
    return address;
  }

  Rows Input(AttentionOperand operand) {
    const bool is_keyed =
        operand == kAttentionKey || operand == kAttentionValue;
    return {Address(operand, {batch_, nullptr, head_}),
            strides_[4 * operand + 1], is_keyed ? keys_ : queries_};
  }

  Value Clamped(Value index, Value count) {
    return Widen(Min(index, Add(count, I32(-1))));
  }

  // Loads a per-query f32. `term` picks one of a logsumexp's two; null is 0.
  Value OfQuery(AttentionOperand operand, Value query, Value term) {
    return LoadElement(
        Address(operand, {batch_, head_, Clamped(query, queries_), term}),
        proto::F32);
  }

  // Runs `step` on each pair of tiles that the block's rows can see. It may
  // replace the values in `state`, which are carried from one to the next.
  void Stream(llvm::ArrayRef<Values*> state, Step step) {
    const int64_t tile_bytes = kernel_.columns * format_.pitch();
    Value begin = I32(0), end = column_count();
    if (kernel_.causal && owns_keys_) begin = first_row_;
    if (kernel_.causal && !owns_keys_) {
      end = Min(end, Add(first_row_, I32(kernel_.rows())));
    }
    const auto tiles_at = [&](Value offset) -> Tiles {
      const Value first = Add(Owned(kernel_.owned_tiles()), offset);
      return {first, Add(first, I32(tile_bytes))};
    };
    const auto fetch = [&](Value column, Value offset) {
      for (auto [operand, tile] :
           llvm::zip(Pair(!owns_keys_), tiles_at(offset))) {
        Fetch(Input(operand), column, kernel_.columns, tile);
      }
    };
    fetch(begin, I32(0));
    Values buffer = {I32(0)};
    llvm::SmallVector<Values*> lists(state);
    lists.push_back(&buffer);
    const auto pack = [&] {
      Values all;
      for (const Values* list : lists) all.append(*list);
      return all;
    };
    const auto unpack = [&](mlir::ValueRange all) {
      auto next = all.begin();
      for (Values* list : lists) {
        for (Value& value : *list) value = *next++;
      }
    };
    const auto iteration = [&](Value column, const Values& carried) {
      unpack(carried);
      // Also a barrier: all threads have finished with the other pair.
      AwaitFetches();
      const Value next = Add(column, I32(kernel_.columns));
      const Tiles tiles = tiles_at(buffer[0]);
      buffer[0] = Make<arith::SubIOp>(I32(2 * tile_bytes), buffer[0]);
      When(Less(next, end), [&] { fetch(next, buffer[0]); });
      step(column, tiles);
      return pack();
    };
    unpack(For(begin, end, kernel_.columns, pack(), iteration));
    AwaitFetches();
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

  // The scores, multiplied by `unit_`, and minus infinity where masked.
  Sums Scores(Value first, Value tile) {
    // Every kernel must get the same bits: beside a huge bias, a score's last
    // bit may decide between two floats that lie far apart.
    Sums scores = Products(OwnedByWarp(0), kernel_.warp_rows, tile,
                           kernel_.columns, /*swapped=*/owns_keys_);
    const auto pair_at = [&](int64_t row, int64_t column) {
      const Value own = Row(row), other = Add(first, ColumnOf(column));
      return owns_keys_ ? std::pair(other, own) : std::pair(own, other);
    };
    const Value factor = Times(scale_, Float(unit_));
    Update(scores, [&](int64_t row, int64_t column, Value x) {
      if (!kernel_.has_bias) return Times(x, factor);
      const auto [query, key] = pair_at(row, column);
      const Value address = Address(
          BiasPosition(kernel_.kind),
          {batch_, head_, Clamped(query, queries_), Clamped(key, keys_)});
      return Plus(Times(x, factor), LoadElement(address, format_.dtype));
    });

    const Value end = Add(first, I32(kernel_.columns));
    Value is_cut = Less(column_count(), end);
    if (kernel_.causal) {
      const Value meets_diagonal =
          owns_keys_ ? Less(first, Add(first_row_, I32(kernel_.rows())))
                     : Less(first_row_, end);
      is_cut = Make<arith::OrIOp>(is_cut, meets_diagonal);
    }
    scores.values = If(is_cut, scores.values, [&] {
      Sums masked = scores;
      Update(masked, [&](int64_t row, int64_t column, Value x) {
        const auto [query, key] = pair_at(row, column);
        Value seen = Less(owns_keys_ ? query : key, column_count());
        if (kernel_.causal) {
          seen = Make<arith::AndIOp>(seen, Less(key, Add(query, I32(1))));
        }
        return Select(seen, x, Float(-kInfinity));
      });
      return masked.values;
    });
    return scores;
  }

  // Stages results in the owned tiles, to write memory 16 bytes at a time.
  void WriteResults(llvm::ArrayRef<Sums> results) {
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      StoreTile(results[i], OwnedByWarp(i));
    }
    Barrier();
    const Value bytes = Int(format_.row_bytes());
    const Value stride = Mul(Widen(heads_), bytes);
    const Value offset =
        Add(Mul(Mul(batch_, Widen(row_count())), stride), Mul(head_, bytes));
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      const Value address = Add(addresses_[kernel_.operands() + i], offset);
      Flush(Owned(i), kernel_.rows(), {address, stride, row_count()},
            first_row_);
    }
  }

  // Online softmax: each row keeps a running maximum, and sums relative to it.
  void EmitOutput() {
    Sums output = Zeros(kernel_.warp_rows, format_.depth);
    const int64_t rows = output.held_rows();
    Values largest(rows, Float(-kInfinity)), totals(rows, Float(0));
    const auto step = [&](Value first, Tiles tiles) {
      Sums weights = Scores(first, tiles[0]);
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
      AddProduct(weights, tiles[1], output);
    };
    Stream({&largest, &totals, &output.values}, step);

    Values inverses;
    for (int64_t row = 0; row < rows; ++row) {
      const Value total =
          AcrossRow(totals[row], [&](Value a, Value b) { return Plus(a, b); });
      const Value is_fully_masked = Is(total, 0);
      inverses.push_back(Select(is_fully_masked, Float(0),
                                Make<arith::DivFOp>(Float(1), total)));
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

  void WriteLogsumexp(Value query, const Values& terms) {
    const Value matrix = Add(Mul(batch_, Widen(heads_)), head_);
    const Value index = Add(Mul(matrix, Widen(queries_)), Widen(query));
    const Value is_first = Less(ColumnOf(0), I32(1));
    When(Make<arith::AndIOp>(is_first, Less(query, queries_)), [&] {
      Value address =
          Add(addresses_.back(), Mul(index, Int(4 * std::ssize(terms))));
      for (Value term : terms) {
        b_.create<mlir::LLVM::StoreOp>(term, Global(address));
        address = Add(address, Int(4));
      }
    });
  }

  void EmitGradient() {
    llvm::SmallVector<Sums> results(kernel_.results(),
                                    Zeros(kernel_.warp_rows, format_.depth));
    // Loads a value per query: per held row, or held column if keys are owned.
    const auto of_queries = [&](AttentionOperand operand, Value first,
                                Value term = nullptr) {
      Values values;
      const int64_t count =
          owns_keys_ ? kernel_.columns / 4 : kernel_.warp_rows / 8;
      for (int64_t i = 0; i < count; ++i) {
        values.push_back(OfQuery(
            operand, owns_keys_ ? Add(first, ColumnOf(i)) : Row(i), term));
      }
      return values;
    };
    // With a bias, `offsets` are the rows' largest scores, and `logarithms` the
    // other terms of their logsumexps.
    Values offsets, logarithms, deltas;
    const auto load_logsumexps = [&](Value first) {
      offsets = of_queries(kAttentionLogsumexp, first);
      if (!kernel_.has_bias) return;
      logarithms = of_queries(kAttentionLogsumexp, first, Int(1));
    };
    if (!owns_keys_) {
      load_logsumexps(nullptr);
      deltas = of_queries(kAttentionDelta, nullptr);
    }
    const auto step = [&](Value first, Tiles tiles) {
      if (owns_keys_) load_logsumexps(first);
      Sums weights = Scores(first, tiles[0]);
      Update(weights, [&](int64_t row, int64_t column, Value x) {
        const int64_t query = owns_keys_ ? column : row;
        x = Minus(x, Times(offsets[query], Float(unit_)));
        return Exp(kernel_.has_bias ? Minus(x, logarithms[query]) : x);
      });
      if (owns_keys_) {
        AddProduct(weights, tiles[1], results[1]);
        deltas = of_queries(kAttentionDelta, first);
      }
      Sums score_gradients = Products(OwnedByWarp(1), kernel_.warp_rows,
                                      tiles[1], kernel_.columns);
      Update(score_gradients, [&](int64_t row, int64_t column, Value x) {
        return Times(weights.at(row, column),
                     Minus(x, deltas[owns_keys_ ? column : row]));
      });
      AddProduct(score_gradients, tiles[0], results[0]);
    };
    Stream(
        llvm::map_to_vector(results, [](Sums& sums) { return &sums.values; }),
        step);
    Update(results[0],
           [&](int64_t, int64_t, Value x) { return Times(x, scale_); });
    WriteResults(results);
  }

  const AttentionKernel& kernel_;
  const bool owns_keys_;
  const double unit_;
  Values addresses_, strides_;
  Value heads_, queries_, keys_, scale_;
  Value batch_, head_, first_row_;
  Value warp_row_;  // The warp's first, within the block's.
};

}  // namespace

void EmitAttention(mlir::ImplicitLocOpBuilder& builder, const std::string& name,
                   const AttentionKernel& kernel) {
  AttentionEmitter(builder, kernel).Emit(name);
}

}  // namespace tarry
