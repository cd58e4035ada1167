#include "frontend/compile/budget.h"

#include <algorithm>
#include <bit>

namespace tarry::frontend {
namespace {

constexpr int kSignificantBits = 7;
// A run that resumes may hold other tensors than the one that it continues. The
// coarser the steps of the budget, the likelier both get the same plan.
constexpr int kSignificantBitsIfDeterministic = 4;

int64_t RoundDown(int64_t bytes, int significant_bits) {
  const int width = std::bit_width(static_cast<uint64_t>(bytes));
  const int dropped = std::max(width - significant_bits, 0);
  return bytes >> dropped << dropped;
}

}  // namespace

Room RoomFor(const runtime::Client::Memory& memory, int64_t argument_bytes,
             const Overhead& overhead, bool deterministic) {
  const auto [bytes, margin] = deterministic ? memory.total : memory.limit;
  const int64_t others = memory.resident_bytes - argument_bytes;
  const int64_t usable = bytes - others - overhead.withheld_bytes;
  const int64_t budget = usable - std::max(margin, overhead.workspace_bytes);
  return {.limit_bytes = memory.limit.bytes,
          .other_bytes = others,
          .usable_bytes = usable,
          .budget = RoundDown(std::max<int64_t>(budget, 1),
                              deterministic ? kSignificantBitsIfDeterministic
                                            : kSignificantBits)};
}

double MostBytesOf(const Graph& graph) {
  double bytes = graph.cost.bytes;
  for (const Value* argument : graph.arguments)
    bytes += static_cast<double>(BytesOf(argument->type));
  return bytes;
}

}  // namespace tarry::frontend
