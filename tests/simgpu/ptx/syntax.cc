#include "tests/simgpu/ptx/syntax.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tarry::simgpu {
namespace {

constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"pred", {Type::kPred, 1}},          {"b8", {Type::kBits, 1}},
    {"b16", {Type::kBits, 2}},           {"b32", {Type::kBits, 4}},
    {"b64", {Type::kBits, 8}},           {"u8", {Type::kUnsigned, 1}},
    {"u16", {Type::kUnsigned, 2}},       {"u32", {Type::kUnsigned, 4}},
    {"u64", {Type::kUnsigned, 8}},       {"s8", {Type::kSigned, 1}},
    {"s16", {Type::kSigned, 2}},         {"s32", {Type::kSigned, 4}},
    {"s64", {Type::kSigned, 8}},         {"f32", {Type::kFloat, 4}},
    {"f64", {Type::kFloat, 8}},          {"f16", {Type::kF16, 2}},
    {"bf16", {Type::kBF16, 2}},          {"f16x2", {Type::kF16, 4, true}},
    {"bf16x2", {Type::kBF16, 4, true}},  {"u16x2", {Type::kUnsigned, 4, true}},
    {"s16x2", {Type::kSigned, 4, true}},
};

constexpr std::pair<std::string_view, Space> kSpaces[] = {
    {"global", Space::kGlobal}, {"const", Space::kGlobal},
    {"shared", Space::kShared}, {"shared::cta", Space::kShared},
    {"local", Space::kLocal},   {"param", Space::kParam},
    {"reg", Space::kRegister},
};

constexpr std::pair<std::string_view, int> kTargets[] = {
    {"sm_50", 50}, {"sm_70", 70}, {"sm_75", 75}, {"sm_80", 80},
    {"sm_86", 86}, {"sm_89", 89}, {"sm_90", 90}, {"sm_90a", 90}};

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

