#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "compiler/frontend/flat_map.h"
#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Hands out names that differ from each other.
class NamePool {
 public:
  NamePool() = default;
  /// Starts with every name that `graph` and its subgraphs define.
  explicit NamePool(const Graph& graph);

  /// `wanted` if it is free, else that with a number after it.
  std::string claim(const std::string& wanted);

 private:
  /// The last number that was tried after each name.
  FlatMap<std::string, int64_t> taken_;
};

/// Calls `visit` for every name that `graph` and its subgraphs define.
void for_each_definition(const Graph& graph, const std::function<void(const std::string&)>& visit);

/// Lets `rename` change every name of a value that is defined or used, subgraphs included. Skips omitted ones.
void rename_values(Node& node, const std::function<void(std::string&)>& rename);
void rename_values(Graph& graph, const std::function<void(std::string&)>& rename);

}  // namespace onnxc::frontend
