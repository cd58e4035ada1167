#include "runtime/cuda/helper_kernels.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/region.h"

namespace tarry::runtime::cuda {
namespace {

// The body leaves an element in %value, and its index in `to` in %i.
constexpr std::string_view kFrame = R"(.version 7.0
.target sm_75
.address_size 64

.visible .entry $NAME(.param .u64 from, .param .u64 to, .param .u64 count,
                      $PARAMETERS)
{
  .reg .b32 %block, %threads, %thread;
  .reg .b64 %from, %to, %count, %i, %value, %next, %left, %a, %b;
  .reg .pred %p, %value_nan, %next_nan;
  ld.param.u64 %from, [from];
  ld.param.u64 %to, [to];
  ld.param.u64 %count, [count];
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %thread, %tid.x;
  mul.wide.u32 %i, %block, %threads;
  cvt.u64.u32 %a, %thread;
  add.u64 %i, %i, %a;
  setp.ge.u64 %p, %i, %count;
  @%p bra done;
  mad.lo.u64 %from, %i, $BYTES, %from;
  ld.global.s$BITS %value, [%from];
$BODY
  mad.lo.u64 %to, %i, $BYTES, %to;
  st.global.b$BITS [%to], %value;
done:
  ret;
}
)";

constexpr std::string_view kSpread = R"(
  ld.param.u64 %a, [row];
  ld.param.u64 %b, [pitch];
  rem.u64 %next, %i, %a;
  div.u64 %i, %i, %a;
  mad.lo.u64 %i, %i, %b, %next;
)";

constexpr std::string_view kCombine = R"(
  ld.param.u64 %left, [arrays];
again:
  mad.lo.u64 %from, %count, $BYTES, %from;
  ld.global.s$BITS %next, [%from];
$STEP
  sub.u64 %left, %left, 1;
  setp.gt.u64 %p, %left, 1;
  @%p bra again;
)";

// Compares floats by their bits, so that one text serves all four types: with
// the magnitude of a negative one inverted, they order as integers do.
constexpr std::string_view kFloatExtreme = R"(
  and.b64 %a, %value, $MAGNITUDE;
  and.b64 %b, %next, $MAGNITUDE;
  setp.gt.s64 %value_nan, %a, $INFINITY;
  setp.gt.s64 %next_nan, %b, $INFINITY;
  shr.s64 %a, %value, 63;
  shr.s64 %b, %next, 63;
  and.b64 %a, %a, $MAGNITUDE;
  and.b64 %b, %b, $MAGNITUDE;
  xor.b64 %a, %a, %value;
  xor.b64 %b, %b, %next;
  setp.$BETTER.s64 %p, %b, %a;
  or.pred %p, %p, %next_nan;
  selp.b64 %a, %next, %value, %p;
  selp.b64 %value, %value, %a, %value_nan;
)";

// 0 for an integer.
uint64_t InfinityBits(proto::DType dtype) {
  switch (dtype) {
    case proto::F16:
      return 0x7c00;
    case proto::BF16:
      return 0x7f80;
    case proto::F32:
      return 0x7f800000;
    case proto::F64:
      return 0x7ff0000000000000;
    default:
      return 0;
  }
}

std::string CombineStep(proto::DType dtype,
                        proto::AllReduce::Combiner combiner) {
  if (InfinityBits(dtype) == 0) {
    constexpr std::string_view kOpcodes[] = {"add", "mul.lo", "min", "max"};
    return absl::StrCat("  ", kOpcodes[combiner],
                        ".s64 %value, %value, %next;");
  }
  const uint64_t sign = uint64_t{1} << (8 * ElementBytes(dtype) - 1);
  return absl::StrReplaceAll(
      kFloatExtreme,
      {{"$MAGNITUDE", absl::StrCat(sign - 1)},
       {"$INFINITY", absl::StrCat(InfinityBits(dtype))},
       {"$BETTER", combiner == proto::AllReduce::MIN ? "lt" : "gt"}});
}

proto::Kernel Assemble(std::string_view verb, proto::DType dtype,
                       std::string_view parameters, std::string_view body) {
  proto::Kernel kernel;
  kernel.set_name(absl::StrCat("tarry_", verb, "_", proto::DType_Name(dtype)));
  kernel.set_code(
      absl::StrReplaceAll(absl::StrReplaceAll(kFrame, {{"$BODY", body}}),
                          {{"$NAME", kernel.name()},
                           {"$PARAMETERS", parameters},
                           {"$BYTES", absl::StrCat(ElementBytes(dtype))},
                           {"$BITS", absl::StrCat(8 * ElementBytes(dtype))}}));
  return kernel;
}

}  // namespace

proto::Kernel CombineKernel(proto::DType dtype,
                            proto::AllReduce::Combiner combiner) {
  return Assemble(
      proto::AllReduce::Combiner_Name(combiner), dtype, ".param .u64 arrays",
      absl::StrReplaceAll(kCombine, {{"$STEP", CombineStep(dtype, combiner)}}));
}

proto::Kernel SpreadKernel(proto::DType dtype) {
  return Assemble("spread", dtype, ".param .u64 row, .param .u64 pitch",
                  kSpread);
}

}  // namespace tarry::runtime::cuda
