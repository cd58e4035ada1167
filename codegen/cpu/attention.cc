#include "codegen/cpu/attention.h"

#include <cstdint>

#include "ir/attention.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Ints = llvm::ArrayRef<int64_t>;

void Describe(proto::Operand& operand, const proto::Address& address,
              Ints sizes, int64_t offset, Ints strides) {
  *operand.mutable_address() = address;
  operand.mutable_address()->set_offset(address.offset() +
                                        offset * int64_t{sizeof(float)});
  operand.mutable_sizes()->Add(sizes.begin(), sizes.end());
  operand.mutable_strides()->Add(strides.begin(), strides.end());
}

}  // namespace

proto::Attention CallAttention(FusedAttentionOp op,
                               llvm::ArrayRef<proto::Address> addresses) {
  const Shape query(ShapeOf(op.getResult(0)));
  Shape key = query;
  key[1] = op.getKeys();
  const Shape rows = {query[0], query[2], query[1], 1};
  Shape logs(LogsumexpShape(query, HasBias(op)));
  logs.resize(4, 1);
  llvm::SmallVector<Shape> shapes = {query, key,  key, {1, 1, 1, 1},
                                     query, logs, rows};
  shapes.truncate(BiasPosition(op.getKind()));
  shapes.resize(op.getNumOperands(), {query[0], query[2], query[1], key[1]});

  proto::Attention call;
  call.set_gradients(IsGradient(op.getKind()));
  call.set_causal(op.getCausal());
  for (auto [i, sizes] : llvm::enumerate(shapes)) {
    const Ints view = op.getViews().slice(5 * i, 5);
    Describe(*call.add_inputs(), addresses[i], sizes, view.front(),
             view.drop_front());
  }
  for (auto [result, address] :
       llvm::zip(op.getResults(), addresses.drop_front(shapes.size()))) {
    Shape sizes(ShapeOf(result));
    sizes.resize(4, 1);
    Describe(*call.add_results(), address, sizes, 0, DenseStrides(sizes));
  }
  return call;
}

}  // namespace tarry
