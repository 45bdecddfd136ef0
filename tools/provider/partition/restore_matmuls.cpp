#include "tools/provider/partition/restore_matmuls.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/frontend/names.h"
#include "compiler/frontend/repeats/operator_traits.h"
#include "tools/provider/partition/boundary_shapes.h"

namespace onnxc::provider {
namespace {

using frontend::Graph;
using frontend::Node;

/// The host writes out the attributes that have their defaults.
bool is_plain_gemm(const Node& node) {
  const auto is_default = [](const frontend::Attribute& attribute) {
    if (const auto* factor = std::get_if<float>(&attribute.value)) return *factor == 1;
    const auto* transposes = std::get_if<int64_t>(&attribute.value);
    return transposes != nullptr && *transposes == 0;
  };
  return is_standard(node, "Gemm") && node.inputs.size() == 3 && std::ranges::all_of(node.attributes, is_default);
}

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : types_(declared_types(graph)) {
    for (const frontend::Initializer& initializer : graph.initializers)
      constants_[initializer.name] = &initializer.value;
    for (const frontend::ValueInfo& output : graph.outputs) readers_[output.name].push_back(nullptr);
    for (const Node& node : graph.nodes) {
      for (const std::string& name : node.inputs) readers_[name].push_back(&node);
      for (const std::string& name : frontend::captured_names(node)) readers_[name].push_back(nullptr);
      for (const std::string& name : node.outputs) producers_[name] = &node;
    }
  }

  /// For Reshape(Gemm(Reshape(batch), weights, bias)), the batch; else null.
  [[nodiscard]] const std::string* batch_of(const Node& gemm) const {
    if (!is_plain_gemm(gemm) || !producers_.contains(gemm.inputs[0]) || !readers_.contains(gemm.outputs[0]))
      return nullptr;
    const Node* before = producers_.at(gemm.inputs[0]);
    const std::vector<int64_t> matrix = sizes_of(before);
    const auto has_sizes = [&](const Node* after) { return !sizes_of(after).empty(); };
    if (matrix.size() != 2 || !std::ranges::all_of(readers_.at(gemm.outputs[0]), has_sizes)) return nullptr;
    if (!constants_.contains(gemm.inputs[2]) || constants_.at(gemm.inputs[2])->shape().size() != 1) return nullptr;
    const std::string& batch = before->inputs[0];
    if (!types_.contains(batch)) return nullptr;
    const auto shape = types_.at(batch).shape.value_or(std::vector<frontend::Dimension>());
    return shape.size() > 2 && shape.back().size == matrix.back() ? &batch : nullptr;
  }

  /// Whether all that read the node's result are Gemms that become MatMuls.
  [[nodiscard]] bool is_bypassed(const Node& node) const {
    const auto bypasses = [&](const Node* reader) {
      return reader != nullptr && batch_of(*reader) != nullptr && reader->inputs[1] != node.outputs[0];
    };
    return is_standard(node, "Reshape") && readers_.contains(node.outputs[0]) &&
           std::ranges::all_of(readers_.at(node.outputs[0]), bypasses);
  }

 private:
  /// Those of a Reshape that takes none from its input; else empty.
  [[nodiscard]] std::vector<int64_t> sizes_of(const Node* node) const {
    if (node == nullptr || !is_standard(*node, "Reshape") || node->inputs.size() != 2 ||
        !constants_.contains(node->inputs[1])) {
      return {};
    }
    std::vector<int64_t> sizes = constants_.at(node->inputs[1])->to_ints();
    return std::ranges::count(sizes, 0) == 0 ? sizes : std::vector<int64_t>();
  }

  Types types_;
  std::unordered_map<std::string, const Tensor*> constants_;
  std::unordered_map<std::string, const Node*> producers_;
  /// Null stands for the graph's caller or a subgraph.
  std::unordered_map<std::string, std::vector<const Node*>> readers_;
};

}  // namespace

void restore_matmuls(Graph& graph) {
  const Matcher matcher(graph);
  frontend::NamePool names(graph);
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    if (const std::string* batch = matcher.batch_of(node)) {
      const std::string product = names.claim(node.outputs[0] + "_product");
      nodes.push_back(
          {.name = node.name, .op_type = "MatMul", .inputs = {*batch, node.inputs[1]}, .outputs = {product}});
      nodes.push_back(
          {.name = node.name, .op_type = "Add", .inputs = {product, node.inputs[2]}, .outputs = node.outputs});
      // The Reshape after it has the same elements to arrange, and most often nothing left to do.
    } else if (!matcher.is_bypassed(node)) {
      nodes.push_back(node);
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace onnxc::provider
