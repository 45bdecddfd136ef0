#pragma once

#include <cstdint>
#include <string>

#include "compiler/frontend/flat_map.h"
#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Spells out structure, leaving out the names of nodes and values. Two keys from the same object are equal only if
/// what they describe computes the same from the same operands.
class StructureKeys {
 public:
  /// Covers the operator, the attributes, the subgraphs, and which inputs and outputs are present. What subgraphs
  /// capture counts as more operands, in the order that is added to `captures`.
  std::string node_key(const Node& node, std::vector<std::string>& captures);
  std::string function_key(const Function& function);
  /// The same small number for equal tensors.
  int32_t tensor_number(const Tensor& tensor);

 private:
  struct TensorHash {
    size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
  };
  FlatMap<Tensor, int32_t, TensorHash> tensors_;
};

/// Whether an attribute of the node, or of one in its subgraphs, refers to the enclosing function's.
bool refers_to_attributes(const Node& node);

/// The length of `names` without the omitted ones at its end.
size_t present_count(const std::vector<std::string>& names);

}  // namespace onnxc::frontend
