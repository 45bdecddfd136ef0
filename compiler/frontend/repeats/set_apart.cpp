#include "compiler/frontend/repeats/set_apart.h"

#include "compiler/frontend/function_index.h"

namespace onnxc::frontend {
namespace {

constexpr std::string_view mark = "onnx_compile.set_apart";

void mark_nodes(Graph& graph, const std::function<bool(const std::string&)>& chosen) {
  for (Node& node : graph.nodes) {
    if (chosen(display_name(node))) node.metadata.push_back({std::string(mark), ""});
    edit_subgraphs(node, [&](Graph& subgraph) { mark_nodes(subgraph, chosen); });
  }
}

}  // namespace

void set_apart(Model& model, const std::function<bool(const std::string&)>& chosen) {
  mark_nodes(model.graph, chosen);
  for (Function& function : model.functions) mark_nodes(function.body, chosen);
}

bool is_set_apart(const Node& node) { return !node.metadata.empty() && node.metadata.back().key == mark; }

}  // namespace onnxc::frontend
