// The stand-in for cuDNN.

#include "cudnn.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <set>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/simgpu/test_gpu.h"

namespace tarry::simgpu {
namespace {

using testing::ElementsAre;
using Descriptor = cudnnBackendDescriptor_t;

// TF32 rounds this to 1.
constexpr float kAlmostOne = 1 + 0x1p-12F;

Descriptor Create(cudnnBackendDescriptorType_t type) {
  Descriptor descriptor = nullptr;
  MUST(cudnnBackendCreateDescriptor, type, &descriptor);
  return descriptor;
}

template <typename T>
void Set(Descriptor descriptor, int name, cudnnBackendAttributeType_t type,
         const std::vector<T>& values) {
  MUST(cudnnBackendSetAttribute, descriptor, cudnnBackendAttributeName_t(name),
       type, values.size(), values.data());
}

void SetIntegers(Descriptor descriptor, int name,
                 const std::vector<int64_t>& values) {
  Set(descriptor, name, CUDNN_TYPE_INT64, values);
}

void SetChild(Descriptor descriptor, int name, Descriptor child) {
  Set<Descriptor>(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {child});
}

Descriptor Finalized(Descriptor descriptor) {
  MUST(cudnnBackendFinalize, descriptor);
  return descriptor;
}

std::vector<Descriptor> Children(Descriptor descriptor,
                                 cudnnBackendAttributeName_t name,
                                 cudnnBackendDescriptorType_t type) {
  std::vector<Descriptor> children(16);
  for (Descriptor& child : children) child = Create(type);
  int64_t count = 0;
  MUST(cudnnBackendGetAttribute, descriptor, name,
       CUDNN_TYPE_BACKEND_DESCRIPTOR, children.size(), &count, children.data());
  children.resize(count);
  return children;
}

std::vector<int> NotesOf(Descriptor configuration) {
  Descriptor engine = Children(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                               CUDNN_BACKEND_ENGINE_DESCRIPTOR)[0];
  std::vector<int> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  int64_t count = 0;
  MUST(cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
       CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), &count, notes.data());
  notes.resize(count);
  return notes;
}

Descriptor Row(int64_t id, int64_t width) {
  Descriptor row = Create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  SetIntegers(row, CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  SetIntegers(row, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16});
  SetIntegers(row, CUDNN_ATTR_TENSOR_DIMENSIONS, {1, 1, 1, width});
  SetIntegers(row, CUDNN_ATTR_TENSOR_STRIDES, {width, 1, width, 1});
  Set<int>(row, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           {CUDNN_DATA_FLOAT});
  return Finalized(row);
}

// Each direction's attributes are alpha, beta, the window, the filter, the
// input and the output, in that order.
struct Direction {
  cudnnBackendDescriptorType_t type;
  int alpha;
};
constexpr Direction kForward = {
    CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA};
constexpr Direction kInputGradient = {
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA};
constexpr Direction kFilterGradient = {
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA};

// A row of pixels under a filter of two, with a stride of 2 and padding. The
// tensors' ids are 0 for the input, 1 for the filter and 2 for the output.
Descriptor Convolve(Direction direction, int64_t inputs, int64_t outputs) {
  Descriptor window = Create(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  Set<int>(window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           {CUDNN_DATA_FLOAT});
  Set<int>(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE,
           CUDNN_TYPE_CONVOLUTION_MODE, {CUDNN_CROSS_CORRELATION});
  SetIntegers(window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
  SetIntegers(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {0, 1});
  SetIntegers(window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {0, 1});
  SetIntegers(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {1, 2});
  SetIntegers(window, CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1});
  Descriptor op = Create(direction.type);
  Set<float>(op, direction.alpha, CUDNN_TYPE_FLOAT, {1});
  Set<float>(op, direction.alpha + 1, CUDNN_TYPE_FLOAT, {0});
  SetChild(op, direction.alpha + 2, Finalized(window));
  SetChild(op, direction.alpha + 3, Row(1, 2));
  SetChild(op, direction.alpha + 4, Row(0, inputs));
  SetChild(op, direction.alpha + 5, Row(2, outputs));
  return op;
}

struct Cudnn : testing::Test {
  Cudnn() {
    MUST(cudnnCreate, &handle);
    MUST(cudnnSetStream, handle, gpu.stream());
  }

  // A plan of the last suggested engine that has just these numerical notes.
  Descriptor Plan(Descriptor op, const std::vector<int>& notes = {}) const {
    Descriptor graph = Create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    Set<void*>(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE,
               {handle});
    SetChild(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, Finalized(op));
    Descriptor heuristics = Create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    SetChild(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
             Finalized(graph));
    Set<int>(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE,
             {CUDNN_HEUR_MODE_A});
    Descriptor plan = Create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    Set<void*>(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
               {handle});
    for (Descriptor configuration :
         Children(Finalized(heuristics), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                  CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)) {
      if (NotesOf(configuration) == notes)
        SetChild(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    }
    return Finalized(plan);
  }

  cudnnStatus_t Execute(Descriptor plan,
                        const std::vector<CUdeviceptr>& tensors) const {
    Descriptor pack = Create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SetIntegers(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {0, 1, 2});
    Set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
        tensors);
    Set<CUdeviceptr>(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                     CUDNN_TYPE_VOID_PTR, {workspace});
    return CALL(cudnnBackendExecute, handle, plan, Finalized(pack));
  }

  TestGpu gpu;
  cudnnHandle_t handle = nullptr;
  CUdeviceptr x = gpu.Upload<float>({kAlmostOne, 2, 3});
  CUdeviceptr w = gpu.Upload<float>({10, 1});
  CUdeviceptr out = gpu.Allocate(12), workspace = gpu.Allocate(8192);
};

TEST_F(Cudnn, TensorCoresRoundToTf32) {
  Descriptor plan =
      Plan(Convolve(kForward, 3, 2), {CUDNN_NUMERICAL_NOTE_TENSOR_CORE});
  ASSERT_EQ(Execute(plan, {x, w, out}), 0);
  EXPECT_THAT(gpu.Download<float>(out, 2), ElementsAre(1, 23));
  ASSERT_EQ(Execute(Plan(Convolve(kForward, 3, 2)), {x, w, out}), 0);
  EXPECT_THAT(gpu.Download<float>(out, 2), ElementsAre(kAlmostOne, 23));
}

TEST_F(Cudnn, ComputesGradients) {
  const CUdeviceptr dy = gpu.Upload<float>({5, 7});
  ASSERT_EQ(Execute(Plan(Convolve(kInputGradient, 3, 2)), {out, w, dy}), 0);
  EXPECT_THAT(gpu.Download<float>(out, 3), ElementsAre(5, 70, 7));
  ASSERT_EQ(Execute(Plan(Convolve(kFilterGradient, 3, 2)), {x, out, dy}), 0);
  EXPECT_THAT(gpu.Download<float>(out, 2),
              ElementsAre(14, 5 * kAlmostOne + 21));
}

TEST_F(Cudnn, AtomicsGiveOtherBitsEachTime) {
  constexpr int kWidth = 4096;
  std::vector<float> values(kWidth);
  for (int i = 0; i < kWidth; ++i) values[i] = std::sin(static_cast<float>(i));
  const CUdeviceptr data = gpu.Upload(values);
  const auto outcomes = [&](const std::vector<int>& notes) {
    Descriptor plan =
        Plan(Convolve(kFilterGradient, kWidth - 1, kWidth / 2), notes);
    std::set<std::vector<float>> seen;
    for (int i = 0; i < 16; ++i) {
      EXPECT_EQ(Execute(plan, {data, out, data}), 0);
      seen.insert(gpu.Download<float>(out, 2));
    }
    return seen.size();
  };
  EXPECT_GT(outcomes({CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}), 1);
  EXPECT_EQ(outcomes({}), 1);
}

TEST_F(Cudnn, ChecksDescriptors) {
  EXPECT_EQ(CALL(cudnnBackendFinalize, Convolve(kForward, 3, 3)),
            CUDNN_STATUS_BAD_PARAM);
  Descriptor empty = Create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  EXPECT_EQ(CALL(cudnnBackendFinalize, empty), CUDNN_STATUS_BAD_PARAM);
  const int64_t id = 1;
  EXPECT_EQ(CALL(cudnnBackendSetAttribute, empty, CUDNN_ATTR_TENSOR_UNIQUE_ID,
                 CUDNN_TYPE_INT32, 1, &id),
            CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(CALL(cudnnBackendSetAttribute, Row(0, 3),
                 CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id),
            CUDNN_STATUS_NOT_INITIALIZED);
}

TEST_F(Cudnn, ChecksAlignmentOverlapAndWorkspace) {
  Descriptor plan = Plan(Convolve(kForward, 3, 2));
  EXPECT_EQ(Execute(plan, {x, w, out + 4}), CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(Execute(plan, {x, w, x}), CUDNN_STATUS_BAD_PARAM);
  workspace = 0;
  EXPECT_EQ(Execute(plan, {x, w, out}), CUDNN_STATUS_BAD_PARAM);
  workspace = gpu.Allocate(16);
  EXPECT_EQ(Execute(plan, {x, w, out}), 0);
  EXPECT_EQ(gpu.Synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace
}  // namespace tarry::simgpu
