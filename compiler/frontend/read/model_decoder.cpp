#include "compiler/frontend/read/model_decoder.h"

#include <algorithm>
#include <array>

#include "compiler/frontend/read/fields.h"
#include "compiler/frontend/read/limits.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

using Kind = fields::AttributeKind;

/// The field of AttributeProto that holds the value, for each AttributeKind.
constexpr auto value_fields = [] {
  using F = fields::Attribute;
  return std::array<uint32_t, 15>{0,         F::real,          F::integer,        F::text,          F::tensor,
                                  F::graph,  F::reals,         F::integers,       F::texts,         F::tensors,
                                  F::graphs, F::sparse_tensor, F::sparse_tensors, F::declared_type, F::declared_types};
}();

/// Not a UserError, which would gain the name of every enclosing node.
struct NestedTooDeeply {};

std::string domain_from(const Field& field) {
  std::string domain = field.text();
  return domain == "ai.onnx" ? "" : domain;
}

void add_opset(std::vector<Opset>& opsets, Bytes message) {
  Opset opset;
  for (const Field& field : Fields(message)) {
    if (field.number == fields::Opset::domain) opset.domain = domain_from(field);
    if (field.number == fields::Opset::version) opset.version = field.integer();
  }
  const auto known = std::ranges::find(opsets, opset.domain, &Opset::domain);
  if (known == opsets.end()) return opsets.push_back(std::move(opset));
  known->version = std::max(known->version, opset.version);
}

std::vector<Dimension> decode_shape(Bytes message) {
  std::vector<Dimension> shape;
  for (const Field& stored : Fields(message)) {
    if (stored.number != fields::Shape::dimension) continue;
    Dimension& dimension = shape.emplace_back();
    for (const Field& field : Fields(stored.bytes())) {
      if (field.number == fields::Dimension::size) dimension.size = field.integer();
      if (field.number == fields::Dimension::name) dimension.name = field.text();
      if (field.number == fields::Dimension::denotation) dimension.denotation = field.text();
    }
  }
  return shape;
}

DeclaredType decode_type(Bytes message, int depth = 0) {
  using F = fields::Type;
  if (depth > max_nesting) throw NestedTooDeeply();
  DeclaredType type;
  const auto contain = [&](const Field& field) {
    type.contained = std::make_shared<const DeclaredType>(decode_type(field.bytes(), depth + 1));
  };
  for (const Field& outer : Fields(message)) {
    if (outer.number == F::denotation) {
      type.denotation = outer.text();
    } else if (outer.number == F::tensor || outer.number == F::sparse_tensor) {
      type.kind = outer.number == F::tensor ? DeclaredType::Kind::tensor : DeclaredType::Kind::sparse_tensor;
      for (const Field& field : Fields(outer.bytes())) {
        if (field.number == fields::TensorType::element) type.element_code = static_cast<int32_t>(field.integer());
        if (field.number == fields::TensorType::shape) type.shape = decode_shape(field.bytes());
      }
    } else if (outer.number == F::sequence || outer.number == F::optional) {
      type.kind = outer.number == F::sequence ? DeclaredType::Kind::sequence : DeclaredType::Kind::optional;
      type.contained = std::make_shared<const DeclaredType>();
      for (const Field& field : Fields(outer.bytes())) {
        if (field.number == fields::ContainerType::contained) contain(field);
      }
    } else if (outer.number == F::map) {
      type.kind = DeclaredType::Kind::map;
      type.contained = std::make_shared<const DeclaredType>();
      for (const Field& field : Fields(outer.bytes())) {
        if (field.number == fields::MapType::key) type.element_code = static_cast<int32_t>(field.integer());
        if (field.number == fields::MapType::value) contain(field);
      }
    }
  }
  return type;
}

ValueInfo decode_value_info(Bytes message) {
  ValueInfo info;
  for (const Field& field : Fields(message)) {
    if (field.number == fields::ValueInfo::name) info.name = field.text();
    if (field.number == fields::ValueInfo::type) info.type = decode_type(field.bytes());
    if (field.number == fields::ValueInfo::doc) info.doc = field.text();
    if (field.number == fields::ValueInfo::metadata) info.metadata.push_back(decode_entry(field.bytes()));
  }
  return info;
}

std::vector<std::string> decode_name_lines(std::string_view text) {
  std::vector<std::string> names;
  std::string name;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n') {
      names.push_back(std::exchange(name, {}));
    } else if (text[i] == '\\' && i + 1 < text.size()) {
      name += text[++i] == 'n' ? '\n' : text[i];
    } else {
      name += text[i];
    }
  }
  return names;
}

void add_node_metadata(Node& node, MetadataEntry entry) {
  if (entry.key != fields::replaced_nodes_key) return node.metadata.push_back(std::move(entry));
  node.replaced_nodes = decode_name_lines(entry.value);
}

