#include "runtime/rows/call.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "runtime/device/thunk.h"
#include "support/math.h"

namespace tarry::runtime {
namespace {

bool IsDense(const proto::Operand& operand) {
  int64_t stride = 1;
  for (int d = operand.sizes_size(); d-- > 0; stride *= operand.sizes(d)) {
    if (operand.sizes(d) != 1 && operand.strides(d) != stride) return false;
  }
  return operand.sizes_size() > 0 && stride > 0;
}

std::optional<Rows> RowsOf(const proto::Step& call) {
  if (call.operands_size() != 1 || call.results_size() != 1) return {};
  const proto::Operand &operand = call.operands(0), &result = call.results(0);
  const auto &from = operand.sizes(), &to = result.sizes();
  if (!IsDense(operand) || !IsDense(result) ||
      !std::equal(from.begin(), from.end() - 1, to.begin(), to.end() - 1)) {
    return {};
  }
  const int64_t length = *from.rbegin();
  return Rows{operand.dtype(), Product(from) / length, length, *to.rbegin()};
}

uint64_t InfinityOf(DType dtype) {
  switch (dtype) {
    case proto::F16:
      return 0x7C00;
    case proto::BF16:
      return 0x7F80;
    case proto::F32:
      return 0x7F80'0000;
    case proto::F64:
      return 0x7FF0'0000'0000'0000;
    default:
      return 0;
  }
}

}  // namespace

absl::StatusOr<Sort> Sort::Of(const proto::Step& call) {
  const std::optional<Rows> rows = RowsOf(call);
  if (call.call().routine() != "sort" || !rows || rows->kept > rows->length ||
      rows->length > std::numeric_limits<uint32_t>::max() ||
      call.results(0).dtype() != proto::I64) {
    return MalformedCall(
        call, "dense rows of under 2^32 elements, and i64 rows no longer");
  }
  const uint64_t top = uint64_t{1} << (8 * BytesOf(rows->dtype) - 1);
  const bool is_signed = rows->dtype != proto::BOOL && rows->dtype != proto::U8;
  return Sort{*rows,
              {.sign = is_signed ? top : 0,
               .infinity = InfinityOf(rows->dtype),
               .inverted = HasFlag(call, "descending") ? top | (top - 1) : 0}};
}

absl::StatusOr<Scan> Scan::Of(const proto::Step& call) {
  constexpr std::pair<std::string_view, proto::Collective::Combiner> kNames[] =
      {{"scan.add", proto::Collective::ADD},
       {"scan.mul", proto::Collective::MUL},
       {"scan.min", proto::Collective::MIN},
       {"scan.max", proto::Collective::MAX}};
  const std::optional<Rows> rows = RowsOf(call);
  if (rows && rows->kept == rows->length &&
      call.results(0).dtype() == rows->dtype &&
      (rows->dtype == proto::I64 || rows->dtype == proto::F32 ||
       rows->dtype == proto::F64)) {
    for (const auto& [name, combiner] : kNames) {
      if (name == call.call().routine()) return Scan{*rows, combiner};
    }
  }
  return MalformedCall(
      call,
      "a known combiner, dense rows of i64, f32 or f64, and a like result");
}

absl::StatusOr<Rows> RowsOfNonzero(const proto::Step& call) {
  const std::optional<Rows> rows = RowsOf(call);
  if (!rows || rows->count != 1 || rows->dtype != proto::BOOL ||
      call.results(0).dtype() != proto::I64) {
    return MalformedCall(call, "a dense vector of bools, and one of i64");
  }
  return *rows;
}

}  // namespace tarry::runtime
