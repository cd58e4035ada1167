// The routines of the "fft" family, and their implementation on the host.
//
// Each transforms the last `rank` dimensions, from one to three, of a dense
// tensor of f32 or f64, and does not normalise. A complex tensor has one more
// dimension, of size 2. A spectrum is a complex tensor that has only the first
// n / 2 + 1 of the n frequencies in its last transformed dimension.
//
//   fft.c2c  complex -> complex, with the flag `inverse`
//   fft.r2c  real -> spectrum
//   fft.c2r  spectrum -> (real, scratch): the inverse of fft.r2c. The spectrum
//            must be Hermitian. It is destroyed, so `scratch` aliases it.

#ifndef TARRY_RUNTIME_DEVICE_FFT_H_
#define TARRY_RUNTIME_DEVICE_FFT_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

struct Fft {
  enum class Kind : uint8_t { kComplex, kRealToComplex, kComplexToReal };

  static absl::StatusOr<Fft> Parse(const proto::Step& call);

  // Where the routine finds its input, and where it writes the transform.
  std::byte* Input(Pointers pointers) const {
    return pointers[kind == Kind::kComplexToReal ? 2 : 0];
  }
  static std::byte* Output(Pointers pointers) { return pointers[1]; }

  // The bits of the result do not depend on the number of threads.
  absl::Status RunOnHost(std::byte* input, std::byte* output,
                         ThreadPool& pool) const;

  Kind kind;
  bool inverse;
  proto::DType dtype;
  int64_t batch;
  std::vector<int64_t> sizes;  // Of one signal, not of its spectrum.
  int64_t input_bytes;
};

// `pool` must outlive the thunk.
absl::StatusOr<Thunk> PrepareFftOnHost(const proto::Step& call,
                                       ThreadPool& pool);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_FFT_H_
