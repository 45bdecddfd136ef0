#include "backends/runtime/platform/memory.h"

namespace onnxc::runtime {
namespace {

constexpr int64_t page = 4096;
constexpr int64_t huge_page = 2 << 20;
/// From here up, rounding to huge pages wastes little. Linux aligns a mapping that is a whole number of them.
constexpr int64_t least_for_huge_pages = huge_page / 4;
/// More than any machine can map, and safe to round and to double.
constexpr int64_t most_bytes = int64_t{1} << 56;

}  // namespace

bool Storage::grow(int64_t bytes) {
  if (bytes > most_bytes) return false;
  // Doubling keeps growth by small steps cheap, and pages that stay untouched cost nothing.
  return (2 * capacity_ > bytes && resize(2 * capacity_)) || resize(max<int64_t>(bytes, 1));
}

bool Storage::resize(int64_t bytes) {
  bytes = round_up(bytes, bytes >= least_for_huge_pages ? huge_page : page);
  void* memory = data_ == nullptr ? mmap(nullptr, bytes, protect_read_write, map_private_anonymous, -1, 0)
                                  : mremap(data_, capacity_, bytes, remap_may_move);
  if (reinterpret_cast<intptr_t>(memory) == -1) return false;
  data_ = static_cast<char*>(memory);
  capacity_ = bytes;
  if (huge_pages_) prefer_huge_pages(data_, capacity_);
  return true;
}

void Storage::release() {
  if (data_ != nullptr) munmap(data_, capacity_);
  data_ = nullptr;
  capacity_ = 0;
}

void prefer_huge_pages(const void* start, int64_t bytes) {
  if (bytes >= huge_page) madvise(const_cast<void*>(start), bytes, advise_huge_pages);
}

}  // namespace onnxc::runtime
