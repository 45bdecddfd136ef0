#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace onnxc::frontend {

/// Sorts by a falling number, keeping the order of equal items. With Clang, libstdc++ 12's stable_sort draws a
/// deprecation warning.
template <class Item, class Key>
void sort_greatest_first(std::vector<Item>& items, const Key& key) {
  std::vector<std::pair<int64_t, size_t>> order;
  order.reserve(items.size());
  for (const Item& item : items) order.emplace_back(-static_cast<int64_t>(key(item)), order.size());
  std::ranges::sort(order);
  std::vector<Item> sorted;
  sorted.reserve(items.size());
  for (const auto& [rank, position] : order) sorted.push_back(std::move(items[position]));
  items = std::move(sorted);
}

}  // namespace onnxc::frontend
