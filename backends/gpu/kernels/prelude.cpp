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
#define fast_exp2(x) exp2(x)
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
INLINE float widen_f16(ushort bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
INLINE float widen_bf16(ushort bits) { return as_float((uint)bits << 16); }
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#define NARROW(type) \
  INLINE short narrow_##type(float x) { \
    short bits; \
    asm("cvt.rn." #type ".f32 %0, %1;" : "=h"(bits) : "f"(x)); \
    return bits; \
  }
NARROW(f16)
#if __CUDA_ARCH__ >= 800
NARROW(bf16)
#define PACK(type) \
  INLINE int pack_##type(float low, float high) { \
    int pair; \
    asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    return pair; \
  }
#else
INLINE short narrow_bf16(float x) {
  const uint bits = as_int(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
#define PACK(type) \
  INLINE int pack_##type(float low, float high) { \
    return (ushort)narrow_##type(low) | (uint)(ushort)narrow_##type(high) << 16; \
  }
#endif
PACK(f16)
PACK(bf16)
#define MMA(name, form, sum, in) \
  INLINE sum##4 name(int a0, int a1, int a2, int a3, int b0, int b1, sum c0, sum c1, sum c2, sum c3) { \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : in(c0), in(c1), in(c2), in(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)); \
    return make_##sum##4(c0, c1, c2, c3); \
  }
MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16.f32", float, "+f")
MMA(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", float, "+f")
MMA(mma_i8, "m16n8k32.row.col.s32.s8.s8.s32", int, "+r")
#define LOAD_MATRICES(name, order) \
  INLINE int4 name(char* row) { \
    int4 m; \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"((uint)__cvta_generic_to_shared(row)) : "memory"); \
    return m; \
  }
LOAD_MATRICES(load_matrices, "")
LOAD_MATRICES(load_matrices_transposed, ".trans")
INLINE void copy_async(char* to, char* from, bool exists) {
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skip; }"
               :: "r"((uint)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)), "r"((uint)exists)
               : "memory");
}
#define commit_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define wait_for_copies(pending) asm volatile("cp.async.wait_group " #pending ";" ::: "memory")
#define any_thread(holds) __syncthreads_or(holds)
// The counters lie 256 bytes after the failure word. The last block to arrive takes its counter back to zero.
#define arrives_last(counter, blocks) count_block((uint*)(failure + 256) + (counter), (blocks) - 1)
INLINE bool count_block(uint* counter, uint others) {
  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    is_last = atomicInc(counter, others) == others;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}
)";

}  // namespace

std::string_view prelude(Dialect dialect) { return dialect == Dialect::cuda ? cuda_prelude : opencl_prelude; }

}  // namespace onnxc::backends::gpu
