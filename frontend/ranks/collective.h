// The two collectives that a rank can record, as functions.

#ifndef TARRY_FRONTEND_RANKS_COLLECTIVE_H_
#define TARRY_FRONTEND_RANKS_COLLECTIVE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/api.h"
#include "frontend/function.h"

namespace tarry::frontend::ranks {

// As `tarry_record_collective` describes it, on an `input` of this rank.
absl::StatusOr<FunctionPtr> CollectiveOf(std::string name,
                                         tarry_collective kind,
                                         const tarry_view& input, int ranks);

// Such as "barrier (a sum of i32[1])": equal where collectives match.
std::string DescribeCall(const Function& collective, tarry_collective kind);

}  // namespace tarry::frontend::ranks

#endif  // TARRY_FRONTEND_RANKS_COLLECTIVE_H_
