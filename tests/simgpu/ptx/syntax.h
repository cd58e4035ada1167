// PTX text as a tree.

#ifndef TARRY_TESTS_SIMGPU_PTX_SYNTAX_H_
#define TARRY_TESTS_SIMGPU_PTX_SYNTAX_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tarry::simgpu {

using Dim3 = std::array<uint32_t, 3>;

enum class Space : uint8_t {
  kGeneric,
  kGlobal,  // Includes .const.
  kShared,
  kLocal,
  kParam,
  kRegister,
};

struct Type {
  enum Kind : uint8_t { kPred, kBits, kUnsigned, kSigned, kFloat, kF16, kBF16 };

  Kind kind = kBits;
  int bytes = 4;
  bool is_pair = false;  // Two halves in a word.

  bool is_half() const { return kind == kF16 || kind == kBF16; }
  bool is_float() const { return kind == kFloat || is_half(); }
};

// These take a name without its dot.
std::optional<Type> ParseType(std::string_view name);
std::optional<Space> ParseSpace(std::string_view name);

struct Operand {
  enum Kind : uint8_t {
    kName,     // name, !name or name+offset
    kLiteral,  // An integer, or the bits of a 0f literal.
    kDouble,
    kAddress,  // [name+offset]
    kList,     // {a, b}, (a, b) or a|b
  };

  Kind kind = kName;
  std::string name;
  uint64_t bits = 0;  // The literal or the offset.
  bool negated = false;
  std::vector<Operand> items;

  // A literal's value in a type of that size.
  uint64_t BitsAs(int bytes) const;
};

struct Variable {
  Space space = Space::kRegister;
  Type type;
  std::string name;
  int64_t bytes = 0;  // 0 for dynamic shared memory.
  int64_t alignment = 0;
  int64_t range = 0;  // `%r<3>` declares %r0, %r1 and %r2.
  std::string initializer;
};

struct Instruction {
  int line = 0;
  std::string text;
  std::optional<Operand> guard;
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Operand> operands;
};

struct Statement;

// What lies between braces. Its names are in scope all through it.
struct Scope {
  std::vector<Variable> variables;
  std::map<std::string, std::vector<Operand>> branch_tables;
  std::vector<Statement> statements;
};

// Just one of the three.
struct Statement {
  std::string label;
  std::optional<Instruction> instruction;
  std::optional<Scope> scope;
};

struct Function {
  bool is_entry = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::optional<Dim3> max_threads;
  std::optional<Dim3> required_threads;
  Scope body;
};

struct ModuleSyntax {
  int capability = 0;  // Of its `.target`: 90 for sm_90.
  std::vector<Variable> variables;
  std::map<std::string, Function> functions;  // Those with a body.
};

absl::StatusOr<ModuleSyntax> Parse(std::string_view ptx);

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_SYNTAX_H_
