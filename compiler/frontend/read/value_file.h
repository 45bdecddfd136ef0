#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/tensor.h"

/// The .pb files of ONNX's test layout.
namespace onnxc::frontend {

/// A tensor, a sequence or an optional.
struct StoredValue {
  enum class Kind : uint8_t { tensor, sequence, optional };
  Kind kind = Kind::tensor;
  /// Only for Kind::tensor.
  Tensor tensor;
  /// The items of a sequence, or the one or no item of an optional.
  std::vector<StoredValue> items;
};

/// Reads a TensorProto, SequenceProto or OptionalProto; the bytes do not tell which, so the caller does. Raw elements
/// stay in the mapped file, at any alignment. Throws UserError that names `path`.
StoredValue read_value_file(const std::string& path, StoredValue::Kind kind);

/// Reads a MapProto, which must have these types, as a sequence of two vectors: the keys and the values.
StoredValue read_map_file(const std::string& path, ElementType key_type, ElementType value_type);

/// The bytes of the TensorProto, SequenceProto or OptionalProto for `value`.
std::string serialize_value(std::string_view name, const StoredValue& value);

/// Writes the file whole or not at all.
void write_value_file(const std::string& path, std::string_view name, const StoredValue& value);

}  // namespace onnxc::frontend
