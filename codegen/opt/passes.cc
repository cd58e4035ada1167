#include "codegen/opt/passes.h"

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/device_compiler.h"
#include "codegen/program/dump.h"
#include "codegen/target.h"
#include "google/protobuf/text_format.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/bounds/pad.h"
#include "passes/pipeline.h"
#include "passes/schedule/schedule.h"
#include "passes/sharding/sharding.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::llvm::cl::desc;
using ::mlir::func::FuncOp;

struct Entry {
  const char* flag;
  const char* summary;
  std::function<absl::Status(FuncOp, const Backend&, PassContext&)> run;
  int devices = 1;  // For a function that names no target.
};

// Runs an entry on each function. The target is the one that a dump names in
// `tarry.target`, or else a CPU without libraries. Every flag takes the same
// options to change it: `--expand-contractions="matmul-dtypes=f32,f16"`.
class GraphPass
    : public mlir::PassWrapper<GraphPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GraphPass)

  explicit GraphPass(Entry entry) : entry_(std::move(entry)) {}
  GraphPass(const GraphPass& other)
      : PassWrapper(other), entry_(other.entry_) {}

  llvm::StringRef getArgument() const override { return entry_.flag; }
  llvm::StringRef getDescription() const override { return entry_.summary; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override {
    registry.insert<TarryDialect>();
  }

  void runOnOperation() override {
    for (FuncOp function : llvm::to_vector(getOperation().getOps<FuncOp>())) {
      const mlir::Location location = function.getLoc();
      if (const absl::Status status = Run(function); !status.ok()) {
        mlir::emitError(location, status.message());
        return signalPassFailure();
      }
    }
  }

 private:
  absl::Status Run(FuncOp function) {
    ASSIGN_OR_RETURN(const proto::Target target, TargetOf(function));
    const std::unique_ptr<Backend> backend = BackendFor(target);
    PassContext context{PassOptionsFor(*backend)};
    Override(context.optimize, optimize_);
    Override(context.storable_bytes, storable_bytes_);
    Override(context.bucket_bytes, bucket_bytes_);
    Override(context.memory_budget, memory_budget_);
    Override(context.policy, policy_);
    Override(context.mesh.sizes[kHostAxis], hosts_);
    Override(context.mesh.sizes[kDeviceAxis], devices_);
    if (context.mesh.sizes[kHostAxis] < 1 ||
        context.mesh.sizes[kDeviceAxis] < 1)
      return absl::InvalidArgumentError(
          "`hosts` and `devices` must be positive");
    DeviceModel& device = context.device;
    Override(device.scatters_race, atomics_);
    Override(device.shares_cores, shared_cores_);
    if (speeds_.size() >= 4)
      device.speeds = {speeds_[0], speeds_[1], speeds_[2], speeds_[3]};
    if (speeds_.size() == 6) {
      device.speeds.network_bytes_per_second = speeds_[4];
      device.speeds.network_latency_seconds = speeds_[5];
    }
    Override(device.speeds.tf32_flops_per_second, tf32_speed_);
    Override(device.speeds.bf16_flops_per_second, bf16_speed_);
    RETURN_IF_ERROR(OverrideTypes(device.matmul_dtypes, matmul_dtypes_));
    RETURN_IF_ERROR(
        OverrideTypes(device.convolution_dtypes, convolution_dtypes_));
    return entry_.run(function, *backend, context);
  }

  absl::StatusOr<proto::Target> TargetOf(FuncOp function) const {
    proto::Target target;
    target.mutable_topology()->set_hosts(1);
    target.mutable_topology()->set_devices_per_host(entry_.devices);
    const auto text = function->getAttrOfType<mlir::StringAttr>(kTargetAttr);
    if (text &&
        !google::protobuf::TextFormat::ParseFromString(text.str(), &target)) {
      return absl::InvalidArgumentError(
          "`tarry.target` is not a target in protobuf's text format");
    }
    if (gpu_) {
      target.mutable_hardware()->set_kind(proto::Hardware::CUDA);
      target.mutable_hardware()->set_fused_attention(true);
      target.mutable_hardware()->set_matmul_bias(true);
      target.mutable_hardware()->set_matmul_epilogues(true);
      target.mutable_hardware()->set_padding(true);
      target.mutable_hardware()->set_resident_rows(true);
    }
    return target;
  }

  template <typename T>
  static void Override(T& value, const Option<T>& option) {
    if (option.hasValue()) value = option;
  }

  static absl::Status OverrideTypes(std::vector<DType>& dtypes,
                                    const ListOption<std::string>& names) {
    if (!names.empty()) dtypes.clear();
    for (const std::string& name : names) {
      if (!proto::DType_Parse(absl::AsciiStrToUpper(name),
                              &dtypes.emplace_back())) {
        return absl::InvalidArgumentError(
            absl::StrCat("'", name, "' is not an element type"));
      }
    }
    return absl::OkStatus();
  }

  const Entry entry_;
  Option<bool> gpu_{*this, "gpu", desc("Compile for a GPU")};
  Option<bool> optimize_{*this, "optimize", desc("Fuse")};
  Option<bool> atomics_{*this, "atomics",
                        desc("Scatters add in no fixed order")};
  Option<bool> shared_cores_{
      *this, "shared-cores",
      desc("An unsplit graph has the cores of all devices")};
  Option<int64_t> hosts_{*this, "hosts",
                         desc("The size of the mesh's host axis")};
  Option<int64_t> devices_{*this, "devices", desc("The devices of each host")};
  Option<int64_t> storable_bytes_{*this, "storable-bytes",
                                  desc("The most that one value should take")};
  Option<int64_t> bucket_bytes_{
      *this, "bucket-bytes", desc("Collectives are combined up to this size")};
  Option<int64_t> memory_budget_{*this, "memory-budget",
                                 desc("The most that each device should hold")};
  Option<ShardingPolicy> policy_{
      *this, "policy", desc("As TARRY_SHARDING"),
      llvm::cl::values(clEnumValN(ShardingPolicy::kAuto, "auto", ""),
                       clEnumValN(ShardingPolicy::kAlways, "always", ""),
                       clEnumValN(ShardingPolicy::kNever, "never", ""))};
  ListOption<double> speeds_{*this, "speeds", desc("As TARRY_SPEEDS")};
  Option<double> tf32_speed_{*this, "tf32-speed",
                             desc("Operations a second in TF32")};
  Option<double> bf16_speed_{*this, "bf16-speed",
                             desc("Operations a second in bf16")};
  ListOption<std::string> matmul_dtypes_{*this, "matmul-dtypes",
                                         desc("Types with a matmul library")};
  ListOption<std::string> convolution_dtypes_{
      *this, "convolution-dtypes", desc("Types with a convolution library")};
};

