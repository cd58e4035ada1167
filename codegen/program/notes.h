// What a compilation did, in sentences for the user.

#ifndef TARRY_CODEGEN_PROGRAM_NOTES_H_
#define TARRY_CODEGEN_PROGRAM_NOTES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

std::string Summarize(int64_t primitives, const proto::Program& program,
                      bool optimized);

// The fusions that move the most memory, by the names of their ops' locations.
std::vector<std::string> DescribeFusions(mlir::func::FuncOp function);

// What rematerialisation has added to `function`, if anything.
std::vector<std::string> DescribeRecomputation(mlir::func::FuncOp function);

// Labels the steps from `first_step` on with the names and origins of `op`.
void LabelSteps(mlir::Operation* op, int first_step, proto::Program& program);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_NOTES_H_
