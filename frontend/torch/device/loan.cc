#include "frontend/torch/device/loan.h"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

void* CurrentStream(c10::Device device) {
  if (!device.is_cuda() || !HasCuda()) return nullptr;
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return c10::impl::VirtualGuardImpl(c10::kCUDA)
      .getStream(device)
      .native_handle();
}

template <typename T>
void Delete(void* object) {
  delete static_cast<T*>(object);
}

}  // namespace

bool HasCuda() {
  static const bool has_cuda = at::hasCUDA();
  return has_cuda;
}

Lending Lending::Get() {
  tarry_lending lending = {};
  Check(tarry_get_lending(&lending));
  const auto index = static_cast<c10::DeviceIndex>(lending.gpu);
  return {{index < 0 ? c10::kCPU : c10::kCUDA, index}, lending.refusal};
}

std::unique_ptr<Loan> Loan::Take(const tarry_view& view, size_t bytes,
                                 tarry_access access) {
  const c10::Device device = Lending::Get().device;
  tarry_loan* loan = nullptr;
  Check(tarry_borrow(&view, access, CurrentStream(device), &loan));
  return std::unique_ptr<Loan>(loan ? new Loan(loan, bytes, device) : nullptr);
}

Loan::Loan(tarry_loan* loan, size_t bytes, c10::Device device)
    : loan_(loan, tarry_loan_release) {
  // A build of PyTorch without CUDA has no allocator for it.
  c10::Allocator* allocator =
      device.is_cpu() || HasCuda() ? c10::GetAllocator(device.type()) : nullptr;
  storage_ = c10::Storage(
      c10::Storage::use_byte_size_t(), bytes,
      c10::DataPtr(tarry_loan_data(loan), new std::shared_ptr(loan_),
                   Delete<std::shared_ptr<tarry_loan>>, device),
      allocator, /*resizable=*/allocator != nullptr);
}

Loan::~Loan() {
  if (!has_ended_) tarry_status_free(tarry_loan_end(loan_.get()));
}

bool Loan::HasMoved() const {
  return storage_.data() != tarry_loan_data(loan_.get());
}

void Loan::End() {
  if (!std::exchange(has_ended_, true)) Check(tarry_loan_end(loan_.get()));
}

bool Adopt(const tarry_view& view, const c10::Storage& storage) {
  void* stream = CurrentStream(storage.device());
  int32_t taken = 0;
  Check(tarry_adopt(
      &view,
      {storage.mutable_data(), Delete<c10::Storage>, new c10::Storage(storage)},
      stream, &taken));
  return taken != 0;
}

}  // namespace tarry::pytorch
