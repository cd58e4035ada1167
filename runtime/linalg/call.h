// The routines of the family "linalg", which have LAPACK's names and meanings.
//
// Operands and results are dense, and share any number of batch dimensions.
// Matrices are column-major: one of m rows and n columns is a tensor [n, m].
// A result that has the name of an operand must alias it.

#ifndef TARRY_RUNTIME_LINALG_CALL_H_
#define TARRY_RUNTIME_LINALG_CALL_H_

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime::linalg {

enum class Kind : uint8_t {
  // (a) -> (a, info): the Cholesky factor of an n x n matrix. Only the lower
  // triangle is read, and the other is left undefined.
  kPotrf,
  // (a, b) -> (b): solves a x = b, for a triangular m x m `a` and an m x n `b`.
  // Flags: `upper`, `transpose`, and `unit` for a diagonal of ones.
  kTrsm,
  // (a) -> (a, pivots, info): the LU factors of an m x n matrix.
  kGetrf,
  // (pivots) -> (order): the numbers from 0 to m - 1, after k swaps. Pivots
  // count from 1, and one that is out of range swaps nothing.
  kPermutation,
  // (a) -> (a, values): R, and the reflectors of Q with their scales.
  kGeqrf,
  // (a, values) -> (a): the first n columns of the product of k reflectors.
  kOrgqr,
  // (a, values, b) -> (b): the product of k reflectors and an m x n `b`.
  // Flag: `transpose`, for the reflectors' product.
  kOrmqr,
  // (a) -> (a, values, info): the ascending eigenvalues of a symmetric n x n
  // matrix, from its lower triangle. With the flag `vectors`, the columns of
  // `a` become the eigenvectors.
  kSyevd,
  // (a) -> (values, info): the descending singular values of an m x n matrix.
  // With the flag `vectors`, (u, v) follow, where a = u diag(values) v'. They
  // have min(m, n) columns, or with the flag `full` are square.
  kGesvd,
};

// The names of the operands and results. The last three are i32.
enum Role : uint8_t { kA, kB, kValues, kU, kV, kPivots, kOrder, kInfo, kRoles };

// The addresses for one element of a batch. Those that a routine lacks are
// null.
template <typename T>
struct Arguments {
  T *a, *b, *values, *u, *v;
  int *pivots, *order, *info;
};

struct Call {
  static absl::StatusOr<Call> Parse(const proto::Step& call);

  template <typename T>
  Arguments<T> At(Pointers pointers, int64_t index) const {
    const auto find = [&](Role role) -> void* {
      const Tensor& tensor = tensors[role];
      if (tensor.position < 0) return nullptr;
      return pointers[tensor.position] + index * tensor.pitch_bytes;
    };
    const auto floats = [&](Role role) { return static_cast<T*>(find(role)); };
    const auto ints = [&](Role role) { return static_cast<int*>(find(role)); };
    return {floats(kA), floats(kB),    floats(kValues), floats(kU),
            floats(kV), ints(kPivots), ints(kOrder),    ints(kInfo)};
  }

  // For "linalg.gesvd".
  int u_columns() const { return full ? m : k; }
  int v_columns() const { return full ? n : k; }

  struct Tensor {
    int position = -1;        // Among the `Pointers`.
    int64_t pitch_bytes = 0;  // From one element of the batch to the next.
    bool is_operand = false;
    bool is_result = false;
  };

  Kind kind;
  proto::DType dtype = proto::F32;  // Or F64.
  int64_t batch = 0;                // Also 0 if some tensor is empty.
  // Where the routine does not say otherwise, k is min(m, n).
  int m = 0, n = 0, k = 0;
  bool upper, transpose, unit, vectors, full;
  std::array<Tensor, kRoles> tensors;
};

}  // namespace tarry::runtime::linalg

#endif  // TARRY_RUNTIME_LINALG_CALL_H_
