// Lets a C++ compiler for the host take the CUDA C of the kernels. The threads of a block are coroutines, and the
// instructions that a warp executes together follow the PTX ISA. Nothing here is shared with the OpenCL emulation.

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define PTX_IS_EMULATED
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static

#define VECTORS(name, type)                                \
  struct alignas(2 * sizeof(type)) name##2 { type x, y; }; \
  struct alignas(4 * sizeof(type)) name##4 { type x, y, z, w; };
VECTORS(char, signed char)
VECTORS(short, short)
VECTORS(int, int)
VECTORS(long, long)
VECTORS(float, float)
VECTORS(double, double)

namespace {

constexpr unsigned most_threads = 256;
constexpr size_t stack_bytes = 1 << 18;

struct Index {
  unsigned x;
} threadIdx, blockIdx;

struct Barrier {
  unsigned arrived;
  unsigned round;
} block_barrier, warp_barriers[most_threads / 32];

struct Launch {
  void (*kernel)(const long*);
  const long* arguments;
  unsigned blocks;
  unsigned threads;
} launch;

// Unlike swapcontext(), these make no system call.
jmp_buf places[most_threads], scheduler;
bool finished[most_threads];

void yield() {
  if (_setjmp(places[threadIdx.x]) == 0) _longjmp(scheduler, 1);
}

void wait_at(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, round + 1};
  while (barrier.round == round) yield();
}

void __syncthreads() { wait_at(block_barrier, launch.threads); }

void run_thread() {
  yield();
  for (unsigned block = 0; block < launch.blocks; ++block) {
    blockIdx.x = block;
    launch.kernel(launch.arguments);
    __syncthreads();
  }
  finished[threadIdx.x] = true;
  yield();
}

/// What each lane of the warp gave. It lasts until the next call but one.
template <class T>
const T* gather_warp(const T& own) {
  static T values[2][most_threads];
  Barrier& barrier = warp_barriers[threadIdx.x / 32];
  T* lanes = values[barrier.round % 2] + threadIdx.x / 32 * 32;
  lanes[threadIdx.x % 32] = own;
  wait_at(barrier, 32);
  return lanes;
}

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance) {
  return gather_warp(value)[threadIdx.x % 32 ^ distance];
}

void atomicCAS(int* word, int expected, int value) { *word = *word == expected ? value : *word; }

int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
long __double_as_longlong(double x) { return __builtin_bit_cast(long, x); }
double __longlong_as_double(long x) { return __builtin_bit_cast(double, x); }

template <class T>
T saturated(double x, T lowest, T highest) {
  return x != x ? 0 : x <= static_cast<double>(lowest) ? lowest : x >= static_cast<double>(highest) ? highest : T(x);
}
#define __float2int_rz __double2int_rz
#define __float2ll_rz __double2ll_rz
#define __float2ull_rz __double2ull_rz
int __double2int_rz(double x) { return saturated(x, ~__INT_MAX__, __INT_MAX__); }
long __double2ll_rz(double x) { return saturated(x, ~__LONG_MAX__, __LONG_MAX__); }
unsigned long __double2ull_rz(double x) { return saturated(x, 0UL, ~0UL); }

float widen_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
float widen_bf16(unsigned short bits) { return __builtin_bit_cast(float, unsigned{bits} << 16); }
unsigned narrow_f16(float x) { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x)); }
unsigned narrow_bf16(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
int pack_f16(float low, float high) { return narrow_f16(low) | narrow_f16(high) << 16; }
int pack_bf16(float low, float high) { return narrow_bf16(low) | narrow_bf16(high) << 16; }

struct Fragments {
  unsigned short a[8];
  unsigned short b[4];
};

template <float (*widen)(unsigned short)>
float4 mma(int a0, int a1, int a2, int a3, int b0, int b1, float c0, float c1, float c2, float c3) {
  const int registers[]{a0, a1, a2, a3, b0, b1};
  const Fragments* lanes = gather_warp(__builtin_bit_cast(Fragments, registers));
  unsigned short a[16][16];
  unsigned short b[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const int group = lane >> 2;
    const int first = lane % 4 * 2;
    for (int i = 0; i < 8; ++i)
      a[i < 2 || (4 <= i && i < 6) ? group : group + 8][first + (i & 1) + (i < 4 ? 0 : 8)] = lanes[lane].a[i];
    for (int i = 0; i < 4; ++i) b[first + (i & 1) + (i < 2 ? 0 : 8)][group] = lanes[lane].b[i];
  }
  float c[]{c0, c1, c2, c3};
  for (int i = 0; i < 4; ++i) {
    const unsigned row = threadIdx.x % 32 / 4 + (i < 2 ? 0 : 8);
    for (int k = 0; k < 16; ++k) c[i] += widen(a[row][k]) * widen(b[k][threadIdx.x % 4 * 2 + (i & 1)]);
  }
  return {c[0], c[1], c[2], c[3]};
}
#define mma_f16 mma<widen_f16>
#define mma_bf16 mma<widen_bf16>

template <bool transposed>
int4 ldmatrix(const char* row) {
  struct alignas(16) Row {
    unsigned short elements[8];
  };
  const Row* rows = gather_warp(*reinterpret_cast<const Row*>(row));
  unsigned short result[8];
  for (int i = 0; i < 8; ++i) {
    const unsigned down = threadIdx.x % 32 / 4;
    const unsigned across = threadIdx.x % 4 * 2 + i % 2;
    result[i] = rows[i / 2 * 8 + (transposed ? across : down)].elements[transposed ? down : across];
  }
  return __builtin_bit_cast(int4, result);
}
#define load_matrices ldmatrix<false>
#define load_matrices_transposed ldmatrix<true>

template <class... Parameters>
void call(void (*kernel)(Parameters...), const long* arguments) {
  // Braces keep the order of evaluation.
  struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  Call{kernel, (Parameters)*arguments++...};
}

void run_grid() {
  static char stacks[most_threads][stack_bytes];
  for (threadIdx.x = 0; threadIdx.x < launch.threads; ++threadIdx.x) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, stack_bytes};
    makecontext(&context, run_thread, 0);
    finished[threadIdx.x] = false;
    if (_setjmp(scheduler) == 0) setcontext(&context);
  }
  static bool running;
  do {
    running = false;
    for (threadIdx.x = 0; threadIdx.x < launch.threads; ++threadIdx.x) {
      if (finished[threadIdx.x]) continue;
      running = true;
      if (_setjmp(scheduler) == 0) _longjmp(places[threadIdx.x], 1);
    }
  } while (running);
}

}  // namespace

#define EXPORT(name)                                                                      \
  extern "C" void launch_##name(const long* arguments, unsigned blocks, unsigned threads) { \
    launch = {[](const long* values) { call(name, values); }, arguments, blocks, threads}; \
    run_grid();                                                                           \
  }
