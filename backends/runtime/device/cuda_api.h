#pragma once

#include <stddef.h>
#include <stdint.h>

// The part of CUDA 12's driver interface that the project calls, so that building needs no toolkit. A test holds it
// against <cuda.h>. A device address is as wide as a pointer, and is passed as one here.

// X(symbol, parameters...). Each returns a CUresult.
#define ONNXC_CUDA_FUNCTIONS(X)                                                                               \
  X(cuInit, uint32_t flags)                                                                                   \
  X(cuGetErrorString, Result, const char** text)                                                              \
  X(cuDeviceGetCount, int* count)                                                                             \
  X(cuDeviceGet, Device* device, int ordinal)                                                                 \
  X(cuDeviceGetName, char* name, int capacity, Device)                                                        \
  X(cuDeviceGetAttribute, int* value, int key, Device)                                                        \
  X(cuDeviceTotalMem_v2, size_t* bytes, Device)                                                               \
  X(cuDevicePrimaryCtxRetain, Context* context, Device)                                                       \
  X(cuDevicePrimaryCtxRelease_v2, Device)                                                                     \
  X(cuCtxPushCurrent_v2, Context)                                                                             \
  X(cuCtxPopCurrent_v2, Context* popped)                                                                      \
  X(cuModuleLoadData, Module* module, const void* image)                                                      \
  X(cuModuleGetFunction, Function* function, Module, const char* name)                                        \
  X(cuModuleUnload, Module)                                                                                   \
  X(cuFuncSetAttribute, Function, int key, int value)                                                         \
  X(cuMemAlloc_v2, char** address, size_t bytes)                                                              \
  X(cuMemFree_v2, char* address)                                                                              \
  X(cuMemAllocHost_v2, char** pinned, size_t bytes)                                                           \
  X(cuMemFreeHost, char* pinned)                                                                              \
  X(cuPointerGetAttribute, void* value, int key, const char* address)                                         \
  X(cuStreamCreate, Stream* stream, uint32_t flags)                                                           \
  X(cuStreamGetCtx, Stream, Context* context)                                                                 \
  X(cuStreamSynchronize, Stream)                                                                              \
  X(cuStreamDestroy_v2, Stream)                                                                               \
  X(cuLaunchKernel, Function, uint32_t blocks_x, uint32_t blocks_y, uint32_t blocks_z, uint32_t threads_x,    \
    uint32_t threads_y, uint32_t threads_z, uint32_t shared_bytes, Stream, void** arguments, void** extra)    \
  X(cuMemcpyHtoDAsync_v2, char* target, const char* source, size_t bytes, Stream)                             \
  X(cuMemcpyDtoHAsync_v2, char* target, const char* source, size_t bytes, Stream)                             \
  X(cuMemcpyDtoDAsync_v2, char* target, const char* source, size_t bytes, Stream)                             \
  X(cuMemsetD8Async, char* target, unsigned char value, size_t bytes, Stream)                                 \
  X(cuGraphCreate, Graph* graph, uint32_t flags)                                                              \
  X(cuGraphAddKernelNode_v2, Node* node, Graph, const Node* after, size_t after_count, const KernelNode*)     \
  X(cuGraphAddMemcpyNode, Node* node, Graph, const Node* after, size_t after_count, const CopyNode*, Context) \
  X(cuGraphAddMemsetNode, Node* node, Graph, const Node* after, size_t after_count, const FillNode*, Context) \
  X(cuGraphInstantiateWithFlags, Executable* executable, Graph, uint64_t flags)                               \
  X(cuGraphDestroy, Graph)                                                                                    \
  X(cuGraphLaunch, Executable, Stream)                                                                        \
  X(cuGraphExecDestroy, Executable)

// X(our name, the header's name, value)
#define ONNXC_CUDA_CONSTANTS(X)                                                    \
  X(success, CUDA_SUCCESS, 0)                                                      \
  X(out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                    \
  X(no_device, CUDA_ERROR_NO_DEVICE, 100)                                          \
  X(not_found, CUDA_ERROR_NOT_FOUND, 500)                                          \
  X(is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                             \
  X(capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)            \
  X(capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)            \
  X(most_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(pointer_device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                        \
  X(waits_for_default_stream, CU_STREAM_DEFAULT, 0)                                \
  X(host_memory, CU_MEMORYTYPE_HOST, 1)                                            \
  X(device_memory, CU_MEMORYTYPE_DEVICE, 2)

namespace onnxc::runtime::cuda {

inline constexpr const char* library_name = "libcuda.so.1";

/// Every library with kernels has this one too. It stands for a transfer whose size or addresses change between the
/// launches of a graph: `(char* target, const char* source, long bytes, int, const long* changes)`, as device::Call
/// describes.
inline constexpr const char* transfer_kernel_name = "gpu_transfer";
inline constexpr int64_t transfer_threads = 256;
inline constexpr int64_t transfer_bytes_per_thread = 16;

using Result = int;
using Device = int;
using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Stream = struct OpaqueStream*;
using Graph = struct OpaqueGraph*;
using Node = struct OpaqueNode*;
using Executable = struct OpaqueExecutable*;

#define ONNXC_CONSTANT(name, official, value) inline constexpr int name = (value);
ONNXC_CUDA_CONSTANTS(ONNXC_CONSTANT)
#undef ONNXC_CONSTANT

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  Function function;
  uint32_t blocks[3];
  uint32_t threads[3];
  uint32_t shared_bytes;
  void** arguments;
  void* unused[3];
};

/// CUDA_MEMCPY3D.
struct CopyNode {
  struct Side {
    size_t origin[4];
    int memory;
    const char* host;
    const char* device;
    size_t unused[4];
  };
  Side source;
  Side target;
  size_t bytes;
  size_t height = 1;
  size_t depth = 1;
};

/// CUDA_MEMSET_NODE_PARAMS.
struct FillNode {
  char* target;
  size_t pitch;
  uint32_t value;
  uint32_t element_bytes;
  size_t elements;
  size_t height = 1;
};

struct Api {
#define ONNXC_MEMBER(symbol, ...) Result (*symbol)(__VA_ARGS__) = nullptr;  // NOLINT(*-macro-parentheses)
  ONNXC_CUDA_FUNCTIONS(ONNXC_MEMBER)
#undef ONNXC_MEMBER

  /// Calls `visit(name, member)` for each function.
  template <class Visit>
  void for_each_function(const Visit& visit) {
#define ONNXC_VISIT(symbol, ...) visit(#symbol, symbol);
    ONNXC_CUDA_FUNCTIONS(ONNXC_VISIT)
#undef ONNXC_VISIT
  }
};

/// 86 for sm_86, or 0 if the driver does not say.
inline int capability_of(const Api& api, Device device) {
  int major = 0;
  int minor = 0;
  api.cuDeviceGetAttribute(&major, capability_major, device);
  api.cuDeviceGetAttribute(&minor, capability_minor, device);
  return 10 * major + minor;
}

}  // namespace onnxc::runtime::cuda
