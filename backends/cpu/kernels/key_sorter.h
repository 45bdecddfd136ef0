#pragma once

#include "backends/kernel/buffer_elements.h"

namespace onnxc::backends::cpu {

/// Keys from order_key(), and an i32 index beside each.
struct KeyedItems {
  kernel::Elements keys;
  kernel::Elements indices;
};

/// A stable sort in the scratch space of a thread.
class KeySorter {
 public:
  /// `type` is that of the elements which the keys stand for.
  KeySorter(kernel::Frame& frame, int64_t lanes, ElementType type, const Dim& capacity);

  /// Where the caller puts the items. There is room for a vector past the capacity.
  [[nodiscard]] const KeyedItems& items() const { return items_; }
  /// Sorts the first `count`, and says where they then lie.
  KeyedItems sort(const kernel::Value& count);

 private:
  KeyedItems allocate(kernel::Frame& frame, ElementType type, const Dim& capacity) const;
  void sort_by_ranks(const kernel::Value& count);
  /// Gives the number of passes, each of which moves the items to the other buffer.
  kernel::Value sort_by_digits(const kernel::Value& count);
  void distribute(const KeyedItems& from, const KeyedItems& to, const kernel::Value& count,
                  const kernel::Value& buckets, const std::function<kernel::Value(const kernel::Value&)>& digit_of);
  [[nodiscard]] KeyedItems after_passes(const kernel::Value& passes) const;

  kernel::Builder& builder_;
  int64_t lanes_;
  bool is_always_short_;
  KeyedItems items_;
  KeyedItems spare_;
  kernel::Elements places_;
};

}  // namespace onnxc::backends::cpu
