// DLPack tensors in host memory, as the C API takes and gives them.

#ifndef TARRY_FRONTEND_API_DLPACK_H_
#define TARRY_FRONTEND_API_DLPACK_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "frontend/api/api.h"

namespace tarry::frontend::dlpack {

// Borrows the tensor's `shape`.
absl::StatusOr<tarry_type> TypeOf(const DLTensor* tensor);

// Whether `tensor` has the dtype and sizes of `expected`. Reads no element.
absl::Status CheckType(const DLTensor* tensor, const tarry_type& expected);

// The elements of `tensor`, which must be of the type `expected`, in row-major
// order. They are borrowed if they already lie so.
absl::StatusOr<std::shared_ptr<const std::byte>> Densify(
    const DLTensor* tensor, const tarry_type& expected);

struct Deleter {
  void operator()(DLManagedTensorVersioned* tensor) { tensor->deleter(tensor); }
};
using Owned = std::unique_ptr<DLManagedTensorVersioned, Deleter>;

// A dense, row-major tensor whose elements are yet to be written.
absl::StatusOr<Owned> Allocate(const tarry_type& type);

}  // namespace tarry::frontend::dlpack

#endif  // TARRY_FRONTEND_API_DLPACK_H_