/// Keeps the fields that hold a value of the attribute's kind. The oldest files do not state the kind.
int32_t select_value_fields(int64_t kind, std::vector<Field>& values) {
  if (kind == Kind::undefined && !values.empty()) {
    kind = std::ranges::find(value_fields, values.front().number) - value_fields.begin();
  }
  if (kind <= 0 || kind >= std::ssize(value_fields)) fail("it has no type, or an unknown one");
  const bool has_contents =
      std::ranges::any_of(values, [](const Field& field) { return field.bits != 0 || !field.payload.empty(); });
  std::erase_if(values, [&](const Field& field) { return field.number != value_fields.at(kind); });
  if (values.empty() && has_contents) fail("its value is not of the type that it declares");
  return static_cast<int32_t>(kind);
}

template <class Decode>
auto decode_each(const std::vector<Field>& values, const Decode& decode) {
  std::vector<decltype(decode(values.front()))> results;
  results.reserve(values.size());
  for (const Field& field : values) results.push_back(decode(field));
  return results;
}

class ModelDecoder {
 public:
  explicit ModelDecoder(TensorDecoder& tensors) : tensors_(tensors) {}

  Model model(Bytes message);

 private:
  Function function(Bytes message);
  Graph graph(Bytes message);
  Node node(Bytes message);
  void add_attribute(std::vector<Attribute>& attributes, Bytes message);
  AttributeValue attribute_value(int32_t kind, const std::vector<Field>& values);

  TensorDecoder& tensors_;
  int depth_ = 0;
};

AttributeValue ModelDecoder::attribute_value(int32_t kind, const std::vector<Field>& values) {
  const auto dense = [&](const Field& field) { return tensors_.dense(field.bytes()).value; };
  const auto sparse = [&](const Field& field) { return tensors_.sparse(field.bytes()).value; };
  const auto subgraph = [&](const Field& field) { return std::make_shared<const Graph>(graph(field.bytes())); };
  const auto type = [](const Field& field) { return decode_type(field.bytes()); };
  const auto only = [&]() -> const Field& {
    if (values.empty()) fail("it has no value");
    return values.back();
  };
  switch (kind) {
    // Writers that follow proto3 leave out a zero and an empty string.
    case Kind::real:
      return values.empty() ? 0.0F : only().real();
    case Kind::integer:
      return values.empty() ? int64_t{0} : only().integer();
    case Kind::text:
      return values.empty() ? std::string() : only().text();
    case Kind::tensor:
      return dense(only());
    case Kind::sparse_tensor:
      return sparse(only());
    case Kind::graph:
      return subgraph(only());
    case Kind::declared_type:
      return type(only());
    case Kind::reals: {
      std::vector<float> reals;
      for (const Field& field : values) field.append_reals(reals);
      return reals;
    }
    case Kind::integers: {
      std::vector<int64_t> integers;
      for (const Field& field : values) field.append_integers(integers);
      return integers;
    }
    case Kind::texts:
      return decode_each(values, [](const Field& field) { return field.text(); });
    case Kind::tensors:
      return decode_each(values, dense);
    case Kind::sparse_tensors:
      return decode_each(values, sparse);
    case Kind::graphs:
      return decode_each(values, subgraph);
    default:
      return decode_each(values, type);
  }
}

void ModelDecoder::add_attribute(std::vector<Attribute>& attributes, Bytes message) {
  using F = fields::Attribute;
  std::string name;
  std::string reference;
  int64_t kind = Kind::undefined;
  std::vector<Field> values;
  for (const Field& field : Fields(message)) {
    if (field.number == F::name) name = field.text();
    if (field.number == F::reference) reference = field.text();
    if (field.number == F::kind) kind = field.integer();
    if (std::ranges::count(value_fields, field.number) > 0) values.push_back(field);
  }
  const auto decode = [&]() -> AttributeValue {
    if (std::ranges::count(attributes, name, &Attribute::name) > 0) fail("it is given twice");
    if (!reference.empty()) return AttributeReference{reference, static_cast<int32_t>(kind)};
    const int32_t selected = select_value_fields(kind, values);
    return attribute_value(selected, values);
  };
  AttributeValue value = with_context([&] { return "attribute " + quote(name); }, decode);
  attributes.push_back({std::move(name), std::move(value)});
}

