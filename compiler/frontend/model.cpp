#include "compiler/frontend/model.h"

#include <unordered_set>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

std::string element_text(const DeclaredType& type) {
  if (const auto element = type.element_type()) return std::string(long_name(*element));
  constexpr int32_t complex64 = 14;
  constexpr int32_t complex128 = 15;
  if (type.element_code == complex64) return "complex64";
  if (type.element_code == complex128) return "complex128";
  return type.element_code == 0 ? "?" : fmt::format("type{}", type.element_code);
}

std::string dimension_text(const Dimension& dimension) {
  if (dimension.size) return std::to_string(*dimension.size);
  if (dimension.name.empty()) return "?";
  const std::string quoted = quote(dimension.name);
  return quoted.substr(1, quoted.size() - 2);
}

/// Names are defined once, subgraphs included, so one set serves for every level of nesting.
void collect_captures(const Graph& graph, std::unordered_set<std::string_view>& known,
                      std::vector<std::string>& captures) {
  const auto use = [&](const std::string& name) {
    if (!name.empty() && known.insert(name).second) captures.push_back(name);
  };
  for (const ValueInfo& input : graph.inputs) known.insert(input.name);
  for (const Initializer& initializer : graph.initializers) known.insert(initializer.name);
  for (const Node& node : graph.nodes) {
    for (const std::string& input : node.inputs) use(input);
    for (const Graph* subgraph : subgraphs(node)) collect_captures(*subgraph, known, captures);
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const ValueInfo& output : graph.outputs) use(output.name);
}

template <class T>
std::vector<int64_t> list_shape(const std::vector<T>& values) {
  return {static_cast<int64_t>(values.size())};
}

}  // namespace

bool DeclaredType::operator==(const DeclaredType& other) const {
  if (kind != other.kind || element_code != other.element_code || shape != other.shape) return false;
  return contained && other.contained ? *contained == *other.contained : contained == other.contained;
}

std::string to_string(const DeclaredType& type) {
  const auto contained = [&] { return type.contained ? to_string(*type.contained) : "?"; };
  const auto tensor = [&] {
    return element_text(type) + "[" + (type.shape ? join(*type.shape, ",", dimension_text) : "...") + "]";
  };
  switch (type.kind) {
    case DeclaredType::Kind::tensor:
      return tensor();
    case DeclaredType::Kind::sparse_tensor:
      return "sparse<" + tensor() + ">";
    case DeclaredType::Kind::sequence:
      return "sequence<" + contained() + ">";
    case DeclaredType::Kind::optional:
      return "optional<" + contained() + ">";
    case DeclaredType::Kind::map:
      return "map<" + element_text(type) + "," + contained() + ">";
    case DeclaredType::Kind::unknown:
      break;
  }
  return "?";
}

const AttributeValue* Node::attribute(std::string_view attribute_name) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == attribute_name) return &candidate.value;
  }
  return nullptr;
}

const Function* Model::callee(const Node& node) const {
  for (const Function& function : functions) {
    if (function.domain == node.domain && function.name == node.op_type && function.overload == node.overload) {
      return &function;
    }
  }
  return nullptr;
}

std::optional<int64_t> opset_version(const std::vector<Opset>& opsets, std::string_view domain) {
  for (const Opset& opset : opsets) {
    if (opset.domain == domain) return opset.version;
  }
  return std::nullopt;
}

std::vector<const ValueInfo*> fed_inputs(const Graph& graph) {
  std::unordered_set<std::string_view> initialized;
  for (const Initializer& initializer : graph.initializers) initialized.insert(initializer.name);
  std::vector<const ValueInfo*> inputs;
  for (const ValueInfo& input : graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

std::vector<const Graph*> subgraphs(const Node& node) {
  std::vector<const Graph*> graphs;
  for (const Attribute& attribute : node.attributes) {
    if (const auto* one = std::get_if<Subgraph>(&attribute.value)) graphs.push_back(one->get());
    if (const auto* many = std::get_if<std::vector<Subgraph>>(&attribute.value)) {
      for (const Subgraph& graph : *many) graphs.push_back(graph.get());
    }
  }
  return graphs;
}

std::vector<std::string> captured_names(const Node& node) {
  const std::vector<const Graph*> graphs = subgraphs(node);
  if (graphs.empty()) return {};
  std::unordered_set<std::string_view> known;
  std::vector<std::string> captures;
  for (const Graph* graph : graphs) collect_captures(*graph, known, captures);
  return captures;
}

std::optional<Tensor> constant_value(const Node& node) {
  if (node.op_type != "Constant" || !node.domain.empty() || node.attributes.size() != 1) return std::nullopt;
  const auto& [name, value] = node.attributes.front();
  if (const auto* tensor = std::get_if<Tensor>(&value); tensor && name == "value") return *tensor;
  if (const auto* number = std::get_if<float>(&value); number && name == "value_float") {
    return Tensor::from_floats({}, {number, 1});
  }
  if (const auto* numbers = std::get_if<std::vector<float>>(&value); numbers && name == "value_floats") {
    return Tensor::from_floats(list_shape(*numbers), *numbers);
  }
  if (const auto* number = std::get_if<int64_t>(&value); number && name == "value_int") {
    return Tensor::from_ints(ElementType::i64, {}, {number, 1});
  }
  if (const auto* numbers = std::get_if<std::vector<int64_t>>(&value); numbers && name == "value_ints") {
    return Tensor::from_ints(ElementType::i64, list_shape(*numbers), *numbers);
  }
  if (const auto* text = std::get_if<std::string>(&value); text && name == "value_string") {
    return Tensor::from_strings({}, {*text});
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value); texts && name == "value_strings") {
    return Tensor::from_strings(list_shape(*texts), *texts);
  }
  return std::nullopt;
}

const std::string& display_name(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
}

std::string describe(const Node& node) {
  const std::string op_type = quote(node.op_type);
  return fmt::format("node {} ({})", quote(display_name(node)), op_type.substr(1, op_type.size() - 2));
}

}  // namespace onnxc::frontend
