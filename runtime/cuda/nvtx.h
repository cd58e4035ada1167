// Named ranges on the timeline of NVIDIA's profilers.

#ifndef TARRY_RUNTIME_CUDA_NVTX_H_
#define TARRY_RUNTIME_CUDA_NVTX_H_

namespace tarry::runtime::cuda {

// Lasts for as long as the object, on its thread. Without a profiler it costs
// one test.
class NvtxRange {
 public:
  // Whether a profiler started the process.
  static bool watched() { return kWatched; }

  explicit NvtxRange(const char* name) {
    if (kWatched) Push(name);
  }
  NvtxRange(const NvtxRange&) = delete;
  ~NvtxRange() {
    if (kWatched) Pop();
  }

 private:
  static void Push(const char* name);
  static void Pop();

  static const bool kWatched;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_NVTX_H_
