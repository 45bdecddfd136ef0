#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Finds the function that a node calls, for code that asks that of every node.
class FunctionIndex {
 public:
  /// Throws UserError if two functions have the same domain, name and overload.
  explicit FunctionIndex(const std::vector<Function>& functions);

  /// The callee's position among the functions, if `node` is a call.
  [[nodiscard]] std::optional<size_t> find(const Node& node) const;

 private:
  std::map<std::tuple<std::string, std::string, std::string>, size_t, std::less<>> positions_;
};

/// Calls `visit` for every node of `graph` and of its subgraphs.
template <class Visit>
void for_each_node(const Graph& graph, const Visit& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph* subgraph : subgraphs(node)) for_each_node(*subgraph, visit);
  }
}

/// Replaces each of a node's subgraphs, which other nodes may share, by a copy that `edit` has changed.
template <class Edit>
void edit_subgraphs(Node& node, const Edit& edit) {
  const auto replace = [&](Subgraph& subgraph) {
    Graph copy = *subgraph;
    edit(copy);
    subgraph = std::make_shared<const Graph>(std::move(copy));
  };
  for (Attribute& attribute : node.attributes) {
    if (auto* one = std::get_if<Subgraph>(&attribute.value)) replace(*one);
    if (auto* many = std::get_if<std::vector<Subgraph>>(&attribute.value)) {
      for (Subgraph& subgraph : *many) replace(subgraph);
    }
  }
}

/// The positions of the model's functions, each after all that it calls. Throws UserError if they are recursive.
std::vector<size_t> callees_first(const Model& model);

}  // namespace onnxc::frontend
