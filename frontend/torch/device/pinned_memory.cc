#include "frontend/torch/device/pinned_memory.h"

#include <ATen/Context.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "frontend/api/memory_api.h"
#include "frontend/torch/device/loan.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

// PyTorch asks its one accelerator for pinned memory, also on behalf of tensors
// that are bound for "cuda". Only CUDA's own allocator will do for those, so
// this one serves where PyTorch has no GPU. If tarry has none either, "pinned"
// memory is ordinary memory.
class OwnAllocator final : public c10::Allocator {
 public:
  struct Block {
    const void* end;
    tarry_loan* locked;  // Null for ordinary memory.
  };

  static OwnAllocator& Get() {
    static auto& allocator = *new OwnAllocator;
    return allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::Device(c10::kCPU)};
    ReleaseSentBatches();
    tarry_loan* locked = nullptr;
    Check(tarry_pin(static_cast<int64_t>(bytes), &locked));
    void* data = locked ? tarry_loan_data(locked) : c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    blocks_[data] = {static_cast<char*>(data) + bytes, locked};
    return {data, data, Free, c10::Device(c10::kCPU)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  std::optional<Block> Find(const void* data) {
    const std::scoped_lock lock(mutex_);
    const auto found = blocks_.lower_bound(data);
    if (found == blocks_.end() || data >= found->second.end) return {};
    return found->second;
  }

 private:
  // A DataLoader forks its workers while another one's thread pins batches.
  OwnAllocator() {
    pthread_atfork([] { Get().mutex_.lock(); }, [] { Get().mutex_.unlock(); },
                   [] {
                     Get().is_forked_ = true;
                     Get().mutex_.unlock();
                   });
  }

  static void Free(void* data) {
    std::unique_lock lock(Get().mutex_);
    tarry_loan* locked = Get().blocks_.extract(data).mapped().locked;
    lock.unlock();
    if (locked == nullptr) {
      c10::free_cpu(data);
    } else if (!Get().is_forked_) {
      tarry_loan_release(locked);
    }
  }

  std::mutex mutex_;
  // By their starts, in descending order.
  std::map<const void*, Block, std::greater<>> blocks_;
  // A forked child may have inherited tarry's allocator with its lock held.
  bool is_forked_ = false;
};

// Keeps an allocator from reusing a batch's memory during its transfer.
// Dropping a storage may take the interpreter's lock, which tarry's threads
// must not wait for, so they only add the batch to a list.
struct Batch {
  static void NoteSent(void* context) {
    auto* batch = static_cast<Batch*>(context);
    batch->next = sent.load();
    while (!sent.compare_exchange_weak(batch->next, batch)) {
    }
  }

  static inline std::atomic<Batch*> sent = nullptr;

  c10::Storage storage;
  Batch* next = nullptr;
};

bool IsPageLocked(const void* data) {
  if (HasCuda()) return IsPinned(data);
  const auto block = OwnAllocator::Get().Find(data);
  return block && block->locked;
}

}  // namespace

c10::Allocator* PinnedAllocator() {
  return HasCuda() ? at::globalContext().getPinnedMemoryAllocator(c10::kCUDA)
                   : &OwnAllocator::Get();
}

bool IsPinned(const void* data) {
  return HasCuda() ? at::globalContext().isPinnedPtr(data, c10::kCUDA)
                   : OwnAllocator::Get().Find(data).has_value();
}

bool WritePinned(const tarry_view& view, const at::Tensor& host) {
  ReleaseSentBatches();
  if (host.numel() == 0 || !IsPageLocked(host.const_data_ptr())) return false;
  int32_t taken = 0;
  Check(tarry_write_pinned(
      &view,
      {host.mutable_data_ptr(), Batch::NoteSent, new Batch{host.storage()}},
      &taken));
  return taken != 0;
}

void ReleaseSentBatches() {
  for (Batch* batch = Batch::sent.exchange(nullptr); batch != nullptr;) {
    delete std::exchange(batch, batch->next);
  }
}

}  // namespace tarry::pytorch
