#include "tests/simgpu/api.h"

namespace tarry::simgpu {

Handles<CUstream, Stream>& Streams() {
  static auto& streams = *new Handles<CUstream, Stream>;
  return streams;
}

std::shared_ptr<Stream> FindCurrentStream(CUstream handle) {
  std::shared_ptr<Stream> stream = Streams().Find(handle);
  return stream && &stream->device() == CurrentDevice() ? stream : nullptr;
}

}  // namespace tarry::simgpu
