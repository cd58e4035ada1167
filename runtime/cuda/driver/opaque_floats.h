// Comes before the headers of cuBLAS and NCCL. They include CUDA's narrow float
// types, which need CUDA's own C++ library; we only pass pointers.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_OPAQUE_FLOATS_H_
#define TARRY_RUNTIME_CUDA_DRIVER_OPAQUE_FLOATS_H_

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#endif  // TARRY_RUNTIME_CUDA_DRIVER_OPAQUE_FLOATS_H_
