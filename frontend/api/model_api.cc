#include "frontend/api/model_api.h"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "frontend/api/dlpack.h"
#include "frontend/api/status.h"
#include "runtime/client/model.h"
#include "support/math.h"
#include "support/status.h"
#include "support/text.h"

namespace dlpack = ::tarry::frontend::dlpack;
namespace proto = ::tarry::proto;
using ::tarry::frontend::Export;
using ::tarry::runtime::Bytes;
using ::tarry::runtime::Extents;
using ::tarry::runtime::Model;

// NOLINTNEXTLINE(readability-identifier-naming): this is a name of C.
struct tarry_model {
  std::unique_ptr<Model> model;
  std::vector<tarry_model_tensor> inputs, outputs, state;
  std::vector<tarry_model_dimension> dimensions;
  std::deque<std::vector<int64_t>>
      greatest_sizes;  // Of `inputs` and `outputs`.
  tarry_signature signature = {};
  std::mutex mutex;
  // A forked child lacks the devices' threads.
  pid_t process = getpid();
};

namespace {

// Borrows the name and the sizes.
tarry_model_tensor Describe(const std::string& name, proto::DType dtype,
                            std::span<const int64_t> sizes) {
  return {name.c_str(),
          {static_cast<tarry_dtype>(dtype), static_cast<int32_t>(sizes.size()),
           sizes.data()}};
}

// Adds the sizes that it borrows to `storage`.
std::vector<tarry_model_tensor> Describe(
    const auto& ports, const auto& tensors, const Extents& extents,
    std::deque<std::vector<int64_t>>& storage) {
  std::vector<tarry_model_tensor> described;
  for (const proto::Port& port : ports) {
    const proto::Tensor& tensor = tensors[port.index()];
    storage.push_back(tarry::runtime::SizesAt(port, tensor, extents));
    described.push_back(Describe(port.name(), tensor.dtype(), storage.back()));
  }
  return described;
}

void DescribeSignature(tarry_model& handle) {
  const proto::Model& manifest = handle.model->manifest();
  const proto::Executable& executable = manifest.executable();
  Extents greatest;
  for (const proto::Dimension& dimension : manifest.dimensions()) {
    handle.dimensions.push_back(
        {dimension.name().c_str(), dimension.min(), dimension.max()});
    greatest.push_back(dimension.max());
  }
  handle.inputs = Describe(manifest.inputs(), executable.parameters(), greatest,
                           handle.greatest_sizes);
  handle.outputs = Describe(manifest.outputs(), executable.results(), greatest,
                            handle.greatest_sizes);
  for (const proto::Variable& variable : manifest.variables()) {
    handle.state.push_back(
        Describe(variable.name(), variable.dtype(), variable.sizes()));
  }
  handle.signature = {manifest.inputs_size(),       handle.inputs.data(),
                      manifest.outputs_size(),      handle.outputs.data(),
                      manifest.variables_size(),    handle.state.data(),
                      manifest.structure().c_str(), manifest.dimensions_size(),
                      handle.dimensions.data()};
}

template <typename Body>
tarry_status* WithModel(tarry_model* handle, Body body) {
  if (handle == nullptr) {
    return Export(absl::InvalidArgumentError("the model is null"));
  }
  if (handle->process != getpid()) {
    return Export(absl::UnavailableError(
        "a model cannot be used in a forked process; load it there instead"));
  }
  const std::scoped_lock lock(handle->mutex);
  return Export(body(*handle->model));
}

absl::StatusOr<Bytes> Accept(const DLTensor* tensor, std::string_view role,
                             const tarry_model_tensor& wanted) {
  absl::StatusOr<Bytes> bytes = dlpack::Densify(tensor, wanted.type);
  if (bytes.ok()) return bytes;
  return absl::Status(
      bytes.status().code(),
      absl::StrCat(role, " '", wanted.name, "': ", bytes.status().message()));
}

absl::StatusOr<int> FindState(const tarry_model& handle,
                              std::string_view name) {
  const auto found =
      std::ranges::find(handle.state, name, &tarry_model_tensor::name);
  if (found != handle.state.end()) return found - handle.state.begin();
  return absl::InvalidArgumentError(
      absl::StrCat("the model has no state named '", name, "'"));
}

absl::Status CheckCount(int32_t given, int32_t wanted, std::string_view noun) {
  if (given == wanted) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the model has ", tarry::Counted(wanted, noun), ", not ", given));
}

// What the shapes of a run's inputs make of the signature.
struct Call {
  Extents extents;
  std::vector<tarry_model_tensor> inputs, outputs;
  std::deque<std::vector<int64_t>> sizes;
};

absl::Status Resolve(const tarry_model& handle, const DLTensor* inputs,
                     int32_t input_count, Call& call) {
  RETURN_IF_ERROR(
      CheckCount(input_count, handle.signature.input_count, "input"));
  const auto named = [&](int32_t input, const absl::Status& status) {
    return tarry::WithPrefix(status, "input '", handle.inputs[input].name,
                             "': ");
  };
  std::vector<std::span<const int64_t>> shapes;
  for (int32_t i = 0; i < input_count; ++i) {
    const absl::StatusOr<tarry_type> type = dlpack::TypeOf(inputs + i);
    if (!type.ok()) return named(i, type.status());
    shapes.emplace_back(type->sizes, type->rank);
  }
  const proto::Model& manifest = handle.model->manifest();
  ASSIGN_OR_RETURN(call.extents, tarry::runtime::ExtentsFor(manifest, shapes));
  call.inputs = Describe(manifest.inputs(), manifest.executable().parameters(),
                         call.extents, call.sizes);
  call.outputs = Describe(manifest.outputs(), manifest.executable().results(),
                          call.extents, call.sizes);
  for (int32_t i = 0; i < input_count; ++i)
    RETURN_IF_ERROR(
        named(i, dlpack::CheckType(inputs + i, call.inputs[i].type)));
  return absl::OkStatus();
}

absl::Status Run(tarry_model& handle, const Call& call, const DLTensor* inputs,
                 DLManagedTensorVersioned** outputs) {
  std::vector<Bytes> arguments;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    ASSIGN_OR_RETURN(arguments.emplace_back(),
                     Accept(&inputs[i], "input", call.inputs[i]));
  }
  // Before the run, after which it is too late to fail.
  std::vector<dlpack::Owned> copies;
  for (const tarry_model_tensor& output : call.outputs) {
    ASSIGN_OR_RETURN(copies.emplace_back(), dlpack::Allocate(output.type));
  }
  ASSIGN_OR_RETURN(const auto results,
                   handle.model->Run(arguments, call.extents));
  for (size_t i = 0; i < results.size(); ++i) {
    const DLTensor& copy = copies[i]->dl_tensor;
    const int64_t count = tarry::Product(std::span(copy.shape, copy.ndim));
    std::copy_n(results[i].get(), count * (copy.dtype.bits / 8),
                static_cast<std::byte*>(copy.data));
    outputs[i] = copies[i].release();
  }
  return absl::OkStatus();
}

}  // namespace

