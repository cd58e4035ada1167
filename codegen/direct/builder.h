// Compiles a graph for one device without MLIR, for a graph that may run only
// once. Data movement becomes strides, and each other primitive becomes one
// call of a size-generic kernel, in the graph's own order.

#ifndef TARRY_CODEGEN_DIRECT_BUILDER_H_
#define TARRY_CODEGEN_DIRECT_BUILDER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "codegen/direct/nest.h"
#include "codegen/program/writer.h"
#include "ir/dialect.h"
#include "runtime/format/executable.h"
#include "runtime/format/executable.pb.h"
#include "support/routines.h"

namespace tarry::direct {

using Ints = llvm::ArrayRef<int64_t>;

// A valid op of ir/ops.td. The data that it refers to must outlive the builder.
struct Primitive {
  void SetList(std::string_view attribute, Ints values) {
    (attribute == "offsets"   ? offsets
     : attribute == "strides" ? strides
                              : dims) = values;
  }

  void SetNumber(std::string_view attribute, int64_t value) {
    if (attribute == "causal") {
      causal = value != 0;
    } else {
      number = value;
    }
  }

  std::string_view name;
  proto::DType type = proto::F32;
  Ints sizes;
  std::string_view text;  // Its function, combiner, kind or message.
  int64_t number = 0;     // Its value's bits, start, dim or allow_tf32.
  bool causal = false;
  int64_t origin = 0;
  Ints dims, offsets, strides;  // `dims` also stands for `shifted_dims`.
};

// A valid `tarry.call`.
struct RoutineCall {
  struct Result {
    proto::DType type;
    Ints sizes;
  };

  std::string_view routine;
  llvm::SmallVector<Result, 3> results;
  llvm::SmallVector<std::pair<std::string_view, Ints>, 3> parameters;
  Ints aliases;
  int64_t work = 0;
  int64_t origin = 0;
};

class Builder {
 public:
  using Value = int32_t;

  explicit Builder(NestCache& nests)
      : nests_(nests),
        matmul_dtypes_(
            LibraryTypes(nests.backend().target().hardware(), kMatmul)) {}

  // Parameters must be added before scalars and ops.
  Value AddParameter(proto::DType type, Ints sizes);
  Value AddScalar(proto::DType type);
  // Returns nothing for a primitive that only the MLIR pipeline can compile.
  std::optional<Value> Add(const Primitive& op, llvm::ArrayRef<Value> operands);
  // The same for a call, which may have several results. In call.cc.
  std::optional<llvm::SmallVector<Value>> AddCall(
      const RoutineCall& call, llvm::ArrayRef<Value> operands);
  // May add a copy, so it is best called as soon as `value` exists. `donor` is
  // a parameter, or kNone.
  void AddResult(Value value, Value donor);

  const proto::Target& target() const { return nests_.backend().target(); }
  int64_t primitives() const { return primitives_; }
  // The executable lacks only its kernels.
  absl::StatusOr<proto::Executable> Finish(AddKernel add_kernel) &&;

 private:
  // Element `i` is at position `start` plus the sum of `strides[d] * i[d]`.
  struct Tensor {
    Source source = Source::kMemory;
    proto::DType type = proto::I64;
    BufferId buffer = kNone;
    int64_t start = 0;  // For a constant, its bits.
    Shape sizes, strides;
  };
  using Tensors = llvm::ArrayRef<const Tensor*>;
  using Rule = Tensor (Builder::*)(const Primitive&, Tensors);

  // A tensor whose positions are offset by `indices` at run time.
  struct Indexed {
    Tensor tensor;
    llvm::SmallVector<Tensor, 2> indices;
    llvm::SmallVector<Nest::Jump, 2> jumps;
  };

  // What an instruction's steps are annotated with.
  struct Note {
    int64_t origin = kNone;
    int64_t dot_flops = 0;
    std::string_view message;  // Of a check.
  };

