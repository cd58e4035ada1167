#include "tests/simgpu/ptx/decoder.h"

#include <algorithm>
#include <ranges>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "support/math.h"
#include "tests/simgpu/ptx/types.h"

namespace tarry::simgpu {
namespace {

constexpr int64_t kMaxStaticSharedBytes = 48 << 10;
constexpr int64_t kMaxParameterBytes = 4096;
constexpr size_t kMaxCallDepth = 16;

template <bool kWhen>
const Op* BranchIf(const Op* op, Warp& warp) {
  const Mask holds = warp.Test(op->registers[0]);
  const Mask taken = kWhen ? holds : warp.active() & ~holds;
  if (!taken) return op + 1;
  if (taken == warp.active()) return op + op->immediate;
  return warp.Diverge(op + op->immediate, taken, op + 1);
}

const Op* Exit(const Op*, Warp& warp) { return warp.Exit(); }

// Appends a variable to a space of `size` bytes.
int64_t Place(int64_t& size, const Variable& variable) {
  const int64_t offset = RoundUp(size, variable.alignment);
  size = offset + variable.bytes;
  return offset;
}

Rules OtherRules() {
  Rules rules = IntegerRules();
  rules.merge(ConversionRules());
  rules.merge(MoveRules());
  rules.merge(MemoryRules());
  rules.merge(WarpRules());
  rules.merge(MatrixRules());
  return rules;
}

}  // namespace

absl::StatusOr<Kernel> Decoder::DecodeEntry(const std::string& name) && {
  const Function& entry = module_.functions.at(name);
  kernel_.name = name;
  kernel_.max_threads = entry.max_threads;
  kernel_.required_threads = entry.required_threads;

  auto& outermost = scopes_.emplace_back();
  outermost["%laneid"] = {Space::kRegister, Special(kLaneId), 4};
  Register next = Special(kThreadId);
  for (const char* special : {"%tid.", "%ntid.", "%ctaid.", "%nctaid."}) {
    for (const char* axis : {"x", "y", "z"}) {
      outermost[absl::StrCat(special, axis)] = {Space::kRegister, next, 4};
      next += Special(1);
    }
  }
  for (const Variable& parameter : entry.parameters) {
    const int64_t offset = Place(kernel_.parameter_bytes, parameter);
    kernel_.parameters.push_back({offset, parameter.bytes});
    outermost[parameter.name] = {Space::kParam, static_cast<uint64_t>(offset)};
  }
  DecodeFunction(entry);
  Emit({.run = Exit});

  for (int64_t index : branches_) {
    Op& branch = kernel_.ops[index];
    branch.immediate = labels_[branch.immediate] - index;
  }
  instruction_ = nullptr;
  if (kernel_.shared_bytes > kMaxStaticSharedBytes) {
    Fail("too much static shared memory");
  }
  if (kernel_.parameter_bytes > kMaxParameterBytes) Fail("too many parameters");
  if (!status_.ok()) return status_;
  return std::move(kernel_);
}

void Decoder::Fail(std::string_view cause) {
  status_.Update(absl::InvalidArgumentError(absl::StrCat(
      "kernel ", kernel_.name,
      instruction_ ? ", " + kernel_.instructions.back() : "", ": ", cause)));
}

const Operand& Decoder::operand(size_t index) {
  static const absl::NoDestructor<Operand> missing;
  if (index < operand_count()) return instruction_->operands[index];
  Fail("too few operands");
  return *missing;
}

bool Decoder::Take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<int> Decoder::TakeOneOf(
    std::initializer_list<std::string_view> names) {
  for (const std::string_view& name : names) {
    if (Take(name)) return &name - names.begin();
  }
  return std::nullopt;
}

std::optional<Type> Decoder::PeekType() const {
  for (const std::string& modifier : modifiers_) {
    if (std::optional<Type> type = ParseType(modifier)) return type;
  }
  return std::nullopt;
}

Type Decoder::TakeType() {
  for (const std::string& modifier : modifiers_) {
    if (const std::optional<Type> type = ParseType(modifier)) {
      Take(modifier);
      return *type;
    }
  }
  Fail("unknown type");
  return {};
}

Space Decoder::TakeSpace() {
  for (const std::string& modifier : modifiers_) {
    if (const std::optional<Space> space = ParseSpace(modifier)) {
      Take(modifier);
      return *space;
    }
  }
  return Space::kGeneric;
}

Value Decoder::Read(const Operand& source, int bytes) {
  if (source.kind == Operand::kLiteral || source.kind == Operand::kDouble) {
    return Constant(source.BitsAs(bytes), bytes);
  }
  if (source.name == "WARP_SZ") return Constant(kWarpSize, bytes);
  if (source.kind != Operand::kName) Fail("expected a register");
  const Symbol symbol = Find(source.name);
  if (symbol.space != Space::kRegister) {
    return Constant(symbol.place + source.bits, bytes);
  }
  if (symbol.bytes < bytes) Fail(source.name + " is too narrow");
  const Value value{static_cast<Register>(symbol.place), symbol.bytes};
  if (source.negated) return Apply([](Pred p) { return !p; }, value);
  return Resize(value, bytes);
}

void Decoder::Write(const Operand& target, Value value, bool is_signed) {
  if (target.name == "_") return;
  const Symbol symbol = Find(target.name);
  if (symbol.space != Space::kRegister || symbol.bytes < value.bytes) {
    return Fail(absl::StrCat("cannot write the result to ", target.name));
  }
  if (symbol.place == value.where) return;
  value = Resize(value, symbol.bytes, is_signed);
  if (last_result_ != value.where) {
    WithBits(value.bytes,
             [&]<typename T>() { Apply([](T a) { return a; }, value); });
  }
  // The op that made the value may as well put it in place.
  kernel_.ops.back().registers[0] = symbol.place;
  last_result_.reset();
}

Value Decoder::Target(const Operand& target, int bytes) {
  if (target.name == "_") return Temporary(bytes);
  const Symbol symbol = Find(target.name);
  if (symbol.bytes != bytes) return Temporary(bytes);
  return {static_cast<Register>(symbol.place), bytes};
}

Decoder::Address Decoder::ReadAddress(const Operand& source) {
  if (source.kind != Operand::kAddress) Fail("expected an address");
  const auto offset = static_cast<int64_t>(source.bits);
  if (source.name.empty()) return {Constant(0, 8), offset};
  const Symbol symbol = Find(source.name);
  if (symbol.space != Space::kRegister) {
    return {Constant(0, 8), offset + static_cast<int64_t>(symbol.place),
            symbol.space};
  }
  // A 32-bit base may be negative, with an offset that makes up for it.
  const Value base{static_cast<Register>(symbol.place), symbol.bytes};
  return {Resize(base, 8, /*is_signed=*/true), offset};
}

Value Decoder::Constant(uint64_t bits, int bytes) {
  auto [entry, is_new] = constants_.try_emplace({bits, bytes});
  if (is_new) {
    entry->second = NewRegister(bytes);
    kernel_.constants.push_back({entry->second, bytes, bits});
  }
  return {entry->second, bytes};
}

Value Decoder::Temporary(int bytes) {
  if (temporaries_used_ == temporaries_.size()) {
    temporaries_.push_back(NewRegister(8));
  }
  return {temporaries_[temporaries_used_++], bytes};
}

Value Decoder::Resize(Value value, int bytes, bool is_signed) {
  if (value.bytes == bytes) return value;
  const Type from{is_signed ? Type::kSigned : Type::kUnsigned, value.bytes};
  return WithInteger(from, [&]<typename From>() {
    return WithBits(bytes, [&]<typename To>() {
      return Apply([](From a) { return static_cast<To>(a); }, value);
    });
  });
}

void Decoder::Emit(Op op) {
  op.instruction = static_cast<int32_t>(kernel_.instructions.size()) - 1;
  kernel_.ops.push_back(op);
  last_result_.reset();
}

void Decoder::EmitListed(Op::Handler run, std::vector<Register> registers) {
  Emit({.run = run, .immediate = std::ssize(kernel_.register_lists)});
  kernel_.register_lists.push_back(std::move(registers));
}

Value Decoder::Emit(Op::Handler run, int result_bytes,
                    const std::vector<Value>& arguments) {
  const Value result = Temporary(result_bytes);
  Op op{.run = run, .registers = {result.where}};
  std::ranges::transform(arguments, op.registers.begin() + 1, &Value::where);
  Emit(op);
  last_result_ = result.where;
  return result;
}

Decoder::Symbol Decoder::Declare(const Variable& variable) {
  const auto at = [&](Space space, int64_t& size) -> Symbol {
    return {space, static_cast<uint64_t>(Place(size, variable))};
  };
  switch (variable.space) {
    case Space::kRegister:
      return {Space::kRegister, NewRegister(variable.type.bytes),
              variable.type.bytes};
    case Space::kShared:
      if (std::exchange(has_dynamic_shared_, variable.bytes == 0)) {
        Fail("dynamic shared memory is only simulated as the last variable");
      }
      return at(Space::kShared, kernel_.shared_bytes);
    case Space::kLocal:
    case Space::kParam:  // A call's arguments are as private as its locals.
      return at(Space::kLocal, kernel_.local_bytes);
    default:
      Fail("a global variable inside a function");
      return {};
  }
}

Decoder::Symbol Decoder::Find(const std::string& name) {
  for (const auto& scope : std::views::reverse(scopes_)) {
    if (auto found = scope.find(name); found != scope.end()) {
      return found->second;
    }
  }
  if (auto found = globals_.find(name); found != globals_.end()) {
    return {Space::kGlobal, found->second};
  }
  // A module's shared variables take room only in the kernels that use them.
  if (auto found = std::ranges::find(module_.variables, name, &Variable::name);
      found != module_.variables.end()) {
    return scopes_.front()[name] = Declare(*found);
  }
  Fail(absl::StrCat("unknown name '", name, "'"));
  return {};
}

Register Decoder::NewRegister(int bytes) {
  return std::exchange(kernel_.register_bytes,
                       kernel_.register_bytes + int64_t{bytes} * kWarpSize);
}

uint64_t Decoder::NewLabel() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

void Decoder::Bind(uint64_t label) { labels_[label] = std::ssize(kernel_.ops); }

void Decoder::Branch(uint64_t label, Value predicate, bool when) {
  if (label >= labels_.size()) return Fail("expected a label");
  branches_.push_back(std::ssize(kernel_.ops));
  Emit({.run = when ? BranchIf<true> : BranchIf<false>,
        .registers = {predicate.where},
        .immediate = static_cast<int64_t>(label)});
}

void Decoder::DecodeFunction(const Function& function) {
  returns_.push_back(NewLabel());
  DecodeScope(function.body);
  Bind(returns_.back());
  returns_.pop_back();
}

void Decoder::DecodeScope(const Scope& scope) {
  auto& symbols = scopes_.emplace_back();
  for (const Variable& variable : scope.variables) {
    if (!variable.range) symbols[variable.name] = Declare(variable);
    for (int64_t i = 0; i < variable.range; ++i) {
      symbols[absl::StrCat(variable.name, i)] = Declare(variable);
    }
  }
  for (const auto& [name, table] : scope.branch_tables) {
    symbols[name] = {.branch_table = &table};
  }
  for (const Statement& statement : scope.statements) {
    if (!statement.label.empty()) {
      symbols[statement.label] = {.place = NewLabel()};
    }
  }
  for (const Statement& statement : scope.statements) {
    if (!status_.ok()) break;
    if (statement.instruction) {
      DecodeInstruction(*statement.instruction);
    } else if (statement.scope) {
      DecodeScope(*statement.scope);
    } else {
      Bind(Find(statement.label).place);
    }
  }
  scopes_.pop_back();
}

void Decoder::DecodeInstruction(const Instruction& instruction) {
  instruction_ = &instruction;
  modifiers_ = instruction.modifiers;
  temporaries_used_ = 0;
  last_result_.reset();
  kernel_.instructions.push_back(
      absl::StrCat("line ", instruction.line, " `", instruction.text, "`"));

  const std::optional<Operand>& guard = instruction.guard;
  const Value predicate =
      guard ? Read(Operand{.name = guard->name}, 1) : Constant(1, 1);
  const bool when = !guard || !guard->negated;
  if (opcode() == "bra" || opcode() == "ret") {
    Take("uni");
    Branch(opcode() == "ret" ? returns_.back() : Find(operand(0).name).place,
           predicate, when);
  } else if (guard) {
    const uint64_t after = NewLabel();
    Branch(after, predicate, !when);
    DecodeUnguarded();
    Bind(after);
  } else {
    DecodeUnguarded();
  }
  if (!modifiers_.empty()) Fail("unknown modifier ." + modifiers_.front());
}

void Decoder::DecodeUnguarded() {
  static const absl::NoDestructor<Rules> float_rules(FloatRules());
  static const absl::NoDestructor<Rules> other_rules(OtherRules());
  const bool is_float = PeekType().value_or(Type{}).is_float();
  if (is_float && float_rules->contains(opcode())) {
    float_rules->at(opcode())(*this);
  } else if (other_rules->contains(opcode())) {
    other_rules->at(opcode())(*this);
  } else if (opcode() == "call") {
    DecodeCall();
  } else if (opcode() == "exit") {
    Emit({.run = Exit});
  } else if (opcode() == "brx" && Take("idx")) {
    const std::vector<Operand>* table = Find(operand(1).name).branch_table;
    if (!table) return Fail("expected a table of labels");
    for (size_t i = 0; i < table->size(); ++i) {
      const Value chosen = Apply([](uint32_t a, uint32_t b) { return a == b; },
                                 Read(0, 4), Constant(i, 4));
      Branch(Find((*table)[i].name).place, chosen, true);
    }
  } else {
    Fail("unknown instruction");
  }
}

// Inlines the callee, whose parameters become names for the arguments.
void Decoder::DecodeCall() {
  Take("uni");
  if (!modifiers_.empty()) return;
  const size_t callee_index = operand(0).kind == Operand::kList;
  const auto callee = module_.functions.find(operand(callee_index).name);
  if (callee == module_.functions.end()) return Fail("unresolved function");
  if (returns_.size() > kMaxCallDepth) return Fail("recursion");

  std::map<std::string, Symbol> symbols;
  const auto pass = [&](const std::vector<Variable>& formals, size_t index) {
    if (formals.empty()) return;
    const std::vector<Operand>& actuals = operand(index).items;
    if (actuals.size() != formals.size()) return Fail("wrong argument count");
    for (size_t i = 0; i < formals.size(); ++i) {
      symbols[formals[i].name] = Find(actuals[i].name);
    }
  };
  pass(callee->second.results, 0);
  pass(callee->second.parameters, callee_index + 1);
  scopes_.push_back(std::move(symbols));
  DecodeFunction(callee->second);
  scopes_.pop_back();
}

absl::StatusOr<Kernel> Decode(const ModuleSyntax& module,
                              const std::string& entry,
                              const std::map<std::string, uint64_t>& globals) {
  return Decoder(module, globals).DecodeEntry(entry);
}

}  // namespace tarry::simgpu
