// The meaning of instructions. Expected values are worked out from the manual.

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/simgpu/test_gpu.h"

namespace tarry::simgpu {
namespace {

struct Case {
  const char* code;  // Leaves its result in %p0, %h0, %r0 or %d0.
  uint64_t expected;
};

void ExpectResults(std::string_view store, const std::vector<Case>& cases) {
  const TestGpu gpu;
  for (const auto& [code, expected] : cases) {
    const CUdeviceptr out = gpu.Upload<uint64_t>({0});
    ASSERT_EQ(gpu.Run(absl::StrCat(code, ";", store), out, 1, 32), CUDA_SUCCESS)
        << code;
    EXPECT_EQ(gpu.Download<uint64_t>(out, 1)[0], expected) << code;
  }
}

TEST(Instructions, Words) {
  ExpectResults(
      "st.global.b32 [%base], %r0;",
      {
          {"mul.hi.s32 %r0, -2, 3", 0xFFFFFFFF},
          {"mul.hi.u32 %r0, -2, 3", 2},
          {"div.s32 %r0, -7, 2", 0xFFFFFFFD},
          {"rem.s32 %r0, -7, 2", 0xFFFFFFFF},
          {"div.s32 %r0, 0x80000000, -1", 0x80000000},
          {"min.u32 %r0, -1, 5", 5},
          {"mov.b32 %r1, 0xFFFF0002; mov.b32 %r2, 0x30001;"
           "max.s16x2 %r0, %r1, %r2",
           0x00030002},
          {"shr.s32 %r0, -8, 40", 0xFFFFFFFF},
          {"shl.b32 %r0, 1, 32", 0},
          {"bfe.s32 %r0, 0x0F80, 4, 8", 0xFFFFFFF8},
          {"bfe.u32 %r0, 0xF0000000, 28, 8", 15},
          {"bfi.b32 %r0, 5, -1, 4, 4", 0xFFFFFF5F},
          {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
          {"shf.r.clamp.b32 %r0, 7, 9, 40", 9},
          {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741U", 0xFF774411},
          {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x96", 0x96},
          {"clz.b64 %r0, 0x100", 55},
          {"brev.b32 %r0, 6", 0x60000000},
          {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 2, 3", 6},
          {"sub.cc.u32 %r1, 0, 1; subc.cc.u32 %r1, 0, 0; subc.u32 %r0, 5, 1",
           3},
          {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 2, 0", 2},
          {"mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1", 0xFFFFFF80},
          {"st.global.b8 [%base], 0x80; ld.global.s8 %r0, [%base]", 0xFFFFFF80},
          {"mov.b64 %d1, 0x500000007; { .reg .b32 t; mov.b64 {t, %r0}, %d1; }"
           "not.b32 %r1, 0",
           5},
          // 1 + 2^-24 lies halfway between two floats.
          {"add.rn.f32 %r0, 0f3F800000, 0f33800000", 0x3F800000},
          {"add.rp.f32 %r0, 0f3F800000, 0f33800000", 0x3F800001},
          {"fma.rm.f32 %r0, 0fBF800000, 0f33800000, 0fBF800000", 0xBF800001},
          {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
          {"mul.f32 %r0, 0f80800000, 0f3F000000", 0x80400000},
          {"mul.ftz.f32 %r0, 0f80800000, 0f3F000000", 0x80000000},
          {"add.sat.f32 %r0, 0f7FC00000, 0f3F800000", 0},
          {"min.f32 %r0, 0f7FC00000, 0f3F800000", 0x3F800000},
          {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
          {"copysign.f32 %r0, 0fBF800000, 0f40000000", 0xC0000000},
          {"ex2.approx.ftz.f32 %r0, 0f40400000", 0x41000000},
          {"rsqrt.approx.f32 %r0, 0f40800000", 0x3F000000},
          {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
          {"div.approx.f32 %r0, 0f00000004, 0f00000002", 0x40000000},
          {"div.full.f32 %r0, 0f7F000000, 0f7F000000", 0x3F800000},
          {"cvt.rni.s32.f32 %r0, 0f40200000", 2},
          {"cvt.rmi.s32.f32 %r0, 0fBF000000", 0xFFFFFFFF},
          {"cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7FFFFFFF},
          {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
          {"cvt.rzi.u32.f32 %r0, 0fC0000000", 0},
          {"cvt.rz.f32.u32 %r0, 0xFFFFFFFF", 0x4F7FFFFF},
          {"cvt.rm.f32.u32 %r0, 0", 0},
          {"cvt.rp.f32.f64 %r0, 0d3FF0000000000001", 0x3F800001},
          {"cvt.rn.bf16x2.f32 %r0, 0f3F818000, 0f3F808000", 0x3F823F80},
          {"mov.b32 %r1, 0x40003C00; fma.rn.f16x2 %r0, %r1, %r1, %r1",
           0x46004000},
      });
}

TEST(Instructions, HalfWords) {
  ExpectResults("st.global.b16 [%base], %h0;",
                {
                    {"cvt.rn.f16.f32 %h0, 0f477FF000", 0x7C00},
                    {"cvt.rz.f16.f32 %h0, 0f477FF000", 0x7BFF},
                    // Just above a tie, by less than a float can hold.
                    {"cvt.rn.f16.f64 %h0, 0d3FF0020000000001", 0x3C01},
                    {"cvt.rn.bf16.f32 %h0, 0f7FC00001", 0x7FFF},
                    {"mov.b16 %h1, 0x3FC0; mul.rn.bf16 %h0, %h1, %h1", 0x4010},
                    {"mov.b16 %h1, 0x8001; neg.f16 %h0, %h1", 1},
                    {"shr.s16 %h0, 0x8000, 15", 0xFFFF},
                });
}

TEST(Instructions, DoubleWords) {
  ExpectResults("st.global.b64 [%base], %d0;",
                {
                    {"mul.wide.s32 %d0, -2, 3", 0xFFFFFFFFFFFFFFFA},
                    {"mul.hi.u64 %d0, -1, -1", 0xFFFFFFFFFFFFFFFE},
                    {"mul.hi.s64 %d0, -1, -1", 0},
                    {"mov.b32 %r1, 1; mov.b32 %r2, 2; mov.b64 %d0, {%r1, %r2}",
                     0x200000001},
                    {"div.rn.f64 %d0, 1.0, 3.0", 0x3FD5555555555555},
                    {"div.rp.f64 %d0, 1.0, 3.0", 0x3FD5555555555556},
                    {"cvt.rpi.f64.f64 %d0, -0.5", 0x8000000000000000},
                });
}

TEST(Instructions, Predicates) {
  ExpectResults(
      "selp.b32 %r0, 1, 0, %p0; st.global.b32 [%base], %r0;",
      {
          {"setp.lt.s32 %p0, -1, 0", 1},
          {"setp.lt.u32 %p0, -1, 0", 0},
          {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000", 0},
          {"setp.neu.f32 %p0, 0f7FC00000, 0f00000000", 1},
          {"setp.ge.f64 %p0, 2.0, 2.0", 1},
          {"setp.gtu.f64 %p0, 2.0, 2.0", 0},
          {"max.NaN.f32 %r1, 0f7FC00000, 1.0; setp.nan.f32 %p0, %r1, %r1", 1},
          {"mov.pred %p1, -1; setp.eq.and.s32 %p0, 1, 1, !%p1", 0},
          {"setp.eq.s32 %p1|%p0, 1, 2", 1},
          {"setp.eq.u32 %p1, %id, 7; vote.sync.any.pred %p0, %p1, -1", 1},
          {"setp.ne.u32 %p1, %id, 7; vote.sync.all.pred %p0, %p1, -1", 0},
      });
}

// Runs a body that leaves each thread's result in %r0.
template <typename Expected>
void ExpectThreads(std::string_view body, unsigned blocks, unsigned threads,
                   Expected expected, std::string_view preamble = "") {
  const TestGpu gpu;
  std::vector<uint32_t> want(size_t{blocks} * threads);
  for (uint32_t id = 0; id < want.size(); ++id) want[id] = expected(id);
  const CUdeviceptr out = gpu.Allocate(want.size() * 4);
  ASSERT_EQ(gpu.Run(absl::StrCat(body, "st.global.b32 [%own], %r0;"), out,
                    blocks, threads, preamble),
            CUDA_SUCCESS);
  EXPECT_EQ(gpu.Download<uint32_t>(out, want.size()), want);
}

TEST(Threads, LoopsOfDifferentLengthsInAPartialWarp) {
  ExpectThreads(R"(
      mov.b32 %r0, 0; mov.b32 %r1, %id;
    again:
      add.u32 %r0, %r0, %r1;
      setp.gt.u32 %p0, %r1, 1;
      sub.u32 %r1, %r1, 1;
      @%p0 bra again;)",
                3, 45, [](uint32_t id) { return id * (id + 1) / 2; });
}

TEST(Threads, AShuffleWaitsForLanesInLaterCode) {
  ExpectThreads(R"(
      mov.b32 %r1, %id;
      setp.lt.u32 %p0, %id, 5;
      @%p0 bra cold;
    join:
      shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1;
      bra done;
    cold:
      mov.b32 %r1, 100;
      bra join;
    done:)",
                1, 32,
                [](uint32_t id) { return (id ^ 16) < 5 ? 100 : id ^ 16; });
}

TEST(Threads, ShufflesStayInTheirSegment) {
  ExpectThreads("shfl.sync.down.b32 %r0, %id, 3, 0x181F, -1;", 1, 64,
                [](uint32_t id) { return id % 8 < 5 ? id + 3 : id; });
  ExpectThreads("shfl.sync.up.b32 %r0, %id, 3, 0x1800, -1;", 1, 64,
                [](uint32_t id) { return id % 8 >= 3 ? id - 3 : id; });
  ExpectThreads("shfl.sync.idx.b32 %r0, %id, 2, 0x181F, -1;", 1, 64,
                [](uint32_t id) { return id / 8 * 8 + 2; });
}

TEST(Threads, ABarrierOrdersSharedMemory) {
  ExpectThreads(R"(
      .shared .align 4 .b8 tile[512];
      mov.u32 %r3, tile;
      mad.lo.u32 %r4, %r2, 4, %r3;
      st.shared.b32 [%r4], %id;
      bar.sync 0;
      xor.b32 %r2, %r2, 127;
      cvta.shared.u64 %d0, tile;
      mad.wide.u32 %d0, %r2, 4, %d0;
      ld.b32 %r0, [%d0];)",
                2, 128, [](uint32_t id) { return id ^ 127; });
}

TEST(Threads, CallsLocalsAndTables) {
  ExpectThreads(
      R"(
      { .param .b32 in; .param .b32 out;
        st.param.b32 [in], %id;
        call.uni (out), look_up, (in);
        ld.param.b32 %r0, [out]; })",
      1, 64, [](uint32_t id) { return id % 2 ? id + 7 : id; }, R"(
      .global .align 4 .b8 table[8] = {0, 0, 0, 0, 7};
      .func (.param .b32 result) look_up(.param .b32 index) {
        .local .align 4 .b8 depot[4];
        .reg .b32 %r<3>; .reg .b64 %d<2>;
        ld.param.b32 %r0, [index];
        cvta.local.u64 %d1, depot;
        st.b32 [%d1], %r0;
        and.b32 %r1, %r0, 1;
        mov.b64 %d0, table;
        mad.wide.u32 %d0, %r1, 4, %d0;
        ld.global.nc.b32 %r1, [%d0];
        ld.local.b32 %r2, [depot];
        add.u32 %r1, %r1, %r2;
        st.param.b32 [result], %r1;
        ret;
      })");
}

TEST(Threads, AtomicsAndVectors) {
  const TestGpu gpu;
  const CUdeviceptr out = gpu.Upload<uint32_t>({0, 0, 0, 0});
  ASSERT_EQ(gpu.Run(R"(
      red.global.add.f32 [%base], 0f3F800000;
      atom.relaxed.gpu.global.max.s32 %r0, [%base+4], %id;
      mov.b16 %h0, 0x3C00;
      atom.global.add.noftz.f16 %h1, [%base+8], %h0;
    retry:
      ld.volatile.global.b32 %r0, [%base+12];
      add.u32 %r1, %r0, 2;
      atom.global.cas.b32 %r1, [%base+12], %r0, %r1;
      setp.ne.u32 %p0, %r0, %r1;
      @%p0 bra retry;)",
                    out, 4, 64),
            CUDA_SUCCESS);
  ASSERT_EQ(gpu.Run("ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%base];"
                    "st.global.v4.b32 [%base], {%r3, %r2, %r1, %r0};",
                    out, 1, 1),
            CUDA_SUCCESS);
  EXPECT_THAT(gpu.Download<uint32_t>(out, 4),
              testing::ElementsAre(512, 0x5C00, 255, 0x43800000));
}

}  // namespace
}  // namespace tarry::simgpu
