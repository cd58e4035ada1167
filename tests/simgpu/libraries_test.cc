// The stand-ins for cuBLASLt and NCCL.

#include <cstdlib>
#include <thread>
#include <vector>

#include "cublasLt.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nccl.h"
#include "tests/simgpu/test_gpu.h"

namespace tarry::simgpu {
namespace {

using testing::ElementsAre;

constexpr float kOne = 1, kZero = 0;
// TF32 rounds this to 1.
constexpr float kAlmostOne = 1 + 0x1p-12F;

// [1 2; 3 4] times a column.
cublasStatus_t Multiply(const TestGpu& gpu, cublasComputeType_t compute,
                        CUdeviceptr column, CUdeviceptr result) {
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t description = nullptr;
  cublasLtMatrixLayout_t square = nullptr, vector = nullptr;
  MUST(cublasLtCreate, &handle);
  MUST(cublasLtMatmulDescCreate, &description, compute, CUDA_R_32F);
  MUST(cublasLtMatrixLayoutCreate, &square, CUDA_R_32F, 2, 2, 2);
  MUST(cublasLtMatrixLayoutCreate, &vector, CUDA_R_32F, 2, 1, 2);
  return CALL(cublasLtMatmul, handle, description, &kOne,
              AsPointer(gpu.Upload<float>({1, 3, 2, 4})), square,
              AsPointer(column), vector, &kZero, AsPointer(result), vector,
              AsPointer(result), vector, nullptr, nullptr, 0, gpu.stream());
}

TEST(CublasLt, RoundsToTf32OnlyWhenAsked) {
  const TestGpu gpu;
  const CUdeviceptr in = gpu.Upload<float>({kAlmostOne, 10});
  const CUdeviceptr out = gpu.Allocate(8);
  ASSERT_EQ(Multiply(gpu, CUBLAS_COMPUTE_32F, in, out), 0);
  EXPECT_THAT(gpu.Download<float>(out, 2),
              ElementsAre(kAlmostOne + 20, 3 * kAlmostOne + 40));
  ASSERT_EQ(Multiply(gpu, CUBLAS_COMPUTE_32F_FAST_TF32, in, out), 0);
  EXPECT_THAT(gpu.Download<float>(out, 2), ElementsAre(21, 43));
}

TEST(CublasLt, ChecksTypesOverlapAndBounds) {
  const TestGpu gpu;
  const CUdeviceptr in = gpu.Allocate(8), small = gpu.Allocate(4);
  EXPECT_EQ(Multiply(gpu, CUBLAS_COMPUTE_64F, in, small),
            CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Multiply(gpu, CUBLAS_COMPUTE_32F, in, in),
            CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Multiply(gpu, CUBLAS_COMPUTE_32F, in, small), 0);
  EXPECT_EQ(gpu.Synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

struct Nccl : testing::Test {
  Nccl() { MUST(ncclCommInitAll, ranks, 2, nullptr); }

  void AllReduce(ncclComm_t* communicators, int rank, size_t count = 2) {
    MUST(ncclAllReduce, AsPointer(data[rank]), AsPointer(data[rank]), count,
         ncclInt32, ncclSum, communicators[rank], gpus[rank].stream());
  }

  TestGpu gpus[2] = {TestGpu(0), TestGpu(1)};
  CUdeviceptr data[2] = {gpus[0].Upload<int>({1, 2}),
                         gpus[1].Upload<int>({10, 20})};
  ncclComm_t ranks[2] = {};
};

TEST_F(Nccl, ACollectiveWaitsForEveryRank) {
  AllReduce(ranks, 0);
  CUevent reduced = nullptr;
  gpus[0].Use();
  MUST(cuEventCreate, &reduced, 0);
  MUST(cuEventRecord, reduced, gpus[0].stream());
  EXPECT_EQ(CALL(cuEventQuery, reduced), CUDA_ERROR_NOT_READY);
  const std::jthread late([&] { AllReduce(ranks, 1); });
  EXPECT_THAT(gpus[0].Download<int>(data[0], 2), ElementsAre(11, 22));
  EXPECT_THAT(gpus[1].Download<int>(data[1], 2), ElementsAre(11, 22));
}

TEST_F(Nccl, RanksMustAgree) {
  AllReduce(ranks, 0, 2);
  AllReduce(ranks, 1, 1);
  EXPECT_EQ(gpus[0].Synchronize(), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(Nccl, AMissingRankIsADeadlock) {
  setenv("SIM_GPU_TIMEOUT", "0", /*replace=*/1);
  AllReduce(ranks, 0);
  EXPECT_EQ(gpus[0].Synchronize(), CUDA_ERROR_LAUNCH_TIMEOUT);
  unsetenv("SIM_GPU_TIMEOUT");
}

TEST_F(Nccl, CrossedCollectivesAreADeadlock) {
  ncclComm_t others[2];
  MUST(ncclCommInitAll, others, 2, nullptr);
  AllReduce(ranks, 0);
  AllReduce(others, 0);
  AllReduce(others, 1);
  AllReduce(ranks, 1);
  EXPECT_EQ(gpus[0].Synchronize(), CUDA_ERROR_LAUNCH_TIMEOUT);
}

TEST_F(Nccl, AnAbortFreesTheStream) {
  AllReduce(ranks, 0);
  MUST(ncclCommAbort, ranks[0]);
  EXPECT_EQ(gpus[0].Synchronize(), CUDA_SUCCESS);
}

TEST_F(Nccl, AnotherThreadMayNotAbortABlockingCommunicator) {
  AllReduce(ranks, 0);
  std::jthread([&] {
    EXPECT_EQ(CALL(ncclCommAbort, ranks[0]), ncclInvalidUsage);
  }).join();
  MUST(ncclCommAbort, ranks[0]);
}

struct NonblockingNccl : testing::Test {
  NonblockingNccl() {
    ncclUniqueId id;
    MUST(ncclGetUniqueId, &id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    CHECK_EQ(CALL(ncclCommInitRankConfig, &rank, 1, id, 0, &config),
             ncclInProgress);
    Await();
  }

  void Await() const {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) {
      MUST(ncclCommGetAsyncError, rank, &state);
    }
  }

  ncclResult_t Copy() const {
    return CALL(ncclAllReduce, AsPointer(from), AsPointer(to), 1, ncclInt32,
                ncclSum, rank, gpu.stream());
  }

  TestGpu gpu;
  CUdeviceptr from = gpu.Upload<int>({7}), to = gpu.Upload<int>({0});
  ncclComm_t rank = nullptr;
};

TEST_F(NonblockingNccl, ACallIsNotOnItsStreamUntilItIsAwaited) {
  ASSERT_EQ(Copy(), ncclInProgress);
  EXPECT_EQ(Copy(), ncclInvalidArgument);
  EXPECT_THAT(gpu.Download<int>(to, 1), ElementsAre(0));
  Await();
  EXPECT_THAT(gpu.Download<int>(to, 1), ElementsAre(7));
}

TEST_F(NonblockingNccl, AnotherThreadMayAbortOnlyBetweenCalls) {
  const auto abort_elsewhere = [&](ncclResult_t expected) {
    std::jthread([&] {
      EXPECT_EQ(CALL(ncclCommAbort, rank), expected);
    }).join();
  };
  MUST(ncclGroupStart);
  ASSERT_EQ(Copy(), ncclSuccess);
  abort_elsewhere(ncclInvalidUsage);
  ASSERT_EQ(CALL(ncclGroupEnd), ncclInProgress);
  abort_elsewhere(ncclSuccess);
}

}  // namespace
}  // namespace tarry::simgpu
