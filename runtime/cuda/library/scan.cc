// Long scans, and nonzero (see runtime/rows/call.h), by the kernels of
// runtime/cuda/driver/builtin_scan.cu.
//
// A row is cut into chunks. One launch finds the total of each, the totals are
// scanned in the same way as the row, and a last launch finishes each chunk.

#include <cstdint>
#include <string>
#include <utility>

#include "runtime/cuda/driver/builtin_arguments.h"
#include "runtime/cuda/driver/builtin_launches.h"
#include "runtime/cuda/library/libraries.h"
#include "runtime/cuda/library/through_host.h"
#include "runtime/rows/call.h"
#include "runtime/rows/host.h"
#include "support/math.h"

namespace tarry::runtime::cuda {
namespace {

using builtin::Place;
using builtin::ScanArguments;
using Launches = builtin::Launches<ScanArguments>;

constexpr int kWarpsPerBlock = 4;
constexpr char kNonzeroKernel[] = "tarry_nonzero";

std::string KernelFor(DType dtype, proto::Collective::Combiner combiner) {
  return absl::StrCat("tarry_scan_", IsFloat(dtype) ? "float_" : "integer_",
                      combiner == proto::Collective::ADD   ? "add"
                      : combiner == proto::Collective::MUL ? "mul"
                                                           : "extreme");
}

void AddScan(const std::string& kernel, const std::string& totals_kernel,
             ScanArguments a, Place from, Place to, Launches& launches) {
  a.chunks = CeilDiv(a.length, builtin::kScanChunk);
  const LaunchShape shape = {CeilDiv(a.rows * a.chunks, kWarpsPerBlock),
                             kWarpsPerBlock * builtin::kWarp};
  Place totals;
  // Nonzero needs the row's total, to know where the padding starts.
  if (a.chunks > 1 || kernel == kNonzeroKernel) {
    totals = launches.Reserve(a.rows * a.chunks * builtin::kScanTotalBytes);
    launches.Add(kernel, shape, a, {.from = from, .totals = totals});
  }
  if (a.chunks > 1) {
    ScanArguments outer = a;
    outer.of_totals = true;
    outer.length = a.chunks;
    AddScan(totals_kernel, totals_kernel, outer, totals, totals, launches);
  }
  launches.Add(kernel, shape, a, {from, to, totals});
}

}  // namespace

absl::StatusOr<Thunk> PrepareScan(const proto::Step& call,
                                  Libraries& libraries) {
  if (!libraries.switches.sorting)
    return ThroughHost(call, PrepareScanOnHost, libraries.context);
  Launches launches(*libraries.context);
  const auto add = [&](const std::string& kernel, const Scan& scan,
                       DType totals) {
    AddScan(kernel, KernelFor(totals, scan.combiner),
            {.dtype = static_cast<builtin::DType>(scan.rows.dtype),
             .combiner = static_cast<builtin::Combiner>(scan.combiner),
             .rows = scan.rows.count,
             .length = scan.rows.length,
             .kept = scan.rows.kept},
            builtin::kOperand, builtin::kResult, launches);
  };
  if (call.call().routine() == kNonzero) {
    ASSIGN_OR_RETURN(const Rows rows, RowsOfNonzero(call));
    add(kNonzeroKernel, {rows, proto::Collective::ADD}, proto::I64);
  } else {
    ASSIGN_OR_RETURN(const Scan scan, Scan::Of(call));
    add(KernelFor(scan.rows.dtype, scan.combiner), scan, scan.rows.dtype);
  }
  return std::move(launches).Finish();
}

}  // namespace tarry::runtime::cuda