void Register(Entry entry) {
  mlir::registerPass([entry = std::move(entry)] {
    return std::make_unique<GraphPass>(entry);
  });
}

// Replaces `function` by the distinct functions of the devices, and gives
// those.
absl::StatusOr<std::vector<FuncOp>> ShardInPlace(FuncOp function,
                                                 const Backend& backend,
                                                 const PassOptions& options) {
  mlir::OwningOpRef<mlir::ModuleOp> graph =
      mlir::ModuleOp::create(function.getLoc());
  graph->push_back(function.clone());
  const auto try_graph = [&](mlir::ModuleOp local, int64_t budget) {
    return TryToCompile(backend, options, local, budget);
  };
  const int64_t per_host = options.mesh.sizes[kDeviceAxis];
  ASSIGN_OR_RETURN(ShardingResult result,
                   Shard(std::move(graph), options, try_graph,
                         {options.host_index * per_host, per_host}));
  std::vector<FuncOp> locals;
  for (auto [device, index] : llvm::enumerate(result.graph_of_device)) {
    if (result.graphs[index]->getBody()->empty()) continue;
    FuncOp local = locals.emplace_back(FunctionOf(*result.graphs[index]));
    local.setName(absl::StrCat(local.getName().str(), "_", device));
    if (const mlir::Attribute target = function->getAttr(kTargetAttr))
      local->setAttr(kTargetAttr, target);
    local->moveBefore(function);
  }
  function->getParentOp()->setAttr(
      "tarry.notes", mlir::StringAttr::get(function.getContext(),
                                           absl::StrJoin(result.notes, " ")));
  function.erase();
  return locals;
}

absl::Status RunPipeline(FuncOp function, const Backend& backend,
                         PassContext& context) {
  const auto go_on = [](std::string_view) { return absl::OkStatus(); };
  RETURN_IF_ERROR(RunPasses(Pass::kWholeGraph, function, context, go_on));
  ASSIGN_OR_RETURN(const std::vector<FuncOp> locals,
                   ShardInPlace(function, backend, context));
  for (FuncOp local : locals)
    RETURN_IF_ERROR(RunPasses(Pass::kEachDevice, local, context, go_on));
  return absl::OkStatus();
}

// Schedules and plans as a compilation does, and notes the peak.
absl::Status RunRematerialization(FuncOp function, const Backend& backend,
                                  PassContext& context) {
  Dumper dumper({}, /*verify=*/false);
  ASSIGN_OR_RETURN(const BuiltProgram built,
                   BuildProgram(function, backend, context, /*generic=*/false,
                                nullptr, KernelTable(), dumper));
  function->setAttr(
      "tarry.peak_bytes",
      mlir::Builder(function).getI64IntegerAttr(built.forecast.peak_bytes));
  return absl::OkStatus();
}

}  // namespace

void RegisterPasses() {
  for (const Pass& pass : AllPasses()) {
    Register({pass.name, pass.summary,
              [&pass](FuncOp function, const Backend&, PassContext& context) {
                pass.run(function, context);
                return absl::OkStatus();
              }});
  }
  Register({"pad-to-bounds", "Make one graph for all sizes up to their bounds",
            [](FuncOp function, const Backend&, PassContext&) {
              return PadToBounds(function, /*appends=*/true);
            }});
  Register({"shard", "Spread a graph over several devices",
            [](FuncOp function, const Backend& backend, PassContext& context) {
              return ShardInPlace(function, backend, context).status();
            },
            /*devices=*/2});
  Register({"schedule",
            "Order a fused function; `exclusive` fusions overwrite nothing",
            [](FuncOp function, const Backend&, PassContext& context) {
              Schedule(function, context.device,
                       [](mlir::OpResult result, mlir::Value) {
                         return !result.getOwner()->hasAttr("exclusive");
                       });
              return absl::OkStatus();
            }});
  Register({"rematerialize",
            "Schedule a fused function, and recompute to fit `memory-budget`",
            RunRematerialization});
  Register({"pipeline",
            "Run all the passes of a compilation, up to and with fusion",
            RunPipeline});
}

}  // namespace tarry
