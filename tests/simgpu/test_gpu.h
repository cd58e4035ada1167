// A fixture that opens the stand-ins as the runtime does.

#ifndef TARRY_TESTS_SIMGPU_TEST_GPU_H_
#define TARRY_TESTS_SIMGPU_TEST_GPU_H_

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "cuda.h"
#include "gtest/gtest.h"

#define SIMGPU_STRING(name) #name
// The headers rename some functions by macros, which this expands first.
#define CALL(function, ...)                \
  reinterpret_cast<decltype(&(function))>( \
      tarry::simgpu::FindEntryPoint(SIMGPU_STRING(function)))(__VA_ARGS__)
#define MUST(...) CHECK_EQ(static_cast<int>(CALL(__VA_ARGS__)), 0)

namespace tarry::simgpu {

inline void* FindEntryPoint(const char* name) {
  for (const char* library :
       {"libcuda.so.1", "libcublasLt.so.13", "libcudnn.so.9", "libnccl.so.2"}) {
    const std::string path = absl::StrCat("tests/simgpu/", library);
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    CHECK(handle) << dlerror();
    if (void* entry = dlsym(handle, name)) return entry;
  }
  return nullptr;
}

// A fresh context and a stream. Making one makes it current.
class TestGpu {
 public:
  explicit TestGpu(int ordinal = 0) : ordinal_(ordinal) {
    setenv("SIM_GPU_COUNT", "2", /*replace=*/1);
    MUST(cuInit, 0);
    MUST(cuDevicePrimaryCtxRetain, &context_, ordinal);
    Use();
    MUST(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  }
  TestGpu(const TestGpu&) = delete;
  ~TestGpu() { MUST(cuDevicePrimaryCtxRelease, ordinal_); }

  CUstream stream() const { return stream_; }
  void Use() const { MUST(cuCtxSetCurrent, context_); }
  CUresult Synchronize() const { return CALL(cuStreamSynchronize, stream_); }

  CUdeviceptr Allocate(size_t bytes) const {
    Use();
    CUdeviceptr pointer = 0;
    MUST(cuMemAlloc, &pointer, bytes);
    return pointer;
  }

  template <typename T>
  CUdeviceptr Upload(const std::vector<T>& values) const {
    const size_t bytes = values.size() * sizeof(T);
    const CUdeviceptr pointer = Allocate(bytes);
    MUST(cuMemcpyHtoDAsync, pointer, values.data(), bytes, stream_);
    return pointer;
  }

  template <typename T>
  std::vector<T> Download(CUdeviceptr pointer, size_t count) const {
    Use();
    std::vector<T> values(count);
    MUST(cuMemcpyDtoHAsync, values.data(), pointer, count * sizeof(T), stream_);
    return values;
  }

  // In `body`, %base is the argument, %id the thread's index in the grid, and
  // %own the address of word %id. %p, %h, %r and %d<8> are free registers.
  static CUresult Load(CUfunction* function, std::string_view body,
                       std::string_view preamble = "",
                       std::string_view directives = "") {
    const std::string ptx = absl::StrCat(
        ".version 8.0\n.target sm_90\n.address_size 64\n", preamble,
        "\n.visible .entry test(.param .u64 argument) ", directives, R"({
        .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, %id;
        .reg .b64 %d<8>, %base, %own;
        ld.param.u64 %base, [argument];
        mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
        mad.lo.u32 %id, %r0, %r1, %r2;
        mad.wide.u32 %own, %id, 4, %base;
        )",
        body, "\nret;\n}\n");
    CUmodule module = nullptr;
    const CUresult result =
        CALL(cuModuleLoadDataEx, &module, ptx.c_str(), 0, nullptr, nullptr);
    return result ? result
                  : CALL(cuModuleGetFunction, function, module, "test");
  }

  CUresult Launch(CUfunction function, CUdeviceptr argument, unsigned blocks,
                  unsigned threads) const {
    void* parameters[] = {&argument};
    return CALL(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0,
                stream_, parameters, nullptr);
  }

  CUresult Run(std::string_view body, CUdeviceptr argument, unsigned blocks,
               unsigned threads, std::string_view preamble = "") const {
    Use();
    CUfunction function = nullptr;
    CUresult result = Load(&function, body, preamble);
    if (!result) result = Launch(function, argument, blocks, threads);
    return result ? result : Synchronize();
  }

 private:
  int ordinal_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
};

inline void* AsPointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_TEST_GPU_H_
