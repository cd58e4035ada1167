#include "codegen/backends/cuda/attention_block.h"

#include "codegen/backends/cuda/ptx.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
using ::mlir::Value;

std::array<AttentionOperand, 2> Pair(bool of_keys) {
  if (of_keys) return {kAttentionKey, kAttentionValue};
  return {kAttentionQuery, kAttentionGradient};
}

}  // namespace

void AttentionBlock::Begin(const std::string& name) {
  constexpr int64_t kSizes = AttentionKernel::kSizeCount;
  const int64_t buffers = kernel_.operands() + kernel_.results();
  const mlir::ValueRange words =
      StartKernel(b_, name, buffers + kSizes + 4 * kernel_.operands(),
                  static_cast<int32_t>(kernel_.threads()))
          .getArguments();
  Start();
  addresses_ = words.take_front(buffers);
  strides_ = words.drop_front(buffers + kSizes);
  FindRows(words.slice(buffers, kSizes));
  for (int64_t i = 0; i < kernel_.owned_tiles(); ++i) {
    Fetch(Input(Pair(owns_keys_)[i]), first_row_, kernel_.rows(), Owned(i));
  }
}

// Under a causal mask, the blocks with the most columns start first.
void AttentionBlock::FindRows(mlir::ValueRange sizes) {
  const auto size = [&](AttentionKernel::Size which) {
    return Narrow(sizes[which]);
  };
  heads_ = size(AttentionKernel::kHeads);
  queries_ = size(AttentionKernel::kQueries);
  keys_ = size(AttentionKernel::kKeys);
  Value position = Make<mlir::NVVM::BlockIdXOp>(b_.getI32Type());
  const auto take_digit = [&](Value base) {
    const Value digit = Make<arith::RemUIOp>(position, base);
    position = Make<arith::DivUIOp>(position, base);
    return digit;
  };
  const Value tiles = CeilDivide(row_count(), kernel_.rows());
  Value tile = take_digit(tiles);
  if (!owns_keys_) tile = Make<arith::SubIOp>(Add(tiles, I32(-1)), tile);
  first_row_ = Mul(tile, I32(kernel_.rows()));
  const Value head = take_digit(heads_);
  head_ = Widen(head);
  key_head_ = Widen(Make<arith::DivUIOp>(head, size(AttentionKernel::kGroup)));
  batch_ = result_batch_ = Widen(position);
  first_key_ = I32(0);
  end_key_ = keys_;
  if (!IsGradient(kernel_.kind) && !kernel_.causal && !kernel_.has_dropout) {
    batch_ = Widen(take_digit(size(AttentionKernel::kBatch)));
    const Value part_keys = size(AttentionKernel::kPartKeys);
    first_key_ = Mul(position, part_keys);
    end_key_ = Min(keys_, Add(first_key_, part_keys));
  }

  position = Make<arith::DivUIOp>(thread_, I32(kWarp));
  warp_in_strip_ = take_digit(I32(kernel_.warps_per_strip()));
  warp_row_ = Mul(position, I32(kernel_.warp_rows));
}

Value AttentionBlock::OwnedByWarp(int64_t i) {
  return Add(Owned(i), Mul(warp_row_, I32(format_.pitch())));
}

Value AttentionBlock::WarpDepthOf(Value tile) {
  const int64_t rest = format_.depth - kernel_.warp_depth();
  return Add(tile, Mul(warp_in_strip_, I32(rest * format_.element_bytes())));
}

Value AttentionBlock::Address(int64_t operand, const Values& position) {
  Value address = addresses_[operand];
  for (auto [dim, index] : llvm::enumerate(position)) {
    if (!index) continue;
    address = Add(address, Mul(index, strides_[4 * operand + dim]));
  }
  return address;
}

AttentionBlock::Rows AttentionBlock::Input(AttentionOperand operand) {
  const bool is_keyed = operand == kAttentionKey || operand == kAttentionValue;
  return {Address(operand, {batch_, nullptr, is_keyed ? key_head_ : head_}),
          strides_[4 * operand + 1], is_keyed ? keys_ : queries_};
}

Value AttentionBlock::Clamped(Value index, Value count) {
  return index ? Widen(Min(index, Add(count, I32(-1)))) : nullptr;
}

Value AttentionBlock::Load(int64_t operand, proto::DType dtype, Value query,
                           Value key) {
  return LoadElement(Address(operand, {batch_, head_, Clamped(query, queries_),
                                       Clamped(key, keys_)}),
                     dtype);
}

Value AttentionBlock::LoadSecondTerm(Value query) {
  return LoadElement(Address(kAttentionLogsumexp,
                             {batch_, head_, Clamped(query, queries_), Int(1)}),
                     proto::F32);
}

