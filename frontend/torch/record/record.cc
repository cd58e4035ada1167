#include "frontend/torch/record/record.h"

#include <torch/library.h>

#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontend/torch/interpreter/python.h"
#include "frontend/torch/record/accumulation.h"
#include "frontend/torch/record/call.h"
#include "frontend/torch/record/captured_fallback.h"
#include "frontend/torch/record/differentiation.h"
#include "frontend/torch/record/fallback.h"
#include "frontend/torch/record/template.h"

namespace tarry::pytorch {
namespace {

class TemplateCache {
 public:
  std::shared_ptr<Template> Find(const Call& call, Numbers& numbers) {
    const std::scoped_lock lock(mutex_);
    const auto found = templates_.find(call.key());
    if (found == templates_.end()) return nullptr;
    for (const std::shared_ptr<Template>& candidate : found->second) {
      if (candidate->Accepts(call, numbers)) return candidate;
    }
    return nullptr;
  }

  void Add(const Call& call, std::shared_ptr<Template> traced) {
    const std::scoped_lock lock(mutex_);
    auto& candidates = templates_[std::string(call.key())];
    if (candidates.size() == kMaxCandidates) candidates.pop_back();
    candidates.push_front(std::move(traced));
  }

 private:
  // Bounds the search where a guard is on a number that never repeats.
  static constexpr size_t kMaxCandidates = 256;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };

  std::mutex mutex_;
  std::unordered_map<std::string, std::deque<std::shared_ptr<Template>>, Hash,
                     std::equal_to<>>
      templates_;
};

// A bool selects a template, but an integer is an input of the graph. So a flag
// that fills a tensor, as at the end of a search, is passed as an integer.
void PassFillingFlagAsInteger(const c10::FunctionSchema& schema,
                              torch::jit::Stack& stack) {
  const auto arguments = std::span(stack).last(schema.arguments().size());
  if (arguments.size() < 2 || !arguments[1].isBool()) return;
  if (schema.name() == "aten::full" && schema.overload_name().empty()) {
    if (arguments[2].isNone()) arguments[2] = c10::kBool;
  } else if (schema.name() != "aten::fill_") {
    return;
  }
  arguments[1] = int64_t{arguments[1].toBool()};
}

// PyTorch's fused kernels trust their callers, so a fallback would not raise.
void CheckParallel(c10::ArrayRef<c10::IValue> first,
                   c10::ArrayRef<c10::IValue> other, const std::string& name) {
  TORCH_CHECK(other.size() == first.size(),
              "Tensor lists must have the same number of tensors, got ",
              first.size(), " and ", other.size());
  for (size_t i = 0; i < first.size(); ++i) {
    const at::Tensor &expected = first[i].toTensor(),
                     &actual = other[i].toTensor();
    TORCH_CHECK(name == "state_steps" ? actual.numel() == 1
                                      : actual.sizes() == expected.sizes(),
                name, "[", i, "] has the shape ", actual.sizes(),
                ", which does not suit a parameter of shape ",
                expected.sizes());
  }
}

// For an op over parallel lists. One template then serves each tensor, however
// many there are and whichever of them have gradients in this step.
void RecordOneByOne(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& formals = op.schema().arguments();
  torch::jit::Stack arguments = torch::jit::pop(*stack, formals.size());
  const c10::ArrayRef<c10::IValue> first = arguments.front().toListRef();
  c10::SmallVector<std::pair<c10::IValue, c10::List<at::Tensor>>, 6> lists;
  for (size_t i = 0; i < formals.size(); ++i) {
    if (!arguments[i].isList() || arguments[i].toListRef().empty()) continue;
    CheckParallel(first, arguments[i].toListRef(), formals[i].name());
    const c10::List<at::Tensor> one({at::Tensor()});
    lists.emplace_back(std::exchange(arguments[i], one), one);
  }
  for (size_t i = 0; i < first.size(); ++i) {
    for (const auto& [all, one] : lists) {
      one.set(0, all.toListRef()[i].toTensor());
    }
    stack->insert(stack->end(), arguments.begin(), arguments.end());
    Record(op, stack);
  }
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  for (const std::string op :
       {"_fused_adagrad_", "_fused_adam_", "_fused_adamw_", "_fused_sgd_"}) {
    for (const std::string& name : {op, op + ".tensor_lr"}) {
      library.impl(
          name.c_str(),
          torch::CppFunction::makeFromBoxedFunction<&RecordOneByOne>());
    }
  }
  library.impl("_amp_foreach_non_finite_check_and_unscale_",
               torch::CppFunction::makeFromBoxedFunction<&RecordOneByOne>());
}

// The backend's fallback does not see an op that has a composite kernel.
void TakeOver(const std::vector<std::string>& ops) {
  static auto& libraries = *new std::vector<torch::Library>;
  for (const std::string& op : ops) {
    torch::Library& library = libraries.emplace_back(
        torch::Library::IMPL, op.substr(0, op.find("::")),
        c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
    library.impl(op.c_str(),
                 torch::CppFunction::makeFromBoxedFunction<&Record>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&Record>());
}

// A copy honours the flags of both its tensors. PyTorch would first resolve
// them into temporaries, and what is written to a temporary is lost.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, Negative, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_FRAGMENT(tarry, library) { library.def("take_over", TakeOver); }

}  // namespace

void Record(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static auto& cache = *new TemplateCache;
  const c10::FunctionSchema& schema = op.schema();
  WatchAccumulation(schema);
  PassFillingFlagAsInteger(schema, *stack);
  const auto arguments = torch::jit::last(*stack, schema.arguments().size());
  const Call call(op, arguments);
  const auto fall_back = [&](const std::string& reason,
                             bool looks_invalid = false) {
    if (CapturedGraph* graph = CapturedGraph::Current()) {
      return CaptureFallback(*graph, op, *stack, reason, looks_invalid);
    }
    FallBack(op, *stack, call.random(), reason, looks_invalid);
  };
  if (!call.traceable()) {
    return fall_back("an argument has a type that is not lowered");
  }

  Numbers numbers;
  std::shared_ptr<Template> found = cache.Find(call, numbers);
  if (!found) {
    const std::string name = NameOf(op);
    found =
        std::make_shared<Template>(name, Trace(name, ToMetaList(arguments)));
    if (!found->Accepts(call, numbers)) {
      return fall_back("a number is out of range", /*looks_invalid=*/true);
    }
    cache.Add(call, found);
  }
  if (!found->refusal().empty())
    return fall_back(found->refusal(), found->looks_invalid());
  if (found->WritesOverArgument(schema, call)) {
    return fall_back("it writes memory that overlaps another argument");
  }
  ForwardDifferentiation(call);
  found->Record(schema, call, numbers, *stack);
}

}  // namespace tarry::pytorch
