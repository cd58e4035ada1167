// Creates primitive ops and infers their result types.

#ifndef TARRY_IR_GRAPH_BUILDER_H_
#define TARRY_IR_GRAPH_BUILDER_H_

#include <cstdint>
#include <utility>

#include "ir/box.h"
#include "ir/dialect.h"

namespace tarry {

// The attribute of type `element` that is nearest to `value`.
mlir::TypedAttr NumberAttr(mlir::Type element, double value);

// 0, 1, ..., count - 1.
Shape FirstDims(int64_t count);
// Those of the first `rank` dimensions that are not in `dims`.
Shape DimsOutside(llvm::ArrayRef<int64_t> dims, size_t rank);

class GraphBuilder {
 public:
  using Ints = llvm::ArrayRef<int64_t>;

  explicit GraphBuilder(mlir::MLIRContext* context)
      : builder_(context), location_(builder_.getUnknownLoc()) {}
  virtual ~GraphBuilder() = default;

  // New ops go before `op`, and take its location.
  void InsertBefore(mlir::Operation* op) {
    builder_.setInsertionPoint(op);
    location_ = op->getLoc();
  }

  void AppendTo(mlir::Block& block, mlir::Location location) {
    builder_.setInsertionPointToEnd(&block);
    location_ = location;
  }

  template <typename Op, typename... Args>
  mlir::Value Create(Ints shape, mlir::Type element, Args&&... args) {
    return Finish(builder_.create<Op>(
        location_, mlir::RankedTensorType::get(shape, element),
        std::forward<Args>(args)...));
  }

  mlir::Value Constant(mlir::TypedAttr value, Ints shape);
  // A constant of the same type as `like`.
  mlir::Value Filled(mlir::Value like, double value);
  mlir::Value Iota(int64_t start, Ints strides, Ints shape);
  // Each element's position along `dim`.
  mlir::Value Positions(Ints shape, int64_t dim);
  // Clones `op` with new operands and a new result shape.
  mlir::Value Copy(mlir::Operation* op, mlir::ValueRange operands, Ints shape);

  // Only conversions need to be told the `element` type of their result.
  mlir::Value Map(ScalarFunction function, llvm::ArrayRef<mlir::Value> inputs,
                  mlir::Type element = {});
  mlir::Value Convert(mlir::Value input, mlir::Type element);

  mlir::Value Reindex(mlir::Value input, Ints dims, Ints shape);
  // Dimension `d` of the result is dimension `order[d]` of `input`.
  mlir::Value Transpose(mlir::Value input, Ints order);
  mlir::Value TransposeMatrices(mlir::Value input);
  mlir::Value Reshape(mlir::Value input, Ints shape);
  mlir::Value Slice(mlir::Value input, const Box& box);
  mlir::Value UpdateSlice(mlir::Value input, mlir::Value update,
                          const Box& box);
  mlir::Value Concatenate(llvm::ArrayRef<mlir::Value> inputs, int64_t dim);
  mlir::Value Gather(mlir::Value input, llvm::ArrayRef<mlir::Value> indices,
                     Ints dims, Ints shape);
  mlir::Value Scatter(Combiner combiner, mlir::Value input, mlir::Value update,
                      llvm::ArrayRef<mlir::Value> indices, Ints dims);

  mlir::Value Reduce(Combiner combiner, mlir::Value input, Ints dims);
  mlir::Value Scan(Combiner combiner, mlir::Value input, int64_t dim);
  mlir::Value Dot(mlir::Value lhs, mlir::Value rhs, bool allow_tf32);

 protected:
  // Called on each new op. Returns the value to use as its result.
  virtual mlir::Value Finish(mlir::Operation* op) { return op->getResult(0); }

 private:
  mlir::OpBuilder builder_;
  mlir::Location location_;
};

}  // namespace tarry

#endif  // TARRY_IR_GRAPH_BUILDER_H_
