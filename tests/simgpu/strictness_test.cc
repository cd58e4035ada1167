// Each mistake that the simulated driver is there to catch.

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/simgpu/test_gpu.h"

namespace tarry::simgpu {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

constexpr std::string_view kStoreId = "st.global.b32 [%own], %id;";

// Runs 64 threads on 256 bytes, and returns what the simulator printed.
std::string Complaint(std::string_view body, CUresult expected) {
  const TestGpu gpu;
  testing::internal::CaptureStderr();
  EXPECT_EQ(gpu.Run(body, gpu.Allocate(256), 1, 64), expected) << body;
  return testing::internal::GetCapturedStderr();
}

TEST(Strictness, CatchesAWriteOneElementPastTheEnd) {
  EXPECT_EQ(Complaint(kStoreId, CUDA_SUCCESS), "");
  EXPECT_THAT(
      Complaint("st.global.b32 [%own+4], %id;", CUDA_ERROR_ILLEGAL_ADDRESS),
      AllOf(HasSubstr("kernel test"), HasSubstr("thread (63, 0, 0)"),
            HasSubstr("st.global.b32 [%own+4]"),
            HasSubstr("4 bytes at offset 256 of an allocation of 256")));
  EXPECT_THAT(
      Complaint("ld.global.b32 %r0, [%own+-4];", CUDA_ERROR_ILLEGAL_ADDRESS),
      HasSubstr("4 bytes before"));
}

TEST(Strictness, ALoopIsCheckedOnEveryTurn) {
  for (const char* start : {"%own", "%base"}) {
    EXPECT_THAT(Complaint(absl::StrCat("mov.b64 %d0, ", start, R"(;
                          again: ld.global.b32 %r0, [%d0];
                          add.u64 %d0, %d0, 4; bra again;)"),
                          CUDA_ERROR_ILLEGAL_ADDRESS),
                HasSubstr("at offset 256"));
  }
}

TEST(Strictness, AFaultIsSticky) {
  const TestGpu gpu;
  EXPECT_EQ(gpu.Run("trap;", 0, 1, 1), CUDA_ERROR_LAUNCH_FAILED);
  CUdeviceptr pointer = 0;
  EXPECT_EQ(CALL(cuMemAlloc, &pointer, 4), CUDA_ERROR_LAUNCH_FAILED);
}

TEST(Strictness, CatchesAMissingSynchronisation) {
  const TestGpu gpu;
  void* memory = nullptr;
  MUST(cuMemHostAlloc, &memory, 4, CU_MEMHOSTALLOC_PORTABLE);
  auto* pinned = static_cast<int*>(memory);
  const CUdeviceptr device = gpu.Upload<int>({42});
  CUevent copied = nullptr;
  MUST(cuEventCreate, &copied, CU_EVENT_DISABLE_TIMING);

  *pinned = 0;
  MUST(cuMemcpyDtoHAsync, pinned, device, 4, gpu.stream());
  MUST(cuEventRecord, copied, gpu.stream());
  MUST(cuMemcpyHtoDAsync, device, pinned, 4, gpu.stream());
  EXPECT_EQ(*pinned, 0);
  MUST(cuEventSynchronize, copied);
  EXPECT_EQ(*pinned, 42);

  // The upload came after the event, so its source is not yet free for reuse.
  *pinned = 7;
  EXPECT_EQ(gpu.Download<int>(device, 1)[0], 7);
}

TEST(Strictness, CatchesAMissingBarrier) {
  const TestGpu gpu;
  const CUdeviceptr out = gpu.Allocate(256);
  ASSERT_EQ(gpu.Run(R"(.shared .align 4 .b8 word[4];
                       setp.eq.u32 %p0, %id, 0;
                       @%p0 st.shared.b32 [word], 1;
                       ld.shared.b32 %r0, [word];
                       st.global.b32 [%own], %r0;)",
                    out, 1, 64),
            CUDA_SUCCESS);
  EXPECT_THAT(gpu.Download<int>(out, 64), testing::Contains(-1));
}

TEST(Strictness, CatchesBadAccessesInEverySpace) {
  EXPECT_THAT(Complaint("ld.global.v2.b32 {%r0, %r1}, [%own];",
                        CUDA_ERROR_MISALIGNED_ADDRESS),
              HasSubstr("not a multiple of 8"));
  EXPECT_THAT(Complaint(".shared .align 4 .b8 s[8]; st.shared.b32 [s+8], 0;",
                        CUDA_ERROR_ILLEGAL_ADDRESS),
              HasSubstr("shared memory"));
  EXPECT_THAT(Complaint(".local .align 4 .b8 l[8]; st.local.b32 [l+8], 0;",
                        CUDA_ERROR_ILLEGAL_ADDRESS),
              HasSubstr("local memory"));
}

