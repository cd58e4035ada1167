#include "codegen/trace.h"

#include <fstream>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "codegen/buffers.h"
#include "llvm/Support/raw_ostream.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "support/status.h"

namespace tarry {
namespace {

template <typename Range>
std::string List(const Range& numbers) {
  return absl::StrCat("[", absl::StrJoin(numbers, ", "), "]");
}

std::string Describe(const proto::Operand& operand) {
  return absl::StrCat(ToString(operand.address()), " ", List(operand.sizes()),
                      " by ", List(operand.strides()));
}

std::string Describe(const proto::Launch& launch,
                     const proto::Executable& executable) {
  const std::string buffers = absl::StrJoin(
      launch.buffers(), ", ", [](std::string* out, const auto& address) {
        absl::StrAppend(out, ToString(address));
      });
  return absl::StrFormat("launch %s(%s) %s, %d tasks, %d threads",
                         executable.kernels(launch.kernel()).name(), buffers,
                         List(launch.integers()), launch.tasks(),
                         launch.threads());
}

std::string Describe(const proto::Matmul& matmul) {
  return absl::StrFormat("matmul %s: %s times %s into %s",
                         proto::DType_Name(matmul.dtype()),
                         Describe(matmul.lhs()), Describe(matmul.rhs()),
                         Describe(matmul.result()));
}

std::string Describe(const proto::Convolution& step) {
  return absl::StrFormat(
      "convolution %s %s: input %s, filter %s, output %s, strides %s, padding "
      "%s, dilations %s, %d groups",
      proto::Convolution::Kind_Name(step.kind()),
      proto::DType_Name(step.dtype()), Describe(step.input()),
      Describe(step.filter()), Describe(step.output()), List(step.strides()),
      List(step.padding()), List(step.dilations()), step.groups());
}

std::string Describe(const proto::Attention& step) {
  const auto add = [](std::string* out, const proto::Operand& operand) {
    absl::StrAppend(out, Describe(operand));
  };
  return absl::StrFormat("attention%s: %s into %s",
                         step.causal() ? " (causal)" : "",
                         absl::StrJoin(step.inputs(), ", ", add),
                         absl::StrJoin(step.results(), ", ", add));
}

template <typename Transfer>
std::string FromTo(const Transfer& transfer) {
  return absl::StrCat(" from ", ToString(transfer.from()), " to ",
                      ToString(transfer.to()));
}

std::string Describe(const proto::AllReduce& step) {
  const std::string parts =
      absl::StrJoin(step.parts(), ", ", [](std::string* out, const auto& part) {
        absl::StrAppend(out, part.count(), FromTo(part));
      });
  const int overlapped = step.overlapped_steps();
  return absl::StrFormat(
      "all_reduce%s %s %s: %s",
      overlapped > 0 ? absl::StrCat(" (beside ", overlapped, " steps)") : "",
      proto::AllReduce::Combiner_Name(step.combiner()),
      proto::DType_Name(step.dtype()), parts);
}

std::string Describe(const proto::Step& step,
                     const proto::Executable& executable) {
  switch (step.kind_case()) {
    case proto::Step::kLaunch:
      return Describe(step.launch(), executable);
    case proto::Step::kMatmul:
      return Describe(step.matmul());
    case proto::Step::kConvolution:
      return Describe(step.convolution());
    case proto::Step::kAttention:
      return Describe(step.attention());
    case proto::Step::kCopy:
      return absl::StrCat("copy ", step.copy().bytes(), " bytes",
                          FromTo(step.copy()));
    case proto::Step::kAllReduce:
      return Describe(step.all_reduce());
    case proto::Step::kAllGather:
      return absl::StrCat(
          "all_gather ", List(step.all_gather().tensor().sizes()), " along ",
          step.all_gather().tensor().split_dim(), FromTo(step.all_gather()));
    case proto::Step::KIND_NOT_SET:
      break;
  }
  return "nothing";
}

}  // namespace

absl::Status Trace::After(std::string_view stage, mlir::func::FuncOp function) {
  if (!verify_ && directory_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(Dump(absl::StrCat(stage, ".mlir"), [&] {
    std::string text;
    llvm::raw_string_ostream(text) << function << "\n";
    return text;
  }));
  std::string message;
  llvm::raw_string_ostream out(message);
  const mlir::ScopedDiagnosticHandler handler(
      function.getContext(), [&](mlir::Diagnostic& diagnostic) {
        out << diagnostic << " at " << diagnostic.getLocation();
        for (const mlir::Diagnostic& note : diagnostic.getNotes()) {
          out << "; " << note;
        }
      });
  if (mlir::succeeded(mlir::verify(function))) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the graph is invalid after stage '",
                                          stage, "': ", message));
}

absl::Status Trace::Dump(std::string_view name,
                         absl::FunctionRef<std::string()> text) {
  if (directory_.empty()) return absl::OkStatus();
  return WriteDump(directory_ / absl::StrFormat("%d-%s", files_++, name),
                   text());
}

Trace Trace::Within(std::string_view name) const {
  return {directory_.empty() ? directory_ : directory_ / name, verify_};
}

absl::Status WriteDump(const std::filesystem::path& path,
                       std::string_view text) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (!error && std::ofstream(path) << text << std::flush) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("TARRY_DUMP_DIR: cannot write ", path.string(),
                   error ? ": " + error.message() : ""));
}

std::string ListSteps(const proto::Executable& executable) {
  std::string text;
  for (int device = 0; device < executable.programs_size(); ++device) {
    const proto::Program& program = executable.programs(device);
    absl::StrAppendFormat(&text, "device %d: an arena of %d bytes\n", device,
                          program.arena_bytes());
    for (int result = 0; result < program.donors_size(); ++result) {
      if (program.donors(result) < 0) continue;
      absl::StrAppendFormat(&text, "result %d takes over parameter %d\n",
                            result, program.donors(result));
    }
    for (int step = 0; step < program.steps_size(); ++step) {
      if (step == program.first_commit_step()) text += "commit:\n";
      absl::StrAppendFormat(&text, "%4d  %s\n", step,
                            Describe(program.steps(step), executable));
    }
  }
  return text;
}

}  // namespace tarry
