// A call that is refused whole is tried in pieces of its batch. If those are
// refused too, it runs on a built-in kernel, and the user is told once.

#include "runtime/cuda/library/fallback.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>

#include "runtime/cuda/driver/builtins.h"
#include "runtime/cuda/library/libraries.h"
#include "runtime/device/contractions.h"
#include "runtime/device/warning.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// With more pieces, the launches would take longer than the built-in kernel.
constexpr int64_t kMostPieces = 256;
constexpr int64_t kWorkspaceAlignment = 256;
constexpr int kFilter = 1;  // Its index in a convolution's `Pointers`.

// The operands whose first dimension is the batch, in the order of `Pointers`.
// Null stands for one that all pieces share. The first is never null.
using Batched = std::array<proto::Operand*, 3>;

Batched BatchedOperands(Matmul& call) {
  return {&call.lhs, &call.rhs, &call.result};
}

Batched BatchedOperands(Convolution& call) {
  return {&call.input, nullptr, &call.output};
}

// The size of a result that is a sum over the batch, if the call has one.
std::optional<int64_t> SummedElements(const Matmul&) { return {}; }

std::optional<int64_t> SummedElements(const Convolution& call) {
  if (call.kind != Convolution::kFilter) return {};
  return Product(call.filter.sizes());
}

void WarnOfRefusal(const Matmul&, const absl::Status& refusal) {
  WarnOnce("cuBLASLt refuses a matmul, which runs on a slow kernel instead",
           refusal.message());
}

void WarnOfRefusal(const Convolution&, const absl::Status& refusal) {
  WarnOnce("cuDNN refuses a convolution, which runs on a slow kernel instead",
           refusal.message());
}

// Runs `call` on `size` elements of its batch at a time.
template <typename Call>
absl::StatusOr<Thunk> PrepareInPieces(Planner<Call>& library, Call call,
                                      int64_t size, Context& context) {
  const Batched operands = BatchedOperands(call);
  const int64_t batch = operands[0]->sizes(0), pieces = CeilDiv(batch, size);
  const int64_t element_bytes = BytesOf(call.dtype());
  std::array<int64_t, 3> piece_bytes = {};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == nullptr) continue;
    piece_bytes[i] =
        size * operands[i]->strides(0) * BytesOf(operands[i]->dtype());
    proto::Address& address = *operands[i]->mutable_address();
    address.set_offset(std::gcd(Alignment(address), piece_bytes[i]));
  }
  const auto prepare = [&](int64_t length) {
    for (proto::Operand* operand : operands) {
      if (operand != nullptr) operand->set_sizes(0, length);
    }
    return library.Prepare(call);
  };
  ASSIGN_OR_RETURN(const Thunk full, prepare(size));
  ASSIGN_OR_RETURN(const Thunk last,
                   batch % size == 0 ? full : prepare(batch % size));

  // Each piece's partial sum goes at the start of the workspace.
  Thunk sum;
  if (const std::optional<int64_t> count = SummedElements(call)) {
    piece_bytes[kFilter] = RoundUp(*count * element_bytes, kWorkspaceAlignment);
    const Stack terms = {call.dtype(), *count, pieces,
                         piece_bytes[kFilter] / element_bytes};
    ASSIGN_OR_RETURN(sum,
                     BuiltinCombine(context, terms, proto::Collective::ADD));
  }
  const int64_t terms_bytes = sum.run ? pieces * piece_bytes[kFilter] : 0;

  const auto run = [=](Pointers pointers, std::byte* workspace) {
    std::array<std::byte*, 3> at = {
        pointers[0], sum.run ? workspace : pointers[1], pointers[2]};
    for (int64_t piece = 1; piece <= pieces; ++piece) {
      RETURN_IF_ERROR(
          (piece < pieces ? full : last).run(at, workspace + terms_bytes));
      for (size_t i = 0; i < at.size(); ++i) at[i] += piece_bytes[i];
    }
    return sum.run ? sum.run({{workspace, pointers[kFilter]}}, nullptr)
                   : absl::OkStatus();
  };
  return Thunk{
      run, terms_bytes + std::max(full.workspace_bytes, last.workspace_bytes)};
}

// The library's thunk for the whole call, or for the largest pieces that it
// takes. Their sizes are powers of two, which keeps them aligned.
template <typename Call>
absl::StatusOr<Thunk> PrepareInLibrary(Planner<Call>& library, Call call,
                                       Context& context) {
  absl::StatusOr<Thunk> whole = library.Prepare(call);
  if (!IsRefusal(whole.status())) return whole;
  const int64_t batch = BatchedOperands(call)[0]->sizes(0);
  for (int64_t size = std::bit_floor<uint64_t>(batch - 1);
       size > 0 && CeilDiv(batch, size) <= kMostPieces; size /= 2) {
    absl::StatusOr<Thunk> pieces =
        PrepareInPieces(library, call, size, context);
    if (!IsRefusal(pieces.status())) return pieces;
  }
  return whole;
}

}  // namespace

Thunk OrElse(Thunk by_library, Thunk backup,
             std::function<void(const absl::Status&)> on_refusal) {
  enum class Verdict : uint8_t { kUntried, kAccepted, kRefused };
  by_library.workspace_bytes =
      std::max(by_library.workspace_bytes, backup.workspace_bytes);
  by_library.run = [first = std::move(by_library.run),
                    second = std::move(backup.run),
                    on_refusal = std::move(on_refusal),
                    verdict = std::make_shared<Verdict>(Verdict::kUntried)](
                       Pointers pointers, std::byte* workspace) {
    if (*verdict != Verdict::kRefused) {
      absl::Status status = first(pointers, workspace);
      if (status.ok()) *verdict = Verdict::kAccepted;
      if (*verdict == Verdict::kAccepted || !IsRefusal(status)) return status;
      if (on_refusal) on_refusal(status);
      *verdict = Verdict::kRefused;
    }
    return second(pointers, workspace);
  };
  return by_library;
}

template <typename Call>
absl::StatusOr<Thunk> PrepareWithFallback(Planner<Call>& library,
                                          const Call& call, Context& context) {
  // Always load the built-in kernel now: later, it could deadlock a collective.
  ASSIGN_OR_RETURN(Thunk builtin, Builtin(context, call));
  absl::StatusOr<Thunk> planned = PrepareInLibrary(library, call, context);
  if (IsRefusal(planned.status())) {
    WarnOfRefusal(call, planned.status());
    return builtin;
  }
  RETURN_IF_ERROR(planned.status());
  return OrElse(
      *std::move(planned), std::move(builtin),
      [call](const absl::Status& refusal) { WarnOfRefusal(call, refusal); });
}

template absl::StatusOr<Thunk> PrepareWithFallback(Planner<Matmul>&,
                                                   const Matmul&, Context&);
template absl::StatusOr<Thunk> PrepareWithFallback(Planner<Convolution>&,
                                                   const Convolution&,
                                                   Context&);

}  // namespace tarry::runtime::cuda
