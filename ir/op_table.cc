#include "ir/op_table.h"

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "ir/dialect.h"

namespace tarry {
namespace {

using Table = absl::flat_hash_map<std::string_view, OpKinds>;

template <typename... Ops>
Table TableOf() {
  return {{Ops::getOperationName().split('.').second,
           {.primitive = Ops::template hasTrait<PrimitiveOpInterface::Trait>(),
            .movement = Ops::template hasTrait<MovementLike::Trait>(),
            .view = Ops::template hasTrait<ViewLike::Trait>(),
            .recomputable = Ops::template hasTrait<Recomputable::Trait>(),
            .contraction = Ops::template hasTrait<ContractionLike::Trait>(),
            .call = Ops::template hasTrait<CallLike::Trait>(),
            .collective = Ops::template hasTrait<CollectiveLike::Trait>()}}...};
}

}  // namespace

OpKinds KindsOf(std::string_view name) {
  static const absl::NoDestructor<Table> table(TableOf<
#define GET_OP_LIST
#include "ir/ops.cc.inc"
                                               >());
  const auto found = table->find(name);
  return found == table->end() ? OpKinds() : found->second;
}

}  // namespace tarry
