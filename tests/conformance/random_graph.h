// Seeded random graphs over all the primitives.

#ifndef TARRY_TESTS_CONFORMANCE_RANDOM_GRAPH_H_
#define TARRY_TESTS_CONFORMANCE_RANDOM_GRAPH_H_

#include <cstdint>
#include <vector>

#include "tests/conformance/graph.h"

namespace tarry::conformance {

class RandomGraph : public Graph {
 public:
  // A `large` graph has tensors that kernels share out among threads.
  explicit RandomGraph(uint64_t seed, bool large = false,
                       Data data = Data::kTame);

  // What each step gave, in order.
  Values steps() const { return steps_; }
  Values results() const { return results_; }

 private:
  using Value = mlir::Value;

  bool OneIn(int64_t n) { return Draw(1, n) == 1; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Draw(0, std::ssize(choices) - 1)];
  }
  int64_t AnySize();
  int64_t AnyDim(Value x) { return Draw(0, TypeOf(x).getRank() - 1); }
  Shape AnyOrder(int64_t rank);
  Shape SomeDims(int64_t rank);
  Box AnyRegion(Value x, bool backward);
  Value AnyIndices(Ints shape, int64_t limit);
  Value AnyArgument(Ints shape, mlir::Type element);
  Value AnyValue(Ints shape, mlir::Type element);
  Value Like(Value x) { return AnyValue(ShapeOf(x), ElementOf(x)); }
  Value AsFloat(Value x);
  Value WithRank(Value x, int64_t rank);

  // Steps, each from a value of rank 1 or more.
  Value Unary(Value x);
  Value Binary(Value x);
  Value Select(Value x);
  Value Cast(Value x);
  Value Permute(Value x);
  Value Broadcast(Value x);
  Value Regroup(Value x);
  Value Cut(Value x);
  Value Paste(Value x);
  Value SumOfParts(Value x);
  Value Join(Value x);
  Value Look(Value x);
  Value Spread(Value x);
  Value Fold(Value x);
  Value Accumulate(Value x);
  Value Standardize(Value x);
  Value Pool(Value x);
  Value Multiply(Value x);
  Value Correlate(Value x);
  Value Hint(Value x);

  void ChooseResults();

  std::vector<Value> steps_, results_;
};

}  // namespace tarry::conformance

#endif  // TARRY_TESTS_CONFORMANCE_RANDOM_GRAPH_H_
