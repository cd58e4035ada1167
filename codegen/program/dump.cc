#include "codegen/program/dump.h"

#include <fstream>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/text_format.h"
#include "llvm/Support/raw_ostream.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry {
namespace {

template <typename Range>
std::string List(const Range& numbers) {
  return absl::StrCat("[", absl::StrJoin(numbers, ", "), "]");
}

std::string Describe(const proto::Operand& operand) {
  return absl::StrCat(ToString(operand.address()), " ", NameOf(operand.dtype()),
                      List(operand.sizes()), " by ", List(operand.strides()));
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

std::string DescribeOperands(const proto::Step& step) {
  const auto add = [](std::string* out, const proto::Operand& operand) {
    absl::StrAppend(out, Describe(operand));
  };
  return absl::StrCat(": ", absl::StrJoin(step.operands(), ", ", add), " into ",
                      absl::StrJoin(step.results(), ", ", add));
}

std::string Describe(const proto::Step& step,
                     const proto::Executable& executable) {
  if (step.has_launch()) return Describe(step.launch(), executable);
  if (step.has_copy()) {
    return absl::StrFormat("copy %d bytes from %s to %s", step.copy().bytes(),
                           ToString(step.copy().from()),
                           ToString(step.copy().to()));
  }
  std::string text = absl::StrReplaceAll(KindOf(step), {{"-", "_"}});
  for (const proto::Call::Parameter& parameter : step.call().parameters()) {
    absl::StrAppend(&text, " ", parameter.name(), "=",
                    List(parameter.values()));
  }
  if (const int overlapped = step.collective().overlapped_steps())
    absl::StrAppend(&text, " (beside ", overlapped, " steps)");
  return text + DescribeOperands(step);
}

std::string ListSteps(const proto::Program& program,
                      const proto::Executable& executable) {
  std::string text;
  for (int step = 0; step < program.steps_size(); ++step) {
    if (step == program.first_commit_step()) text += "commit:\n";
    absl::StrAppendFormat(&text, "%4d  %s\n", step,
                          Describe(program.steps(step), executable));
  }
  return text;
}

}  // namespace

absl::Status Dumper::After(std::string_view stage,
                           mlir::func::FuncOp function) {
  if (!verify_ && directory_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(Dump(absl::StrCat(stage, ".mlir"), [&] {
    function->setAttr(kTargetAttr,
                      mlir::StringAttr::get(function.getContext(), target_));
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

absl::Status Dumper::Dump(std::string_view name,
                          absl::FunctionRef<std::string()> text) {
  if (directory_.empty()) return absl::OkStatus();
  return WriteDump(directory_ / absl::StrFormat("%d-%s", files_++, name),
                   text());
}

Dumper Dumper::Within(std::string_view name,
                      const proto::Target* target) const {
  Dumper within(directory_.empty() ? directory_ : directory_ / name, verify_);
  within.target_ = target_;
  if (target != nullptr && !directory_.empty()) {
    google::protobuf::TextFormat::Printer printer;
    printer.SetSingleLineMode(true);
    printer.PrintToString(*target, &within.target_);
  }
  return within;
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
    for (int index = 0; index < program.derived_size(); ++index) {
      const proto::Derived& derived = program.derived(index);
      absl::StrAppendFormat(
          &text,
          "derived %d is derivation %d of parameters %s and scalars %s\n",
          index, derived.derivation(), List(derived.parameters()),
          List(derived.scalars()));
    }
    text += ListSteps(program, executable);
  }
  for (int index = 0; index < executable.derivations_size(); ++index) {
    absl::StrAppend(
        &text, "derivation ", index, ":\n",
        ListSteps(executable.derivations(index).programs(0), executable));
  }
  return text;
}

}  // namespace tarry
