#pragma once

#include <cstdint>
#include <string_view>

/// The field numbers of onnx.proto and onnx-data.proto, which can never change. A test compares them with ONNX's own
/// message classes.
namespace onnxc::frontend::fields {

// clang-format off
struct Model { enum : uint32_t {
  ir_version = 1, producer_name = 2, producer_version = 3, domain = 4, model_version = 5, doc = 6, graph = 7,
  opset = 8, metadata = 14, function = 25 }; };
struct Opset { enum : uint32_t { domain = 1, version = 2 }; };
struct Entry { enum : uint32_t { key = 1, value = 2 }; };
struct Function { enum : uint32_t {
  name = 1, input = 4, output = 5, attribute_name = 6, node = 7, doc = 8, opset = 9, domain = 10,
  default_attribute = 11, value_info = 12, overload = 13, metadata = 14 }; };
struct Graph { enum : uint32_t {
  node = 1, name = 2, initializer = 5, doc = 10, input = 11, output = 12, value_info = 13, sparse_initializer = 15,
  metadata = 16 }; };
struct Node { enum : uint32_t {
  input = 1, output = 2, name = 3, op_type = 4, attribute = 5, doc = 6, domain = 7, overload = 8, metadata = 9 }; };
struct Attribute { enum : uint32_t {
  name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7, integers = 8, texts = 9, tensors = 10,
  graphs = 11, declared_type = 14, declared_types = 15, kind = 20, reference = 21, sparse_tensor = 22,
  sparse_tensors = 23 }; };
/// The values of AttributeProto.type.
struct AttributeKind { enum : int32_t {
  undefined = 0, real = 1, integer = 2, text = 3, tensor = 4, graph = 5, reals = 6, integers = 7, texts = 8,
  tensors = 9, graphs = 10, sparse_tensor = 11, sparse_tensors = 12, declared_type = 13, declared_types = 14 }; };
struct ValueInfo { enum : uint32_t { name = 1, type = 2, doc = 3, metadata = 4 }; };
struct Type { enum : uint32_t { tensor = 1, sequence = 4, map = 5, denotation = 6, sparse_tensor = 8, optional = 9 }; };
struct TensorType { enum : uint32_t { element = 1, shape = 2 }; };
struct ContainerType { enum : uint32_t { contained = 1 }; };
struct MapType { enum : uint32_t { key = 1, value = 2 }; };
struct Shape { enum : uint32_t { dimension = 1 }; };
struct Dimension { enum : uint32_t { size = 1, name = 2, denotation = 3 }; };
struct Tensor { enum : uint32_t {
  dims = 1, data_type = 2, segment = 3, float_data = 4, int32_data = 5, string_data = 6, int64_data = 7, name = 8,
  raw_data = 9, double_data = 10, uint64_data = 11, external_data = 13, data_location = 14 }; };
struct SparseTensor { enum : uint32_t { values = 1, indices = 2, dims = 3 }; };
/// SequenceProto and OptionalProto number their fields alike.
struct Container { enum : uint32_t {
  name = 1, item_kind = 2, tensor = 3, sparse_tensor = 4, sequence = 5, map = 6, optional = 7 }; };
struct Map { enum : uint32_t { name = 1, key_type = 2, keys = 3, string_keys = 4, values = 5 }; };
struct ItemKind { enum : int32_t { tensor = 1, sequence = 3, optional = 5 }; };
// clang-format on

/// The value of TensorProto.data_location for elements in another file.
inline constexpr int64_t external_location = 1;

/// The metadata of a call that holds Node::replaced_nodes: each name ends in a newline, and a newline or backslash
/// within a name is written \n or \\.
inline constexpr std::string_view replaced_nodes_key = "onnx_compile.replaced_nodes";

}  // namespace onnxc::frontend::fields