TEST(Strictness, CatchesMemoryThatIsNotTheDevices) {
  {
    const TestGpu gpu;
    const CUdeviceptr freed = gpu.Allocate(4);
    MUST(cuMemFree, freed);
    EXPECT_EQ(CALL(cuMemFree, freed), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(gpu.Run(kStoreId, freed, 1, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  const TestGpu first(0), second(1);
  int pageable = 0;
  EXPECT_EQ(first.Run(kStoreId, second.Allocate(4), 1, 1),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(second.Run(kStoreId, reinterpret_cast<uint64_t>(&pageable), 1, 1),
            CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(StrictnessDeathTest, TheHostCannotReadADevicePointer) {
  const TestGpu gpu;
  const auto* word = static_cast<volatile int*>(AsPointer(gpu.Allocate(4)));
  EXPECT_DEATH(std::exit(*word * 0), "");
}

TEST(Strictness, CatchesMissingLanes) {
  const auto complaint = [](std::string_view condition, std::string_view code) {
    return Complaint(
        absl::StrCat("setp.", condition, "; @%p0 bra skip;", code, "skip:"),
        CUDA_ERROR_ILLEGAL_INSTRUCTION);
  };
  EXPECT_THAT(complaint("eq.u32 %p0, %id, 3",
                        "shfl.sync.bfly.b32 %r0, %id, 1, 31, -1;"),
              HasSubstr("reads lane 3"));
  EXPECT_THAT(complaint("eq.u32 %p0, %id, 3", "bar.sync 0;"),
              HasSubstr("never reach this barrier"));
  EXPECT_THAT(complaint("ge.u32 %p0, %id, 32", "bar.sync 0;"),
              HasSubstr("never reach this barrier"));
  EXPECT_THAT(Complaint("setp.eq.u32 %p0, %id, 3; @%p0 bar.sync 0;"
                        "shfl.sync.idx.b32 %r0, %id, 0, 31, -1;",
                        CUDA_ERROR_ILLEGAL_INSTRUCTION),
              HasSubstr("ever arrive"));
}

TEST(Strictness, RefusesCodeThatItOrPtxasDoesNotKnow) {
  EXPECT_THAT(Complaint("sad.u32 %r0, 1, 2, 3;", CUDA_ERROR_INVALID_PTX),
              HasSubstr("unknown instruction"));
  EXPECT_THAT(Complaint("add.sat.s32 %r0, 1, 2;", CUDA_ERROR_INVALID_PTX),
              HasSubstr("unknown modifier .sat"));
  EXPECT_THAT(Complaint("div.f32 %r0, %r1, %r2;", CUDA_ERROR_INVALID_PTX),
              HasSubstr("ptxas rejects"));
}

TEST(Strictness, ChecksLaunchLimits) {
  const TestGpu gpu;
  CUfunction any = nullptr, at_most = nullptr, exactly = nullptr;
  ASSERT_EQ(TestGpu::Load(&any, ""), CUDA_SUCCESS);
  ASSERT_EQ(TestGpu::Load(&at_most, "", "", ".maxntid 64"), CUDA_SUCCESS);
  ASSERT_EQ(TestGpu::Load(&exactly, "", "", ".reqntid 64"), CUDA_SUCCESS);
  EXPECT_EQ(gpu.Launch(any, 0, 1, 1024), CUDA_SUCCESS);
  EXPECT_EQ(gpu.Launch(any, 0, 1, 1025), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(gpu.Launch(any, 0, 0, 32), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(gpu.Launch(any, 0, 1U << 31, 32), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(gpu.Launch(at_most, 0, 1, 32), CUDA_SUCCESS);
  EXPECT_EQ(gpu.Launch(at_most, 0, 1, 96), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(gpu.Launch(exactly, 0, 1, 32), CUDA_ERROR_INVALID_VALUE);
}

TEST(Strictness, ChecksTheCurrentContext) {
  const TestGpu first(0);
  CUfunction function = nullptr;
  ASSERT_EQ(TestGpu::Load(&function, ""), CUDA_SUCCESS);
  const TestGpu second(1);
  EXPECT_EQ(first.Launch(function, 0, 1, 1), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(second.Launch(function, 0, 1, 1), CUDA_ERROR_INVALID_HANDLE);
  MUST(cuCtxSetCurrent, nullptr);
  EXPECT_EQ(first.Launch(function, 0, 1, 1), CUDA_ERROR_INVALID_CONTEXT);
}

TEST(Strictness, MemoryIsFiniteAndPoisoned) {
  const TestGpu gpu;
  setenv("SIM_GPU_MEMORY", "1000", /*replace=*/1);
  const CUdeviceptr held = gpu.Allocate(600);
  EXPECT_THAT(gpu.Download<float>(held, 150), Each(testing::IsNan()));
  CUdeviceptr more = 0;
  EXPECT_EQ(CALL(cuMemAlloc, &more, 600), CUDA_ERROR_OUT_OF_MEMORY);
  MUST(cuMemFree, held);
  EXPECT_EQ(CALL(cuMemAlloc, &more, 600), CUDA_SUCCESS);
  unsetenv("SIM_GPU_MEMORY");
}

}  // namespace
}  // namespace tarry::simgpu
