#include "runtime/cuda/library/cudnn_engines.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// More values than any of the attributes below has.
constexpr int64_t kMostValues = 64;
// An engine that compiles its kernel takes about a second to plan, so only
// this many are timed.
constexpr int kMostCompiledEngines = 3;

// An engine with a choice for each of its knobs.
struct Engine {
  bool Has(cudnnBackendNumericalNote_t note) const {
    return absl::c_contains(notes, note);
  }

  Descriptor configuration;
  std::string name;  // Such as "62 2=1 14=3": its index, and then its knobs.
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool compiles;
};

absl::StatusOr<std::string> DescribeKnobs(const Cudnn& cudnn,
                                          const Descriptor& configuration) {
  ASSIGN_OR_RETURN(
      const std::vector<Descriptor> choices,
      cudnn.Descriptors(configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostValues));
  std::vector<std::pair<int, int64_t>> knobs(choices.size());
  for (size_t i = 0; i < choices.size(); ++i) {
    ASSIGN_OR_RETURN(knobs[i].first,
                     cudnn.Value<cudnnBackendKnobType_t>(
                         choices[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE));
    ASSIGN_OR_RETURN(
        knobs[i].second,
        cudnn.Value<int64_t>(choices[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  std::ranges::sort(knobs);
  return absl::StrJoin(knobs, " ", absl::PairFormatter("="));
}

absl::StatusOr<Engine> ReadEngine(const Cudnn& cudnn,
                                  const Descriptor& configuration) {
  ASSIGN_OR_RETURN(const std::vector<Descriptor> engines,
                   cudnn.Descriptors(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                     CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1));
  if (engines.empty()) return Refusal("it suggests no engine");
  ASSIGN_OR_RETURN(
      const int64_t index,
      cudnn.Value<int64_t>(engines[0], CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  ASSIGN_OR_RETURN(const std::string knobs,
                   DescribeKnobs(cudnn, configuration));
  ASSIGN_OR_RETURN(auto notes, cudnn.Values<cudnnBackendNumericalNote_t>(
                                   engines[0], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                   kMostValues));
  ASSIGN_OR_RETURN(
      const auto behavior,
      cudnn.Values<cudnnBackendBehaviorNote_t>(
          engines[0], CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, kMostValues));
  return Engine{
      configuration, absl::StrCat(index, " ", knobs), std::move(notes),
      absl::c_contains(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)};
}

absl::StatusOr<std::vector<Descriptor>> AskHeuristics(
    const Cudnn& cudnn, const CudnnGraph& graph, cudnnBackendHeurMode_t mode) {
  ASSIGN_OR_RETURN(
      const Descriptor heuristics,
      cudnn.Describe(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                     {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.descriptor},
                      {CUDNN_ATTR_ENGINEHEUR_MODE, mode}}));
  return cudnn.Descriptors(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                           CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostValues);
}

// The engines that are expected to be fastest, and then the general ones.
absl::StatusOr<std::vector<Engine>> SuggestEngines(const Cudnn& cudnn,
                                                   const CudnnGraph& graph) {
  std::vector<Engine> engines;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const auto configurations = AskHeuristics(cudnn, graph, mode);
    if (IsRefusal(configurations.status())) continue;
    RETURN_IF_ERROR(configurations.status());
    for (const Descriptor& configuration : *configurations) {
      ASSIGN_OR_RETURN(Engine engine, ReadEngine(cudnn, configuration));
      if (std::ranges::count(engines, engine.name, &Engine::name) == 0)
        engines.push_back(std::move(engine));
    }
  }
  return engines;
}

// It makes no call but a launch, so a CUDA graph can capture it.
absl::Status Execute(const Cudnn& cudnn, cudnnHandle_t handle,
                     const CudnnGraph& graph, const Descriptor& plan,
                     Pointers pointers, std::byte* workspace) {
  const auto address = absl::Overload(
      [&](CudnnGraph::Argument x) -> const void* { return pointers[x.index]; },
      [&](CudnnGraph::Scratch x) -> const void* {
        return workspace + x.offset;
      },
      [](const CudnnGraph::Constant& x) -> const void* { return &x.value; });
  std::vector<const void*> addresses;
  addresses.reserve(graph.locations.size());
  for (const CudnnGraph::Location& location : graph.locations)
    addresses.push_back(std::visit(address, location));
  const void* const plan_workspace = workspace + graph.scratch_bytes;
  ASSIGN_OR_RETURN(
      const Descriptor pack,
      cudnn.Describe(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                     {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, graph.ids},
                      {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses},
                      {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, plan_workspace}}));
  return cudnn.api().cudnnBackendExecute(handle, plan.get(), pack.get());
}

absl::StatusOr<Thunk> Plan(Cudnn& cudnn, const CudnnGraph& graph,
                           const Engine& engine, bool tunable) {
  ASSIGN_OR_RETURN(cudnnHandle_t handle, cudnn.Handle());
  ASSIGN_OR_RETURN(const Descriptor plan,
                   cudnn.Describe(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                                  {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle},
                                   {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                    engine.configuration}}));
  // Such a plan owns its kernel. Unloading a kernel can wait for the device,
  // and so deadlock with a collective.
  if (engine.compiles) cudnn.Retain(plan);
  ASSIGN_OR_RETURN(
      const int64_t plan_bytes,
      cudnn.Value<int64_t>(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
  const int64_t bytes = graph.scratch_bytes + plan_bytes;
  if (bytes > cudnn.MostWorkspaceBytes(tunable)) {
    return Refusal("its engines need too much workspace");
  }
  return Thunk{std::bind_front(Execute, std::cref(cudnn), handle, graph, plan),
               bytes};
}

}  // namespace

absl::StatusOr<Thunk> ChooseEngine(Cudnn& cudnn, const CudnnGraph& graph,
                                   const std::string& key,
                                   const Tuner::LibraryCall& call,
                                   bool allow_tensor_cores) {
  ASSIGN_OR_RETURN(std::vector<Engine> engines, SuggestEngines(cudnn, graph));
  std::erase_if(engines, [&](const Engine& engine) {
    return engine.Has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
           engine.Has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) ||
           (engine.Has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) &&
            !allow_tensor_cores) ||
           (engine.Has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !call.tunable);
  });
  if (engines.empty()) {
    return Refusal(call.tunable
                       ? "it has no engine for these sizes"
                       : "it has no deterministic engine for these sizes");
  }
  // An engine with atomics gives other bits in each run, so it has to be timed
  // as faster than one without.
  const auto deterministic =
      std::ranges::find_if(engines, [](const Engine& engine) {
        return !engine.Has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
      });
  if (deterministic != engines.end())
    std::rotate(engines.begin(), deterministic, deterministic + 1);

  std::vector<LazyCandidate> candidates;
  int compiled = 0;
  for (const Engine& engine : engines) {
    if (engine.compiles && ++compiled > kMostCompiledEngines) continue;
    candidates.push_back({engine.name, [&] {
                            return Plan(cudnn, graph, engine, call.tunable);
                          }});
  }
  return cudnn.tuner().ChooseLazily(key, std::move(candidates), call);
}

}  // namespace tarry::runtime::cuda
