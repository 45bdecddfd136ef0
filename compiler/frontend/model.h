#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/support/element_type.h"
#include "compiler/support/tensor.h"

/// An ONNX model as plain values, free of protobuf. read_model() establishes these invariants, and every rewrite of a
/// Model keeps them:
///
/// - The nodes of every graph are in topological order, counting what their subgraphs capture.
/// - Every name that is used is defined, and defined once within the main graph or one function, subgraphs included.
///   The one exception: an input may also have an initializer. An empty name is an omitted input or output.
/// - The default domain is spelled "".
/// - No function calls itself, directly or not, and no two functions have the same domain, name and overload.
/// - Sparse tensors have been made dense; a Constant node's `sparse_value` has become `value`.
namespace onnxc::frontend {

struct MetadataEntry {
  std::string key;
  std::string value;
  bool operator==(const MetadataEntry&) const = default;
};
using Metadata = std::vector<MetadataEntry>;

/// A number, a name, or unknown if it is neither. As the file has it: exporters also write -1, "?" and "None".
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
  std::string denotation;
  bool operator==(const Dimension&) const = default;
};

struct DeclaredType {
  enum class Kind : uint8_t { unknown, tensor, sparse_tensor, sequence, optional, map };
  Kind kind = Kind::unknown;
  /// ONNX's number for the type of a tensor's elements or of a map's keys; 0 if it is not declared.
  int32_t element_code = 0;
  /// Absent if the rank is not declared.
  std::optional<std::vector<Dimension>> shape;
  /// What a sequence or an optional holds, or the values of a map; null for the other kinds.
  std::shared_ptr<const DeclaredType> contained;
  std::string denotation;

  /// Absent if the type is not declared, or is one that the compiler lacks (the complex types).
  [[nodiscard]] std::optional<ElementType> element_type() const { return element_type_from_onnx(element_code); }
  bool operator==(const DeclaredType& other) const;
};

/// "float32[batch,3,224,224]", "sequence<int64[?]>".
std::string to_string(const DeclaredType& type);

struct ValueInfo {
  std::string name;
  DeclaredType type;
  std::string doc;
  Metadata metadata;
};

struct Graph;
/// Never null.
using Subgraph = std::shared_ptr<const Graph>;

/// Stands for an attribute of the enclosing function. If the call omits that one and it has no default, the attribute
/// that refers to it counts as omitted too.
struct AttributeReference {
  std::string name;
  /// ONNX's AttributeProto.AttributeType.
  int32_t type_code = 0;
  bool operator==(const AttributeReference&) const = default;
};

using AttributeValue = std::variant<float, int64_t, std::string, Tensor, Subgraph, DeclaredType, std::vector<float>,
                                    std::vector<int64_t>, std::vector<std::string>, std::vector<Tensor>,
                                    std::vector<Subgraph>, std::vector<DeclaredType>, AttributeReference>;

struct Attribute {
  std::string name;
  AttributeValue value;
};

/// An operator, or a call if the model has a function with this domain, `op_type` as its name, and this overload.
struct Node {
  /// May be empty, and need not be unique.
  std::string name;
  std::string op_type;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  /// For a call made by outlining: the names of the nodes that it replaced. Calls among them are expanded in turn.
  std::vector<std::string> replaced_nodes;
  std::string doc;
  Metadata metadata;

  /// Null if the node has no such attribute.
  [[nodiscard]] const AttributeValue* attribute(std::string_view attribute_name) const;
};

struct Initializer {
  std::string name;
  Tensor value;
};

struct Graph {
  std::string name;
  /// Includes inputs that have an initializer; see fed_inputs().
  std::vector<ValueInfo> inputs;
  /// An output may repeat, and may be an input, an initializer or a value of an enclosing graph.
  std::vector<ValueInfo> outputs;
  std::vector<Initializer> initializers;
  std::vector<Node> nodes;
  /// Hints about inner values, which may be stale.
  std::vector<ValueInfo> value_infos;
  std::string doc;
  Metadata metadata;
};

struct Opset {
  std::string domain;
  int64_t version = 0;
  bool operator==(const Opset&) const = default;
};

struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  /// Its inputs and outputs have no declared types. It captures nothing, and may have initializers. A call may pass
  /// fewer inputs or take fewer outputs, and may omit any of them by an empty name.
  Graph body;
  /// The attributes that have no default.
  std::vector<std::string> attribute_names;
  std::vector<Attribute> default_attributes;
  /// The versions that the body is written in. The reader adds those of the model for domains that are not listed.
  std::vector<Opset> opsets;
};

/// From this version of the format on, an initializer need not be an input, and one that is gives only a default.
inline constexpr int64_t first_ir_with_defaults = 4;

struct Model {
  int64_t ir_version = 0;
  /// At most one entry for each domain.
  std::vector<Opset> opsets;
  Graph graph;
  std::vector<Function> functions;

  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::optional<int64_t> model_version;
  std::string doc;
  Metadata metadata;

  /// The external data files that tensors were read from, each once.
  std::vector<std::string> data_files;

  /// The function that `node` calls, or null. Takes time in proportion to the number of functions.
  [[nodiscard]] const Function* callee(const Node& node) const;
};

std::optional<int64_t> opset_version(const std::vector<Opset>& opsets, std::string_view domain);

/// The inputs that have no initializer, in order.
std::vector<const ValueInfo*> fed_inputs(const Graph& graph);

/// The graphs in a node's attributes, in order.
std::vector<const Graph*> subgraphs(const Node& node);

/// The names that a node's subgraphs read from enclosing graphs, each once, in order of first use.
std::vector<std::string> captured_names(const Node& node);

/// What a Constant node gives, whichever attribute holds it. Absent for other nodes and for an attribute reference.
std::optional<Tensor> constant_value(const Node& node);

/// The node's name, or else its first output's.
const std::string& display_name(const Node& node);
/// For messages: `node "/layers.0/norm" (FancyNorm)`.
std::string describe(const Node& node);

}  // namespace onnxc::frontend