Node ModelDecoder::node(Bytes message) {
  using F = fields::Node;
  Node node;
  std::vector<Bytes> attributes;
  for (const Field& field : Fields(message)) {
    if (field.number == F::input) node.inputs.push_back(field.text());
    if (field.number == F::output) node.outputs.push_back(field.text());
    if (field.number == F::name) node.name = field.text();
    if (field.number == F::op_type) node.op_type = field.text();
    if (field.number == F::domain) node.domain = domain_from(field);
    if (field.number == F::overload) node.overload = field.text();
    if (field.number == F::attribute) attributes.push_back(field.bytes());
    if (field.number == F::doc) node.doc = field.text();
    if (field.number == F::metadata) add_node_metadata(node, decode_entry(field.bytes()));
  }
  for (const Bytes attribute : attributes) {
    with_context([&] { return describe(node); }, [&] { add_attribute(node.attributes, attribute); });
  }
  if (node.op_type == "Constant" && node.domain.empty()) {
    for (Attribute& attribute : node.attributes) {
      if (attribute.name != "sparse_value") continue;
      attribute.name = "value";
      if (auto* reference = std::get_if<AttributeReference>(&attribute.value)) reference->type_code = Kind::tensor;
    }
  }
  return node;
}

Graph ModelDecoder::graph(Bytes message) {
  using F = fields::Graph;
  if (depth_++ > max_nesting) throw NestedTooDeeply();
  Graph graph;
  for (const Field& field : Fields(message)) {
    if (field.number == F::node) graph.nodes.push_back(node(field.bytes()));
    if (field.number == F::name) graph.name = field.text();
    if (field.number == F::initializer) graph.initializers.push_back(tensors_.dense(field.bytes()));
    if (field.number == F::sparse_initializer) graph.initializers.push_back(tensors_.sparse(field.bytes()));
    if (field.number == F::input) graph.inputs.push_back(decode_value_info(field.bytes()));
    if (field.number == F::output) graph.outputs.push_back(decode_value_info(field.bytes()));
    if (field.number == F::value_info) graph.value_infos.push_back(decode_value_info(field.bytes()));
    if (field.number == F::doc) graph.doc = field.text();
    if (field.number == F::metadata) graph.metadata.push_back(decode_entry(field.bytes()));
  }
  --depth_;
  return graph;
}

Function ModelDecoder::function(Bytes message) {
  using F = fields::Function;
  Function function;
  Graph& body = function.body;
  const auto decode = [&] {
    for (const Field& field : Fields(message)) {
      if (field.number == F::name) function.name = field.text();
      if (field.number == F::domain) function.domain = domain_from(field);
      if (field.number == F::overload) function.overload = field.text();
      if (field.number == F::input) body.inputs.push_back({.name = field.text()});
      if (field.number == F::output) body.outputs.push_back({.name = field.text()});
      if (field.number == F::attribute_name) function.attribute_names.push_back(field.text());
      if (field.number == F::default_attribute) add_attribute(function.default_attributes, field.bytes());
      if (field.number == F::node) body.nodes.push_back(node(field.bytes()));
      if (field.number == F::opset) add_opset(function.opsets, field.bytes());
      if (field.number == F::value_info) body.value_infos.push_back(decode_value_info(field.bytes()));
      if (field.number == F::doc) body.doc = field.text();
      if (field.number == F::metadata) body.metadata.push_back(decode_entry(field.bytes()));
    }
  };
  with_context([&] { return "function " + quote(function.name); }, decode);
  return function;
}

Model ModelDecoder::model(Bytes message) {
  using F = fields::Model;
  Model model;
  std::optional<Bytes> main_graph;
  std::vector<Bytes> functions;
  // The whole outer message first, so that a cut-off file is reported as that.
  for (const Field& field : Fields(message)) {
    if (field.number == F::ir_version) model.ir_version = field.integer();
    if (field.number == F::producer_name) model.producer_name = field.text();
    if (field.number == F::producer_version) model.producer_version = field.text();
    if (field.number == F::domain) model.domain = field.text();
    if (field.number == F::model_version) model.model_version = field.integer();
    if (field.number == F::doc) model.doc = field.text();
    if (field.number == F::opset) add_opset(model.opsets, field.bytes());
    if (field.number == F::metadata) model.metadata.push_back(decode_entry(field.bytes()));
    if (field.number == F::function) functions.push_back(field.bytes());
    if (field.number == F::graph && std::exchange(main_graph, field.bytes())) {
      throw MalformedMessage("it holds two main graphs");
    }
  }
  if (!main_graph) fail("the file holds no graph, so it is truncated or not an ONNX model");
  model.graph = graph(*main_graph);
  for (const Bytes stored : functions) model.functions.push_back(function(stored));
  model.data_files = tensors_.data_files();
  return model;
}

}  // namespace

Model decode_model(Bytes message, TensorDecoder& tensors) {
  try {
    return ModelDecoder(tensors).model(message);
  } catch (const NestedTooDeeply&) {
    fail("graphs or types are nested more than {} deep, which is the limit", max_nesting);
  }
}

}  // namespace onnxc::frontend
