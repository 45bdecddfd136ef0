#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

#include "backends/runtime/members.h"

namespace onnxc::backends {

/// Where the parts of one of the runtime's types lie on this host, and on a target whose pointers and size_t have four
/// bytes. Both align a number to its size. It is worked out from the type's definition.
class NarrowLayout {
 public:
  static constexpr size_t pointer_bytes = 4;

  /// A number or a pointer, however deeply nested.
  struct Field {
    size_t host_offset = 0;
    size_t offset = 0;
    size_t bytes = 0;
  };

  template <class T>
  static const NarrowLayout& of() {
    static const NarrowLayout layout = describe<T, false>();
    return layout;
  }

  [[nodiscard]] size_t host_bytes() const { return host_bytes_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] size_t alignment() const { return alignment_; }
  [[nodiscard]] const std::vector<Field>& fields() const { return fields_; }
  /// The target's offset of the member at `host_offset`, which offsetof gives.
  [[nodiscard]] size_t offset_of(size_t host_offset) const;

 private:
  template <bool in_interface>
  struct Members {
    template <class T>
    void add() {
      whole.append(describe<T, in_interface>(), alignof(T));
    }
    NarrowLayout& whole;
  };

  template <class T, bool in_interface>
  static NarrowLayout describe() {
    if constexpr (std::is_class_v<T>) {
      NarrowLayout layout;
      Members<runtime::InterfaceStruct<T>> members{layout};
      runtime::for_each_member<T>(members);
      layout.close(sizeof(T), alignof(T));
      return layout;
    } else {
      const bool is_word = std::is_pointer_v<T> || (in_interface && std::is_same_v<T, size_t>);
      return scalar(sizeof(T[1]), is_word ? pointer_bytes : sizeof(T[1]));
    }
  }

  static NarrowLayout scalar(size_t host_bytes, size_t bytes);
  void append(const NarrowLayout& member, size_t host_alignment);
  /// Pads the end, and checks that the members add up to the type.
  void close(size_t host_bytes, size_t host_alignment);

  size_t host_bytes_ = 0;
  size_t bytes_ = 0;
  size_t alignment_ = 1;
  std::vector<Field> fields_;
};

}  // namespace onnxc::backends
