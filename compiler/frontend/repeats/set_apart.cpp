#include "compiler/frontend/repeats/set_apart.h"

#include "compiler/frontend/function_index.h"

namespace onnxc::frontend {
namespace {

constexpr std::string_view mark = "onnx_compile.set_apart";

void mark_nodes(Graph& graph, const std::function<int64_t(const std::string&)>& class_of) {
  for (Node& node : graph.nodes) {
    if (const int64_t number = class_of(display_name(node)); number != 0)
      node.metadata.push_back({std::string(mark), std::to_string(number)});
    edit_subgraphs(node, [&](Graph& subgraph) { mark_nodes(subgraph, class_of); });
  }
}

}  // namespace

void set_apart(Model& model, const std::function<int64_t(const std::string&)>& class_of) {
  mark_nodes(model.graph, class_of);
  for (Function& function : model.functions) mark_nodes(function.body, class_of);
}

std::string_view class_mark(const Node& node) {
  return !node.metadata.empty() && node.metadata.back().key == mark ? node.metadata.back().value : std::string_view();
}

}  // namespace onnxc::frontend
