#include "runtime/client/local/derived_cache.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "runtime/client/local/sharded_array.h"
#include "runtime/execute/stages.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {
namespace {

// More than any machine has, and small enough that no sum overflows.
constexpr int64_t kMostBytes = int64_t{1} << 60;

// What decides the result of `derivation`, which is one of those of `owner`.
// Labels, and the numbers that `owner` gives to kernels, do not.
std::string DescribeFormula(proto::Executable derivation,
                            const proto::Executable& owner) {
  std::string kernels;
  const auto name_kernel = [&](proto::Launch& launch) {
    absl::StrAppend(&kernels, ";", owner.kernels(launch.kernel()).name());
    launch.clear_kernel();
  };
  proto::Program& program = *derivation.mutable_programs(0);
  program.clear_checks();
  for (proto::Step& step : *program.mutable_steps()) {
    step.clear_label();
    step.clear_origins();
    if (step.has_launch()) name_kernel(*step.mutable_launch());
    if (step.has_call())
      absl::c_for_each(*step.mutable_call()->mutable_alternative(),
                       name_kernel);
  }
  return derivation.SerializeAsString() + kernels;
}

// Whether the steps before `step` have fixed all that `derived` depends on.
bool IsSettled(const proto::Derived& derived, LoadedExecutable& loaded,
               int64_t argument_count, int step) {
  return absl::c_all_of(derived.parameters(),
                        [&](int index) { return index < argument_count; }) &&
         absl::c_all_of(derived.scalars(), [&](int index) {
           return UsesOf(loaded).scalars[index] < step;
         });
}

}  // namespace

void DerivedCache::Drop(const Key& key) {
  if (const auto entry = entries_.extract(key))
    bytes_ -= entry.mapped().counted_bytes;
}

void DerivedCache::DropIf(const auto& test) {
  absl::erase_if(entries_, [&](const auto& item) {
    if (!test(item.second)) return false;
    bytes_ -= item.second.counted_bytes;
    return true;
  });
}

void DerivedCache::Register(LoadedExecutable& loaded, int device_count) {
  absl::MutexLock lock(mutex_);
  if (absl::erase_if(formulas_,
                     [](const auto& item) { return item.second.expired(); })) {
    DropIf([](const Entry& entry) { return entry.formula.expired(); });
  }
  const proto::Executable& executable = loaded.executable;
  for (const proto::Executable& source : executable.derivations()) {
    Derivation& derivation =
        *loaded.derivations.emplace_back(std::make_shared<Derivation>());
    auto& known = formulas_[DescribeFormula(source, executable)];
    derivation.formula = known.lock();
    if (!derivation.formula)
      known = derivation.formula = std::make_shared<uint64_t>(++formula_count_);
    const proto::Tensor& result = source.results(0);
    derivation.result_bytes = *DenseBytes(result.dtype(), result.sizes());
    derivation.programs.resize(device_count);
  }

  // Each derivation has freed its arena before the execution takes its own.
  const proto::Program& program = loaded.ProgramOf(0);
  int64_t arena_bytes = program.arena_bytes();
  for (const proto::Derived& derived : program.derived()) {
    const int index = derived.derivation();
    loaded.derived_bytes += std::min(loaded.derivations[index]->result_bytes,
                                     kMostBytes - loaded.derived_bytes);
    arena_bytes = std::max(
        arena_bytes, executable.derivations(index).programs(0).arena_bytes());
  }
  loaded.peak_bytes +=
      loaded.derived_bytes +
      std::min(arena_bytes - program.arena_bytes(), kMostBytes);
}

DerivedCache::Tensors DerivedCache::Find(LoadedExecutable& loaded,
                                         int device_count, Arrays arguments,
                                         std::span<const uint64_t> scalars,
                                         int step) {
  Tensors tensors(device_count);
  absl::MutexLock lock(mutex_);
  ++clock_;
  std::vector<Key> replaced;
  for (int device = 0; device < device_count; ++device) {
    const proto::Program& program = loaded.ProgramOf(device);
    const bool is_whole = step > program.steps_size();
    tensors[device].reserve(program.derived_size());
    for (const proto::Derived& derived : program.derived()) {
      tensors[device].push_back(
          is_whole || IsSettled(derived, loaded, std::ssize(arguments), step)
              ? FindOne(derived, *loaded.derivations[derived.derivation()],
                        device, arguments, scalars, replaced)
              : nullptr);
    }
  }
  // One execution may need a derivation with several scalars.
  for (const Key& key : replaced) {
    const auto found = entries_.find(key);
    if (found != entries_.end() && found->second.last_use < clock_) Drop(key);
  }
  return tensors;
}

std::shared_ptr<DerivedTensor> DerivedCache::FindOne(
    const proto::Derived& derived, const Derivation& derivation, int device,
    Arrays arguments, std::span<const uint64_t> scalars,
    std::vector<Key>& replaced) {
  Key key = {*derivation.formula, static_cast<uint64_t>(device)};
  bool is_lent = false;
  for (const int index : derived.parameters()) {
    key.push_back(reinterpret_cast<uintptr_t>(arguments[index].get()));
    is_lent |= Sharded(arguments[index]).is_lent();
  }
  const size_t without_scalars = key.size();
  for (const int index : derived.scalars()) key.push_back(scalars[index]);
  // Code outside tarry may write a lent array at any time.
  if (const auto found = entries_.find(key);
      found != entries_.end() && !is_lent) {
    found->second.last_use = clock_;
    found->second.last_user = &derivation;
    return found->second.tensor;
  }

  if (device == 0) ++misses_;
  auto tensor = std::make_shared<DerivedTensor>();
  if (is_lent) return tensor;
  for (const int index : derived.parameters()) {
    Sharded(arguments[index]).NoteDerivedIn(weak_from_this());
    std::vector<Key>& keys = keys_by_source_[arguments[index].get()];
    std::erase_if(keys,
                  [&](const Key& old) { return !entries_.contains(old); });
    for (const Key& old : keys) {
      if (entries_.at(old).last_user == &derivation &&
          old.size() == key.size() &&
          std::equal(key.begin(), key.begin() + without_scalars, old.begin())) {
        replaced.push_back(old);
      }
    }
    keys.push_back(key);
  }
  const int64_t bytes = device == 0 ? derivation.result_bytes : 0;
  entries_[key] = {tensor, derivation.formula, bytes, clock_, &derivation};
  bytes_ += bytes;
  return tensor;
}

void DerivedCache::ShrinkTo(int64_t bytes) {
  absl::MutexLock lock(mutex_);
  while (bytes_ > bytes) {
    int64_t oldest = clock_;
    for (const auto& [key, entry] : entries_)
      oldest = std::min(oldest, entry.last_use);
    if (oldest == clock_) return;
    DropIf([&](const Entry& entry) { return entry.last_use == oldest; });
  }
}

void DerivedCache::Forget(const Array& source) {
  absl::MutexLock lock(mutex_);
  const auto keys = keys_by_source_.extract(&source);
  if (!keys) return;
  for (const Key& key : keys.mapped()) Drop(key);
}

void DerivedCache::Clear() {
  absl::MutexLock lock(mutex_);
  entries_.clear();
  keys_by_source_.clear();
  bytes_ = 0;
}

}  // namespace tarry::runtime
