#include "compiler/frontend/inspect/dot.h"

#include <fmt/core.h>

#include <set>
#include <unordered_map>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/operator_traits.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// Graphviz's "pastel19" scheme has nine colours.
constexpr size_t colour_count = 9;
/// Graphviz refuses very long strings, and nobody could read them.
constexpr size_t max_line_bytes = 200;

/// Text that Graphviz shows as it is: no quote ends the label, and no backslash or ampersand starts an escape.
std::string label_line(std::string_view text) {
  const std::string quoted = quote(text.substr(0, max_line_bytes));
  std::string line;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && quoted[i + 1] == 'x') line += '\\';
    line += quoted[i] == '&' ? "&amp;" : std::string(1, quoted[i]);
    if (quoted[i] == '\\') line += quoted[++i];
  }
  return line;
}

class DotWriter {
 public:
  std::string write(const Model& model) {
    const FunctionIndex index(model.functions);
    std::vector<int64_t> sizes(model.functions.size());
    for (const Block& block : list_blocks(model)) sizes[block.function] = block.nodes;
    for (const ValueInfo* input : fed_inputs(model.graph)) sources_[input->name] = add_port(*input);
    for (const Node& node : model.graph.nodes) {
      const bool copies_constant =
          is_standard(node, "Identity") && node.inputs.size() == 1 && !sources_.contains(node.inputs[0]);
      if (copies_constant || is_standard(node, "Constant")) continue;
      const auto callee = index.find(node);
      const size_t vertex = callee
                                ? add_vertex(node.op_type, counted(sizes[*callee], "node"),
                                             fmt::format("shape=box, style=\"filled,bold\", fillcolor=\"/pastel19/{}\"",
                                                         *callee % colour_count + 1))
                                : add_vertex(node.op_type, node.name, "shape=box, style=rounded");
      std::vector<std::string> operands = captured_names(node);
      operands.insert(operands.end(), node.inputs.begin(), node.inputs.end());
      add_edges(operands, vertex);
      for (const std::string& output : node.outputs) {
        if (!output.empty()) sources_[output] = vertex;
      }
    }
    for (const ValueInfo& output : model.graph.outputs) add_edges({output.name}, add_port(output));
    return "digraph model {\n  node [fontname=\"sans-serif\", fontsize=10];\n" + text_ + "}\n";
  }

 private:
  size_t add_vertex(std::string_view title, std::string_view detail, std::string_view style) {
    text_ += fmt::format("  n{} [label=\"{}{}{}\", {}];\n", vertices_, label_line(title), detail.empty() ? "" : "\\n",
                         label_line(detail), style);
    return vertices_++;
  }

  size_t add_port(const ValueInfo& value) { return add_vertex(value.name, to_string(value.type), "shape=ellipse"); }

  void add_edges(const std::vector<std::string>& operands, size_t vertex) {
    std::set<size_t> from;
    for (const std::string& operand : operands) {
      if (const auto found = sources_.find(operand); found != sources_.end()) from.insert(found->second);
    }
    for (const size_t source : from) text_ += fmt::format("  n{} -> n{};\n", source, vertex);
  }

  std::string text_;
  size_t vertices_ = 0;
  std::unordered_map<std::string_view, size_t> sources_;
};

}  // namespace

std::string to_dot(const Model& model) { return DotWriter().write(model); }

}  // namespace onnxc::frontend
