// A small tensor library over the C API, for tests.

#ifndef TARRY_FRONTEND_LIBRARY_TEST_UTIL_H_
#define TARRY_FRONTEND_LIBRARY_TEST_UTIL_H_

#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "frontend/api/api.h"

namespace tarry::frontend::test {

using Longs = std::vector<int64_t>;

// What a `tarry_status` said. Takes ownership of it.
struct Outcome {
  explicit Outcome(tarry_status* status);

  int code = 0;
  std::string message;
  int64_t completed_steps = -1;
};

std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

void ExpectOk(tarry_status* status);

// Copies share their storage.
struct Tensor {
  std::shared_ptr<tarry_storage> storage;
  tarry_dtype dtype = TARRY_I64;
  Longs sizes, strides;
  int64_t offset = 0;

  tarry_view view() const;
  int64_t count() const;
};

int64_t Width(tarry_dtype dtype);
Tensor Empty(const Longs& sizes, tarry_dtype dtype = TARRY_I64);
Tensor Strided(Tensor base, Longs sizes, Longs strides, int64_t offset);

// These take and give tensors of i64.
Tensor Upload(const Longs& values);
Longs Download(const Tensor& tensor);
Outcome TryDownload(const Tensor& tensor);

struct TestStep {
  const char* primitive;
  tarry_dtype dtype;
  Longs sizes;
  std::vector<int32_t> operands;
  std::vector<tarry_attribute> attributes;
};

tarry_attribute Text(const char* name, const char* text);
// Points into `values`.
tarry_attribute Integers(const char* name, const Longs& values);

// Defines and records a function whose last value is `output`. Its scalars have
// the output's dtype.
tarry_status* Call(const std::vector<Tensor>& inputs,
                   const std::vector<tarry_scalar>& scalars,
                   const std::vector<TestStep>& steps, const Tensor& output);

void Copy(const Tensor& from, const Tensor& to);
void MapInto(const char* function, const Tensor& a, const Tensor& b,
             const Tensor& output);
void AddScalarInto(const Tensor& a, tarry_scalar scalar, const Tensor& output);
Tensor Plus(const Tensor& a, int64_t scalar);
// `a`, provided that it is below `limit`.
Tensor Checked(const Tensor& a, int64_t limit);

tarry_metrics Metrics();
std::string Explain();

}  // namespace tarry::frontend::test

#endif  // TARRY_FRONTEND_LIBRARY_TEST_UTIL_H_
