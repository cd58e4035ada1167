#include "codegen/kernel/kernel.h"

#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

std::string Print(const Number& number) {
  return number.is_fixed() ? absl::StrCat(number.value)
                           : absl::StrCat("$", number.slot);
}

std::string Print(LoopSet loops) {
  return absl::StrCat("(", absl::StrJoin(LoopsIn(loops), " "), ")");
}

void AppendNode(std::string& text, const Node& node) {
  switch (node.kind) {
    using enum Node::Kind;
    case kLoop:
      absl::StrAppend(&text, "loop ", node.id);
      break;
    case kConstant:
      absl::StrAppend(&text, "bits ", Print(node.number));
      break;
    case kAffine:
      text += Print(node.number);
      for (auto [term, factor] : llvm::zip(node.operands, node.coefficients)) {
        absl::StrAppend(&text, " + ", Print(factor), " * %", term);
      }
      return;
    case kLoad:
      absl::StrAppend(&text, "load @", node.id);
      break;
    case kApply:
      text += stringifyEnum(node.function);
      break;
    case kReduce:
      text += stringifyEnum(node.combiner);
      absl::StrAppend(&text, " over ", Print(node.reduced));
      break;
  }
  for (NodeId operand : node.operands) absl::StrAppend(&text, " %", operand);
}

}  // namespace

llvm::SmallVector<int> LoopsIn(LoopSet loops) {
  llvm::SmallVector<int> list;
  for (; loops != 0; loops &= loops - 1)
    list.push_back(std::countr_zero(loops));
  return list;
}

int64_t Kernel::Volume(LoopSet loops) const {
  int64_t volume = 1;
  for (int loop : LoopsIn(loops)) volume *= extents[loop].value;
  return volume;
}

int Kernel::LongestOf(LoopSet loops) const {
  const llvm::SmallVector<int> list = LoopsIn(loops);
  return *llvm::max_element(
      list, [&](int a, int b) { return extents[a].value < extents[b].value; });
}

bool Kernel::Has(Store::Kind kind) const {
  return llvm::any_of(stores, [&](const Store& s) { return s.kind == kind; });
}

bool Kernel::HasCheck() const {
  return llvm::any_of(stores,
                      [](const Store& s) { return s.valid != kNoNode; });
}

std::optional<Number> Kernel::StrideOf(NodeId index, int loop) const {
  Number stride;
  for (auto [term, coefficient] :
       llvm::zip(nodes[index].operands, nodes[index].coefficients)) {
    if ((nodes[term].free & SetOf(loop)) == 0) continue;
    if (nodes[term].kind != Node::Kind::kLoop) return std::nullopt;
    stride = coefficient;
  }
  return stride;
}

bool Kernel::WalksAsOne(NodeId id, int outer, int inner) const {
  const Node& node = nodes[id];
  int64_t excess = 0;
  for (auto [term, factor] : llvm::zip(node.operands, node.coefficients)) {
    if (nodes[term].kind != Node::Kind::kLoop) continue;
    if (nodes[term].id == outer) excess += factor.value;
    if (nodes[term].id == inner) excess -= factor.value * extents[inner].value;
  }
  return excess == 0;
}

std::string Kernel::ToString() const {
  std::string text = "extents";
  for (const Number& extent : extents)
    absl::StrAppend(&text, " ", Print(extent));
  absl::StrAppend(&text, ", kept ", Print(kept), ", inner ", Print(inner));
  if (split) {
    absl::StrAppend(&text, ", loop ", split->chunk_loop, " counts chunks of ",
                    Print(split->chunk_size), " of loop ", split->loop);
  }
  for (auto [id, node] : llvm::enumerate(nodes)) {
    absl::StrAppend(&text, "\n%", id, ": ", proto::DType_Name(node.type),
                    " = ");
    AppendNode(text, node);
  }
  for (const Store& store : stores) {
    constexpr const char* kVerbs[] = {"write", "scatter", "scan"};
    absl::StrAppend(&text, store.inner ? "\n  " : "\n",
                    kVerbs[static_cast<int>(store.kind)], " ",
                    std::string_view(stringifyEnum(store.combiner)), " @",
                    store.buffer, " %", store.index, " = %", store.value);
    if (store.valid != kNoNode) absl::StrAppend(&text, " check %", store.valid);
  }
  return text + "\n";
}

proto::DType DTypeOf(mlir::Type element) {
  if (element.isF32()) return proto::F32;
  if (element.isF64()) return proto::F64;
  if (element.isF16()) return proto::F16;
  if (element.isBF16()) return proto::BF16;
  if (element.isInteger(64)) return proto::I64;
  if (element.isInteger(32)) return proto::I32;
  if (element.isInteger(16)) return proto::I16;
  if (element.isInteger(1)) return proto::BOOL;
  return element.isUnsignedInteger() ? proto::U8 : proto::I8;
}

int64_t BytesOf(proto::DType type) {
  if (type == proto::I64 || type == proto::F64) return 8;
  if (type == proto::I32 || type == proto::F32) return 4;
  return type == proto::I16 || IsHalf(type) ? 2 : 1;
}

}  // namespace tarry
