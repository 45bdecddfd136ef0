#include "backends/gpu/kernels/printer.h"

namespace onnxc::backends::gpu {
namespace {

constexpr std::string_view opencl_prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define SHARED __local
#define SHARED_ARRAY __local
#define THREAD_INDEX get_local_id(0)
#define BLOCK_INDEX get_group_id(0)
#define sync_shared() barrier(CLK_LOCAL_MEM_FENCE)
#define sync_global() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define report(word, number) atomic_cmpxchg((volatile __global int*)(word), 0, number)
typedef char schar;
float widen_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
)";

// The names are OpenCL's where it has one. The instructions for tensor cores are only compiled if a kernel uses them.
// Unless it is told that one block on a multiprocessor is enough, ptxas spills registers to fit more.
constexpr std::string_view cuda_prelude =
    R"(#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1) void
#define GLOBAL
#define SHARED
#define SHARED_ARRAY __shared__
#define THREAD_INDEX threadIdx.x
#define BLOCK_INDEX blockIdx.x
#define sync_shared() __syncthreads()
#define sync_global() __syncthreads()
#define report(word, number) atomicCAS((int*)(word), 0, number)
#define shuffle(value, distance) __shfl_xor_sync(0xFFFFFFFFu, value, distance)
#define as_int(x) __float_as_int(x)
#define as_float(x) __int_as_float(x)
#define as_long(x) __double_as_longlong(x)
#define as_double(x) __longlong_as_double(x)
#define INLINE static __device__ __forceinline__
typedef signed char schar;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
INLINE int convert_int_sat(float x) { return __float2int_rz(x); }
INLINE int convert_int_sat(double x) { return __double2int_rz(x); }
INLINE long convert_long_sat(float x) { return __float2ll_rz(x); }
INLINE long convert_long_sat(double x) { return __double2ll_rz(x); }
INLINE ulong convert_ulong_sat(float x) { return __float2ull_rz(x); }
INLINE ulong convert_ulong_sat(double x) { return __double2ull_rz(x); }
#ifndef PTX_IS_EMULATED
INLINE float widen_f16(ushort bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#define TENSOR_CORES(type) \
  INLINE int pack_##type(float low, float high) { \
    int pair; \
    asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    return pair; \
  } \
  INLINE float4 mma_##type(int a0, int a1, int a2, int a3, int b0, int b1, float c0, float c1, float c2, float c3) { \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 " \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)); \
    return make_float4(c0, c1, c2, c3); \
  }
#define LOAD_MATRICES(name, order) \
  INLINE int4 name(char* row) { \
    int4 m; \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"((uint)__cvta_generic_to_shared(row)) : "memory"); \
    return m; \
  }
TENSOR_CORES(f16)
TENSOR_CORES(bf16)
LOAD_MATRICES(load_matrices, "")
LOAD_MATRICES(load_matrices_transposed, ".trans")
#endif
)";

}  // namespace

std::string_view prelude(Dialect dialect) { return dialect == Dialect::cuda ? cuda_prelude : opencl_prelude; }

}  // namespace onnxc::backends::gpu