Value AttentionBlock::SummaryAt(Value column) {
  const auto tile_of = [&](Value index, Value count) {
    return Make<arith::DivUIOp>(Clamped(index, count), Int(BiasSummary::kTile));
  };
  Value bits = I32(0);
  for (int64_t row = 0; row < kernel_.rows(); row += BiasSummary::kTile) {
    Values position = {batch_, head_,
                       tile_of(Add(first_row_, I32(row)), row_count()),
                       tile_of(column, column_count())};
    if (owns_keys_) std::swap(position[2], position[3]);
    const Value address = Address(kernel_.bias_summary(), position);
    bits = Make<arith::OrIOp>(bits, Narrow(LoadElement(address, proto::U8)));
  }
  return bits;
}

void AttentionBlock::Stream(llvm::ArrayRef<Values*> state,
                            llvm::function_ref<void(const Columns&)> step) {
  const int64_t tile_bytes = kernel_.columns * format_.pitch();
  Value begin = first_key_, end = owns_keys_ ? queries_ : end_key_;
  if (kernel_.causal && owns_keys_) begin = first_row_;
  if (kernel_.causal && !owns_keys_) {
    end = Min(end, Add(first_row_, I32(kernel_.rows())));
  }
  const auto after = [&](Value column) {
    return Add(column, I32(kernel_.columns));
  };
  const auto tiles_at = [&](Value offset) -> std::array<Value, 2> {
    const Value first = Add(Owned(kernel_.owned_tiles()), offset);
    return {first, Add(first, I32(tile_bytes))};
  };
  const auto fetch = [&](Value column, Value offset) {
    for (auto [operand, tile] :
         llvm::zip(Pair(!owns_keys_), tiles_at(offset))) {
      Fetch(Input(operand), column, kernel_.columns, tile);
    }
  };
  // The summaries of this tile and the next. Each is loaded a step before the
  // tile is fetched, so that no fetch waits for it.
  Values summaries;
  const auto is_visible = [&](int tile) {
    return kernel_.has_bias ? HasBits(summaries[tile], BiasSummary::kVisible)
                            : Int(1, 1);
  };
  if (kernel_.has_bias) summaries = {SummaryAt(begin), SummaryAt(after(begin))};
  When(is_visible(0), [&] { fetch(begin, I32(0)); });

  Values buffer = {I32(0)};
  llvm::SmallVector<Values*> carried(state);
  carried.append({&buffer, &summaries});
  const auto pack = [](llvm::ArrayRef<Values*> lists) {
    Values all;
    for (const Values* list : lists) all.append(*list);
    return all;
  };
  const auto unpack = [](llvm::ArrayRef<Values*> lists, mlir::ValueRange all) {
    auto next = all.begin();
    for (Values* list : lists) {
      for (Value& value : *list) value = *next++;
    }
  };
  const auto iteration = [&](Value column, const Values& values) {
    unpack(carried, values);
    // Also a barrier: all threads have finished with the other pair.
    AwaitFetches();
    const Value next = after(column);
    Columns columns = {.first = column, .tiles = tiles_at(buffer[0])};
    buffer[0] = Make<arith::SubIOp>(I32(2 * tile_bytes), buffer[0]);
    When(Make<arith::AndIOp>(Less(next, end), is_visible(1)),
         [&] { fetch(next, buffer[0]); });
    const Value is_seen = is_visible(0);
    if (kernel_.has_bias) {
      columns.is_biased = HasBits(summaries[0], BiasSummary::kNonzero);
      summaries = {summaries[1], SummaryAt(after(next))};
    }
    unpack(state, If(is_seen, pack(state), [&] {
             step(columns);
             return pack(state);
           }));
    return pack(carried);
  };
  unpack(carried, For(begin, end, kernel_.columns, pack(carried), iteration));
  AwaitFetches();
}

void AttentionBlock::WriteResults(llvm::ArrayRef<Sums> results) {
  // The warps of a strip take turns, since their depths may overlap.
  for (int64_t warp = 0; warp < kernel_.warps_per_strip(); ++warp) {
    When(Make<arith::CmpIOp>(arith::CmpIPredicate::eq, warp_in_strip_,
                             I32(warp)),
         [&] {
           for (int64_t i = 0; i < std::ssize(results); ++i) {
             StoreTile(results[i], WarpDepthOf(OwnedByWarp(i)));
           }
         });
    Barrier();
  }
  const Value bytes = Int(format_.row_bytes());
  const Value stride = Mul(Widen(heads_), bytes);
  const Value offset = Add(Mul(Mul(result_batch_, Widen(row_count())), stride),
                           Mul(head_, bytes));
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const Value address = Add(addresses_[kernel_.operands() + i], offset);
    Flush(Owned(i), kernel_.rows(), {address, stride, row_count()}, first_row_);
  }
}

void AttentionBlock::WriteLogsumexp(Value query, const Values& terms) {
  const Value matrix = Add(Mul(result_batch_, Widen(heads_)), head_);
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

}  // namespace tarry
