// A task computes one block of the result, a slab of the inner dimension at a
// time. The slab of the right operand stays in L2 while the rows of the left
// pass by, and meanwhile the next slab is prefetched.

#include "runtime/cpu/library/blocked_matmul.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "runtime/cpu/library/blocking.h"
#include "runtime/cpu/library/epilogue.h"
#include "runtime/cpu/library/few_rows.h"
#include "runtime/cpu/library/floats.h"
#include "runtime/cpu/library/panels.h"
#include "runtime/cpu/library/vectors.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// About this much of the left operand is converted or prefetched together.
constexpr int64_t kChunkElements = 4 * kTileRows * kSlabDepth;
// A taller block gains less from prefetching than it loses in cache.
constexpr int64_t kMostPrefetchingRows = 256;
// A larger left operand probably comes from memory, and is prefetched.
constexpr int64_t kMostCachedElements = 1 << 21;
// Three cache lines of each column.
constexpr int64_t kTransposedChunkRows = 8 * kTileRows;

// Copies a matrix into a row-major one, and converts its elements.
template <typename From, typename To>
void Convert(const Strided<From> from, const Strided<To> to) {
  WithVectors([=]<int kLanes> [[gnu::always_inline]] () {
    const int64_t whole =
        from.column_stride == 1 ? to.columns / kLanes * kLanes : 0;
    const int64_t step = from.column_stride == 1 ? kLanes : 1;
    for (int64_t i = 0; i < to.rows; ++i) {
      const From* source = &from.at(i, 0);
      To* target = &to.at(i, 0);
      for (int64_t j = 0; j < whole; j += kLanes)
        Store(Load<kLanes>(source + j), target + j);
      for (int64_t j = whole; j < to.columns; j += step) {
        const int64_t count = std::min(step, to.columns - j);
        StoreFirst(LoadFirst<kLanes>(source + j * from.column_stride, count),
                   target + j, count);
      }
    }
  });
}

// Lays a column-major matrix out as strips of `kTileRows` rows, each of them
// column-major and dense, so that it takes little of L1. Two floats after each
// strip are overwritten.
template <typename T>
void PackStrips(const Strided<T> x, int64_t strip_floats, float* to) {
  WithVectors([=]<int> [[gnu::always_inline]] () {
    constexpr int64_t kColumns = 8;
    for (int64_t left = 0; left < x.columns; left += kColumns) {
      const int64_t right = std::min(left + kColumns, x.columns);
      float* strip = to;
      for (int64_t i = 0; i < x.rows; i += kTileRows, strip += strip_floats) {
        for (int64_t j = left; j < right; ++j) {
          Store(LoadFirst<8>(x.data + j * x.column_stride + i, x.rows - i),
                strip + j * kTileRows);
        }
      }
    }
  });
}

// `T` is the type of the operands.
template <typename T>
class BlockedMatmul {
 public:
  BlockedMatmul(ThreadPool& pool, const Matmul& call)
      : pool_(pool),
        lhs_(call.lhs),
        rhs_(call.rhs),
        result_(call.result),
        epilogue_(call.epilogue),
        packed_(call.packed),
        narrows_(call.result.dtype() != proto::F32),
        blocking_(call, pool.threads()) {
    const int64_t slab =
        std::min(blocking_.slab_depth, blocking_.depth.longest());
    const int64_t width = blocking_.columns.longest();
    if (!packed_ && !blocking_.has_few_rows)
      panel_floats_ = Panels::DenseSize(slab, width);
    chunk_rows_ = blocking_.has_few_rows ? lhs_.rows
                  : lhs_.transposed      ? kTransposedChunkRows
                                    : RoundUp(kChunkElements / slab, kTileRows);
    if (lhs_.transposed || !std::is_same_v<T, float>)
      chunk_floats_ = Panels::DenseSize(slab + 1, chunk_rows_);
    room_floats_ =
        panel_floats_ + chunk_floats_ +
        (narrows_ ? Panels::DenseSize(blocking_.rows.longest(), width) : 0);
    if (blocking_.depth.parts > 1) {
      partial_floats_ = Panels::DenseSize(
          blocking_.depth.parts * result_.batch * result_.rows,
          result_.columns);
    }
  }