  Rule RuleFor(std::string_view name) const;
  Tensor Constant(const Primitive& op, Tensors operands);
  Tensor Iota(const Primitive& op, Tensors operands);
  Tensor Map(const Primitive& op, Tensors operands);
  Tensor Check(const Primitive& op, Tensors operands);
  Tensor Reindex(const Primitive& op, Tensors operands);
  Tensor Reshape(const Primitive& op, Tensors operands);
  Tensor Slice(const Primitive& op, Tensors operands);
  Tensor UpdateSlice(const Primitive& op, Tensors operands);
  Tensor Concatenate(const Primitive& op, Tensors operands);
  Tensor Gather(const Primitive& op, Tensors operands);
  Tensor Scatter(const Primitive& op, Tensors operands);
  Tensor Reduce(const Primitive& op, Tensors operands);
  Tensor Scan(const Primitive& op, Tensors operands);
  Tensor Dot(const Primitive& op, Tensors operands);
  Tensor Attention(const Primitive& op, Tensors operands);
  Tensor Place(const Primitive& op, Tensors operands);

  static Tensor Filled(proto::DType type, Ints sizes, int64_t bits);
  // Applies a reindex whose result has `sizes`.
  static Tensor Reindexed(const Tensor& input, Ints dims, Ints sizes);
  static Indexed Sliced(const Tensor& input, const Primitive& op, Ints sizes,
                        Tensors shifts);
  static Indexed Addressed(const Tensor& input, Ints dims, Ints sizes,
                           Tensors indices);

  Tensor Allocate(proto::DType type, Ints sizes);
  bool FillsBuffer(const Tensor& tensor) const;
  // Copies into a new row-major buffer.
  Tensor Copy(const Tensor& input);
  Tensor Read(const Indexed& from);
  // `input` if it is a whole row-major buffer, or else a copy.
  Tensor Dense(const Tensor& input);
  // Writes `update` into the buffer of `to`, which starts as a copy of `base`.
  void Update(Nest nest, const Tensor& base, const Tensor& update,
              const Indexed& to, Ints inner);
  // Keeps the operands' layout, and computes a broadcast element only once.
  Tensor Elementwise(Nest nest, proto::DType type, Tensors operands);
  Tensor Matmul(const Primitive& op, Tensor lhs, Tensor rhs);
  // In attention.cc. Whether `op` is best done by one call, with no padding.
  bool CanAttend(const Primitive& op, const Tensor& query,
                 const Tensor& key) const;
  // Gives all the results of that call.
  llvm::SmallVector<Tensor, 3> Attend(const Primitive& op, Tensors operands);
  // Gives `nest` loops along the dimensions `kept` and `inner` of the tensors.
  void Launch(Nest nest, Tensors operands, const Tensor& result, Ints kept,
              Ints inner = {});

  // `dot_flops` is as in `proto::Program`.
  proto::Step& Call(std::string_view routine, llvm::ArrayRef<Tensor> operands,
                    llvm::ArrayRef<Tensor> results, int64_t dot_flops);
  static Access AccessOf(const Tensor& tensor);
  Value Keep(Tensor tensor);

  NestCache& nests_;
  std::deque<Tensor> values_;
  const std::vector<DType> matmul_dtypes_;
  BufferTable table_;
  std::vector<Instruction> instructions_;
  std::vector<Note> notes_;  // By instruction.
  absl::flat_hash_set<BufferId> returned_;
  // The results of the latest attention call, which its other kinds reuse.
  struct {
    llvm::SmallVector<const Tensor*, 8> operands;
    bool causal = false;
    llvm::SmallVector<Tensor, 3> results;
  } attended_;
  // A `BiasSummary` by which every tile is read, once one has been needed.
  std::optional<Tensor> bias_summary_;
  const AttentionModel attention_ = nests_.backend().Model().attention;
  proto::Executable executable_;
  int64_t primitives_ = 0;
};

}  // namespace tarry::direct

#endif  // TARRY_CODEGEN_DIRECT_BUILDER_H_
