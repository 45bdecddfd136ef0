#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "backends/llvm/constant_data.h"
#include "backends/package/table_layout.h"

namespace onnxc::backends {

/// Builds an object of constant data with pointers in it. Places in it are offsets in the host's layout, so sizeof and
/// offsetof name its parts. finish() lays it out for the target.
class DataObject {
 public:
  template <class T>
  size_t add_array(const std::vector<T>& items) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would make artifacts differ");
    return add({reinterpret_cast<const char*>(items.data()), sizeof(T[1]) * items.size()}, alignof(T),
               NarrowLayout::of<T>());
  }
  size_t add_pointers(size_t count) { return add_array(std::vector<const char*>(count)); }
  /// Equal texts share a place.
  size_t add_text(const std::string& text);
  size_t add_bytes(std::string_view bytes, size_t alignment) { return add(bytes, alignment, NarrowLayout::of<char>()); }

  /// Sets the runtime::Table at `place`, and returns where its items are.
  template <class T>
  size_t set_table(size_t place, const std::vector<T>& items) {
    const size_t start = add_array(items);
    set_table(place, start, items.size());
    return start;
  }
  void set_table(size_t place, size_t start, size_t count);
  /// Equal lists share a place.
  void set_texts(size_t place, const std::vector<std::string>& texts);
  template <class T>
  void set_struct(size_t place, const T& item) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would make artifacts differ");
    data_.replace(place, sizeof item, reinterpret_cast<const char*>(&item), sizeof item);
  }
  void set_integer(size_t place, uint64_t value);
  void set_pointer(size_t place, size_t target) { pointers_.push_back({place, target}); }
  void set_pointer_to_symbol(size_t place, const std::string& symbol) { pointers_.push_back({place, 0, symbol}); }
  void set_text(size_t place, const std::string& text) { set_pointer(place, add_text(text)); }

  /// Defines `symbol` at the start of the data.
  [[nodiscard]] std::string finish(const Machine& machine, const std::string& symbol) &&;

 private:
  struct Array {
    size_t start;
    size_t bytes;
    const NarrowLayout* item;
  };

  size_t add(std::string_view bytes, size_t alignment, const NarrowLayout& item);
  /// Moves all fields and pointers to where a target with 32-bit pointers has them.
  void narrow();

  std::string data_;
  std::vector<Array> arrays_;
  std::vector<DataPointer> pointers_;
  std::unordered_map<std::string, size_t> texts_;
  std::map<std::vector<size_t>, size_t> text_lists_;
};

}  // namespace onnxc::backends
