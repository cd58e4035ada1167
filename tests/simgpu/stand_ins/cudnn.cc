// cuDNN's entry points: the backend API, with engines for a convolution and for
// attention.

#include "cudnn.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/stand_ins/cudnn_descriptor.h"
#include "tests/simgpu/stand_ins/cudnn_operations.h"

namespace tarry::simgpu {
namespace {

using Graph = std::vector<Operation>;

struct Library {
  using Handle = cudnnHandle_t;
  Device* device;
  cudaStream_t stream = nullptr;
};

// The bits of an engine's numerical notes.
constexpr int kTensorCores = 1 << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
constexpr int kDownConverts = 1 << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
constexpr int kRoundsSums = 1
                            << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
constexpr int kAtomics = 1 << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;

// What all but the general engines need of a tensor, and all of a workspace.
constexpr int64_t kAlignment = 16;
// Heuristics suggest this algorithm, but no plan can be made of it.
constexpr int kInapplicable = 2;

struct Engine {
  int index;
  int algorithm;  // The value of its one knob.
  int notes;
  int64_t workspace_bytes;
  int64_t microseconds;
  cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
};

// In the heuristics' order. The fastest are those that no caller should use.
std::vector<Engine> ConvolutionEngines(const Operation& op) {
  const auto& [input, filter, output] = op.convolution->tensors;
  const bool is_gradient = op.convolution->result != Convolution::kOutput;
  if (input.sizes[0] > LargestBatch() || input.element == Element::kF64 ||
      (input.element == Element::kBF16 && Capability() < 80)) {
    return {};
  }
  const int atomics = is_gradient ? kAtomics : 0;
  const int64_t most = IntegerSetting("SIM_GPU_WORKSPACE", 8192);
  std::vector<Engine> engines = {
      {0, 7, kDownConverts, 0, 10},
      {1, 8, kRoundsSums, 0, 10},
      {2, kInapplicable, 0, 0, 10},
      {3, 0, kTensorCores | atomics, 0, 50},
      {4, 1, kTensorCores, 4096, 100},
      {4, 5, kTensorCores, most, 40},
      {5, 0, atomics, 0, 150},
      {6, 5, 0, most, 120},
      {6, 1, 0, 4096, 300, CUDNN_HEUR_MODE_FALLBACK}};
  const bool is_aligned = std::ranges::all_of(
      op.tensors,
      [](const GraphTensor& tensor) { return tensor.alignment >= kAlignment; });
  const bool only_atomics =
      is_gradient && IntegerSetting("SIM_GPU_ONLY_ATOMICS", 0) != 0;
  std::erase_if(engines, [&](const Engine& engine) {
    return (only_atomics && !(engine.notes & kAtomics)) ||
           (!is_aligned && engine.mode == CUDNN_HEUR_MODE_A);
  });
  return engines;
}

// The real engines match a pattern of operations; these take any graph with as
// many products, of suitable matrices. As the real ones do, they compile their
// kernels, and do not note the atomics of the backward pass.
std::vector<Engine> AttentionEngines(const Graph& graph) {
  int products = 0;
  for (const Operation& op : graph) {
    if (op.convolution) return {};
    if (op.type != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) continue;
    ++products;
    for (const GraphTensor& x : std::span(op.tensors).first(2)) {
      const auto is_aligned = [](int64_t stride) { return stride % 8 == 0; };
      if (!x.is_virtual &&
          (SizeOf(x.element) != 2 || x.alignment < kAlignment ||
           x.sizes.size() != 4 || x.sizes[0] > LargestBatch() ||
           std::ranges::count(x.strides, 1) != 1 ||
           std::ranges::count_if(x.strides, is_aligned) != 3)) {
        return {};
      }
    }
  }
  if ((products != 2 && products != 5) || Capability() < 80) return {};
  const int64_t scale = IntegerSetting("SIM_GPU_FAST_ATTENTION", 0) ? 1 : 100;
  return {{0, 0, kTensorCores, 0, 4 * scale},
          {0, 1, kTensorCores, 256, 2 * scale}};
}

bool IsConvolution(const Graph& graph) {
  return graph.size() == 1 && graph[0].convolution;
}

std::vector<Engine> EnginesFor(const Graph& graph) {
  return IsConvolution(graph) ? ConvolutionEngines(graph[0])
                              : AttentionEngines(graph);
}

Descriptor Configure(const Engine& engine, const Descriptor& graph,
                     bool compiles) {
  std::vector<int64_t> notes, behavior;
  for (int note = 0; note < CUDNN_NUMERICAL_NOTE_TYPE_COUNT; ++note) {
    if (engine.notes >> note & 1) notes.push_back(note);
  }
  if (compiles) behavior.push_back(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  const Descriptor described = {
      CUDNN_BACKEND_ENGINE_DESCRIPTOR,
      true,
      {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {engine.index}},
       {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, notes},
       {CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, behavior}},
      {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph}}}};
  const Descriptor knob = {
      CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
      true,
      {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, {CUDNN_KNOB_TYPE_KERNEL_CFG}},
       {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {engine.algorithm}}}};
  return {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
          true,
          {},
          {{CUDNN_ATTR_ENGINECFG_ENGINE, {described}},
           {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, {knob}}}};
}

