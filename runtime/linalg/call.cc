#include "runtime/linalg/call.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::linalg {
namespace {

// `dims` has a letter for each dimension after those of the batch.
struct Formal {
  Role role;
  std::string_view dims;
};

struct Signature {
  Kind kind;
  std::vector<Formal> operands, results;
};

std::optional<Signature> SignatureOf(const proto::Step& call) {
  const std::string& name = call.call().routine();
  const Formal square = {kA, "nn"}, a = {kA, "nm"}, b = {kB, "nm"};
  const Formal values = {kValues, "k"}, pivots = {kPivots, "k"};
  const Formal info = {kInfo, ""};
  if (name == "linalg.potrf") return {{Kind::kPotrf, {square}, {square, info}}};
  if (name == "linalg.trsm") return {{Kind::kTrsm, {{kA, "mm"}, b}, {b}}};
  if (name == "linalg.getrf") return {{Kind::kGetrf, {a}, {a, pivots, info}}};
  if (name == "linalg.permutation")
    return {{Kind::kPermutation, {pivots}, {{kOrder, "m"}}}};
  if (name == "linalg.geqrf") return {{Kind::kGeqrf, {a}, {a, values}}};
  if (name == "linalg.orgqr") return {{Kind::kOrgqr, {a, values}, {a}}};
  if (name == "linalg.ormqr")
    return {{Kind::kOrmqr, {{kA, "km"}, values, b}, {b}}};
  if (name == "linalg.syevd")
    return {{Kind::kSyevd, {square}, {square, {kValues, "n"}, info}}};
  if (name != "linalg.gesvd") return std::nullopt;
  Signature svd = {Kind::kGesvd, {a}, {values, info}};
  if (HasFlag(call, "vectors")) {
    const bool full = HasFlag(call, "full");
    svd.results.push_back({kU, full ? "mm" : "km"});
    svd.results.push_back({kV, full ? "nn" : "kn"});
  }
  return svd;
}

bool IsDense(const proto::Operand& tensor) {
  const auto dense = DenseStrides<std::vector<int64_t>>(tensor.sizes());
  for (int d = 0; d < tensor.sizes_size(); ++d) {
    if (tensor.sizes(d) != 1 && tensor.strides(d) != dense[d]) return false;
  }
  return true;
}

// Whether LAPACK allows the routine these sizes.
bool AreSizesValid(const Call& call) {
  switch (call.kind) {
    case Kind::kGetrf:
    case Kind::kGeqrf:
    case Kind::kGesvd:
      return call.k == std::min(call.m, call.n);
    case Kind::kOrgqr:
      return call.k <= call.n && call.n <= call.m;
    default:
      return call.k <= call.m;
  }
}

}  // namespace

absl::StatusOr<Call> Call::Parse(const proto::Step& step) {
  const std::optional<Signature> signature = SignatureOf(step);
  if (!signature) {
    return InvalidArgument("there is no routine '", step.call().routine(), "'");
  }
  if (step.operands_size() != std::ssize(signature->operands) ||
      step.results_size() != std::ssize(signature->results)) {
    return MalformedCall(
        step, absl::StrCat(signature->operands.size(), " operands and ",
                           signature->results.size(), " results"));
  }
  const proto::Operand& first = step.operands(0);
  const int batch_rank =
      first.sizes_size() - std::ssize(signature->operands[0].dims);
  if (batch_rank < 0) return MalformedCall(step, "more dimensions");
  const auto batch = std::span(first.sizes()).first(batch_rank);
  Call call = {.kind = signature->kind,
               .dtype = first.dtype() == proto::F64 ? proto::F64 : proto::F32,
               .batch = Product(batch),
               .upper = HasFlag(step, "upper"),
               .transpose = HasFlag(step, "transpose"),
               .unit = HasFlag(step, "unit"),
               .vectors = HasFlag(step, "vectors"),
               .full = HasFlag(step, "full") && HasFlag(step, "vectors")};

  absl::flat_hash_map<char, int> sizes;
  const auto fits = [&](const proto::Operand& actual, std::string_view dims) {
    const auto all = std::span(actual.sizes());
    if (all.size() != batch.size() + dims.size() ||
        !std::ranges::equal(all.first(batch_rank), batch))
      return false;
    for (int d = batch_rank; const char letter : dims) {
      const int64_t size = all[d++];
      if (sizes.try_emplace(letter, size).first->second != size) return false;
    }
    return Product(all) == 0 || IsDense(actual);
  };
  for (int i = 0; i < step.operands_size() + step.results_size(); ++i) {
    const int result = i - step.operands_size();
    const proto::Operand& actual =
        result < 0 ? step.operands(i) : step.results(result);
    const auto [role, dims] =
        result < 0 ? signature->operands[i] : signature->results[result];
    if (actual.dtype() != (role >= kPivots ? proto::I32 : call.dtype))
      return MalformedCall(step, "matrices all of f32 or f64, and i32 indices");
    if (!fits(actual, dims))
      return MalformedCall(step, "dense tensors whose sizes match");
    Tensor& tensor = call.tensors[role];
    tensor.position = i;
    tensor.pitch_bytes = BytesOf(actual.dtype()) *
                         Product(std::span(actual.sizes()).last(dims.size()));
    (result < 0 ? tensor.is_operand : tensor.is_result) = true;
    if (tensor.pitch_bytes == 0) call.batch = 0;
  }
  call.n = sizes['n'];
  call.m = sizes.try_emplace('m', call.n).first->second;
  call.k = sizes.try_emplace('k', std::min(call.m, call.n)).first->second;
  if (!AreSizesValid(call)) return MalformedCall(step, "sizes that match");
  return call;
}

}  // namespace tarry::runtime::linalg
