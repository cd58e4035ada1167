#include "frontend/ranks/collective.h"

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "frontend/view.h"
#include "support/status.h"

namespace tarry::frontend::ranks {
namespace {

// In the order of `tarry_collective`.
constexpr const char* kCombiners[] = {"add", "mul", "min", "max"};
constexpr const char* kManners[] = {"a sum", "a product", "a minimum",
                                    "a maximum", "a gather"};

}  // namespace

absl::StatusOr<FunctionPtr> CollectiveOf(std::string name,
                                         tarry_collective kind,
                                         const tarry_view& input, int ranks) {
  RETURN_IF_ERROR(CheckView(input, Access::kRead));
  const Type type = View(input).type();
  if (kind < TARRY_SUM || kind > TARRY_GATHER || BytesOf(type) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is of no known kind, or has no elements"));
  }
  Definition definition = {.name = std::move(name), .inputs = {type}};
  if (kind == TARRY_GATHER) {
    const int64_t count = Product(type.sizes);
    Type stacked = type;
    stacked.sizes.insert(stacked.sizes.begin(), ranks);
    definition.steps = {
        {"reshape", {type.dtype, {1, count}}, {0}},
        {"all_gather",
         {type.dtype, {ranks, count}},
         {1},
         {{"dim", int64_t{0}}, {"unit", int64_t{1}}}},
        {"reshape", stacked, {2}},
    };
  } else {
    definition.steps = {
        {"all_reduce", type, {0}, {{"combiner", kCombiners[kind]}}}};
  }
  definition.outputs = {static_cast<int32_t>(definition.steps.size())};
  auto function = std::make_shared<Function>(std::move(definition));
  function->is_collective = true;
  return function;
}

std::string DescribeCall(const Function& collective, tarry_collective kind) {
  const Type& type = collective.inputs[0];
  return absl::StrCat(collective.name, " (", kManners[kind], " of ",
                      ToString({type.dtype, {Product(type.sizes)}}), ")");
}

}  // namespace tarry::frontend::ranks
