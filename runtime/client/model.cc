#include "runtime/client/model.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "runtime/client/options.h"
#include "runtime/client/platforms.h"
#include "runtime/client/target.h"
#include "runtime/format/manifest.h"
#include "support/math.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::runtime {
namespace {

// Calls `copy(offset in the weight, offset in a dense tensor, size)`, in bytes,
// for each contiguous run of `variable`.
void ForEachRun(const proto::Variable& variable,
                absl::FunctionRef<void(int64_t, int64_t, int64_t)> copy) {
  const auto &sizes = variable.sizes(), &strides = variable.strides();
  int outer = sizes.size();
  int64_t length = 1;
  while (outer > 0 && (sizes[outer - 1] == 1 || strides[outer - 1] == length)) {
    length *= sizes[--outer];
  }
  const int64_t width = BytesOf(variable.dtype());
  for (int64_t i = 0, count = Product(sizes) / length; i < count; ++i) {
    int64_t position = variable.offset();
    for (int64_t d = outer - 1, rest = i; d >= 0; rest /= sizes[d--]) {
      position += rest % sizes[d] * strides[d];
    }
    copy(position * width, i * length * width, length * width);
  }
}

ArrayType TypeAt(const proto::Port& port, const proto::Tensor& tensor,
                 const Extents& extents) {
  const std::vector<int64_t> sizes = SizesAt(port, tensor, extents);
  return {tensor.dtype(), {sizes.begin(), sizes.end()}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const std::string& path) {
  ASSIGN_OR_RETURN(MappedModel mapped, ReadModel(path));
  auto model = absl::WrapUnique(new Model(std::move(mapped.manifest)));
  const absl::Status status = model->Start(mapped.file.get());
  if (status.ok()) return model;
  return absl::Status(status.code(), absl::StrCat("cannot load '", path,
                                                  "': ", status.message()));
}

absl::Status Model::Start(const std::byte* file) {
  const proto::Target& target = manifest_.executable().target();
  const int device_count = target.topology().devices_per_host();
  const Platform& platform = PlatformOf(target.hardware().kind());
  ASSIGN_OR_RETURN(const ClientOptions options,
                   OptionsFor(target.hardware().kind(), device_count));
  auto client = Client::Create(options);
  if (!client.ok()) {
    return absl::UnavailableError(
        absl::StrCat("it was compiled for ", Counted(device_count, "device"),
                     " of the target ", TargetName(target),
                     ", but this machine has no such ", platform.noun(), ": ",
                     client.status().message()));
  }
  client_ = *std::move(client);
  const proto::Hardware present =
      platform.Portable(client_->target().hardware());
  for (const proto::Executable* executable : ExecutablesOf(manifest_)) {
    RETURN_IF_ERROR(CheckCanRun(*executable, present));
    ASSIGN_OR_RETURN(executables_.emplace_back(), client_->Load(*executable));
  }
  // Copies, so that overwriting the file cannot change a running model.
  for (const proto::Weight& weight : manifest_.weights()) {
    ASSIGN_OR_RETURN(weights_.emplace_back(),
                     Upload(weight.parameter(), file + weight.offset()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Array>> Model::Upload(int parameter,
                                                     const std::byte* data) {
  const proto::Tensor& tensor = manifest_.executable().parameters(parameter);
  return client_->Upload(ArrayType::Of(tensor), data);
}

absl::StatusOr<Bytes> Model::Download(std::shared_ptr<Array> array) {
  const Client::Download download = client_->StartDownload(std::move(array));
  RETURN_IF_ERROR(download.event->Await());
  return download.data;
}

const std::shared_ptr<LoadedExecutable>& Model::ExecutableFor(
    const Extents& extents) const {
  const auto& buckets = manifest_.buckets();
  const auto is_large_enough = [&](const proto::Bucket& bucket) {
    return std::ranges::equal(extents, bucket.bounds(), std::less_equal());
  };
  return executables_[std::ranges::find_if(buckets, is_large_enough) -
                      buckets.begin()];
}

ExecuteOptions Model::OptionsAt(const Extents& extents) const {
  ExecuteOptions options;
  if (extents.empty()) return options;
  const auto& results = manifest_.executable().results();
  std::vector<ArrayType>& types = options.result_types.emplace();
  for (const proto::Tensor& result : results)
    types.push_back(ArrayType::Of(result));
  for (const proto::Port& output : manifest_.outputs())
    types[output.index()] = TypeAt(output, results[output.index()], extents);
  return options;
}

absl::StatusOr<std::vector<Bytes>> Model::Run(std::span<const Bytes> inputs,
                                              const Extents& extents) {
  std::vector<std::shared_ptr<Array>> arguments(
      manifest_.executable().parameters_size());
  for (int i = 0; i < manifest_.inputs_size(); ++i) {
    const proto::Port& input = manifest_.inputs(i);
    const ArrayType type = TypeAt(
        input, manifest_.executable().parameters(input.index()), extents);
    ASSIGN_OR_RETURN(arguments[input.index()],
                     client_->Upload(type, inputs[i].get()));
  }
  for (int i = 0; i < manifest_.weights_size(); ++i) {
    arguments[manifest_.weights(i).parameter()] = weights_[i];
  }
  ASSIGN_OR_RETURN(
      const Execution execution,
      client_->Execute(ExecutableFor(extents), std::move(arguments),
                       ScalarsAt(manifest_, extents), OptionsAt(extents)));
  if (absl::Status status = execution.event->Await(); !status.ok()) {
    client_->Recover();
    return status;
  }
  for (int i = 0; i < manifest_.weights_size(); ++i) {
    const proto::Weight& weight = manifest_.weights(i);
    if (weight.has_next()) weights_[i] = execution.results[weight.next()];
  }
  std::vector<Bytes> outputs;
  for (const proto::Port& output : manifest_.outputs()) {
    ASSIGN_OR_RETURN(outputs.emplace_back(),
                     Download(execution.results[output.index()]));
  }
  return outputs;
}

absl::Status Model::Read(const proto::Variable& variable, std::byte* data) {
  ASSIGN_OR_RETURN(const Bytes weight, Download(weights_[variable.weight()]));
  ForEachRun(variable, [&](int64_t within, int64_t dense, int64_t bytes) {
    std::copy_n(weight.get() + within, bytes, data + dense);
  });
  return absl::OkStatus();
}

absl::Status Model::Write(const proto::Variable& variable,
                          const std::byte* data) {
  const proto::Weight& weight = manifest_.weights(variable.weight());
  std::shared_ptr<Array>& array = weights_[variable.weight()];
  ASSIGN_OR_RETURN(const Bytes old, Download(array));
  std::vector<std::byte> fresh(old.get(),
                               old.get() + WeightBytes(manifest_, weight));
  ForEachRun(variable, [&](int64_t within, int64_t dense, int64_t bytes) {
    std::copy_n(data + dense, bytes, fresh.data() + within);
  });
  ASSIGN_OR_RETURN(array, Upload(weight.parameter(), fresh.data()));
  return absl::OkStatus();
}

absl::Status Model::Save(const std::string& path) {
  return WriteModel(
      manifest_, [&](int weight) { return Download(weights_[weight]); }, path);
}

}  // namespace tarry::runtime
