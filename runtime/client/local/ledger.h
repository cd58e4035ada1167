// Counts the memory of a client's arrays as the client's caller sees them.
//
// An allocator's count depends on how far its device has come through the
// queue. This one does not: an array counts from when the work that makes it is
// queued, until the caller drops it.

#ifndef TARRY_RUNTIME_CLIENT_LOCAL_LEDGER_H_
#define TARRY_RUNTIME_CLIENT_LOCAL_LEDGER_H_

#include <atomic>
#include <cstdint>
#include <memory>

namespace tarry::runtime {

class Ledger {
 public:
  // Counts for as long as it lives, and may outlive the ledger.
  class Charge {
   public:
    Charge(const Ledger& ledger, int64_t bytes)
        : total_(ledger.total_), bytes_(bytes) {
      *total_ += bytes_;
    }
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { *total_ -= bytes_; }

    int64_t bytes() const { return bytes_; }

   private:
    const std::shared_ptr<std::atomic<int64_t>> total_;
    const int64_t bytes_;
  };

  std::shared_ptr<const Charge> Add(int64_t bytes) const {
    return std::make_shared<Charge>(*this, bytes);
  }
  int64_t bytes() const { return *total_; }

 private:
  const std::shared_ptr<std::atomic<int64_t>> total_ =
      std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_LOCAL_LEDGER_H_
