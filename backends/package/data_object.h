#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "backends/package/target_files.h"

namespace onnxc::backends {

/// Builds an ELF object of constant data with pointers in it. Places in it are offsets.
class DataObject {
 public:
  template <class T>
  size_t add_array(const std::vector<T>& items) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would make artifacts differ");
    return add_bytes({reinterpret_cast<const char*>(items.data()), sizeof(T[1]) * items.size()}, alignof(T));
  }
  size_t add_pointers(size_t count) { return add_array(std::vector<uint64_t>(count)); }
  /// Equal texts share a place.
  size_t add_text(const std::string& text);
  size_t add_bytes(std::string_view bytes, size_t alignment);

  /// Sets the runtime::Table at `place`, and returns where its items are.
  template <class T>
  size_t set_table(size_t place, const std::vector<T>& items) {
    const size_t start = add_array(items);
    set_table(place, start, items.size());
    return start;
  }
  void set_table(size_t place, size_t start, size_t count);
  void set_texts(size_t place, const std::vector<std::string>& texts);
  template <class T>
  void set_struct(size_t place, const T& item) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would make artifacts differ");
    data_.replace(place, sizeof item, reinterpret_cast<const char*>(&item), sizeof item);
  }
  void set_integer(size_t place, uint64_t value);
  void set_pointer(size_t place, size_t target) { pointers_.push_back({place, target, 0}); }
  void set_pointer_to_symbol(size_t place, const std::string& symbol);
  void set_text(size_t place, const std::string& text) { set_pointer(place, add_text(text)); }

  /// Defines `symbol`, hidden, at the start of the data.
  [[nodiscard]] std::string finish(const TargetFiles& target, const std::string& symbol) const;

 private:
  struct Pointer {
    size_t place;
    size_t target;
    /// 0 for this object's own data, else 1 + a position in `symbols_`.
    size_t symbol;
  };

  std::string data_;
  std::vector<Pointer> pointers_;
  std::vector<std::string> symbols_;
  std::unordered_map<std::string, size_t> symbol_numbers_;
  std::unordered_map<std::string, size_t> texts_;
};

/// An ELF object that defines the hidden `symbol` as `bytes` of constant data, all but that data. The data follows
/// what this returns, whose size is a whole number of cache lines.
std::string head_of_blob_object(const TargetFiles& target, const std::string& symbol, int64_t bytes);

}  // namespace onnxc::backends
