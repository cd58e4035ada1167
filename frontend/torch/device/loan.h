// tarry's memory as PyTorch's own CPU or CUDA device sees it.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_LOAN_H_
#define TARRY_FRONTEND_TORCH_DEVICE_LOAN_H_

#include <c10/core/Storage.h>

#include <cstddef>
#include <memory>
#include <optional>

#include "frontend/api/memory_api.h"

namespace tarry::pytorch {

// Whether PyTorch itself can use a GPU.
bool HasCuda();

struct Lending {
  static Lending Get();

  // PyTorch's name for the hardware that tarry's first device is.
  c10::Device device;
  const char* refusal;  // As in `tarry_lending`.
};

// The borrower works on PyTorch's current stream.
class Loan {
 public:
  // As `tarry_borrow`, for a storage of `bytes`. Null if that refuses.
  static std::unique_ptr<Loan> Take(const tarry_view& view, size_t bytes,
                                    tarry_access access);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  // Ends the loan too, but ignores errors.
  ~Loan();

  // Lies in the borrowed memory, which it keeps alive after the loan has ended.
  const c10::Storage& storage() const { return storage_; }
  // Whether a resize has moved `storage` to other memory.
  bool HasMoved() const;
  void End();

 private:
  Loan(tarry_loan* loan, size_t bytes, c10::Device device);

  std::shared_ptr<tarry_loan> loan_;
  c10::Storage storage_;
  bool has_ended_ = false;
};

// As `tarry_adopt`. `storage` holds just the view's elements.
bool Adopt(const tarry_view& view, const c10::Storage& storage);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_LOAN_H_
