// Winograd's minimal filtering F(2x2, 3x3) in f32. Each tile of 2 by 2 outputs
// y comes from 4 by 4 inputs d and the 3 by 3 weights g:
//
//   y = A' (sum over the channels of (B' d B) * (G g G')) A
//
//        | 1  0 -1  0 |        |  1    0    0  |
//   B' = | 0  1  1  0 |    G = | 1/2  1/2  1/2 |    A' = | 1  1  1  0 |
//        | 0 -1  1  0 |        | 1/2 -1/2  1/2 |         | 0  1 -1 -1 |
//        | 0  1  0 -1 |        |  0    0    1  |
//
// The sums are 16 matmuls, one for each plane: each element of the 4 by 4. They
// are nine times shorter than a direct convolution's, which more than offsets
// the rounding in the transforms. Larger tiles would be less accurate.
//
// The transforms may subtract one infinity from another, or overflow. So if a
// result is not finite, the convolution is repeated directly.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_WINOGRAD_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_WINOGRAD_H_

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"
#include "support/packed_convolution.h"

namespace tarry::runtime::cpu {

// Appends G g G' to a filter that `FilterLayout` has packed.
void AppendWinogradFilter(const FilterMatrices& matrices, float* packed,
                          ThreadPool& pool);

// Computes the output or the input, where `WinogradApplies`. The thunk's
// pointers are those of the routine `kPackedConvolution`.
Thunk PrepareWinograd(ThreadPool& pool, const Convolution& call,
                      const EpilogueOperands& epilogue);

// g = G' (sum over the tiles of (B' d B) * (A y A')) G. The thunk's pointers
// are the input, the output and the filter.
Thunk PrepareWinogradFilterGradient(ThreadPool& pool, const Convolution& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_WINOGRAD_H_
