// The driver's entry points for graphs that are captured from one stream.

#include <memory>
#include <vector>

#include "cuda.h"
#include "support/status.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/stand_ins/driver.h"

namespace tarry::simgpu {
namespace {

struct Graph {
  using Handle = CUgraph;
  Device* device;
  std::vector<Work> work;
};

struct ExecutableGraph : Graph {
  using Handle = CUgraphExec;
};

CUresult CheckUse(CUgraphExec handle, CUstream stream,
                  Where where = Where::current()) {
  RETURN_IF_FAILED(CheckStream(stream, where));
  const auto graph = Table<ExecutableGraph>().Find(handle);
  if (!graph || graph->device != CurrentDevice()) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "not this context's graph", where);
  }
  return CheckNotCaptured(*Streams().Find(stream), where);
}

template <typename T>
CUresult Destroy(typename T::Handle handle, Where where = Where::current()) {
  RETURN_IF_FAILED(CheckSafeCall(where));
  if (Table<T>().Remove(handle)) return CUDA_SUCCESS;
  return Reject(CUDA_ERROR_INVALID_VALUE, "unknown graph", where);
}

}  // namespace

extern "C" {

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  RETURN_IF_FAILED(CheckStream(stream));
  return BeginCapture(*Streams().Find(stream), mode);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* result) {
  *result = nullptr;
  const auto stream = FindCurrentStream(handle);
  if (!stream) return Reject(CUDA_ERROR_INVALID_HANDLE, kNotACurrentStream);
  Graph graph{.device = CurrentDevice()};
  if (const CUresult failure = EndCapture(*stream, graph.work)) return failure;
  *result = Table<Graph>().Add(std::move(graph));
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* handle, CUgraph source,
                            unsigned long long flags) {  // NOLINT(google-*)
  RETURN_IF_FAILED(CheckContext());
  RETURN_IF_FAILED(CheckSafeCall());
  const auto graph = Table<Graph>().Find(source);
  if (!graph || graph->device != CurrentDevice() || flags) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "unknown graph or flags");
  }
  Note(graph->device->ordinal, "instantiate");
  if (IntegerSetting("SIM_GPU_REFUSE_GRAPHS", 0)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *handle = Table<ExecutableGraph>().Add(ExecutableGraph{*graph});
  return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) {
  return CheckUse(graph, stream);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  RETURN_IF_FAILED(CheckUse(handle, stream));
  const auto graph = Table<ExecutableGraph>().Find(handle);
  const auto run = [graph] {
    for (const Work& work : graph->work) RETURN_IF_ERROR(work());
    return absl::OkStatus();
  };
  Issue(*Streams().Find(stream), run, "graph",
        {{"nodes", std::ssize(graph->work)}});
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return Destroy<Graph>(graph); }

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return Destroy<ExecutableGraph>(graph);
}

}  // extern "C"
}  // namespace tarry::simgpu