  int64_t workspace_bytes() const {
    return (partial_floats_ +
            pool_.WorkersFor(blocking_.tasks()) * room_floats_) *
           int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    auto* partials = reinterpret_cast<float*>(workspace);
    RETURN_IF_ERROR(pool_.ForEachWithWorker(
        blocking_.tasks(), [&](int worker, int64_t task) {
          Run(pointers, task, partials,
              partials + partial_floats_ + worker * room_floats_);
          return absl::OkStatus();
        }));
    if (blocking_.depth.parts > 1) SumParts(pointers, partials);
    return absl::OkStatus();
  }

 private:
  // A task's matrix of the batch, its part of the depth, and its ranges.
  struct Block {
    int64_t matrix, part;
    int64_t top, bottom, left, right, begin, end;
  };

  Block BlockOf(int64_t task) const {
    const auto& [few, batch, rows, columns, depth, slab] = blocking_;
    const int64_t i = task % rows.parts, j = task / rows.parts % columns.parts;
    const int64_t copy = task / rows.parts / columns.parts;
    const int64_t part = copy % depth.parts;
    return {copy / depth.parts, part,
            rows.Start(i),      rows.Start(i + 1),
            columns.Start(j),   columns.Start(j + 1),
            depth.Start(part),  depth.Start(part + 1)};
  }

  Division SlabsOf(const Block& block) const {
    return Division{block.end - block.begin, kPanelColumns}.AtMost(
        blocking_.slab_depth);
  }

  // The part of `block` within one slab.
  Block SlabOf(Block block, int64_t slab) const {
    const Division slabs = SlabsOf(block);
    block.end = block.begin + slabs.Start(slab + 1);
    block.begin += slabs.Start(slab);
    return block;
  }

  Strided<T> Lhs(Pointers pointers, const Block& block) const {
    return Strided<T>::Of(lhs_, pointers[0], block.matrix)
        .Rows(block.top, block.bottom)
        .Columns(block.begin, block.end);
  }
  Strided<T> Rhs(Pointers pointers, const Block& block) const {
    return Strided<T>::Of(rhs_, pointers[1], block.matrix)
        .Rows(block.begin, block.end)
        .Columns(block.left, block.right);
  }
  Panels PackedRhs(Pointers pointers, const Block& block) const {
    return Panels::Dense(Floats::Of(rhs_, pointers[1], block.matrix).data,
                         rhs_.rows, rhs_.columns)
        .Rows(block.begin, block.end)
        .Columns(block.left, block.right);
  }
  template <typename Element>
  Strided<Element> Result(Pointers pointers, const Block& block) const {
    return Strided<Element>::Of(result_, pointers.back(), block.matrix)
        .Rows(block.top, block.bottom)
        .Columns(block.left, block.right);
  }
  Floats Partial(float* partials, int64_t matrix, int64_t part) const {
    const int64_t m = result_.rows, n = result_.columns;
    return {partials + (matrix * blocking_.depth.parts + part) * m * n, m, n,
            n};
  }

  void Run(Pointers pointers, int64_t task, float* partials,
           float* room) const {
    const Block block = BlockOf(task);
    const bool is_partial = blocking_.depth.parts > 1;
    Floats sums = {room + panel_floats_ + chunk_floats_,
                   block.bottom - block.top, block.right - block.left,
                   block.right - block.left};
    if (is_partial) {
      sums = Partial(partials, block.matrix, block.part)
                 .Rows(block.top, block.bottom)
                 .Columns(block.left, block.right);
    } else if (!narrows_) {
      sums = Result<float>(pointers, block);
    }
    const int64_t slabs = SlabsOf(block).parts;
    for (int64_t i = 0; i < slabs; ++i) {
      const Block slab = SlabOf(block, i);
      BlockOptions options = {.adds = i > 0};
      if (i + 1 == slabs && !is_partial) {
        options.epilogue = Epilogue::Of(epilogue_, pointers, result_.leading)
                               .At(block.top, block.left);
      }
      if (blocking_.has_few_rows) {
        MultiplyFewRows(AsRows(Lhs(pointers, slab), room), Rhs(pointers, slab),
                        sums, options.adds);
        options.epilogue.Apply(sums);
        continue;
      }
      // A thread mostly goes on to the next task.
      if (sums.rows <= kMostPrefetchingRows &&
          (i + 1 < slabs || task + 1 < blocking_.tasks())) {
        const Block next =
            i + 1 < slabs ? SlabOf(block, i + 1) : SlabOf(BlockOf(task + 1), 0);
        options.upcoming = packed_ ? Upcoming::Of(PackedRhs(pointers, next))
                                   : Upcoming::Of(Rhs(pointers, next));
      }
      MultiplySlab(
          Lhs(pointers, slab),
          packed_ ? PackedRhs(pointers, slab) : Pack(Rhs(pointers, slab), room),
          sums, options, room + panel_floats_);
    }
    if (narrows_ && !is_partial)
      Convert(sums, Result<Bfloat16>(pointers, block));
  }

