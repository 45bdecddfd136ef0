#pragma once

#include "backends/runtime/platform/system.h"

namespace onnxc::runtime {

constexpr int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

/// Whole cache lines, so that no other object shares one. Null if there is no memory.
inline void* allocate_lines(size_t bytes) { return allocate_aligned(round_up(bytes + 1, cache_line)); }

template <class T, class... Arguments>
T* create(Arguments&... arguments) {
  void* memory = allocate_lines(sizeof(T));
  return memory == nullptr ? nullptr : new (memory) T(arguments...);
}

template <class T>
void destroy(T* object) {
  object->~T();
  free_aligned(object);
}

/// A fixed number of value-initialized elements.
template <class T>
class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() {
    for (T& item : *this) item.~T();
    free_aligned(items_);
  }

  /// Call once. False if there is no memory.
  [[nodiscard]] bool allocate(size_t count) {
    items_ = static_cast<T*>(allocate_lines(count * sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
    if (items_ == nullptr) return false;
    for (; count_ < count; ++count_) new (static_cast<void*>(items_ + count_)) T();
    return true;
  }

  [[nodiscard]] T* begin() const { return items_; }
  [[nodiscard]] T* end() const { return items_ + count_; }
  T& operator[](size_t k) const { return items_[k]; }

 private:
  T* items_ = nullptr;
  size_t count_ = 0;
};

/// Memory that only grows.
class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { release(); }

  /// Keeps the contents, though they may move. After success, data() is not null even for no bytes.
  [[nodiscard]] bool reserve(int64_t bytes) { return (bytes <= capacity() && data() != nullptr) || grow(bytes); }
  /// Need not keep the contents.
  [[nodiscard]] bool reserve_fresh(int64_t bytes) {
    if (bytes > capacity()) release();
    return reserve(bytes);
  }

  /// They waste memory of which only scattered parts are ever touched.
  void allow_huge_pages(bool allowed) { huge_pages_ = allowed; }

  [[nodiscard]] char* data() const { return pages_.start; }
  [[nodiscard]] int64_t capacity() const { return pages_.bytes; }

 private:
  bool grow(int64_t bytes);
  void release();

  Pages pages_;
  bool huge_pages_ = true;
};

inline bool Storage::grow(int64_t bytes) {
  // More than any machine can map, and safe to round and to double.
  constexpr int64_t most_bytes = int64_t{1} << 56;
  if (bytes > most_bytes) return false;
  // Doubling keeps growth by small steps cheap, and pages that stay untouched cost nothing.
  const bool doubled = 2 * capacity() > bytes && grow_pages(pages_, 2 * capacity());
  if (!doubled && !grow_pages(pages_, max<int64_t>(bytes, 1))) return false;
  if (huge_pages_) prefer_huge_pages(data(), capacity());
  return true;
}

inline void Storage::release() {
  if (data() != nullptr) free_pages(pages_);
  pages_ = {};
}

}  // namespace onnxc::runtime
