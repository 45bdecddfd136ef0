#include "compiler/frontend/export/model_encoder.h"

#include <algorithm>
#include <set>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/read/fields.h"

namespace onnxc::frontend {
namespace {

constexpr int64_t first_ir_with_functions = 8;
constexpr int64_t first_ir_with_attribute_defaults = 9;
constexpr int64_t first_ir_with_overloads = 10;

int64_t needed_ir_version(const Model& model) {
  int64_t version = model.ir_version;
  if (fed_inputs(model.graph).size() + model.graph.initializers.size() > model.graph.inputs.size()) {
    version = std::max(version, first_ir_with_defaults);
  }
  for (const Function& function : model.functions) {
    version = std::max(version, first_ir_with_functions);
    if (!function.default_attributes.empty()) version = std::max(version, first_ir_with_attribute_defaults);
    if (!function.overload.empty()) version = std::max(version, first_ir_with_overloads);
  }
  return version;
}

void add_metadata(Message& message, uint32_t field, const Metadata& metadata) {
  for (const MetadataEntry& entry : metadata) message.add_message(field, encode_entry(entry.key, entry.value));
}

Message encode_opset(const Opset& opset) {
  Message message;
  message.add_text(fields::Opset::domain, opset.domain);
  message.add_integer(fields::Opset::version, opset.version);
  return message;
}

Message encode_shape(const std::vector<Dimension>& shape) {
  Message message;
  for (const Dimension& dimension : shape) {
    Message entry;
    if (dimension.size) entry.add_integer(fields::Dimension::size, *dimension.size);
    if (!dimension.size) entry.add_text_if_any(fields::Dimension::name, dimension.name);
    entry.add_text_if_any(fields::Dimension::denotation, dimension.denotation);
    message.add_message(fields::Shape::dimension, entry);
  }
  return message;
}

Message encode_type(const DeclaredType& type) {
  using Kind = DeclaredType::Kind;
  using F = fields::Type;
  Message message;
  Message inner;
  if (type.kind == Kind::tensor || type.kind == Kind::sparse_tensor) {
    inner.add_integer(fields::TensorType::element, type.element_code);
    if (type.shape) inner.add_message(fields::TensorType::shape, encode_shape(*type.shape));
    message.add_message(type.kind == Kind::tensor ? F::tensor : F::sparse_tensor, inner);
  } else if (type.kind == Kind::map) {
    inner.add_integer(fields::MapType::key, type.element_code);
    if (type.contained) inner.add_message(fields::MapType::value, encode_type(*type.contained));
    message.add_message(F::map, inner);
  } else if (type.kind != Kind::unknown) {
    if (type.contained) inner.add_message(fields::ContainerType::contained, encode_type(*type.contained));
    message.add_message(type.kind == Kind::sequence ? F::sequence : F::optional, inner);
  }
  message.add_text_if_any(F::denotation, type.denotation);
  return message;
}

void add_value_infos(Message& message, uint32_t field, const std::vector<ValueInfo>& infos) {
  for (const ValueInfo& info : infos) {
    Message entry;
    entry.add_text(fields::ValueInfo::name, info.name);
    if (info.type.kind != DeclaredType::Kind::unknown)
      entry.add_message(fields::ValueInfo::type, encode_type(info.type));
    entry.add_text_if_any(fields::ValueInfo::doc, info.doc);
    add_metadata(entry, fields::ValueInfo::metadata, info.metadata);
    message.add_message(field, entry);
  }
}

std::string name_lines(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) {
    for (const char c : name) {
      if (c == '\n' || c == '\\') text += '\\';
      text += c == '\n' ? 'n' : c;
    }
    text += '\n';
  }
  return text;
}

/// How an attribute holds one value of a C++ type, and how it holds a list of them.
struct AttributeForm {
  uint32_t field;
  int32_t kind;
  uint32_t list_field;
  int32_t list_kind;
};

template <class Item>
constexpr AttributeForm form_of() {
  using F = fields::Attribute;
  using K = fields::AttributeKind;
  if (std::is_same_v<Item, float>) return {F::real, K::real, F::reals, K::reals};
  if (std::is_same_v<Item, int64_t>) return {F::integer, K::integer, F::integers, K::integers};
  if (std::is_same_v<Item, std::string>) return {F::text, K::text, F::texts, K::texts};
  if (std::is_same_v<Item, Tensor>) return {F::tensor, K::tensor, F::tensors, K::tensors};
  if (std::is_same_v<Item, Subgraph>) return {F::graph, K::graph, F::graphs, K::graphs};
  return {F::declared_type, K::declared_type, F::declared_types, K::declared_types};
}

class ModelEncoder {
 public:
  ModelEncoder(const Model& model, const WeightEncoder& encode_weight) : model_(model), encode_weight_(encode_weight) {}

  [[nodiscard]] Message model() const {
    using F = fields::Model;
    Message message;
    message.add_integer(F::ir_version, needed_ir_version(model_));
    message.add_text_if_any(F::producer_name, model_.producer_name);
    message.add_text_if_any(F::producer_version, model_.producer_version);
    message.add_text_if_any(F::domain, model_.domain);
    if (model_.model_version) message.add_integer(F::model_version, *model_.model_version);
    message.add_text_if_any(F::doc, model_.doc);
    message.add_message(F::graph, graph(model_.graph));
    for (const Opset& opset : model_.opsets) message.add_message(F::opset, encode_opset(opset));
    add_metadata(message, F::metadata, model_.metadata);
    for (const size_t position : callees_first(model_))
      message.add_message(F::function, function(model_.functions[position]));
    return message;
  }