  // `lhs` as a row-major matrix of floats, copied to `room` if it is not one.
  static Floats AsRows(const Strided<T>& lhs, float* room) {
    if constexpr (std::is_same_v<T, float>) {
      if (lhs.column_stride == 1) return lhs;
    }
    const Floats copy = {room, lhs.rows, lhs.columns, lhs.columns};
    Convert(lhs, copy);
    return copy;
  }

  void MultiplySlab(const Strided<T>& lhs, const Panels& rhs,
                    const Floats& sums, const BlockOptions& options,
                    float* room) const {
    const bool prefetches_lhs =
        lhs_.transposed || lhs_.rows * lhs_.columns > kMostCachedElements;
    const Division chunks = Division{lhs.rows, kTileRows}.AtMost(chunk_rows_);
    for (int64_t i = 0; i < chunks.parts; ++i) {
      const int64_t top = chunks.Start(i), bottom = chunks.Start(i + 1);
      const Upcoming next =
          prefetches_lhs ? Upcoming::Of(lhs.Rows(bottom, chunks.Start(i + 2)))
                         : Upcoming{};
      // Multiplies one of the chunk's `pieces`, which starts at row `first`.
      const auto multiply = [&](const Floats& rows, int64_t first,
                                int64_t piece, int64_t pieces) {
        MultiplyPanels(rows, rhs, sums.Rows(first, first + rows.rows),
                       {.adds = options.adds,
                        .epilogue = options.epilogue.At(first, 0),
                        .upcoming = options.upcoming.Share(
                            i * pieces + piece, chunks.parts * pieces),
                        .upcoming_lhs = next.Share(piece, pieces)});
      };
      if (!lhs_.transposed) {
        multiply(AsRows(lhs.Rows(top, bottom), room), top, 0, 1);
        continue;
      }
      const int64_t strips = CeilDiv(bottom - top, kTileRows);
      const int64_t strip_floats = (lhs.columns + 1) * kTileRows;
      PackStrips(lhs.Rows(top, bottom), strip_floats, room);
      for (int64_t j = 0; j < strips; ++j) {
        const int64_t first = top + j * kTileRows;
        multiply({room + j * strip_floats, std::min(kTileRows, bottom - first),
                  lhs.columns, 1, kTileRows},
                 first, j, strips);
      }
    }
  }

  void SumParts(Pointers pointers, float* partials) const {
    for (int64_t matrix = 0; matrix < result_.batch; ++matrix) {
      const Floats total = Partial(partials, matrix, 0);
      for (int64_t part = 1; part < blocking_.depth.parts; ++part) {
        Epilogue{.addend = Partial(partials, matrix, part).data,
                 .addend_stride = total.row_stride}
            .Apply(total);
      }
      Epilogue::Of(epilogue_, pointers, result_.leading).Apply(total);
      if (narrows_) {
        Convert(total, Strided<Bfloat16>::Of(result_, pointers.back(), matrix));
      } else {
        Convert(total, Floats::Of(result_, pointers.back(), matrix));
      }
    }
  }

  ThreadPool& pool_;
  Matrix lhs_, rhs_, result_;
  EpilogueOperands epilogue_;
  bool packed_, narrows_;
  Blocking blocking_;
  int64_t chunk_rows_;
  // The workspace holds the partial results, and then each worker's room: its
  // panels, its chunk of the left operand, and the sums of a narrower result.
  int64_t partial_floats_ = 0, room_floats_ = 0;
  int64_t panel_floats_ = 0, chunk_floats_ = 0;
};

template <typename T>
Thunk Prepare(ThreadPool& pool, const Matmul& call) {
  const BlockedMatmul<T> matmul(pool, call);
  return {matmul, matmul.workspace_bytes()};
}

}  // namespace

Thunk PrepareBlocked(ThreadPool& pool, const Matmul& call) {
  return call.dtype() == proto::F32 ? Prepare<float>(pool, call)
                                    : Prepare<Bfloat16>(pool, call);
}

}  // namespace tarry::runtime::cpu
