#include "compiler/interpreter/buffer_pool.h"

#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

namespace onnxc::interpreter {
namespace {

/// Below this, malloc keeps its memory anyway.
constexpr int64_t smallest_pooled = int64_t{1} << 17;
constexpr int64_t huge_page = int64_t{1} << 21;
/// A small tensor that lives long must not hold on to a much larger buffer.
constexpr int64_t largest_excess = 8;
constexpr size_t most_spares = 8;

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};
using Buffer = std::unique_ptr<void, Free>;

Buffer allocate(int64_t capacity) {
  Buffer buffer(std::aligned_alloc(huge_page, capacity));
  if (!buffer) throw std::bad_alloc();
  madvise(buffer.get(), capacity, MADV_HUGEPAGE);
  return buffer;
}

}  // namespace

struct BufferPool::Spares {
  std::mutex mutex;
  std::multimap<int64_t, Buffer> by_capacity;

  std::pair<int64_t, Buffer> take(int64_t bytes) {
    const int64_t capacity = (bytes - 1) / huge_page * huge_page + huge_page;
    const std::scoped_lock lock(mutex);
    const auto fitting = by_capacity.lower_bound(capacity);
    if (fitting == by_capacity.end() || fitting->first / largest_excess > capacity) {
      return {capacity, allocate(capacity)};
    }
    auto entry = by_capacity.extract(fitting);
    return {entry.key(), std::move(entry.mapped())};
  }

  void give_back(int64_t capacity, Buffer buffer) {
    const std::scoped_lock lock(mutex);
    by_capacity.emplace(capacity, std::move(buffer));
    if (by_capacity.size() > most_spares) by_capacity.erase(std::prev(by_capacity.end()));
  }
};

BufferPool::BufferPool() : spares_(std::make_shared<Spares>()) {}

Tensor BufferPool::uninitialized(ElementType type, std::vector<int64_t> shape) const {
  const int64_t bytes = storage_bytes(type, element_count(shape));
  // Setting one element of a packed type reads its neighbours.
  if (bit_width(type) < 8) return Tensor::zeros(type, std::move(shape));
  if (bytes < smallest_pooled) return Tensor::uninitialized(type, std::move(shape));
  auto [capacity, buffer] = spares_->take(bytes);
  const auto recycle = [pool = std::weak_ptr(spares_), size = capacity](void* memory) {
    Buffer dead(memory);
    if (const auto spares = pool.lock()) spares->give_back(size, std::move(dead));
  };
  const std::shared_ptr<void> owner(buffer.release(), recycle);
  return Tensor::uninitialized(type, std::move(shape), owner.get(), owner);
}

}  // namespace onnxc::interpreter
