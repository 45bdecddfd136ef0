#include "backends/runtime/platform/memory.h"

#include "backends/runtime/platform/linux/glibc.h"

namespace onnxc::runtime {
namespace {

constexpr int protect_read_write = 3;
constexpr int map_private_anonymous = 0x22;
constexpr int remap_may_move = 1;
constexpr int advise_huge_pages = 14;

constexpr int64_t page = 4096;
constexpr int64_t huge_page = 2 << 20;
/// From here up, rounding to huge pages wastes little. Linux aligns a mapping that is a whole number of them.
constexpr int64_t least_for_huge_pages = huge_page / 4;

}  // namespace

void* allocate_aligned(size_t bytes) { return aligned_alloc(cache_line, bytes); }
void free_aligned(void* memory) { free(memory); }

bool grow_pages(Pages& pages, int64_t bytes) {
  bytes = round_up(bytes, bytes >= least_for_huge_pages ? huge_page : page);
  void* start = pages.start == nullptr ? mmap(nullptr, bytes, protect_read_write, map_private_anonymous, -1, 0)
                                       : mremap(pages.start, pages.bytes, bytes, remap_may_move);
  if (reinterpret_cast<intptr_t>(start) == -1) return false;
  pages = {static_cast<char*>(start), bytes};
  return true;
}

void free_pages(const Pages& pages) { munmap(pages.start, pages.bytes); }

void prefer_huge_pages(const void* start, int64_t bytes) {
  if (bytes >= huge_page) madvise(const_cast<void*>(start), bytes, advise_huge_pages);
}

}  // namespace onnxc::runtime