tarry_status* tarry_model_load(const char* path, tarry_model** model) {
  *model = nullptr;
  auto loaded = Model::Load(path != nullptr ? path : "");
  if (!loaded.ok()) return Export(loaded.status());
  *model = new tarry_model{.model = *std::move(loaded)};
  DescribeSignature(**model);
  return nullptr;
}

void tarry_model_release(tarry_model* model) {
  if (model != nullptr && model->process == getpid()) delete model;
}

const tarry_signature* tarry_model_signature(const tarry_model* model) {
  return &model->signature;
}

tarry_status* tarry_model_check_inputs(const tarry_model* model,
                                       const DLTensor* inputs,
                                       int32_t input_count) {
  if (model == nullptr)
    return Export(absl::InvalidArgumentError("the model is null"));
  Call call;
  return Export(Resolve(*model, inputs, input_count, call));
}

tarry_status* tarry_model_run(tarry_model* model, const DLTensor* inputs,
                              int32_t input_count,
                              DLManagedTensorVersioned** outputs,
                              int32_t output_count) {
  std::fill_n(outputs, output_count, nullptr);
  return WithModel(model, [&](Model&) {
    Call call;
    RETURN_IF_ERROR(Resolve(*model, inputs, input_count, call));
    RETURN_IF_ERROR(
        CheckCount(output_count, model->signature.output_count, "output"));
    return Run(*model, call, inputs, outputs);
  });
}

tarry_status* tarry_model_read_state(tarry_model* model, const char* name,
                                     DLManagedTensorVersioned** tensor) {
  *tensor = nullptr;
  return WithModel(model, [&](Model& loaded) -> absl::Status {
    ASSIGN_OR_RETURN(const int index, FindState(*model, name));
    ASSIGN_OR_RETURN(auto copy, dlpack::Allocate(model->state[index].type));
    RETURN_IF_ERROR(loaded.Read(loaded.manifest().variables(index),
                                static_cast<std::byte*>(copy->dl_tensor.data)));
    *tensor = copy.release();
    return absl::OkStatus();
  });
}

tarry_status* tarry_model_write_state(tarry_model* model, const char* name,
                                      const DLTensor* tensor) {
  return WithModel(model, [&](Model& loaded) -> absl::Status {
    ASSIGN_OR_RETURN(const int index, FindState(*model, name));
    ASSIGN_OR_RETURN(const Bytes bytes,
                     Accept(tensor, "state", model->state[index]));
    return loaded.Write(loaded.manifest().variables(index), bytes.get());
  });
}

tarry_status* tarry_model_save(tarry_model* model, const char* path) {
  return WithModel(model, [&](Model& loaded) { return loaded.Save(path); });
}
