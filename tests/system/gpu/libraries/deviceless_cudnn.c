// Lets the real cuDNN plan tarry's graphs with no GPU. It passes each call on
// to the library that $REAL_CUDNN names, with the device that $CUDNN_DEVICE
// describes in place of a handle. It reports each plan that is to run, and then
// refuses to run it.
//
// cuDNN's compiler also wants to find a driver, though it makes do without a
// device. So this library's soname is the driver's.

#include <cudnn_graph.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) \
  ((__typeof__(&name))dlsym(dlopen(getenv("REAL_CUDNN"), RTLD_NOW), #name))

typedef cudnnBackendDescriptor_t Descriptor;

static Descriptor device;
static int64_t tensor_count;  // In the latest variant pack.

size_t cudnnGetVersion(void) { return REAL(cudnnGetVersion)(); }
size_t cudnnGetCudartVersion(void) { return REAL(cudnnGetCudartVersion)(); }
const char* cudnnGetErrorString(cudnnStatus_t status) {
  return REAL(cudnnGetErrorString)(status);
}

// The handle is the device's description.
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const char* json = getenv("CUDNN_DEVICE");
  cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                               (Descriptor*)handle);
  cudnnBackendSetAttribute(*handle, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                           CUDNN_TYPE_CHAR, strlen(json) + 1, json);
  return cudnnBackendFinalize(*handle);
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return 0; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return 0;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           Descriptor* descriptor) {
  return REAL(cudnnBackendCreateDescriptor)(type, descriptor);
}
cudnnStatus_t cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}
cudnnStatus_t cudnnBackendFinalize(Descriptor descriptor) {
  return REAL(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(Descriptor descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void* values) {
  if (name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS) tensor_count = count;
  if (type == CUDNN_TYPE_HANDLE) {
    device = *(const Descriptor*)values;
    return 0;
  }
  const cudnnStatus_t status =
      REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
  if (status != 0 || name != CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
    return status;
  return cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
}

cudnnStatus_t cudnnBackendGetAttribute(Descriptor descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t requested, int64_t* count,
                                       void* values) {
  return REAL(cudnnBackendGetAttribute)(descriptor, name, type, requested,
                                        count, values);
}

static Descriptor ChildOf(Descriptor parent, cudnnBackendAttributeName_t name,
                          cudnnBackendDescriptorType_t type) {
  Descriptor child;
  int64_t count;
  cudnnBackendCreateDescriptor(type, &child);
  cudnnBackendGetAttribute(parent, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                           &count, &child);
  return child;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Descriptor plan,
                                  Descriptor pack) {
  Descriptor engine =
      ChildOf(ChildOf(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                      CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
              CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  int64_t count = 0, mask = 0;
  cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                           CUDNN_TYPE_NUMERICAL_NOTE,
                           CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count, notes);
  while (count > 0) mask |= 1 << notes[--count];
  FILE* journal = fopen(getenv("SIM_GPU_JOURNAL"), "a");
  fprintf(journal,
          "{\"what\": \"real plan\", \"notes\": %ld, \"tensors\": %ld}\n", mask,
          tensor_count);
  fclose(journal);
  return CUDNN_STATUS_NOT_SUPPORTED;
}

// CUDA_ERROR_NOT_INITIALIZED
#define NO_DRIVER(name) \
  int name(void) { return 3; }
NO_DRIVER(cuCtxGetCurrent)
NO_DRIVER(cuCtxGetLimit)
NO_DRIVER(cuCtxPopCurrent)
NO_DRIVER(cuCtxPushCurrent)
NO_DRIVER(cuDeviceGet)
NO_DRIVER(cuDeviceGetCount)
NO_DRIVER(cuDriverGetVersion)
NO_DRIVER(cuGetErrorName)
NO_DRIVER(cuGetErrorString)
NO_DRIVER(cuKernelGetAttribute)
NO_DRIVER(cuKernelSetAttribute)
NO_DRIVER(cuLaunchCooperativeKernel)
NO_DRIVER(cuLaunchKernel)
NO_DRIVER(cuLaunchKernelEx)
NO_DRIVER(cuLibraryGetKernel)
NO_DRIVER(cuLibraryLoadData)
NO_DRIVER(cuLibraryLoadFromFile)
NO_DRIVER(cuLibraryUnload)
NO_DRIVER(cuLinkAddData)
NO_DRIVER(cuLinkComplete)
NO_DRIVER(cuLinkCreate)
NO_DRIVER(cuLinkDestroy)
NO_DRIVER(cuOccupancyMaxPotentialClusterSize)
NO_DRIVER(cuStreamGetCtx)
