#include "tools/provider/plugin/host_graph.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/support/text.h"

namespace onnxc::provider {
namespace {

using frontend::Graph;
using frontend::Node;

class GraphReader {
 public:
  GraphReader(const Host& host, const OrtGraph* graph, const Setup& setup) : host_(host), setup_(setup) {
    const size_t count = host.get(ort::Graph_GetNumOperatorSets, graph);
    std::vector<const char*> domains(count);
    std::vector<int64_t> versions(count);
    host.call(ort::Graph_GetOperatorSets, graph, domains.data(), versions.data(), count);
    for (size_t k = 0; k < count; ++k) opsets_.push_back({domains[k], versions[k]});
    std::ranges::sort(opsets_, {}, &frontend::Opset::domain);
  }

  [[nodiscard]] frontend::Model model(const OrtGraph* host_graph) const {
    frontend::Model result{.ir_version = host_.get(ort::Graph_GetOnnxIRVersion, host_graph), .opsets = opsets_};
    Graph& graph = result.graph;
    std::unordered_set<std::string> defined;
    const std::vector<const OrtNode*> nodes = nodes_of(host_, host_graph);
    for (const OrtNode* node : nodes) {
      for (const OrtValueInfo* output : outputs_of(host_, node)) {
        if (output == nullptr) continue;
        defined.insert(graph.value_infos.emplace_back(describe_value(host_, output)).name);
      }
    }
    for (const OrtValueInfo* output : graph_outputs(host_graph)) {
      if (defined.contains(name_of(host_, output))) graph.outputs.push_back(describe_value(host_, output));
    }
    for (const OrtNode* node : nodes) add_node(node, graph, defined);
    return result;
  }

  /// Empty if nothing that can be seen here speaks against the node.
  [[nodiscard]] std::string objection(const OrtNode* node) const {
    const char* provider = host_.get(ort::Node_GetEpName, node);
    if (provider != nullptr && *provider != '\0') return std::string(taken_by_another);
    const std::string domain = host_.get(ort::Node_GetDomain, node);
    const auto known = setup_.operators.find(operator_key(domain, host_.get(ort::Node_GetOperatorType, node)));
    if (known == setup_.operators.end()) return "the operator is not supported";
    const int64_t opset = frontend::opset_version(opsets_, domain).value_or(known->second.first_opset);
    if (opset < known->second.first_opset || opset > known->second.last_opset)
      return fmt::format("the operator is not supported in opset {}", opset);
    if (first_output_of(host_, node).empty()) return "it has no output";
    for (const OrtOpAttr* attribute : host_.list(ort::Node_GetNumAttributes, ort::Node_GetAttributes, node)) {
      if (std::string_view(host_.get(ort::OpAttr_GetName, attribute)) == "seed")
        return "its seed stands for ONNX Runtime's random numbers";
    }
    return objection_to_subgraphs(node);
  }

 private:
  [[nodiscard]] std::string objection_to_subgraphs(const OrtNode* node) const {
    for (const auto& [name, subgraph] : subgraphs_of(node)) {
      for (const OrtNode* inner : nodes_of(host_, subgraph)) {
        std::string reason = objection(inner);
        if (reason == taken_by_another) return reason;
        if (!reason.empty()) return fmt::format("{}: {}", describe(bare_node(inner)), reason);
      }
    }
    return {};
  }

  /// By the names of their attributes.
  [[nodiscard]] std::map<std::string, const OrtGraph*> subgraphs_of(const OrtNode* node) const {
    const size_t count = host_.get(ort::Node_GetNumSubgraphs, node);
    std::vector<const OrtGraph*> graphs(count);
    std::vector<const char*> names(count);
    if (count > 0) host_.call(ort::Node_GetSubgraphs, node, graphs.data(), count, names.data());
    std::map<std::string, const OrtGraph*> by_name;
    for (size_t k = 0; k < count; ++k) by_name[names[k]] = graphs[k];
    return by_name;
  }

  [[nodiscard]] HostValues graph_outputs(const OrtGraph* graph) const {
    return host_.list(ort::Graph_GetNumOutputs, ort::Graph_GetOutputs, graph);
  }

  [[nodiscard]] frontend::Initializer initializer(const OrtValueInfo* value) const {
    const OrtValue* tensor = host_.get(ort::ValueInfo_GetInitializerValue, value);
    if (tensor == nullptr) fail("ONNX Runtime cannot hand over the constant {}", quote(name_of(host_, value)));
    return {name_of(host_, value), read_tensor(host_, tensor)};
  }

