// The devices under test, which GPU_NUM_DEVICES or CPU_NUM_DEVICES choose.

#ifndef TARRY_TESTS_CONFORMANCE_DEVICES_H_
#define TARRY_TESTS_CONFORMANCE_DEVICES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/compiler.h"
#include "mlir/IR/BuiltinOps.h"
#include "runtime/client/client.h"
#include "tests/conformance/tensor.h"

namespace tarry::conformance {

struct Mode {
  bool optimize = true;
  proto::Options::Policy sharding = proto::Options::ALWAYS;
  // Leaves out MLIR, where the devices and the graph allow that.
  bool direct = false;
  int64_t memory_budget = 0;
};

inline constexpr Mode kFused = {};
inline constexpr Mode kUnfused = {.optimize = false};
inline constexpr Mode kDirect = {.optimize = false, .direct = true};
// No plan fits, so all arguments and results are split.
inline constexpr Mode kFrugal = {.memory_budget = 1};
inline constexpr Mode kWhole = {.sharding = proto::Options::NEVER};

using ArrayPtr = std::shared_ptr<runtime::Array>;

class Devices {
 public:
  static Devices& Get();

  mlir::MLIRContext* context() { return &compiler_.context(); }
  runtime::Client& client() { return *client_; }

  absl::StatusOr<ArrayPtr> Upload(const Tensor& tensor);
  absl::StatusOr<Tensor> Download(const ArrayPtr& array, mlir::Value like);

  // Compiles `graph` for the shardings of `arguments`, and waits for its run.
  absl::StatusOr<runtime::Execution> Run(
      mlir::OwningOpRef<mlir::ModuleOp> graph, Mode mode,
      std::vector<ArrayPtr> arguments, std::vector<uint64_t> scalars);
  // What the graph that ran last was planned to hold.
  int64_t last_peak_bytes() const { return last_peak_bytes_; }

 private:
  Devices();

  absl::StatusOr<Compilation> Compile(mlir::OwningOpRef<mlir::ModuleOp> graph,
                                      Mode mode);

  Compiler compiler_;
  std::unique_ptr<runtime::Client> client_;
  int64_t last_peak_bytes_ = 0;
};

}  // namespace tarry::conformance

#endif  // TARRY_TESTS_CONFORMANCE_DEVICES_H_
