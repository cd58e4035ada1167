// Graphs, what a capture forbids, and the other work that happens later.

#include <cstdint>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/simgpu/test_gpu.h"

namespace tarry::simgpu {
namespace {

using testing::Each;

constexpr char kIncrement[] = R"(
  ld.global.b32 %r0, [%own]; add.u32 %r0, %r0, 1; st.global.b32 [%own], %r0;)";

TEST(Graphs, RunOnlyWhenLaunchedAndAtTheAddressesCaptured) {
  const TestGpu gpu;
  const CUdeviceptr data = gpu.Upload(std::vector<uint32_t>(32, 5));
  CUfunction function = nullptr;
  ASSERT_EQ(TestGpu::Load(&function, kIncrement), CUDA_SUCCESS);
  MUST(cuStreamBeginCapture, gpu.stream(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  ASSERT_EQ(gpu.Launch(function, data, 1, 32), CUDA_SUCCESS);
  CUgraph source = nullptr;
  MUST(cuStreamEndCapture, gpu.stream(), &source);
  CUgraphExec graph = nullptr;
  MUST(cuGraphInstantiate, &graph, source, 0);
  MUST(cuGraphDestroy, source);
  EXPECT_THAT(gpu.Download<uint32_t>(data, 32), Each(5));

  for (int i = 0; i < 2; ++i) MUST(cuGraphLaunch, graph, gpu.stream());
  EXPECT_THAT(gpu.Download<uint32_t>(data, 32), Each(7));
  MUST(cuMemFree, data);
  MUST(cuGraphLaunch, graph, gpu.stream());
  EXPECT_EQ(gpu.Synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CUresult Capture(const TestGpu& gpu, CUstreamCaptureMode mode,
                 const std::function<void()>& during) {
  MUST(cuStreamBeginCapture, gpu.stream(), mode);
  during();
  CUgraph graph = nullptr;
  return CALL(cuStreamEndCapture, gpu.stream(), &graph);
}

TEST(Graphs, AForbiddenCallFailsAndSpoilsTheCapture) {
  const TestGpu gpu;
  CUdeviceptr data = gpu.Allocate(4);
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, 0);
  MUST(cuEventRecord, event, gpu.stream());
  CUfunction function = nullptr;
  int32_t pageable = 0;
  void* pinned = nullptr;
  const std::function<CUresult()> calls[] = {
      [&] { return CALL(cuMemAlloc, &data, 4); },
      [&] { return CALL(cuMemHostAlloc, &pinned, 4, 0); },
      [&] { return CALL(cuMemFree, data); },
      [&] { return gpu.Synchronize(); },
      [&] { return CALL(cuEventQuery, event); },
      [&] { return CALL(cuEventRecord, event, gpu.stream()); },
      [&] { return CALL(cuStreamWaitEvent, gpu.stream(), event, 0); },
      [&] { return CALL(cuMemcpyHtoDAsync, data, &pageable, 4, gpu.stream()); },
      [&] { return TestGpu::Load(&function, kIncrement); }};
  for (const auto& call : calls) {
    EXPECT_EQ(
        Capture(
            gpu, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            [&] { EXPECT_EQ(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); }),
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        << &call - calls;
  }
}

TEST(Graphs, OnlyAGlobalCaptureBindsOtherThreads) {
  const TestGpu gpu;
  const auto allocate_elsewhere = [&] {
    std::thread([&] {
      gpu.Use();
      CUdeviceptr data = 0;
      CALL(cuMemAlloc, &data, 4);
    }).join();
  };
  EXPECT_EQ(
      Capture(gpu, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, allocate_elsewhere),
      CUDA_SUCCESS);
  EXPECT_EQ(Capture(gpu, CU_STREAM_CAPTURE_MODE_GLOBAL, allocate_elsewhere),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(Graphs, AWaitForTheWholeDeviceSpoilsACaptureInAnyMode) {
  const TestGpu gpu;
  const auto wait_elsewhere = [&] {
    std::thread([&] {
      gpu.Use();
      EXPECT_EQ(CALL(cuCtxSynchronize), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }).join();
  };
  EXPECT_EQ(Capture(gpu, CU_STREAM_CAPTURE_MODE_RELAXED, wait_elsewhere),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(Modules, DoNotLoadOnAGpuThatIsOlderThanTheirTarget) {
  const TestGpu gpu;
  CUfunction function = nullptr;
  setenv("SIM_GPU_CAPABILITY", "70", /*replace=*/1);
  EXPECT_EQ(TestGpu::Load(&function, kIncrement), CUDA_ERROR_INVALID_PTX);
  unsetenv("SIM_GPU_CAPABILITY");
}

// 1 + 3/4 of its last place, which rounding to nearest would take upward.
TEST(TensorCores, TruncateTheirSums) {
  const TestGpu gpu;
  const CUdeviceptr data = gpu.Allocate(128);
  ASSERT_EQ(gpu.Run(R"(
    mov.f32 %r0, 0f3F800000; mov.f32 %r1, 0f32400000;
    mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r2, %r3, %r4, %r5},
        {%r0, %r0, %r0, %r0}, {%r1, %r1}, {%r0, %r0, %r0, %r0};
    st.global.b32 [%own], %r2;)",
                    data, 1, 32),
            CUDA_SUCCESS);
  EXPECT_THAT(gpu.Download<float>(data, 32), Each(1));
}

TEST(AsynchronousCopies, LandOnlyWhenTheirGroupIsAwaited) {
  const auto copy = [](std::string_view wait) {
    const TestGpu gpu;
    const CUdeviceptr data = gpu.Upload(std::vector<uint32_t>(4, 7));
    EXPECT_EQ(
        gpu.Run(absl::StrCat(".shared .align 16 .b8 tile[16];"
                             "cp.async.cg.shared.global [tile], [%base], 16;",
                             wait,
                             "ld.shared.b32 %r0, [tile+12];"
                             "st.global.b32 [%base], %r0;"),
                data, 1, 1),
        CUDA_SUCCESS);
    return gpu.Download<uint32_t>(data, 1)[0];
  };
  EXPECT_EQ(copy("cp.async.commit_group; cp.async.wait_group 0;"), 7);
  EXPECT_EQ(copy("cp.async.commit_group; cp.async.wait_group 1;"), UINT32_MAX);
  EXPECT_EQ(copy("cp.async.wait_group 0;"), UINT32_MAX);
}

TEST(Journal, CountsTheSectorsOfEachWarp) {
  const std::string path = testing::TempDir() + "/journal";
  const auto traffic = [&](int stride, std::string_view loads) {
    const TestGpu gpu;
    const CUdeviceptr data = gpu.Allocate(4096);
    setenv("SIM_GPU_JOURNAL", path.c_str(), /*replace=*/1);
    EXPECT_EQ(gpu.Run(absl::StrCat("mad.wide.u32 %d0, %id, ", stride,
                                   ", %base;", loads),
                      data, 1, 32),
              CUDA_SUCCESS);
    unsetenv("SIM_GPU_JOURNAL");
    std::string last;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) last = line;
    return last.substr(last.find("\"sectors"));
  };
  const std::string word = "ld.global.b32 %r0, [%d0];";
  const std::string quad = "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];";
  const std::string next = "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0+16];";
  EXPECT_EQ(traffic(4, word),
            R"("sectors": 4, "bytes": 128, "wide_bytes": 0})");
  EXPECT_EQ(traffic(64, word),
            R"("sectors": 32, "bytes": 128, "wide_bytes": 0})");
  EXPECT_EQ(traffic(32, quad),
            R"("sectors": 32, "bytes": 512, "wide_bytes": 512})");
  EXPECT_EQ(traffic(32, quad + next),
            R"("sectors": 32, "bytes": 1024, "wide_bytes": 1024})");
}

}  // namespace
}  // namespace tarry::simgpu
