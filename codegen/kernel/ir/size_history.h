// Avoids recompiling a kernel for every new size, by making sizes arguments.

#ifndef TARRY_CODEGEN_KERNEL_IR_SIZE_HISTORY_H_
#define TARRY_CODEGEN_KERNEL_IR_SIZE_HISTORY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/kernel/ir/kernel.h"

namespace tarry {

class SizeHistory {
 public:
  // Records the numbers of a size-specialised `kernel`. If its graph is
  // `resized`, the numbers that differ from the closest earlier kernel become
  // arguments. So a new batch size leaves a layer's width in the code.
  void Adapt(Kernel& kernel, bool resized);

 private:
  // For each number, its value in the code, or nothing for an argument.
  using Pattern = std::vector<std::optional<int64_t>>;

  // By the hash of the generic kernel.
  absl::flat_hash_map<uint64_t, std::vector<Pattern>> patterns_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_SIZE_HISTORY_H_