// After an error every token is empty, which ends every loop.
class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) { Next(); }

  absl::StatusOr<ModuleSyntax> ParseModule() {
    ModuleSyntax module;
    Expect(".version");
    Next();
    Expect(".target");
    for (const auto& [name, capability] : kTargets) {
      if (token_ == name) module.capability = capability;
    }
    if (module.capability == 0) Fail("a target that an H100 runs");
    Next();
    Expect(".address_size");
    Expect("64");
    while (!token_.empty()) {
      if (Accept(".visible") || Accept(".weak") || Accept(".extern")) continue;
      if (token_ == ".entry" || token_ == ".func") {
        ParseFunction(module);
      } else {
        ParseDeclaration(module.variables);
      }
    }
    if (!status_.ok()) return status_;
    return module;
  }

 private:
  void Skip(size_t count) {
    const std::string_view skipped = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(skipped, '\n'));
    rest_.remove_prefix(skipped.size());
  }

  // Returns the current token and moves on.
  std::string_view Next() {
    for (;;) {
      Skip(rest_.find_first_not_of(" \t\r\n"));
      if (rest_.starts_with("//")) {
        Skip(rest_.find('\n'));
      } else if (rest_.starts_with("/*")) {
        Skip(rest_.find("*/"));
        Skip(2);
      } else {
        break;
      }
    }
    size_t size = 0;
    while (size < rest_.size()) {
      const bool is_qualifier = rest_.substr(size).starts_with("::");
      if (!is_qualifier && !IsWordCharacter(rest_[size])) break;
      size += is_qualifier ? 2 : 1;
    }
    const std::string_view next = rest_.substr(0, std::max<size_t>(size, 1));
    rest_.remove_prefix(next.size());
    return std::exchange(token_, next);
  }

  void Fail(std::string_view expected) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(
        "line ", line_, ": expected ", expected, ", not '", token_, "'")));
    token_ = rest_ = rest_.substr(rest_.size());
  }

  bool Accept(std::string_view token) {
    if (token_ != token) return false;
    Next();
    return true;
  }

  void Expect(std::string_view token) {
    if (!Accept(token)) Fail(absl::StrCat("'", token, "'"));
  }

  bool Until(std::string_view closer) {
    if (token_.empty()) Expect(closer);
    return !token_.empty() && !Accept(closer);
  }

  std::string_view Directive() const {
    return token_.starts_with('.') ? token_.substr(1) : "";
  }

  std::string ParseName() {
    if (token_.empty() || !IsWordCharacter(token_[0])) Fail("a name");
    return std::string(Next());
  }

  Operand ParseLiteral() {
    const bool negative = Accept("-");
    const std::string text = absl::AsciiStrToLower(token_);
    Operand literal{.kind = Operand::kLiteral};
    char* end = nullptr;
    if (text.starts_with("0f") || text.starts_with("0d")) {
      literal.bits = std::strtoull(text.c_str() + 2, &end, 16);
      literal.bits ^= uint64_t{negative} << (text[1] == 'd' ? 63 : 31);
      if (text[1] == 'd') literal.kind = Operand::kDouble;
    } else if (text.find('.') != std::string::npos) {
      const double value = std::strtod(text.c_str(), &end);
      literal.bits = std::bit_cast<uint64_t>(negative ? -value : value);
      literal.kind = Operand::kDouble;
    } else {
      literal.bits = std::strtoull(text.c_str(), &end, 0);
      if (negative) literal.bits = -literal.bits;
    }
    if (end == text.c_str() || (*end && *end != 'u')) Fail("a number");
    Next();
    return literal;
  }

  int64_t ParseInteger() { return static_cast<int64_t>(ParseLiteral().bits); }

  std::vector<Operand> ParseOperands(std::string_view closer) {
    std::vector<Operand> operands;
    while (Until(closer)) {
      if (!operands.empty()) Expect(",");
      operands.push_back(ParseOperand());
    }
    return operands;
  }

  Operand ParseOperand() {
    if (token_ == "{" || token_ == "(") {
      return {.kind = Operand::kList,
              .items = ParseOperands(Next() == "{" ? "}" : ")")};
    }
    if (Accept("[")) {
      Operand address = ParseOperand();
      address.kind = Operand::kAddress;
      Expect("]");
      return address;
    }
    if (token_ == "-" || (!token_.empty() && absl::ascii_isdigit(token_[0]))) {
      return ParseLiteral();
    }
    Operand operand{.negated = Accept("!")};
    operand.name = ParseName();
    if (Accept("+")) operand.bits = ParseInteger();
    if (!Accept("|")) return operand;
    return {.kind = Operand::kList, .items = {operand, ParseOperand()}};
  }

  // The space, type and alignment.
  Variable ParseAttributes() {
    Variable variable;
    const std::optional<Space> space = ParseSpace(Directive());
    if (!space) Fail("a declaration");
    Next();
    variable.space = space.value_or(Space::kRegister);
    if (Accept(".align")) variable.alignment = ParseInteger();
    const std::optional<Type> type = ParseType(Directive());
    if (!type) Fail("a type");
    Next();
    variable.type = type.value_or(Type{});
    variable.bytes = variable.type.bytes;
    variable.alignment = std::max(variable.alignment, variable.bytes);
    if (Accept(".ptr")) {
      if (ParseSpace(Directive())) Next();
      if (Accept(".align")) ParseInteger();
    }
    return variable;
  }

  Variable ParseDeclarator(Variable variable) {
    variable.name = ParseName();
    if (Accept("<")) {
      variable.range = ParseInteger();
      Expect(">");
    }
    while (Accept("[")) {
      variable.bytes *= token_ == "]" ? 0 : ParseInteger();
      Expect("]");
    }
    if (!Accept("=")) return variable;
    const bool is_list = Accept("{");
    do {
      const uint64_t bits = ParseLiteral().BitsAs(variable.type.bytes);
      variable.initializer.append(reinterpret_cast<const char*>(&bits),
                                  variable.type.bytes);
    } while (is_list && Accept(","));
    if (is_list) Expect("}");
    return variable;
  }

  void ParseDeclaration(std::vector<Variable>& variables) {
    const Variable attributes = ParseAttributes();
    do {
      variables.push_back(ParseDeclarator(attributes));
    } while (Accept(","));
    Expect(";");
  }

  std::vector<Variable> ParseParameters() {
    std::vector<Variable> parameters;
    if (!Accept("(")) return parameters;
    while (Until(")")) {
      if (!parameters.empty()) Expect(",");
      parameters.push_back(ParseDeclarator(ParseAttributes()));
    }
    return parameters;
  }

  Dim3 ParseDim3() {
    Dim3 sizes = {1, 1, 1};
    for (uint32_t& size : sizes) {
      size = ParseInteger();
      if (!Accept(",")) break;
    }
    return sizes;
  }

  void ParseFunction(ModuleSyntax& module) {
    Function function{.is_entry = Next() == ".entry"};
    function.results = ParseParameters();
    const std::string name = ParseName();
    function.parameters = ParseParameters();
    for (;;) {
      if (Accept(".maxntid")) {
        function.max_threads = ParseDim3();
      } else if (Accept(".reqntid")) {
        function.required_threads = ParseDim3();
      } else if (Accept(".minnctapersm") || Accept(".maxnreg")) {
        ParseInteger();
      } else if (!Accept(".noreturn")) {
        break;
      }
    }
    if (Accept(";")) return;
    function.body = ParseScope();
    module.functions[name] = std::move(function);
  }

  Scope ParseScope() {
    Scope scope;
    Expect("{");
    while (Until("}")) {
      if (token_ == "{") {
        scope.statements.push_back({.scope = ParseScope()});
      } else if (Accept(".pragma")) {
        while (Until(";")) Next();
      } else if (!Directive().empty()) {
        ParseDeclaration(scope.variables);
      } else if (rest_.starts_with(':')) {
        std::string label = ParseName();
        Expect(":");
        if (Accept(".branchtargets")) {
          scope.branch_tables[label] = ParseOperands(";");
        } else {
          scope.statements.push_back({.label = std::move(label)});
        }
      } else {
        scope.statements.push_back({.instruction = ParseInstruction()});
      }
    }
    return scope;
  }

  Instruction ParseInstruction() {
    Instruction instruction{.line = line_};
    const std::string_view text(token_.data(), token_.size() + rest_.size());
    instruction.text = absl::StrReplaceAll(text.substr(0, text.find(';')),
                                           {{" \t", " "}, {"\t", " "}});
    if (Accept("@")) instruction.guard = ParseOperand();
    const std::vector<std::string> parts = absl::StrSplit(ParseName(), '.');
    instruction.opcode = parts.front();
    instruction.modifiers.assign(parts.begin() + 1, parts.end());
    instruction.operands = ParseOperands(";");
    return instruction;
  }

  std::string_view token_;
  std::string_view rest_;
  int line_ = 1;
  absl::Status status_;
};

}  // namespace

std::optional<Type> ParseType(std::string_view name) {
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::optional<Space> ParseSpace(std::string_view name) {
  for (const auto& [spelling, space] : kSpaces) {
    if (spelling == name) return space;
  }
  return std::nullopt;
}

uint64_t Operand::BitsAs(int bytes) const {
  if (kind != kDouble || bytes != 4) return bits;
  return std::bit_cast<uint32_t>(
      static_cast<float>(std::bit_cast<double>(bits)));
}

absl::StatusOr<ModuleSyntax> Parse(std::string_view ptx) {
  return Parser(ptx).ParseModule();
}

}  // namespace tarry::simgpu
