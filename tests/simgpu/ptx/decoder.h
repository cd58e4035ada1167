// Turns instructions into ops. An instruction with modifiers becomes several
// simple ops, so that no op is instantiated for each mix of them.

#ifndef TARRY_TESTS_SIMGPU_PTX_DECODER_H_
#define TARRY_TESTS_SIMGPU_PTX_DECODER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tests/simgpu/ptx/kernel.h"
#include "tests/simgpu/ptx/syntax.h"
#include "tests/simgpu/ptx/warp.h"

namespace tarry::simgpu {

struct Value {
  Register where = 0;
  int bytes = 0;
};

// Makes an op of a function of one lane.
template <typename F, typename = decltype(&F::operator())>
struct Lanewise;

template <typename F, typename R, typename... Args>
struct Lanewise<F, R (F::*)(Args...) const> {
  static constexpr int kResultBytes = sizeof(R);
  static constexpr int kArgumentBytes[] = {sizeof(Args)...};

  // The result may be an argument too, but only ever lane for lane.
  static void Loop(R* __restrict result, const Args*... arguments) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      result[lane] = F{}(arguments[lane]...);
    }
  }

  static const Op* Run(const Op* op, Warp& warp) {
    warp.Set<R>(op->registers[0], [&](R* result) {
      [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
        Loop(result, warp.Get<Args>(op->registers[kIndex + 1])...);
      }(std::index_sequence_for<Args...>());
    });
    return op + 1;
  }
};

// Keeps the first error and carries on with harmless values, so that a rule
// needs no checks of its own.
class Decoder {
 public:
  struct Address {
    Value base;
    int64_t offset;
    std::optional<Space> space;  // Known when it names a variable.
  };

  Decoder(const ModuleSyntax& module,
          const std::map<std::string, uint64_t>& globals)
      : module_(module), globals_(globals) {}

  absl::StatusOr<Kernel> DecodeEntry(const std::string& name) &&;

  void Fail(std::string_view cause);

  // The current instruction. A modifier that no rule takes is an error.
  const std::string& opcode() const { return instruction_->opcode; }
  const Operand& operand(size_t index);
  size_t operand_count() const { return instruction_->operands.size(); }
  bool Take(std::string_view modifier);
  std::optional<int> TakeOneOf(std::initializer_list<std::string_view> names);
  Type TakeType();
  Space TakeSpace();
  std::optional<Type> PeekType() const;

  // A register may be wider than the type that an instruction gives it.
  Value Read(const Operand& source, int bytes);
  Value Read(size_t index, int bytes) { return Read(operand(index), bytes); }
  void Write(const Operand& target, Value value, bool is_signed = false);
  void Write(Value value) { Write(operand(0), value); }
  Address ReadAddress(const Operand& source);
  // The register itself if it has that size, or else a temporary.
  Value Target(const Operand& target, int bytes);

  Value Constant(uint64_t bits, int bytes);
  Value Temporary(int bytes);
  Value Resize(Value value, int bytes, bool is_signed = false);

  void Emit(Op op);
  // For an op that finds its registers in `Kernel::register_lists`.
  void EmitListed(Op::Handler run, std::vector<Register> registers);
  Value Emit(Op::Handler run, int result_bytes,
             const std::vector<Value>& arguments);

  template <typename F, typename... Values>
  Value Apply(F, Values... arguments) {
    return Emit(Lanewise<F>::Run, Lanewise<F>::kResultBytes, {arguments...});
  }

  // Applies a function to the instruction's sources, in order.
  template <typename F>
  Value ApplyToSources(F) {
    std::vector<Value> arguments;
    for (int bytes : Lanewise<F>::kArgumentBytes) {
      arguments.push_back(Read(arguments.size() + 1, bytes));
    }
    return Emit(Lanewise<F>::Run, Lanewise<F>::kResultBytes, arguments);
  }

  // The whole of a simple instruction.
  template <typename F>
  void Map(F function) {
    Write(ApplyToSources(function));
  }

 private:
  struct Symbol {
    std::optional<Space> space;  // None for a label.
    uint64_t place = 0;          // A register, an address or a label's index.
    int bytes = 0;
    const std::vector<Operand>* branch_table = nullptr;
  };

  Symbol Declare(const Variable& variable);
  Symbol Find(const std::string& name);
  Register NewRegister(int bytes);
  uint64_t NewLabel();
  void Bind(uint64_t label);
  void Branch(uint64_t label, Value predicate, bool when);

  void DecodeScope(const Scope& scope);
  void DecodeInstruction(const Instruction& instruction);
  void DecodeUnguarded();
  void DecodeCall();
  void DecodeFunction(const Function& function);

  const ModuleSyntax& module_;
  const std::map<std::string, uint64_t>& globals_;
  Kernel kernel_;
  absl::Status status_;
  std::vector<std::map<std::string, Symbol>> scopes_;
  std::map<std::pair<uint64_t, int>, Register> constants_;
  std::vector<int64_t> labels_;    // The op at each label.
  std::vector<int64_t> branches_;  // Ops whose immediate is still a label.
  std::vector<uint64_t> returns_;  // A label for each call being inlined.
  std::vector<Register> temporaries_;
  bool has_dynamic_shared_ = false;

  const Instruction* instruction_ = nullptr;
  std::vector<std::string> modifiers_;
  size_t temporaries_used_ = 0;
  std::optional<Register> last_result_;
};

// The rules for each family of instructions, by opcode.
using Rules = std::map<std::string_view, void (*)(Decoder&)>;
Rules FloatRules();  // For instructions whose first type is a float.
Rules IntegerRules();
Rules ConversionRules();
Rules MoveRules();
Rules MemoryRules();
Rules WarpRules();
Rules MatrixRules();

// Loads 16 bytes for each lane, as four words.
std::array<Value, 4> LoadQuad(Decoder& decoder, const Operand& address);

// Finishes a setp: combines the comparison with a predicate, if there is one.
void WriteComparison(Decoder& decoder, Value holds);

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_DECODER_H_