// The inverse of `Configure`, for a plan's configuration.
std::pair<Graph, Engine> ReadPlan(const Descriptor& plan) {
  const Descriptor& configuration =
      plan.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Descriptor& described =
      configuration.Child(CUDNN_ATTR_ENGINECFG_ENGINE);
  const Graph graph =
      OperationsOf(described.Child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
  for (const Engine& engine : EnginesFor(graph)) {
    if (engine.index == described.Number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) &&
        engine.algorithm ==
            configuration.Child(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES)
                .Number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)) {
      return {graph, engine};
    }
  }
  return {graph, {.algorithm = kInapplicable}};
}

std::shared_ptr<Library> FindCurrentLibrary(cudnnHandle_t handle) {
  auto library = Table<Library>().Find(handle);
  return library && library->device == CurrentDevice() ? library : nullptr;
}

bool HasCurrentHandle(const Descriptor& descriptor, Descriptor::Name name) {
  return FindCurrentLibrary(
             std::bit_cast<cudnnHandle_t>(descriptor.Number(name))) != nullptr;
}

bool AllAtLeast(const std::vector<int64_t>& values, int64_t least) {
  return std::ranges::min(values) >= least;
}

bool IsValidTensor(const GraphTensor& tensor) {
  return tensor.sizes.size() == tensor.strides.size() &&
         AllAtLeast(tensor.sizes, 1) && AllAtLeast(tensor.strides, 1) &&
         tensor.alignment > 0 &&
         tensor.alignment % SizeOf(tensor.element) == 0 &&
         !(tensor.is_by_value &&
           (tensor.is_virtual || std::ranges::max(tensor.sizes) > 1));
}

// Other types, modes and lopsided padding are valid, but not simulated.
bool IsValidWindow(const Descriptor& window) {
  const auto fits = [&](Descriptor::Name name, int64_t least) {
    return std::ssize(window.numbers.at(name)) ==
               window.Number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) &&
           AllAtLeast(window.numbers.at(name), least);
  };
  return window.Number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) >= 2 &&
         fits(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0) &&
         fits(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1) &&
         fits(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1) &&
         window.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS) ==
             window.numbers.at(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) &&
         window.Number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
         window.Number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
             CUDNN_CROSS_CORRELATION;
}

// Each tensor is written at most once, and a virtual one before it is read.
bool IsValidGraph(const Graph& graph) {
  std::set<int64_t> seen;
  for (const Operation& op : graph) {
    if (op.tensors.empty()) return false;
    for (const GraphTensor& tensor : op.tensors) {
      const bool is_new = seen.insert(tensor.id).second;
      if (&tensor == &op.tensors.back() ? !is_new : is_new && tensor.is_virtual)
        return false;
    }
  }
  return true;
}