  /// Without its inputs and attributes.
  [[nodiscard]] Node bare_node(const OrtNode* node) const {
    return {.name = host_.get(ort::Node_GetName, node),
            .op_type = host_.get(ort::Node_GetOperatorType, node),
            .domain = host_.get(ort::Node_GetDomain, node),
            .outputs = names_of(host_, outputs_of(host_, node))};
  }

  [[nodiscard]] Node whole_node(const OrtNode* host_node) const {
    Node node = bare_node(host_node);
    node.inputs = names_of(host_, inputs_of(host_, host_node));
    node.attributes = read_attributes(host_, host_node);
    for (const auto& [name, graph] : subgraphs_of(host_node))
      node.attributes.push_back({name, std::make_shared<const Graph>(subgraph(graph))});
    return node;
  }

  [[nodiscard]] Graph subgraph(const OrtGraph* host_graph) const {
    Graph graph;
    for (const OrtValueInfo* input : host_.list(ort::Graph_GetNumInputs, ort::Graph_GetInputs, host_graph))
      graph.inputs.push_back(describe_value(host_, input));
    for (const OrtValueInfo* output : graph_outputs(host_graph)) graph.outputs.push_back(describe_value(host_, output));
    for (const OrtValueInfo* value :
         host_.list(ort::Graph_GetNumInitializers, ort::Graph_GetInitializers, host_graph)) {
      if (!host_.get(ort::ValueInfo_IsFromOuterScope, value)) graph.initializers.push_back(initializer(value));
    }
    std::ranges::sort(graph.initializers, {}, &frontend::Initializer::name);
    for (const OrtNode* node : nodes_of(host_, host_graph)) graph.nodes.push_back(whole_node(node));
    return graph;
  }

  /// Its inputs, and then what its subgraphs capture, which the host lists in no fixed order.
  [[nodiscard]] HostValues values_read(const OrtNode* node) const {
    HostValues captured = host_.list(ort::Node_GetNumImplicitInputs, ort::Node_GetImplicitInputs, node);
    std::ranges::sort(captured, {}, [&](const OrtValueInfo* value) { return name_of(host_, value); });
    HostValues values = inputs_of(host_, node);
    std::erase(values, nullptr);
    values.insert(values.end(), captured.begin(), captured.end());
    return values;
  }

  void define_what_is_read(const OrtNode* node, Graph& graph, std::unordered_set<std::string>& defined) const {
    for (const OrtValueInfo* value : values_read(node)) {
      const std::string name = name_of(host_, value);
      if (defined.contains(name)) continue;
      if (host_.get(ort::ValueInfo_IsConstantInitializer, value)) {
        graph.initializers.push_back(initializer(value));
      } else {
        graph.inputs.push_back(describe_value(host_, value));
      }
      defined.insert(name);
    }
  }

  void add_node(const OrtNode* host_node, Graph& graph, std::unordered_set<std::string>& defined) const {
    std::string reason = objection(host_node);
    if (reason.empty()) {
      try {
        define_what_is_read(host_node, graph, defined);
        graph.nodes.push_back(whole_node(host_node));
        return;
      } catch (const UserError& error) {
        reason = error.what();
      }
    }
    Node& node = graph.nodes.emplace_back(bare_node(host_node));
    node.doc = reason;
    for (const OrtValueInfo* value : values_read(host_node)) {
      if (host_.get(ort::ValueInfo_IsConstantInitializer, value)) continue;
      const std::string& name = node.inputs.emplace_back(name_of(host_, value));
      if (defined.insert(name).second) graph.inputs.push_back(describe_value(host_, value));
    }
  }

  const Host& host_;
  const Setup& setup_;
  std::vector<frontend::Opset> opsets_;
};

}  // namespace

frontend::Model describe_graph(const Host& host, const OrtGraph* graph, const Setup& setup) {
  return GraphReader(host, graph, setup).model(graph);
}

bool is_parent_supported(const Host& host, const OrtGraph* subgraph, const Setup& setup) {
  return GraphReader(host, subgraph, setup).objection(host.get(ort::Graph_GetParentNode, subgraph)).empty();
}

}  // namespace onnxc::provider
