#include "tools/profile/ceilings.h"

#include <sys/mman.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "compiler/support/element_type.h"
#include "compiler/support/parallel.h"
#include "tools/driver/stopwatch.h"

namespace onnxc::driver {
namespace {

/// Other work on the machine only ever slows a round, so the fastest counts.
constexpr int rounds = 8;
/// Independent sums, enough to fill the pipelines and few enough for the registers.
#if defined(__aarch64__)
constexpr int chains = 24;
#else
constexpr int chains = 12;
#endif
constexpr int64_t steps = 6'000'000;
constexpr size_t memory_bytes = 512 << 20;
constexpr size_t huge_page = 2 << 20;

// NOLINTBEGIN(bugprone-macro-parentheses): Vector is a type.
/// Defines a function that runs the chains and gives the operations that it did. It is a macro because a template
/// cannot take the instruction set as a parameter.
#define ONNXC_MULTIPLY_ADDS(name, Vector, multiply_add)                        \
  double name() {                                                              \
    const volatile float unknown = 1;                                          \
    const Vector factor = Vector{} + unknown / 2;                              \
    Vector sums[chains];                                                       \
    for (Vector & sum : sums) sum = Vector{} + unknown;                        \
    for (int64_t step = 0; step < steps; ++step) {                             \
      _Pragma("GCC unroll 32") for (Vector & sum : sums) sum = (multiply_add); \
    }                                                                          \
    [[maybe_unused]] volatile Vector kept;                                     \
    _Pragma("GCC unroll 32") for (const Vector& sum : sums) kept = sum;        \
    return 2.0 * steps * chains * sizeof(Vector) / sizeof(float);              \
  }
// NOLINTEND(bugprone-macro-parentheses)

#if defined(__x86_64__)
[[gnu::target("avx512f")]] ONNXC_MULTIPLY_ADDS(with_avx512, __m512, _mm512_fmadd_ps(sum, factor, factor));
[[gnu::target("avx,fma")]] ONNXC_MULTIPLY_ADDS(with_fma, __m256, _mm256_fmadd_ps(sum, factor, factor));
ONNXC_MULTIPLY_ADDS(with_sse, __m128, factor + sum * factor);

double multiply_adds() {
  return __builtin_cpu_supports("avx512f") ? with_avx512() : __builtin_cpu_supports("fma") ? with_fma() : with_sse();
}
#else
ONNXC_MULTIPLY_ADDS(multiply_adds, float32x4_t, vfmaq_f32(sum, factor, factor));
#endif

/// One load brings a whole line, so this keeps as many in flight as a core can. Some cores do best on several streams.
double read_lines(const unsigned char* start, size_t bytes, size_t streams) {
  const size_t length = bytes / streams;
  unsigned sum = 0;
  for (size_t at = 0; at < length; at += cache_line) {
    for (size_t stream = 0; stream < streams; ++stream) sum += start[stream * length + at];
  }
  [[maybe_unused]] const volatile unsigned kept = sum;
  return static_cast<double>(bytes);
}

/// `work` gives the amount that it did, which is the same on each thread.
double best_rate(int threads, const std::function<double(int64_t thread, int round)>& work) {
  double best = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<double> amounts(threads);
    const Stopwatch watch;
    parallel_for(threads, threads, [&](int64_t thread) { amounts[thread] = work(thread, round); });
    best = std::max(best, threads * amounts.front() / watch.seconds());
  }
  return best;
}

double memory_bandwidth(int threads) {
  const std::unique_ptr<void, void (*)(void*)> memory(std::aligned_alloc(huge_page, memory_bytes), std::free);
  if (!memory) throw std::bad_alloc();
  ::madvise(memory.get(), memory_bytes, MADV_HUGEPAGE);
  const size_t share = memory_bytes / threads;
  const auto part = [&](int64_t thread) { return static_cast<unsigned char*>(memory.get()) + thread * share; };
  parallel_for(threads, threads, [&](int64_t thread) { std::memset(part(thread), 1, share); });
  return best_rate(threads, [&](int64_t thread, int round) { return read_lines(part(thread), share, 1 << round % 4); });
}

}  // namespace

Ceilings measure_ceilings(int64_t threads) {
  // More threads than CPUs would only take longer to find the same.
  const int count = static_cast<int>(std::min<int64_t>(threads, available_cpus()));
  return {best_rate(count, [](int64_t /*thread*/, int /*round*/) { return multiply_adds(); }), memory_bandwidth(count)};
}

}  // namespace onnxc::driver
