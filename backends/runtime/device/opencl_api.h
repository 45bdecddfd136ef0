#pragma once

#include <stddef.h>
#include <stdint.h>

// The part of OpenCL 1.2 that the project calls, so that building needs no SDK. A test holds it against <CL/cl.h>.

// X(symbol, result, parameters...)
#define ONNXC_OPENCL_FUNCTIONS(X)                                                                                      \
  X(clGetPlatformIDs, int32_t, uint32_t capacity, Platform* platforms, uint32_t* count)                                \
  X(clGetDeviceIDs, int32_t, Platform, uint64_t types, uint32_t capacity, Device* devices, uint32_t* count)            \
  X(clGetDeviceInfo, int32_t, Device, uint32_t key, size_t capacity, void* value, size_t* size)                        \
  X(clCreateContext, Context, const intptr_t* properties, uint32_t count, const Device* devices, void* callback,       \
    void* data, int32_t* status)                                                                                       \
  X(clReleaseContext, int32_t, Context)                                                                                \
  X(clCreateProgramWithSource, Program, Context, uint32_t count, const char** texts, const size_t* sizes,              \
    int32_t* status)                                                                                                   \
  X(clBuildProgram, int32_t, Program, uint32_t count, const Device* devices, const char* options, void* callback,      \
    void* data)                                                                                                        \
  X(clGetProgramBuildInfo, int32_t, Program, Device, uint32_t key, size_t capacity, void* value, size_t* size)         \
  X(clReleaseProgram, int32_t, Program)                                                                                \
  X(clCreateKernel, Kernel, Program, const char* name, int32_t* status)                                                \
  X(clSetKernelArg, int32_t, Kernel, uint32_t index, size_t size, const void* value)                                   \
  X(clReleaseKernel, int32_t, Kernel)                                                                                  \
  X(clCreateBuffer, Buffer, Context, uint64_t flags, size_t size, void* host, int32_t* status)                         \
  X(clGetMemObjectInfo, int32_t, Buffer, uint32_t key, size_t capacity, void* value, size_t* size)                     \
  X(clReleaseMemObject, int32_t, Buffer)                                                                               \
  X(clCreateCommandQueue, Queue, Context, Device, uint64_t properties, int32_t* status)                                \
  X(clGetCommandQueueInfo, int32_t, Queue, uint32_t key, size_t capacity, void* value, size_t* size)                   \
  X(clRetainCommandQueue, int32_t, Queue)                                                                              \
  X(clReleaseCommandQueue, int32_t, Queue)                                                                             \
  X(clEnqueueNDRangeKernel, int32_t, Queue, Kernel, uint32_t rank, const size_t* offsets, const size_t* global,        \
    const size_t* local, uint32_t wait_count, const void* wait_for, void* event)                                       \
  X(clEnqueueCopyBuffer, int32_t, Queue, Buffer source, Buffer target, size_t source_offset, size_t target_offset,     \
    size_t size, uint32_t wait_count, const void* wait_for, void* event)                                               \
  X(clEnqueueFillBuffer, int32_t, Queue, Buffer, const void* pattern, size_t pattern_size, size_t offset, size_t size, \
    uint32_t wait_count, const void* wait_for, void* event)                                                            \
  X(clEnqueueWriteBuffer, int32_t, Queue, Buffer, uint32_t blocking, size_t offset, size_t size, const void* source,   \
    uint32_t wait_count, const void* wait_for, void* event)                                                            \
  X(clEnqueueReadBuffer, int32_t, Queue, Buffer, uint32_t blocking, size_t offset, size_t size, void* target,          \
    uint32_t wait_count, const void* wait_for, void* event)                                                            \
  X(clFinish, int32_t, Queue)

// X(our name, the header's name, value)
#define ONNXC_OPENCL_CONSTANTS(X)                                       \
  X(success, CL_SUCCESS, 0)                                             \
  X(allocation_failure, CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)           \
  X(out_of_host_memory, CL_OUT_OF_HOST_MEMORY, -6)                      \
  X(invalid_work_group_size, CL_INVALID_WORK_GROUP_SIZE, -54)           \
  X(invalid_buffer_size, CL_INVALID_BUFFER_SIZE, -61)                   \
  X(all_device_types, CL_DEVICE_TYPE_ALL, 0xFFFFFFFF)                   \
  X(device_float_features, CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)          \
  X(device_memory_bytes, CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)             \
  X(device_name, CL_DEVICE_NAME, 0x102B)                                \
  X(device_version, CL_DEVICE_VERSION, 0x102F)                          \
  X(exact_divide_and_sqrt, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 1 << 7) \
  X(context_platform, CL_CONTEXT_PLATFORM, 0x1084)                      \
  X(queue_context, CL_QUEUE_CONTEXT, 0x1090)                            \
  X(queue_properties, CL_QUEUE_PROPERTIES, 0x1093)                      \
  X(queue_out_of_order, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)      \
  X(buffer_read_write, CL_MEM_READ_WRITE, 1)                            \
  X(buffer_bytes, CL_MEM_SIZE, 0x1102)                                  \
  X(buffer_context, CL_MEM_CONTEXT, 0x1106)                             \
  X(program_build_log, CL_PROGRAM_BUILD_LOG, 0x1183)

namespace onnxc::runtime::opencl {

inline constexpr const char* library_name = "libOpenCL.so.1";

using Platform = struct OpaquePlatform*;
using Device = struct OpaqueDevice*;
using Context = struct OpaqueContext*;
using Program = struct OpaqueProgram*;
using Kernel = struct OpaqueKernel*;
using Buffer = struct OpaqueBuffer*;
using Queue = struct OpaqueQueue*;

#define ONNXC_CONSTANT(name, official, value) inline constexpr auto name = (value);
ONNXC_OPENCL_CONSTANTS(ONNXC_CONSTANT)
#undef ONNXC_CONSTANT

struct Api {
#define ONNXC_MEMBER(symbol, result, ...) result (*symbol)(__VA_ARGS__) = nullptr;  // NOLINT(*-macro-parentheses)
  ONNXC_OPENCL_FUNCTIONS(ONNXC_MEMBER)
#undef ONNXC_MEMBER

  /// Calls `visit(name, member)` for each function.
  template <class Visit>
  void for_each_function(const Visit& visit) {
#define ONNXC_VISIT(symbol, ...) visit(#symbol, symbol);
    ONNXC_OPENCL_FUNCTIONS(ONNXC_VISIT)
#undef ONNXC_VISIT
  }
};

/// Calls `visit(platform, device)` in the order of device ids, which count through all platforms.
template <class Visit>
void for_each_device(const Api& api, const Visit& visit) {
  constexpr uint32_t most = 64;
  Platform platforms[most];
  uint32_t platform_count = 0;
  if (api.clGetPlatformIDs(most, platforms, &platform_count) != success) return;
  for (uint32_t p = 0; p < platform_count && p < most; ++p) {
    Device devices[most];
    uint32_t count = 0;
    if (api.clGetDeviceIDs(platforms[p], all_device_types, most, devices, &count) != success) continue;
    for (uint32_t d = 0; d < count && d < most; ++d) visit(platforms[p], devices[d]);
  }
}

}  // namespace onnxc::runtime::opencl
