#include "frontend/torch/record/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/hash.h>

#include <mutex>
#include <utility>
#include <vector>

#include "frontend/torch/device/loan.h"
#include "frontend/torch/device/stand_in.h"
#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/host.h"
#include "frontend/torch/interpreter/python.h"
#include "frontend/torch/record/call.h"
#include "frontend/torch/record/mirror.h"

namespace tarry::pytorch {
namespace {

constexpr c10::DispatchKeySet kSparseKeys({c10::DispatchKey::Sparse,
                                           c10::DispatchKey::SparseCsr});

// Applies `function` to what lies within lists, tuples and dictionaries.
c10::IValue MapLeaves(
    const c10::IValue& value,
    c10::function_ref<c10::IValue(const c10::IValue&)> function) {
  const auto map = [&](const c10::IValue& x) { return MapLeaves(x, function); };
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& x : value.toListRef()) list.push_back(map(x));
    return list;
  }
  if (value.isTuple()) {
    return c10::ivalue::Tuple::create(
        c10::fmap(value.toTupleRef().elements(), map));
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto& entry : dict) entry.setValue(map(entry.value()));
    return dict;
  }
  return function(value);
}

bool IsTensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

// Batch norm updates its running statistics, though its schemas do not say so.
bool MayBeWritten(const c10::OperatorHandle& op, const c10::Argument& formal) {
  return (formal.alias_info() && formal.alias_info()->isWrite()) ||
         (IsAten(op) && formal.name().starts_with("running_"));
}

// Whether an argument stands for one of the device's generators. A custom op
// that is given none keeps its own default, which is the CPU's generator.
bool IsDeviceGenerator(const c10::OperatorHandle& op,
                       const c10::Argument& formal, const c10::IValue& value) {
  if (value.isGenerator()) {
    return value.toGenerator().device().type() == kDeviceType;
  }
  return value.isNone() && IsAten(op) &&
         *formal.type() ==
             *c10::OptionalType::create(c10::GeneratorType::get());
}

uint64_t SeedFor(RandomStream stream) {
  return c10::twang_mix64(c10::twang_mix64(stream.seed) + stream.index);
}

// A CUDA kernel that is given no generator draws from CUDA's own. Under the
// stand-in a program seeds, saves and restores only tarry's. So CUDA's gets
// tarry's next stream, which is used up only if the kernel draws from it.
void RunWithCudaSeeded(c10::Device gpu, c10::function_ref<void()> kernel) {
  const at::Generator& own = DefaultGenerator();
  at::Generator cuda = at::globalContext().defaultGenerator(gpu);
  {
    const std::scoped_lock lock(cuda.mutex());
    cuda.set_current_seed(SeedFor({own.current_seed(), own.get_offset()}));
  }
  kernel();
  if (cuda.get_offset() != 0) NextStream(own);
}

at::Generator SeededGenerator(RandomStream stream, c10::Device device) {
  const uint64_t seed = SeedFor(stream);
  if (device.is_cpu()) return at::detail::createCPUGenerator(seed);
  at::Generator generator = at::globalContext()
                                .getAcceleratorHooksInterface(device.type())
                                .getNewGenerator(device.index());
  generator.set_current_seed(seed);
  return generator;
}

void MoveToDevice(torch::jit::Stack& results, Mirror& mirror) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& result : results) {
    MapLeaves(result, [&](const c10::IValue& leaf) {
      if (IsTensor(leaf)) tensors.push_back(leaf.toTensor());
      return leaf;
    });
  }
  tensors = mirror.ToDevice(tensors);
  auto next = tensors.begin();
  for (c10::IValue& result : results) {
    result = MapLeaves(result, [&](const c10::IValue& leaf) {
      return IsTensor(leaf) ? *next++ : leaf;
    });
  }
}

// A call that PyTorch's kernel for one device or another may compute.
class NativeCall {
 public:
  NativeCall(const c10::OperatorHandle& op, torch::jit::Stack arguments,
             std::optional<RandomStream> random)
      : op_(op), arguments_(std::move(arguments)) {
    if (random) streams_.push_back(*random);
    for (size_t i = 0; i < arguments_.size(); ++i) {
      MapLeaves(arguments_[i], [&](const c10::IValue& leaf) {
        if (IsTensor(leaf)) NoteTensor(formal(i), leaf.toTensor());
        return leaf;
      });
    }
  }

  bool writes() const { return !written_.empty(); }

