// Undoing writes in place, once one of them depends on a fault.

#ifndef TARRY_FRONTEND_ROLLBACK_H_
#define TARRY_FRONTEND_ROLLBACK_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "frontend/tape.h"

namespace tarry::frontend {

// Lasts from the tape that began it until its fault is reported. Meanwhile the
// storages that it will restore read as the fault, so it cannot pass unnoticed.
class Rollback {
 public:
  // The fault that a write of `tape` would put in the place of a good value.
  static std::shared_ptr<Fault> CauseIn(const Tape& tape);

  Rollback(std::shared_ptr<Fault> fault, int64_t completed_steps)
      : fault_(std::move(fault)), completed_steps_(completed_steps) {}

  // Takes over the overwrites of `tape`. Tapes come in order.
  void Revoke(Tape& tape);
  void Restore();

  const std::shared_ptr<Fault>& fault() const { return fault_; }
  int64_t completed_steps() const { return completed_steps_; }

 private:
  std::shared_ptr<Fault> fault_;
  int64_t completed_steps_;
  std::vector<std::shared_ptr<Storage>> storages_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_ROLLBACK_H_
