#include "passes/sharding/shard_pass.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/sharding/sharding.h"

namespace tarry {
namespace {

class ShardPass
    : public mlir::PassWrapper<ShardPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ShardPass)

  ShardPass() = default;
  ShardPass(const ShardPass& other) : PassWrapper(other) {}

  llvm::StringRef getArgument() const override { return "shard"; }
  llvm::StringRef getDescription() const override {
    return "Spreads a graph over several devices";
  }

  void runOnOperation() override {
    mlir::ModuleOp module = getOperation();
    DeviceSpeeds speeds;
    if (speeds_.size() == 4) {
      speeds = {speeds_[0], speeds_[1], speeds_[2], speeds_[3]};
    }
    speeds.tf32_flops_per_second = tf32_speed_;
    speeds.bf16_flops_per_second = bf16_speed_;
    ShardingResult result =
        Shard(module.clone(), {.device_count = devices_,
                               .policy = policy_,
                               .storable_bytes = storable_bytes_,
                               .speeds = speeds,
                               .bucket_bytes = bucket_bytes_,
                               .atomics = atomics_});
    module.getBody()->clear();
    for (auto [device, graph] : llvm::enumerate(result.graph_of_device)) {
      auto functions = result.graphs[graph]->getOps<mlir::func::FuncOp>();
      if (functions.empty()) continue;
      mlir::func::FuncOp function = *functions.begin();
      function.setName(absl::StrCat(function.getName().str(), "_", device));
      function->moveBefore(module.getBody(), module.getBody()->end());
    }
    module->setAttr("tarry.notes",
                    mlir::StringAttr::get(module.getContext(),
                                          absl::StrJoin(result.notes, " ")));
  }

 private:
  Option<int64_t> devices_{*this, "devices", llvm::cl::init(2)};
  Option<int64_t> bucket_bytes_{*this, "bucket-bytes",
                                llvm::cl::init(ShardingOptions().bucket_bytes)};
  Option<int64_t> storable_bytes_{*this, "storable-bytes",
                                  llvm::cl::init(INT64_MAX)};
  ListOption<double> speeds_{*this, "speeds"};  // As TARRY_SPEEDS.
  Option<double> tf32_speed_{*this, "tf32-speed"};
  Option<double> bf16_speed_{*this, "bf16-speed"};
  Option<bool> atomics_{*this, "atomics"};
  Option<ShardingPolicy> policy_{
      *this, "policy", llvm::cl::init(ShardingPolicy::kAuto),
      llvm::cl::values(clEnumValN(ShardingPolicy::kAuto, "auto", ""),
                       clEnumValN(ShardingPolicy::kAlways, "always", ""),
                       clEnumValN(ShardingPolicy::kNever, "never", ""))};
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateShardPass() {
  return std::make_unique<ShardPass>();
}

}  // namespace tarry
