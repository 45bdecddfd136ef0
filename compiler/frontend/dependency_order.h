#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace onnxc::frontend {

struct DependencyOrder {
  /// Every item after those that it needs. Items that are in such an order already stay as they are.
  std::vector<size_t> order;
  /// If there is no such order: items that each need the next, and the last the first.
  std::vector<size_t> cycle;
};

/// A depth-first post-order from each of `roots` in turn, visiting `needs[item]` in the order given.
DependencyOrder dependency_order(const std::vector<std::vector<size_t>>& needs, const std::vector<size_t>& roots);
/// With every item as a root.
DependencyOrder dependency_order(const std::vector<std::vector<size_t>>& needs);

/// "a -> b -> a", shortened if it is long.
std::string describe_cycle(const std::vector<size_t>& cycle, const std::function<std::string(size_t)>& name);

}  // namespace onnxc::frontend
