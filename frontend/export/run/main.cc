// tarry-run: runs a .tarry file on .npy files, through the C API alone.

#include <getopt.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frontend/api/dlpack.h"
#include "frontend/api/model_api.h"
#include "frontend/export/run/npy.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry {
namespace {

using ::tarry::frontend::dlpack::Owned;
using Dimensions = std::span<const tarry_model_dimension>;
using Tensors = std::span<const tarry_model_tensor>;

constexpr char kUsage[] = R"(usage: tarry-run MODEL.tarry [OPTION]...

Runs a compiled model. It holds machine code: trust it as you would a program.

  --input [NAME=]FILE.npy   an input; those without names go in order
  --output [NAME=]FILE.npy  where to write an output, likewise
  --steps N                 run N times on the same inputs; 1 by default
  --set NAME=FILE.npy       replace a weight or other state, before running
  --get NAME=FILE.npy       write one out, after running
  --save MODEL.tarry        write the model with its new state, after running

`tarry inspect MODEL.tarry` lists the names.
)";

struct Request {
  std::string model, save;
  std::vector<std::string> inputs, outputs, sets, gets;
  int64_t steps = 1;
  bool wants_help = false;
};

absl::StatusOr<Request> ParseArguments(int count, char** arguments) {
  constexpr option kOptions[] = {
      {"input", required_argument, nullptr, 'i'},
      {"output", required_argument, nullptr, 'o'},
      {"steps", required_argument, nullptr, 'n'},
      {"set", required_argument, nullptr, 's'},
      {"get", required_argument, nullptr, 'g'},
      {"save", required_argument, nullptr, 'w'},
      {"help", no_argument, nullptr, 'h'},
      {},
  };
  Request request;
  for (int letter; (letter = getopt_long(count, arguments, ":i:o:h", kOptions,
                                         nullptr)) != -1;) {
    // clang-format off
    switch (letter) {
      case 'i': request.inputs.emplace_back(optarg); continue;
      case 'o': request.outputs.emplace_back(optarg); continue;
      case 's': request.sets.emplace_back(optarg); continue;
      case 'g': request.gets.emplace_back(optarg); continue;
      case 'w': request.save = optarg; continue;
      case 'h': return Request{.wants_help = true};
      case 'n':
        if (absl::SimpleAtoi(optarg, &request.steps) && request.steps >= 0) continue;
        return absl::InvalidArgumentError("--steps must be a whole number");
    }
    // clang-format on
    return absl::InvalidArgumentError(
        absl::StrCat("the option ", arguments[optind - 1],
                     letter == ':' ? " needs a value" : " is unknown"));
  }
  if (count - optind != 1) {
    return absl::InvalidArgumentError(
        "name one model, and give each other file an option of its own");
  }
  request.model = arguments[optind];
  if (request.steps == 0 && !request.outputs.empty()) {
    return absl::InvalidArgumentError("with --steps 0 there is no output");
  }
  return request;
}

absl::Status Import(tarry_status* status) {
  if (status == nullptr) return absl::OkStatus();
  absl::Status error = absl::UnknownError(tarry_status_message(status));
  tarry_status_free(status);
  return error;
}

std::string List(Tensors tensors, std::string_view noun) {
  const auto add_name = [](std::string* text, const tarry_model_tensor& one) {
    text->append(one.name);
  };
  return absl::StrCat(Counted(std::ssize(tensors), noun),
                      tensors.empty() ? "" : ": ",
                      absl::StrJoin(tensors, ", ", add_name));
}

// Returns the file for each of `tensors`, or "". Unless `noun` is empty, a file
// that is given without a name goes to the first tensor that has no file.
absl::StatusOr<std::vector<std::string>> Match(
    std::span<const std::string> given, Tensors tensors,
    std::string_view noun) {
  std::vector<std::string> files(tensors.size()), unnamed;
  for (const std::string& text : given) {
    const auto named = std::ranges::find_if(tensors, [&](const auto& tensor) {
      return text.starts_with(absl::StrCat(tensor.name, "="));
    });
    if (named == tensors.end()) {
      unnamed.push_back(text);
      continue;
    }
    std::string& file = files[named - tensors.begin()];
    if (!file.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", named->name, "' is given twice"));
    }
    file = text.substr(std::string_view(named->name).size() + 1);
  }
  for (const std::string& text : unnamed) {
    if (noun.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", text, "' is not NAME=FILE for any state of the model"));
    }
    if (text.find('=') < text.find('/')) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", text, "' starts with an unknown name; the model has ",
          List(tensors, noun)));
    }
    const auto vacant = std::ranges::find(files, "");
    if (vacant == files.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", text, "' is one too many; the model has ", List(tensors, noun)));
    }
    *vacant = text;
  }
  return files;
}

// With `dimensions`, this only checks that no size is too great. The run checks
// the rest.
absl::Status CheckHeader(const DLTensor& header, tarry_type wanted,
                         Dimensions dimensions) {
  std::vector<int64_t> sizes(wanted.sizes, wanted.sizes + wanted.rank);
  for (int d = 0; !dimensions.empty() && d < std::min(wanted.rank, header.ndim);
       ++d)
    sizes[d] = std::min(sizes[d], header.shape[d]);
  wanted.sizes = sizes.data();
  const absl::Status fit = frontend::dlpack::CheckType(&header, wanted);
  if (fit.ok()) return absl::OkStatus();
  std::string message(fit.message());
  for (const auto& [name, min, max] : dimensions)
    absl::StrAppend(&message, "; ", name, " may be from ", min, " to ", max);
  return {fit.code(), message};
}

