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

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/direct/calls.h"
#include "codegen/direct/nest.h"
#include "ir/dialect.h"
#include "runtime/executable.pb.h"

namespace tarry::direct {

using Ints = llvm::ArrayRef<int64_t>;

// A valid op of ir/ops.td. What it points to must outlive the builder.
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

class Builder {
 public:
  using Value = int32_t;

  explicit Builder(NestCache& nests) : nests_(nests) {}

  // Parameters come first.
  Value AddParameter(proto::DType type, Ints sizes);
  Value AddScalar(proto::DType type);
  // Nothing for a primitive that needs the pipeline.
  std::optional<Value> Add(const Primitive& op, llvm::ArrayRef<Value> operands);
  // Best called as soon as `value` exists. `donor` is a parameter, or kNone.
  void AddResult(Value value, Value donor);

  int64_t primitives() const { return primitives_; }
  // The executable lacks only its kernels.
  absl::StatusOr<proto::Executable> Finish(
      absl::FunctionRef<int(KernelSource)> add_kernel) &&;

 private:
  // Element `i` is at position `start` plus the sum of `strides[d] * i[d]`.
  struct Tensor {
    Source source = Source::kMemory;
    proto::DType type = proto::I64;
    int32_t buffer = kNone;
    int64_t start = 0;  // For a constant, its bits.
    Shape sizes, strides;
  };
  using Tensors = llvm::ArrayRef<const Tensor*>;
  using Rule = Tensor (Builder::*)(const Primitive&, Tensors);

  // A tensor at positions that `indices` move at run time.
  struct Indexed {
    Tensor tensor;
    llvm::SmallVector<Tensor, 2> indices;
    llvm::SmallVector<Nest::Jump, 2> jumps;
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
  // As the primitive, with `sizes` for the result.
  static Tensor Reindexed(const Tensor& input, Ints dims, Ints sizes);
  static Indexed Sliced(const Tensor& input, const Primitive& op, Ints sizes,
                        Tensors shifts);
  static Indexed Addressed(const Tensor& input, Ints dims, Ints sizes,
                           Tensors indices);

  Tensor Allocate(proto::DType type, Ints sizes);
  bool FillsBuffer(const Tensor& tensor) const;
  // Into a new row-major buffer.
  Tensor Copy(const Tensor& input);
  Tensor Read(const Indexed& from);
  void Write(Nest nest, const Tensor& update, const Indexed& to, Ints inner);
  // Lays its result out as its operands are, and computes no element twice.
  Tensor Elementwise(Nest nest, proto::DType type, Tensors operands);
  Tensor Matmul(const Primitive& op, Tensor lhs, Tensor rhs);
  // In attention.cc. Gives all the results of one call, in one buffer.
  llvm::SmallVector<Tensor, 3> Attend(Tensors operands, bool gradients,
                                      bool causal);
  // Gives `nest` loops along the dimensions `kept` and `inner` of the tensors.
  Call& Launch(Nest nest, Tensors operands, const Tensor& result, Ints kept,
               Ints inner = {});

  Value Keep(Tensor tensor);

  NestCache& nests_;
  std::deque<Tensor> values_;
  Calls calls_;
  // The latest attention, whose other kinds are likely to follow.
  struct {
    llvm::SmallVector<const Tensor*, 8> operands;
    bool causal = false;
    llvm::SmallVector<Tensor, 3> results;
  } attended_;
  proto::Executable executable_;
  int64_t primitives_ = 0;
};

}  // namespace tarry::direct

#endif  // TARRY_CODEGEN_DIRECT_BUILDER_H_