bool IsValid(const Descriptor& descriptor) {
  switch (descriptor.type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      return IsValidTensor(GraphTensor(descriptor));
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
      return IsValidWindow(descriptor);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      return HasCurrentHandle(descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE) &&
             IsValidGraph(OperationsOf(descriptor));
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return HasCurrentHandle(descriptor, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR: {
      const auto& ids =
          descriptor.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
      return std::set(ids.begin(), ids.end()).size() == ids.size() &&
             descriptor.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                     .size() == ids.size();
    }
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
    case CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR:
      return false;
    default: {
      const Operation op(descriptor);
      return op.tensors.empty() || op.IsValid();
    }
  }
}

void FinalizeHeuristics(Descriptor& heuristics) {
  auto& results = heuristics.children[CUDNN_ATTR_ENGINEHEUR_RESULTS];
  const Descriptor& described =
      heuristics.Child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const Graph graph = OperationsOf(described);
  for (const Engine& engine : EnginesFor(graph)) {
    if (engine.mode == heuristics.Number(CUDNN_ATTR_ENGINEHEUR_MODE))
      results.push_back(Configure(engine, described, !IsConvolution(graph)));
  }
}

cudnnStatus_t FinalizePlan(Descriptor& plan) {
  // It may compile and load a kernel.
  if (CheckSafeCall()) return CUDNN_STATUS_INTERNAL_ERROR;
  const auto [graph, engine] = ReadPlan(plan);
  if (engine.algorithm == kInapplicable) return CUDNN_STATUS_NOT_SUPPORTED;
  Note(CurrentDevice()->ordinal, "plan",
       {{"graph", IsConvolution(graph) ? "convolution" : "attention"},
        {"algorithm", int64_t{engine.algorithm}}});
  plan.numbers[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = {
      engine.workspace_bytes};
  return CUDNN_STATUS_SUCCESS;
}

// Gives each tensor its address, and reads those that are passed by value.
cudnnStatus_t Bind(Graph& graph, const Descriptor& pack,
                   std::map<int64_t, std::vector<double>>& constants) {
  const auto& ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto& addresses =
      pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<int64_t, const GraphTensor*> stored;
  for (Operation& op : graph) {
    for (GraphTensor& tensor : op.tensors) {
      if (tensor.is_virtual) continue;
      const auto found = std::ranges::find(ids, tensor.id);
      const int64_t address =
          found == ids.end() ? 0 : addresses[found - ids.begin()];
      if (address == 0 || address % tensor.alignment != 0 ||
          (tensor.is_by_value && IsDeviceAddress(address))) {
        return Reject(CUDNN_STATUS_BAD_PARAM,
                      "a tensor is missing, misaligned or in the wrong memory");
      }
      tensor.data = std::bit_cast<const void*>(address);
      if (tensor.is_by_value) {
        constants[tensor.id] = {ReadScale(tensor.element, tensor.data)};
      } else {
        stored[tensor.id] = &tensor;
      }
    }
  }
  for (const Operation& op : graph) {
    const GraphTensor& result = op.tensors.back();
    for (const auto& [id, tensor] : stored) {
      if (!result.is_virtual && id != result.id && tensor->Overlaps(result))
        return Reject(CUDNN_STATUS_BAD_PARAM, "a result overlaps a tensor");
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

// Adds what every engine does to `compute`.
Work WorkOf(Device& device, const Engine& engine, void* workspace,
            std::function<absl::Status()> compute) {
  return [=, &device, compute = std::move(compute)] {
    device.microseconds += engine.microseconds;
    if (SampledBlocks()) return absl::OkStatus();
    absl::Status status =
        UseWorkspace(device.ordinal, workspace, engine.workspace_bytes);
    return InCall("cuDNN", status.ok() ? compute() : status);
  };
}

void Convolve(Stream& stream, const Operation& op, const Engine& engine,
              void* workspace) {
  Convolution convolution = *op.convolution;
  convolution.Bind(op.tensors[0], op.tensors[1], op.tensors[2]);
  const Element element = op.tensors[0].element;
  convolution.uses_tf32 = element == Element::kF32 &&
                          (engine.notes & (kTensorCores | kDownConverts));
  convolution.has_atomics = engine.notes & kAtomics;
  const auto compute = [convolution, alpha = op.alpha, beta = op.beta,
                        device = stream.device().ordinal] {
    return convolution.Run(device, alpha, beta);
  };
  const auto is_channels_last = [](const Tensor& tensor) {
    return tensor.strides[1] == 1;
  };
  const cudnnMathType_t math =
      engine.notes & kTensorCores ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
  Issue(stream, WorkOf(stream.device(), engine, workspace, compute),
        "convolution",
        {{"math", convolution.uses_tf32 ? "tf32" : NameOf(element)},
         {"math_type", int64_t{math}},
         {"algorithm", int64_t{engine.algorithm}},
         {"gradient", int64_t{convolution.result != Convolution::kOutput}},
         {"channels_last", int64_t{std::ranges::all_of(convolution.tensors,
                                                       is_channels_last)}}});
}

void Attend(Stream& stream, const Graph& graph, const Engine& engine,
            void* workspace,
            const std::map<int64_t, std::vector<double>>& constants) {
  const auto compute = [=, device = stream.device().ordinal] {
    return Interpret(graph, device, constants);
  };
  const auto matmuls = std::ranges::count(
      graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, &Operation::type);
  Issue(stream, WorkOf(stream.device(), engine, workspace, compute),
        "attention",
        {{"math", NameOf(graph[0].tensors[0].element)},
         {"algorithm", int64_t{engine.algorithm}},
         {"gradient", int64_t{matmuls > 2}}});
}

}  // namespace

extern "C" {

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS:
      return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_NOT_INITIALIZED:
      return "CUDNN_STATUS_NOT_INITIALIZED";
    case CUDNN_STATUS_BAD_PARAM:
      return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED:
      return "CUDNN_STATUS_NOT_SUPPORTED";
    default:
      return "CUDNN_STATUS_EXECUTION_FAILED";
  }
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }

size_t cudnnGetCudartVersion() { return CUDA_VERSION; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (CheckSafeCall()) return CUDNN_STATUS_NOT_INITIALIZED;
  if (!CurrentDevice()) {
    return Reject(CUDNN_STATUS_NOT_INITIALIZED, "no context is current");
  }
  if (IsDriverTooOld() || IsGpuTooOld()) {
    return Reject(CUDNN_STATUS_NOT_INITIALIZED, "the driver or GPU is too old");
  }
  *handle = Table<Library>().Add(Library{CurrentDevice()});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  if (Table<Library>().Remove(handle)) return CUDNN_STATUS_SUCCESS;
  return Reject(CUDNN_STATUS_BAD_PARAM, "unknown handle");
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream_handle) {
  const auto library = Table<Library>().Find(handle);
  const auto stream = Streams().Find(stream_handle);
  if (!library || !stream || &stream->device() != library->device) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "not a stream of the handle's");
  }
  library->stream = stream_handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* handle) {
  *handle = Table<Descriptor>().Add(Descriptor{type});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  if (Table<Descriptor>().Remove(handle)) return CUDNN_STATUS_SUCCESS;
  return Reject(CUDNN_STATUS_BAD_PARAM, "unknown descriptor");
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void* values) {
  const auto descriptor = Table<Descriptor>().Find(handle);
  if (!descriptor) return Reject(CUDNN_STATUS_BAD_PARAM, "unknown descriptor");
  return descriptor->Set(name, type, count, values);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t requested, int64_t* count,
                                       void* values) {
  const auto descriptor = Table<Descriptor>().Find(handle);
  if (!descriptor) return Reject(CUDNN_STATUS_BAD_PARAM, "unknown descriptor");
  return descriptor->Get(name, type, requested, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  const auto descriptor = Table<Descriptor>().Find(handle);
  if (!descriptor || descriptor->is_finalized ||
      !descriptor->HasRequiredAttributes() || !IsValid(*descriptor)) {
    return Reject(CUDNN_STATUS_BAD_PARAM,
                  "the attributes are incomplete, or do not agree");
  }
  if (descriptor->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    FinalizeHeuristics(*descriptor);
  } else if (descriptor->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    if (auto status = FinalizePlan(*descriptor)) return status;
  }
  descriptor->is_finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle,
                                  cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
  const auto library = FindCurrentLibrary(handle);
  const auto plan = Table<Descriptor>().Find(plan_handle);
  const auto pack = Table<Descriptor>().Find(pack_handle);
  if (!library || !plan || !pack || !plan->is_finalized ||
      !pack->is_finalized ||
      plan->type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ||
      pack->type != CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a bad handle, plan or variant pack");
  }
  const auto stream = FindCurrentStream(library->stream);
  if (!stream) return Reject(CUDNN_STATUS_BAD_PARAM, kNotACurrentStream);
  if (stream->device().fault || IsSpoiled(*stream)) {
    return CUDNN_STATUS_EXECUTION_FAILED;
  }
  if (RefusesCalls()) return CUDNN_STATUS_NOT_SUPPORTED;
  auto [graph, engine] = ReadPlan(*plan);
  std::map<int64_t, std::vector<double>> constants;
  if (auto status = Bind(graph, *pack, constants)) return status;
  void* const workspace =
      std::bit_cast<void*>(pack->Number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  if (engine.workspace_bytes > 0 &&
      (!workspace || !IsAligned(workspace, kAlignment))) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a missing or misaligned workspace");
  }
  if (IsConvolution(graph)) {
    Convolve(*stream, graph[0], engine, workspace);
  } else {
    Attend(*stream, graph, engine, workspace, constants);
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace tarry::simgpu