 private:
  static void add_item(Message& message, uint32_t field, float value) { message.add_real(field, value); }
  static void add_item(Message& message, uint32_t field, int64_t value) { message.add_integer(field, value); }
  static void add_item(Message& message, uint32_t field, const std::string& value) { message.add_text(field, value); }
  static void add_item(Message& message, uint32_t field, const DeclaredType& value) {
    message.add_message(field, encode_type(value));
  }
  void add_item(Message& message, uint32_t field, const Tensor& value) const {
    message.add_message(field, encode_weight_("", value));
  }
  void add_item(Message& message, uint32_t field, const Subgraph& value) const {
    message.add_message(field, graph(*value));
  }

  /// These return the attribute's kind.
  template <class Item>
  int32_t add_value(Message& message, const Item& value) const {
    add_item(message, form_of<Item>().field, value);
    return form_of<Item>().kind;
  }
  template <class Item>
  int32_t add_value(Message& message, const std::vector<Item>& values) const {
    for (const Item& value : values) add_item(message, form_of<Item>().list_field, value);
    return form_of<Item>().list_kind;
  }
  int32_t add_value(Message& message, const AttributeReference& reference) const {
    message.add_text(fields::Attribute::reference, reference.name);
    return reference.type_code;
  }

  void add_attributes(Message& message, uint32_t field, const std::vector<Attribute>& attributes) const {
    for (const Attribute& attribute : attributes) {
      Message entry;
      entry.add_text(fields::Attribute::name, attribute.name);
      const int32_t kind = std::visit([&](const auto& value) { return add_value(entry, value); }, attribute.value);
      entry.add_integer(fields::Attribute::kind, kind);
      message.add_message(field, entry);
    }
  }

  [[nodiscard]] Message node(const Node& node) const {
    using F = fields::Node;
    Message message;
    for (const std::string& input : node.inputs) message.add_text(F::input, input);
    for (const std::string& output : node.outputs) message.add_text(F::output, output);
    message.add_text_if_any(F::name, node.name);
    message.add_text(F::op_type, node.op_type);
    add_attributes(message, F::attribute, node.attributes);
    message.add_text_if_any(F::doc, node.doc);
    message.add_text_if_any(F::domain, node.domain);
    message.add_text_if_any(F::overload, node.overload);
    add_metadata(message, F::metadata, node.metadata);
    if (!node.replaced_nodes.empty()) {
      message.add_message(F::metadata, encode_entry(fields::replaced_nodes_key, name_lines(node.replaced_nodes)));
    }
    return message;
  }

  [[nodiscard]] Message graph(const Graph& graph) const {
    using F = fields::Graph;
    Message message;
    for (const Node& inner : graph.nodes) message.add_message(F::node, node(inner));
    // The checker insists on a name.
    message.add_text(F::name, graph.name.empty() ? "graph" : graph.name);
    for (const auto& [name, value] : graph.initializers)
      message.add_message(F::initializer, encode_weight_(name, value));
    message.add_text_if_any(F::doc, graph.doc);
    add_value_infos(message, F::input, graph.inputs);
    add_value_infos(message, F::output, graph.outputs);
    add_value_infos(message, F::value_info, graph.value_infos);
    add_metadata(message, F::metadata, graph.metadata);
    return message;
  }

  [[nodiscard]] Message function(const Function& function) const {
    using F = fields::Function;
    const Graph& body = function.body;
    Message message;
    message.add_text(F::name, function.name);
    for (const ValueInfo& input : body.inputs) message.add_text(F::input, input.name);
    for (const ValueInfo& output : body.outputs) message.add_text(F::output, output.name);
    for (const std::string& name : function.attribute_names) message.add_text(F::attribute_name, name);
    for (const auto& [name, value] : body.initializers) {
      message.add_message(F::node, node({.op_type = "Constant", .outputs = {name}, .attributes = {{"value", value}}}));
    }
    for (const Node& inner : body.nodes) message.add_message(F::node, node(inner));
    message.add_text_if_any(F::doc, body.doc);
    std::set<std::string_view> domains{""};
    for_each_node(body, [&](const Node& inner) { domains.insert(inner.domain); });
    for (const Opset& opset : function.opsets) {
      if (domains.contains(opset.domain)) message.add_message(F::opset, encode_opset(opset));
    }
    message.add_text(F::domain, function.domain);
    add_attributes(message, F::default_attribute, function.default_attributes);
    add_value_infos(message, F::value_info, body.value_infos);
    message.add_text_if_any(F::overload, function.overload);
    add_metadata(message, F::metadata, body.metadata);
    return message;
  }

  const Model& model_;
  const WeightEncoder& encode_weight_;
};

}  // namespace

Message encode_model(const Model& model, const WeightEncoder& encode_weight) {
  return ModelEncoder(model, encode_weight).model();
}

Message encode_entry(std::string_view key, std::string_view value) {
  Message message;
  message.add_text(fields::Entry::key, key);
  message.add_text(fields::Entry::value, value);
  return message;
}

}  // namespace onnxc::frontend
