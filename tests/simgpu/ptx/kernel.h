// A kernel decoded into ops, each of which acts on a whole warp.

#ifndef TARRY_TESTS_SIMGPU_PTX_KERNEL_H_
#define TARRY_TESTS_SIMGPU_PTX_KERNEL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tests/simgpu/ptx/syntax.h"

namespace tarry::simgpu {

inline constexpr int kWarpSize = 32;

// Where a register's lanes start in a warp's register file, in bytes. A
// predicate takes a byte for each lane.
using Register = uint32_t;

// Words at the start of the register file. The first four have x, y and z.
enum SpecialRegister : uint8_t {
  kThreadId = 0,
  kBlockSize = 3,
  kBlockId = 6,
  kGridSize = 9,
  kLaneId = 12,
  kCarry,
  kSpecialRegisterCount,
};

constexpr Register Special(int index) { return index * kWarpSize * 4; }

class Warp;

struct Op {
  // Returns the next op, or null once it has told the warp what comes next.
  using Handler = const Op* (*)(const Op*, Warp&);

  Handler run = nullptr;
  std::array<Register, 6> registers = {};  // Results first.
  int64_t immediate = 0;
  int32_t instruction = 0;
  Space space = Space::kGeneric;
};

struct Kernel {
  struct Constant {
    Register target;
    int bytes;
    uint64_t bits;
  };
  struct Parameter {
    int64_t offset;
    int64_t bytes;
  };

  std::string name;
  std::vector<Op> ops;
  std::vector<std::string> instructions;  // For error messages.
  std::vector<Constant> constants;
  std::vector<Parameter> parameters;
  // For ops with too many registers: their `immediate` is an index here.
  std::vector<std::vector<Register>> register_lists;
  int64_t register_bytes = Special(kSpecialRegisterCount);
  int64_t parameter_bytes = 0;
  int64_t shared_bytes = 0;
  int64_t local_bytes = 0;
  std::optional<Dim3> max_threads;
  std::optional<Dim3> required_threads;
};

// `globals` holds the address of each of the module's global variables.
absl::StatusOr<Kernel> Decode(const ModuleSyntax& module,
                              const std::string& entry,
                              const std::map<std::string, uint64_t>& globals);

// Runs a grid. The error's code tells the fault: OutOfRange for an illegal
// address, InvalidArgument for a misaligned one, FailedPrecondition for lanes
// that are missing, and Aborted for a trap.
absl::Status Execute(const Kernel& kernel, int device, Dim3 grid, Dim3 block,
                     int64_t dynamic_shared_bytes,
                     std::span<std::byte> parameters);

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_KERNEL_H_
