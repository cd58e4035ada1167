// Parts a graph into its structure, and the numbers that may differ between
// graphs of one structure: sizes, constants, and where slices and iotas start.

#ifndef TARRY_FRONTEND_BOUNDS_OUTLINE_H_
#define TARRY_FRONTEND_BOUNDS_OUTLINE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "frontend/record/graph.h"

namespace tarry::frontend {

// Whether the numbers of an attribute of `op` may differ.
bool MayVary(const PrimitiveOp& op, const Attribute& attribute);

struct Outline {
  // Of one function. For each value that it uses, the numbers are the sizes,
  // and then those of the attributes that `MayVary`.
  struct Part {
    explicit Part(const Function& function);

    Fingerprint structure;
    std::vector<int64_t> numbers;
    std::vector<DType> dtypes;  // One for each number.
  };

  explicit Outline(const Graph& graph);

  Fingerprint structure;
  std::vector<std::shared_ptr<const Part>> parts;  // One for each node.
  std::vector<Graph::Offset> offsets;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_BOUNDS_OUTLINE_H_
