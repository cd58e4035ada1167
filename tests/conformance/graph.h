// A graph under test, which the reference evaluates as it is built.

#ifndef TARRY_TESTS_CONFORMANCE_GRAPH_H_
#define TARRY_TESTS_CONFORMANCE_GRAPH_H_

#include <cstdint>
#include <random>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/DenseMap.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "tests/conformance/devices.h"
#include "tests/conformance/interpreter.h"
#include "tests/conformance/tensor.h"

namespace tarry::conformance {

using Values = llvm::ArrayRef<mlir::Value>;

inline constexpr const char* kAllTypes[] = {"i1",  "ui8", "i8",   "i16", "i32",
                                            "i64", "f16", "bf16", "f32", "f64"};
mlir::Type TypeNamed(llvm::StringRef name);

// In logical order. The output's sizes follow from these.
struct ConvolutionCase {
  Shape input, filter, strides, padding, dilations;
  int64_t groups = 1;

  Shape Output() const;
};

// The floats of random arguments.
enum class Data : uint8_t {
  kTame,  // Eighths up to 2, so that most sums of them are exact.
  // Large beside small, subnormals, zeros of both signs, and infinities.
  kExtreme,
};

class Graph : public GraphBuilder {
 public:
  explicit Graph(uint64_t seed = 0, Data data = Data::kTame);

  // From `low` to `high`, inclusive.
  int64_t Draw(int64_t low, int64_t high);

  // Arguments.
  mlir::Value Given(Ints shape, mlir::Type element,
                    llvm::ArrayRef<Number> values);
  mlir::Value Random(Ints shape, mlir::Type element = TypeNamed("f32"));
  mlir::Value Indices(Ints shape, int64_t low, int64_t high);
  mlir::Value Scalar(mlir::Type element, Number value);
  // Has an earlier execution leave `argument` split along `dim`; whole if -1.
  void ArrivesSplit(mlir::Value argument, int64_t dim);
  // Lets `result` take the memory of `argument`.
  void Donate(mlir::Value argument, mlir::Value result);

  mlir::Value Convolve(ConvolutionKind kind, mlir::Value lhs, mlir::Value rhs,
                       const ConvolutionCase& sizes);
  // `reduced` repeated along `dims`, which it was reduced over.
  mlir::Value Unreduce(mlir::Value reduced, Ints dims, mlir::Value like);
  mlir::Value Softmax(mlir::Value input, int64_t dim);
  mlir::Value Normalize(mlir::Value input, Ints dims);

  // Whether, in each mode, `results` are the reference's and the arguments that
  // are not donated keep their values.
  testing::AssertionResult Conforms(Values results,
                                    llvm::ArrayRef<Mode> modes = {
                                        kFused, kUnfused, kDirect});

  // Whether the reference gives the same `results` after a `rewrite`.
  testing::AssertionResult Survives(
      Values results, llvm::function_ref<void(mlir::func::FuncOp)> rewrite);

  struct Outcome {
    std::vector<ArrayPtr> arguments;
    runtime::Execution execution;
  };
  absl::StatusOr<Outcome> Run(Values results, Mode mode);
  testing::AssertionResult Holds(const ArrayPtr& array, mlir::Value value);

  // Without the scalars.
  Values arguments() const { return arguments_; }

 protected:
  // `tame` itself, or else an extreme number of the type `element`.
  Number Vary(Number tame, mlir::Type element);

 private:
  mlir::Value Finish(mlir::Operation* op) override;
  mlir::OwningOpRef<mlir::ModuleOp> ToModule(Values results);
  absl::StatusOr<ArrayPtr> ToDevice(mlir::Value argument);
  testing::AssertionResult Matches(const Tensor& actual, mlir::Value value);
  testing::AssertionResult ConformsIn(Values results, Mode mode);

  std::mt19937_64 random_;
  Data data_;
  mlir::OwningOpRef<mlir::func::FuncOp> function_;
  llvm::SmallVector<mlir::Value> arguments_, scalars_;
  Environment reference_;
  llvm::DenseMap<mlir::Value, int64_t> split_dims_;
  llvm::DenseMap<mlir::Value, mlir::Value> heirs_;  // Of donated arguments.
};

}  // namespace tarry::conformance

#endif  // TARRY_TESTS_CONFORMANCE_GRAPH_H_
