#include "tools/cli/heap.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace onnxc::cli {

void use_huge_pages_for_heap() {
  // Address space only, until it is used. A million nodes outgrow it, and go on in small pages.
  constexpr int reserved_bytes = 256 << 20;
  // The most that glibc takes from the heap rather than from a mapping of its own.
  constexpr int largest_block = 32 << 20;
  constexpr int default_top_pad = 128 << 10;
  const auto start = reinterpret_cast<uintptr_t>(sbrk(0));
  mallopt(M_MMAP_THRESHOLD, largest_block);
  mallopt(M_TRIM_THRESHOLD, 2 * reserved_bytes);
  mallopt(M_TOP_PAD, reserved_bytes);
  void* volatile grown = std::malloc(largest_block / 2);
  std::free(grown);
  mallopt(M_TOP_PAD, default_top_pad);
  const uintptr_t first_page = start - start % getpagesize();
  madvise(reinterpret_cast<void*>(first_page), reinterpret_cast<uintptr_t>(sbrk(0)) - first_page, MADV_HUGEPAGE);
}

}  // namespace onnxc::cli
