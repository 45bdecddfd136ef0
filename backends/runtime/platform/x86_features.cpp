// An x86-64 CPU answers by itself. On other architectures, the system's folder has has_feature().
#if defined(__x86_64__)

#include <cpuid.h>

#include "backends/runtime/platform/system.h"

namespace onnxc::runtime {
namespace {

enum Register : uint8_t { eax, ebx, ecx, edx };

/// The bits of XCR0 that say that the system saves the registers of an extension.
constexpr uint32_t avx_state = 0x06;
constexpr uint32_t avx512_state = 0xe6;
constexpr uint32_t extended = 0x80000001;

struct Feature {
  char name[12];
  uint32_t leaf;
  uint32_t subleaf;
  Register answer;
  uint8_t bit;
  uint32_t state;
};

constexpr Feature xgetbv_enabled{"osxsave", 1, 0, ecx, 27, 0};
constexpr Feature features[] = {
    {"sse3", 1, 0, ecx, 0, 0},
    {"ssse3", 1, 0, ecx, 9, 0},
    {"fma", 1, 0, ecx, 12, avx_state},
    {"cx16", 1, 0, ecx, 13, 0},
    {"sse4.1", 1, 0, ecx, 19, 0},
    {"sse4.2", 1, 0, ecx, 20, 0},
    {"movbe", 1, 0, ecx, 22, 0},
    {"popcnt", 1, 0, ecx, 23, 0},
    {"xsave", 1, 0, ecx, 26, 0},
    {"avx", 1, 0, ecx, 28, avx_state},
    {"f16c", 1, 0, ecx, 29, avx_state},
    {"bmi", 7, 0, ebx, 3, 0},
    {"avx2", 7, 0, ebx, 5, avx_state},
    {"bmi2", 7, 0, ebx, 8, 0},
    {"avx512f", 7, 0, ebx, 16, avx512_state},
    {"avx512dq", 7, 0, ebx, 17, avx512_state},
    {"avx512cd", 7, 0, ebx, 28, avx512_state},
    {"avx512bw", 7, 0, ebx, 30, avx512_state},
    {"avx512vl", 7, 0, ebx, 31, avx512_state},
    {"avx512vnni", 7, 0, ecx, 11, avx512_state},
    {"avxvnni", 7, 1, eax, 4, avx_state},
    {"avx512bf16", 7, 1, eax, 5, avx512_state},
    {"sahf", extended, 0, ecx, 0, 0},
    {"lzcnt", extended, 0, ecx, 5, 0},
};

bool is_listed(const Feature& feature) {
  uint32_t answers[4];
  // This fails for a leaf that the CPU lacks, and a subleaf of leaf 7 that it lacks reads as zeros.
  return __get_cpuid_count(feature.leaf, feature.subleaf, &answers[eax], &answers[ebx], &answers[ecx], &answers[edx]) &&
         (answers[feature.answer] >> feature.bit & 1) != 0;
}

bool is_saved(uint32_t state) {
  if (state == 0) return true;
  if (!is_listed(xgetbv_enabled)) return false;
  uint32_t saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & state) == state;
}

}  // namespace

bool has_feature(const char* name) {
  for (const Feature& feature : features) {
    if (strcmp(feature.name, name) == 0) return is_listed(feature) && is_saved(feature.state);
  }
  return false;
}

}  // namespace onnxc::runtime

#endif
