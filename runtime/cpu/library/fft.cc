// Fourier transforms on the device's threads.

#include "runtime/device/fft.h"

#include "runtime/cpu/library/onednn.h"
#include "support/status.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Thunk> PrepareFft(const proto::Step& call, OneDnn& resources) {
  ASSIGN_OR_RETURN(const Fft fft, Fft::Parse(call));
  return Thunk{[fft, &pool = resources.pool()](Pointers pointers, std::byte*) {
    return fft.RunOnHost(fft.Input(pointers), Fft::Output(pointers), pool);
  }};
}

}  // namespace tarry::runtime::cpu