absl::StatusOr<npy::Array> ReadFor(std::string_view role,
                                   const tarry_model_tensor& wanted,
                                   const std::string& file,
                                   Dimensions dimensions = {}) {
  const auto convert = [&](npy::Array array) {
    return wanted.type.dtype == TARRY_BF16 ? npy::Narrow(std::move(array))
                                           : std::move(array);
  };
  const auto check = [&](npy::Array header) {
    header = convert(std::move(header));
    return WithPrefix(CheckHeader(header.tensor(), wanted.type, dimensions),
                      role, " '", wanted.name, "': ");
  };
  ASSIGN_OR_RETURN(npy::Array array, npy::Read(file, check));
  return convert(std::move(array));
}

absl::Status SetState(tarry_model* model, Tensors state,
                      std::span<const std::string> files) {
  for (size_t i = 0; i < state.size(); ++i) {
    if (files[i].empty()) continue;
    ASSIGN_OR_RETURN(npy::Array array, ReadFor("state", state[i], files[i]));
    const DLTensor tensor = array.tensor();
    RETURN_IF_ERROR(
        Import(tarry_model_write_state(model, state[i].name, &tensor)));
  }
  return absl::OkStatus();
}

absl::Status GetState(tarry_model* model, Tensors state,
                      std::span<const std::string> files) {
  for (size_t i = 0; i < state.size(); ++i) {
    if (files[i].empty()) continue;
    DLManagedTensorVersioned* tensor = nullptr;
    RETURN_IF_ERROR(
        Import(tarry_model_read_state(model, state[i].name, &tensor)));
    RETURN_IF_ERROR(npy::Write(Owned(tensor)->dl_tensor, files[i]));
  }
  return absl::OkStatus();
}

// Returns the outputs of the last step.
absl::StatusOr<std::vector<Owned>> RunSteps(tarry_model* model,
                                            const Request& request) {
  std::vector<Owned> outputs;
  if (request.steps == 0) return outputs;
  const tarry_signature& signature = *tarry_model_signature(model);
  const Tensors wanted(signature.inputs, signature.input_count);
  ASSIGN_OR_RETURN(const auto files, Match(request.inputs, wanted, "input"));
  std::vector<npy::Array> arrays(wanted.size());
  std::vector<DLTensor> inputs;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (files[i].empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no --input for '", wanted[i].name,
                       "'; the model has ", List(wanted, "input")));
    }
    ASSIGN_OR_RETURN(arrays[i], ReadFor("input", wanted[i], files[i],
                                        Dimensions(signature.dimensions,
                                                   signature.dimension_count)));
    inputs.push_back(arrays[i].tensor());
  }
  std::vector<DLManagedTensorVersioned*> fresh(signature.output_count);
  for (int64_t step = 0; step < request.steps; ++step) {
    outputs.clear();
    RETURN_IF_ERROR(
        Import(tarry_model_run(model, inputs.data(), signature.input_count,
                               fresh.data(), signature.output_count)));
    for (auto* output : fresh) outputs.emplace_back(output);
  }
  return outputs;
}

absl::Status Serve(const Request& request) {
  tarry_model* model = nullptr;
  RETURN_IF_ERROR(Import(tarry_model_load(request.model.c_str(), &model)));
  const std::unique_ptr<tarry_model, void (*)(tarry_model*)> owner(
      model, tarry_model_release);
  const tarry_signature& signature = *tarry_model_signature(model);
  const Tensors state(signature.state, signature.state_count);
  ASSIGN_OR_RETURN(const auto sets, Match(request.sets, state, ""));
  ASSIGN_OR_RETURN(const auto gets, Match(request.gets, state, ""));
  ASSIGN_OR_RETURN(
      const auto files,
      Match(request.outputs, Tensors(signature.outputs, signature.output_count),
            "output"));

  RETURN_IF_ERROR(SetState(model, state, sets));
  ASSIGN_OR_RETURN(const auto outputs, RunSteps(model, request));
  // A file that cannot be written is no reason to lose the others.
  absl::Status status;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (files[i].empty()) continue;
    status.Update(npy::Write(outputs[i]->dl_tensor, files[i]));
  }
  status.Update(GetState(model, state, gets));
  if (!request.save.empty()) {
    status.Update(Import(tarry_model_save(model, request.save.c_str())));
  }
  return status;
}

void Complain(const absl::Status& status) {
  std::fprintf(stderr, "tarry-run: %s\n",
               std::string(status.message()).c_str());
}

}  // namespace
}  // namespace tarry

int main(int count, char** arguments) {
  const auto request = tarry::ParseArguments(count, arguments);
  if (!request.ok()) {
    tarry::Complain(request.status());
    std::fputs(tarry::kUsage, stderr);
    return 2;
  }
  if (request->wants_help) return std::fputs(tarry::kUsage, stdout) < 0;
  const absl::Status status = tarry::Serve(*request);
  if (!status.ok()) tarry::Complain(status);
  return status.ok() ? 0 : 1;
}
