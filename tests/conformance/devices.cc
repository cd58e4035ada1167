#include "tests/conformance/devices.h"

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/time/time.h"
#include "codegen/direct/builder.h"
#include "ir/graph.h"
#include "llvm/ADT/TypeSwitch.h"
#include "runtime/client/options.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry::conformance {
namespace {

std::string DumpDirectory() {
  const char* directory = std::getenv("TARRY_DUMP_DIR");
  return directory != nullptr ? directory : "";
}

void WaitFor(runtime::Event& event) {
  QCHECK(event.Wait(absl::Minutes(2))) << "The devices hang";
}

direct::Primitive ToPrimitive(mlir::Operation* op) {
  const mlir::Value result = op->getResult(0);
  direct::Primitive primitive{.name = op->getName().stripDialect(),
                              .type = DTypeOf(ElementOf(result)),
                              .sizes = ShapeOf(result)};
  for (const mlir::NamedAttribute attribute : op->getAttrDictionary()) {
    const llvm::StringRef name = attribute.getName();
    llvm::TypeSwitch<mlir::Attribute>(attribute.getValue())
        .Case([&](mlir::DenseI64ArrayAttr x) { primitive.SetList(name, x); })
        .Case([&](mlir::StringAttr x) { primitive.text = x.getValue(); })
        .Case([&](mlir::FloatAttr x) {
          primitive.number = x.getValue().bitcastToAPInt().getZExtValue();
        })
        .Case([&](mlir::IntegerAttr x) {
          const uint64_t bits = x.getValue().getZExtValue();
          if (name == "function") {
            primitive.text = stringifyEnum(static_cast<ScalarFunction>(bits));
          } else if (name == "combiner") {
            primitive.text = stringifyEnum(static_cast<Combiner>(bits));
          } else {
            (name == "origin" ? primitive.origin : primitive.number) = bits;
          }
        });
  }
  return primitive;
}

bool BuildDirectly(mlir::func::FuncOp function, direct::Builder& builder) {
  llvm::DenseMap<mlir::Value, direct::Builder::Value> values;
  for (auto [i, argument] : llvm::enumerate(function.getArguments())) {
    const proto::DType type = DTypeOf(ElementOf(argument));
    values[argument] = function.getArgAttr(i, kScalarAttr)
                           ? builder.AddScalar(type)
                           : builder.AddParameter(type, ShapeOf(argument));
  }
  const auto operands_of = [&](mlir::Operation& op) {
    return llvm::map_to_vector(op.getOperands(),
                               [&](mlir::Value x) { return values.at(x); });
  };
  for (mlir::Operation& op : function.front().without_terminator()) {
    const auto value = builder.Add(ToPrimitive(&op), operands_of(op));
    if (!value) return false;
    values[op.getResult(0)] = *value;
  }
  for (auto [i, value] :
       llvm::enumerate(operands_of(function.front().back()))) {
    builder.AddResult(value, DonorOf(function, i).value_or(kNone));
  }
  return true;
}

}  // namespace

Devices& Devices::Get() {
  static auto* const devices = new Devices;
  return *devices;
}

Devices::Devices() : compiler_(/*cache_dir=*/"", DumpDirectory()) {
  auto options = runtime::OptionsFromEnvironment();
  QCHECK_OK(options.status());
  options->measures_speeds = false;  // No case may hang on the machine's load.
  auto client = runtime::Client::Create(*options);
  QCHECK_OK(client.status());
  client_ = *std::move(client);
}

absl::StatusOr<ArrayPtr> Devices::Upload(const Tensor& tensor) {
  return client_->Upload(
      {.dtype = DTypeOf(tensor.element()),
       .sizes = {tensor.shape().begin(), tensor.shape().end()}},
      tensor.ToBytes().data());
}

absl::StatusOr<Tensor> Devices::Download(const ArrayPtr& array,
                                         mlir::Value like) {
  const runtime::Client::Download download = client_->StartDownload(array);
  WaitFor(*download.event);
  RETURN_IF_ERROR(download.event->status());
  return Tensor::FromBytes(TypeOf(like), download.data.get());
}

absl::StatusOr<Compilation> Devices::Compile(
    mlir::OwningOpRef<mlir::ModuleOp> graph, Mode mode) {
  proto::Target target = client_->target();
  target.mutable_options()->set_unfused(!mode.optimize);
  target.mutable_options()->set_sharding(mode.sharding);
  target.mutable_options()->set_memory_budget(mode.memory_budget);
  if (mode.direct && MeshOf(target).size() == 1) {
    direct::Builder builder = compiler_.StartDirectly(target);
    if (BuildDirectly(FunctionOf(*graph), builder)) {
      return compiler_.Compile(std::move(builder), *graph);
    }
  }
  return compiler_.Compile(std::move(graph), target);
}

absl::StatusOr<runtime::Execution> Devices::Run(
    mlir::OwningOpRef<mlir::ModuleOp> graph, Mode mode,
    std::vector<ArrayPtr> arguments, std::vector<uint64_t> scalars) {
  auto function = FunctionOf(*graph);
  for (auto [i, array] : llvm::enumerate(arguments)) {
    if (const std::optional<Sharding> sharding = array->sharding()) {
      function.setArgAttr(i, kShardingAttr, ToAttr(context(), *sharding));
    }
  }
  ASSIGN_OR_RETURN(Compilation compilation, Compile(std::move(graph), mode));
  last_peak_bytes_ = compilation.forecast.peak_bytes;
  ASSIGN_OR_RETURN(auto executable,
                   client_->Load(std::move(compilation.executable)));
  client_->Recover();
  ASSIGN_OR_RETURN(
      runtime::Execution execution,
      client_->Execute(executable, std::move(arguments), std::move(scalars)));
  WaitFor(*execution.event);
  return execution;
}

}  // namespace tarry::conformance
