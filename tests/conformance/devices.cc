#include "tests/conformance/devices.h"

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/time/time.h"
#include "ir/graph.h"
#include "support/status.h"

namespace tarry::conformance {
namespace {

std::string DumpDirectory() {
  const char* directory = std::getenv("TARRY_DUMP_DIR");
  return directory != nullptr ? directory : "";
}

proto::DType DTypeOf(mlir::Type element) {
  if (element.isF16()) return proto::F16;
  if (element.isBF16()) return proto::BF16;
  if (element.isF32()) return proto::F32;
  if (element.isF64()) return proto::F64;
  if (element.isUnsignedInteger()) return proto::U8;
  if (element.isInteger(1)) return proto::BOOL;
  if (element.isInteger(8)) return proto::I8;
  if (element.isInteger(16)) return proto::I16;
  return element.isInteger(32) ? proto::I32 : proto::I64;
}

void WaitFor(runtime::Event& event) {
  QCHECK(event.Wait(absl::Minutes(2))) << "The devices hang";
}

}  // namespace

Devices& Devices::Get() {
  static auto* const devices = new Devices;
  return *devices;
}

Devices::Devices() : compiler_(/*cache_dir=*/"", DumpDirectory()) {
  const auto options = runtime::ClientOptions::FromEnvironment();
  QCHECK_OK(options.status());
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

absl::StatusOr<runtime::Execution> Devices::Run(
    mlir::OwningOpRef<mlir::ModuleOp> graph, Mode mode,
    std::vector<ArrayPtr> arguments, std::vector<uint64_t> scalars) {
  auto function = *graph->getOps<mlir::func::FuncOp>().begin();
  for (auto [i, array] : llvm::enumerate(arguments)) {
    if (const std::optional<Placement> placement = array->placement()) {
      function.setArgAttr(i, kPlacementAttr, ToAttr(context(), *placement));
    }
  }
  ASSIGN_OR_RETURN(
      Compilation compilation,
      compiler_.Compile(std::move(graph), {.target = client_->target(),
                                           .optimize = mode.optimize,
                                           .sharding = mode.sharding}));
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
