#pragma once

#include "backends/runtime/core/text.h"
#include "backends/runtime/platform/linux/glibc.h"
#include "backends/runtime/platform/memory.h"

// What the files that implement device.h share.

namespace onnxc::runtime::device {

/// Fills `api` from a driver's library. That stays loaded for good, since drivers start threads and exit handlers.
template <class Api>
onnxc_status open_driver(const char* name, const char* advice, Api& api, onnxc_error* error) {
  void* library = dlopen(name, bind_now_and_never_unload);
  if (library == nullptr) return fail(error, ONNXC_UNSUPPORTED, "%s; %s", dlerror(), advice);
  const char* missing = nullptr;
  api.for_each_function([&]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) missing = symbol;
  });
  dlclose(library);
  return missing == nullptr ? ONNXC_OK : fail(error, ONNXC_UNSUPPORTED, "%s lacks %s; %s", name, missing, advice);
}

inline onnxc_status no_such_device(const char* kind, int64_t id, int64_t count, onnxc_error* error) {
  if (count == 0) return fail(error, ONNXC_UNSUPPORTED, "this machine has no %s device", kind);
  return fail(error, ONNXC_INVALID_ARGUMENT, "there is no %s device %ld: this machine has %ld, numbered from 0", kind,
              id, count);
}

inline onnxc_status no_host_memory(onnxc_error* error) { return fail(error, ONNXC_OUT_OF_MEMORY, "out of memory"); }

/// Plain values that can be added to. Adding may move them.
template <class T>
class List {
 public:
  /// After this, adding so many cannot fail. False if there is no memory.
  [[nodiscard]] bool make_room(int64_t count) { return storage_.reserve((size_ + count) * item_bytes); }
  /// The place of `count` more, or null if there is no memory.
  [[nodiscard]] T* extend(int64_t count) {
    if (!make_room(count)) return nullptr;
    size_ += count;
    return end() - count;
  }
  [[nodiscard]] bool assign(const List& other) {
    clear();
    if (extend(other.size_) == nullptr) return false;
    memcpy(begin(), other.begin(), bytes());
    return true;
  }
  void clear() { size_ = 0; }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t bytes() const { return size_ * item_bytes; }
  [[nodiscard]] T* begin() const { return reinterpret_cast<T*>(storage_.data()); }
  [[nodiscard]] T* end() const { return begin() + size_; }
  T& operator[](int64_t k) const { return begin()[k]; }

 private:
  static constexpr int64_t item_bytes = sizeof(T);
  Storage storage_;
  int64_t size_ = 0;
};

}  // namespace onnxc::runtime::device