  // Only a CUDA kernel that launches by other means than PyTorch's can do
  // without PyTorch's own GPU, and is then the op's last resort.
  bool PrefersCuda() const {
    return op_.hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA) &&
           sparse_keys_.empty() && (HasCuda() || !HasCpuKernel());
  }
  bool HasCpuKernel() const {
    return op_.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
  }

  // Returns the results.
  torch::jit::Stack RunOn(c10::Device device) {
    const RealCudaScope real_cuda(device.is_cuda());
    const bool is_on_real_gpu = device.is_cuda() && HasCuda();
    c10::OptionalDeviceGuard guard;
    if (is_on_real_gpu) {
      at::globalContext().lazyInitDevice(c10::kCUDA);
      guard.reset_device(device);
    }
    Mirror mirror(device, written_);
    torch::jit::Stack stack = ArgumentsOn(device, mirror);
    const c10::DispatchKeySet backend(device.is_cuda() ? c10::DispatchKey::CUDA
                                                       : c10::DispatchKey::CPU);
    const auto kernel = [&] {
      op_.redispatchBoxed(sparse_keys_ | backend, &stack);
    };
    if (is_on_real_gpu && StandsInForCuda()) {
      RunWithCudaSeeded(device, kernel);
    } else {
      kernel();
    }
    if (stack.empty() || !IsAten(op_)) {
      for (const at::Tensor& tensor : written_) CountWrite(tensor);
    }
    mirror.WriteBack();
    MoveToDevice(stack, mirror);
    std::move(mirror).Finish();
    return stack;
  }

 private:
  const c10::Argument& formal(size_t index) const {
    return op_.schema().arguments()[index];
  }

  void NoteTensor(const c10::Argument& formal, const at::Tensor& tensor) {
    sparse_keys_ = sparse_keys_ | (tensor.key_set() & kSparseKeys);
    if (tensor.is_privateuseone() && MayBeWritten(op_, formal)) {
      written_.push_back(tensor);
    }
  }

  torch::jit::Stack ArgumentsOn(c10::Device device, Mirror& mirror) {
    const FallbackScope scope(NameOf(op_));
    torch::jit::Stack stack;
    size_t draws = 0;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const auto convert = [&](const c10::IValue& leaf) -> c10::IValue {
        if (leaf.isDevice()) return device;
        if (IsDeviceGenerator(op_, formal(i), leaf)) {
          if (draws == streams_.size()) {
            streams_.push_back(NextStream(leaf.toOptional<at::Generator>()));
          }
          return SeededGenerator(streams_[draws++], device);
        }
        if (!IsTensor(leaf) || !leaf.toTensor().is_privateuseone()) return leaf;
        const at::Tensor image = mirror.ImageOf(leaf.toTensor());
        // Some kernels compute what the backward pass needs only if this is
        // set.
        if (IsAten(op_) && c10::GradMode::is_enabled() &&
            leaf.toTensor().requires_grad()) {
          image.set_requires_grad(true);
        }
        return image;
      };
      stack.push_back(MapLeaves(arguments_[i], convert));
    }
    return stack;
  }

  const c10::OperatorHandle& op_;
  const torch::jit::Stack arguments_;
  // Those taken so far, so that a second attempt takes no more.
  std::vector<RandomStream> streams_;
  c10::DispatchKeySet sparse_keys_;
  std::vector<at::Tensor> written_;
};

// Returns nothing if the CPU's kernel should be tried instead. That one takes
// more dtypes, is deterministic, and has the errors that tarry promises.
std::optional<torch::jit::Stack> TryCuda(NativeCall& call, c10::Device gpu,
                                         bool is_retry = false) {
  try {
    return call.RunOn(gpu);
  } catch (const c10::NotImplementedError&) {
    if (!call.HasCpuKernel()) throw;
  } catch (const c10::OutOfMemoryError&) {
    // PyTorch's allocator cannot draw on what tarry's has cached.
    Check(tarry_empty_cache());
    if (call.writes()) throw;
    if (!is_retry) return TryCuda(call, gpu, /*is_retry=*/true);
    if (!call.HasCpuKernel()) throw;
  } catch (const c10::Error&) {
    if (!call.HasCpuKernel() || call.writes()) throw;
  }
  return std::nullopt;
}

}  // namespace

void FallBack(const c10::OperatorHandle& op, torch::jit::Stack& stack,
              std::optional<RandomStream> random, const std::string& reason,
              bool looks_invalid) {
  const c10::impl::ExcludeDispatchKeyGuard excluded(
      IsAten(op) ? c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset
                 : c10::autocast_dispatch_keyset);
  const auto [device, refusal] = Lending::Get();
  // With no GPU, an op that was written only for "cuda" has this one chance.
  if (device.is_cpu() && HasPythonCudaKernel(op) &&
      !op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {
    return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CUDA),
                              &stack);
  }
  NativeCall call(op, torch::jit::pop(stack, op.schema().arguments().size()),
                  random);
  // A CUDA kernel that fails an assertion ends all work on its GPU.
  const bool only_asserts =
      IsAten(op) && op.schema().returns().empty() && !call.writes();
  // A CUDA kernel may refuse to run in deterministic mode.
  const bool may_refuse =
      at::globalContext().deterministicAlgorithms() && call.writes();
  const bool needs_host =
      refusal != nullptr ||
      ((looks_invalid || only_asserts || may_refuse) && call.HasCpuKernel());
  std::optional<torch::jit::Stack> results;
  if (device.is_cuda() && !needs_host && call.PrefersCuda()) {
    results = TryCuda(call, device);
  }
  const char* route = results ? "cuda" : device.is_cuda() ? "host" : "cpu";
  if (!results) results = call.RunOn(c10::kCPU);
  stack.insert(stack.end(), results->begin(), results->end());
  CountFallback(NameOf(op), reason, route);
}

}  // namespace tarry::pytorch
