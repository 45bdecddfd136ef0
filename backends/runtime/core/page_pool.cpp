#include "backends/runtime/core/page_pool.h"

namespace onnxc::runtime {

int64_t PagePool::bytes_in(size_t pool) const {
  const int64_t* shape = library_.info.states[pool]->shape;
  return shape[1] * shape[2] * shape[3] * library_.state_ports[pool].alignment;
}

int64_t PagePool::page_bytes() const {
  int64_t bytes = 0;
  for (size_t pool = 0; pool < pool_count(); ++pool) bytes += bytes_in(pool);
  return bytes;
}

onnxc_status PagePool::make_available(int64_t count, onnxc_error* error) {
  if (limit_ > 0 && count > max<int64_t>(limit_ - in_use(), 0)) {
    return fail(error, ONNXC_OUT_OF_PAGES,
                "out of pages: the run needs %ld more, and %ld of at most %ld are in use; free or rewind a sequence",
                count, in_use(), limit_);
  }
  const int64_t size = max(size_, in_use() + count);
  const int64_t bytes = size * static_cast<int64_t>(sizeof(Page));
  if (size > INT32_MAX || !holders_.reserve(bytes) || !free_.reserve(bytes))
    return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate %ld pages", size);
  for (size_t pool = 0; pool < pool_count(); ++pool) {
    // Memory that grows where it is keeps its small pages, from which attention reads half as fast as from huge ones.
    if (int64_t room = 0; !__builtin_mul_overflow(size, bytes_in(pool), &room) && room > states_.room(pool))
      states_.relocate(pool, size_ * bytes_in(pool), max(room, 2 * states_.room(pool)));
    const int64_t* declared = library_.info.states[pool]->shape;
    const int64_t shape[] = {size, declared[1], declared[2], declared[3]};
    if (const onnxc_status status = states_.resize(pool, shape, error)) return status;
  }
  for (int64_t page = size - 1; page >= size_; --page) {
    holders(static_cast<Page>(page)) = 0;
    free_pages()[free_count_++] = static_cast<Page>(page);
  }
  size_ = size;
  return ONNXC_OK;
}

PagePool::Page PagePool::take() {
  const Page page = free_pages()[--free_count_];
  holders(page) = 1;
  return page;
}

PagePool::Page PagePool::unshare(Page page) {
  const Page own = take();
  copy(own, page);
  release(page);
  return own;
}

void PagePool::release(Page page) {
  if (--holders(page) == 0) free_pages()[free_count_++] = page;
}

void PagePool::copy(Page target, Page source) {
  for (size_t pool = 0; pool < pool_count(); ++pool) {
    const int64_t bytes = bytes_in(pool);
    memcpy(states_.data(pool) + target * bytes, states_.data(pool) + source * bytes, bytes);
  }
}

void PagePool::move_to_front() {
  Page hole = 0;
  for (auto page = static_cast<Page>(in_use()); page < size_; ++page) {
    if (holders(page) == 0) continue;
    while (holders(hole) != 0) ++hole;
    copy(hole, page);
    holders(hole) = holders(page);
    holders(page) = hole;
  }
}

void PagePool::cut() {
  size_ = in_use();
  free_count_ = 0;
  for (size_t pool = 0; pool < pool_count(); ++pool)
    states_.relocate(pool, size_ * bytes_in(pool), size_ * bytes_in(pool));
}

}  // namespace onnxc::runtime
