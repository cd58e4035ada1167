// NumPy's .npy format, of versions 1 to 3.

#ifndef TARRY_FRONTEND_EXPORT_RUN_NPY_H_
#define TARRY_FRONTEND_EXPORT_RUN_NPY_H_

#include <dlpack/dlpack.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace tarry::npy {

struct Array {
  // Points into this array.
  DLTensor tensor();

  DLDataType dtype = {};
  std::vector<int64_t> sizes, strides;
  std::string data;  // Little-endian.
};

// Is given the array that a header describes, without its elements. An error
// refuses the file before any memory is taken for them.
using HeaderCheck = absl::FunctionRef<absl::Status(Array)>;

// `file` may be a pipe.
absl::StatusOr<Array> Parse(std::FILE* file, HeaderCheck check);

// What precedes the elements of a dense, row-major tensor.
std::string HeaderOf(const DLTensor& tensor);

// NumPy has no bfloat16, so float32 stands in for it. These return any other
// tensor as it is; `Widen` takes a dense, row-major one.
Array Narrow(Array array);
Array Widen(const DLTensor& tensor);

// An error names the file.
absl::StatusOr<Array> Read(const std::string& path, HeaderCheck check);
absl::Status Write(const DLTensor& tensor, const std::string& path);

}  // namespace tarry::npy

#endif  // TARRY_FRONTEND_EXPORT_RUN_NPY_H_
