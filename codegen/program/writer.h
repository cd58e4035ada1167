// Turns instructions into the steps of a program, at the addresses of its
// memory plan.

#ifndef TARRY_CODEGEN_PROGRAM_WRITER_H_
#define TARRY_CODEGEN_PROGRAM_WRITER_H_

#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/backends/backend.h"
#include "codegen/memory/planner.h"
#include "codegen/program/fusion_code.h"

namespace tarry {

// A task, with what it runs: generated kernels, or else one step.
struct Instruction final : Task {
  explicit Instruction(FusionCode kernels);
  // For a call or a collective, whose operands and results lack their
  // addresses.
  explicit Instruction(std::unique_ptr<proto::Step> prototype);

  bool MayOverwrite(int operand, int result) const override;

  std::optional<FusionCode> code;
  std::unique_ptr<proto::Step> step;
};

absl::StatusOr<MemoryPlan> PlanMemory(const BufferTable& table,
                                      std::span<const Instruction> instructions,
                                      const Backend& backend);

// Called after an instruction has become the steps from `first_step` on.
using Annotate = absl::FunctionRef<void(size_t instruction, int first_step,
                                        proto::Program& program)>;

// Consumes the steps that `instructions` hold.
proto::Program WriteProgram(const BufferTable& table,
                            std::span<Instruction> instructions,
                            const MemoryPlan& plan, const Backend& backend,
                            AddKernel add_kernel, Annotate annotate);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_WRITER_H_
