#include "codegen/backends/cuda/libdevice.h"

namespace tarry {

std::string_view Libdevice() {
  alignas(4) static constexpr unsigned char kBitcode[] = {
#embed LIBDEVICE_PATH
  };
  return {reinterpret_cast<const char*>(kBitcode), sizeof(kBitcode)};
}

}  // namespace tarry
