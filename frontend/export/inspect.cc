#include "frontend/export/inspect.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "codegen/program/dump.h"
#include "frontend/record/types.h"
#include "runtime/client/target.h"
#include "runtime/format/dimensions.h"
#include "runtime/format/manifest.h"
#include "runtime/format/shard_layout.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

using Lines = std::vector<std::string>;

std::string Section(std::string_view title, const Lines& lines) {
  std::string text =
      absl::StrCat("\n", title, lines.empty() ? ": none\n" : ":\n");
  for (const std::string& line : lines)
    absl::StrAppend(&text, "  ", line, "\n");
  return text;
}

std::string Sized(int64_t bytes) { return InBytes(static_cast<double>(bytes)); }

std::string Describe(const std::string& name, const auto& tensor) {
  return absl::StrCat(name, ": ", ToString(Type::Of(tensor)));
}

std::string Where(std::string_view space, int index,
                  const proto::Tensor& tensor) {
  const Sharding sharding = ShardingOf(tensor);
  return absl::StrCat(
      " in ", space, " ", index,
      sharding.replicated()
          ? ""
          : absl::StrCat(", split along ", sharding.innermost().dim));
}

Lines DescribePorts(const proto::Model& model, const auto& ports,
                    const auto& tensors, std::string_view space) {
  Lines lines;
  for (const proto::Port& port : ports) {
    const proto::Tensor& tensor = tensors[port.index()];
    const std::string typed =
        port.sizes().empty()
            ? Describe(port.name(), tensor)
            : absl::StrCat(port.name(), ": ", NameOf(tensor.dtype()),
                           runtime::DescribeSizes(model, port));
    lines.push_back(typed + Where(space, port.index(), tensor));
  }
  return lines;
}

// Nothing for a model whose shapes are fixed.
std::string DescribeRange(const proto::Model& model) {
  if (model.dimensions().empty()) return "";
  Lines dimensions, buckets;
  runtime::Extents greatest;
  for (const proto::Dimension& dimension : model.dimensions()) {
    dimensions.push_back(absl::StrCat(
        dimension.name(), ": from ", dimension.min(), " to ", dimension.max()));
    greatest.push_back(dimension.max());
  }
  const auto add = [&](const auto& bounds,
                       const proto::Executable& executable) {
    buckets.push_back(absl::StrCat(
        "up to (", absl::StrJoin(bounds, ", "),
        "): ", Counted(executable.programs(0).steps_size(), "step"),
        " and an arena of ", Sized(executable.programs(0).arena_bytes())));
  };
  for (const proto::Bucket& bucket : model.buckets())
    add(bucket.bounds(), bucket.executable());
  add(greatest, model.executable());
  return Section("Dimensions", dimensions) +
         Section("Buckets, of which the last is shown below", buckets);
}

Lines DescribeState(const proto::Model& model) {
  Lines lines;
  for (const proto::Variable& variable : model.variables()) {
    const proto::Weight& weight = model.weights(variable.weight());
    lines.push_back(
        absl::StrCat(Describe(variable.name(), variable),
                     Where("parameter", weight.parameter(),
                           runtime::TensorOf(model, weight)),
                     weight.has_next() ? ", updated by each run" : ""));
  }
  return lines;
}

Lines DescribeMemory(const proto::Model& model) {
  const proto::Executable& executable = model.executable();
  Lines lines;
  for (int device = 0; device < executable.programs_size(); ++device) {
    const proto::Program& program = executable.programs(device);
    const auto bytes_of = [&](const proto::Tensor& tensor) {
      return runtime::LayoutOfShard(tensor, MeshOf(executable.target()), device)
          .bytes();
    };
    int64_t weights = 0, inputs = 0, results = 0;
    for (const proto::Weight& weight : model.weights()) {
      weights += bytes_of(runtime::TensorOf(model, weight));
    }
    for (const proto::Port& input : model.inputs()) {
      inputs += bytes_of(executable.parameters(input.index()));
    }
    for (int i = 0; i < executable.results_size(); ++i) {
      if (program.donors(i) < 0) results += bytes_of(executable.results(i));
    }
    lines.push_back(absl::StrCat(
        "device ", device, ": ", Sized(weights), " of weights, ", Sized(inputs),
        " of inputs, ", Sized(results), " of new results and an arena of ",
        Sized(program.arena_bytes())));
  }
  return lines;
}

}  // namespace

std::string Inspect(const proto::Model& model) {
  const proto::Executable& executable = model.executable();
  Lines kernels;
  for (const proto::Kernel& kernel : executable.kernels()) {
    kernels.push_back(
        absl::StrCat(kernel.name(), ": ", Sized(std::ssize(kernel.code()))));
  }
  return absl::StrCat(
      "Target: ", runtime::TargetName(executable.target()), ", ",
      Counted(MeshOf(executable.target()).size(), "device"), "\n",
      DescribeRange(model),
      Section("Inputs", DescribePorts(model, model.inputs(),
                                      executable.parameters(), "parameter")),
      Section("Outputs", DescribePorts(model, model.outputs(),
                                       executable.results(), "result")),
      Section("State", DescribeState(model)), Section("Kernels", kernels),
      Section("Memory plan", DescribeMemory(model)),
      Section("Notes", {model.notes().begin(), model.notes().end()}),
      Section("Steps",
              absl::StrSplit(ListSteps(executable), '\n', absl::SkipEmpty())));
}

}  // namespace tarry::frontend
