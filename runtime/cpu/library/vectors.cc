#include "runtime/cpu/library/vectors.h"

#include "runtime/cpu/library/onednn.h"

namespace tarry::runtime::cpu {

VectorUnit& ActiveVectorUnit() {
  static VectorUnit unit = [] {
    if (HasIsa(dnnl_cpu_isa_avx512_core)) return VectorUnit::kAvx512;
    return HasIsa(dnnl_cpu_isa_avx2) ? VectorUnit::kAvx2
                                     : VectorUnit::kPortable;
  }();
  return unit;
}

}  // namespace tarry::runtime::cpu
