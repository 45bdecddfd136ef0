#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "compiler/frontend/flat_map.h"
#include "compiler/frontend/function_index.h"
#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// The position of a value or an operation in a Dataflow.
using Id = int32_t;
inline constexpr Id no_id = -1;

using Constants = std::unordered_map<std::string, Tensor>;

struct DataflowOptions {
  /// Takes the nodes as they stand: merges no common subexpressions, and lets nothing float.
  bool literal = false;
  /// Lets no value be copied from an initializer that is also an input, since a runtime may override it.
  bool overridable_initializers = false;
  /// What enclosing graphs define, if this is a subgraph.
  const Constants* outer_constants = nullptr;
};

/// A normalized view of one graph, which must outlive it. Constant nodes are values, Identity nodes are looked through,
/// common subexpressions are merged, and what no output needs is left out.
///
/// Shape arithmetic and the preparation of weights *float*: they have no place among the operations that are searched
/// for repeats, and each block takes a copy of what it needs. That is where instances differ most, as when the first
/// layer reuses the sizes that the embedding computed.
struct Dataflow {
  struct Value {
    std::string_view name;
    Id producer = no_id;
    /// Which of the producer's results it is.
    int32_t result = 0;
    const Tensor* constant = nullptr;
    /// For a small constant: a number that all equal ones share.
    int32_t content = no_id;
    /// The Constant node that defines it, if one does.
    const Node* constant_node = nullptr;
    /// The operations that read it, each once, in order.
    std::vector<Id> users;
  };

  struct Operation {
    const Node* node = nullptr;
    /// A node with the same operator, to ask about that alone. Unlike `node`, it is still in the cache.
    const Node* exemplar = nullptr;
    /// The node's inputs, no_id where omitted, and then what its subgraphs capture.
    std::vector<Id> operands;
    /// The names under which subgraphs read the last operands.
    std::vector<std::string> captures;
    std::vector<Id> results;
    /// Equal for two operations only if they compute the same from the same operands.
    int32_t label = 0;
    /// Equal where the labels are, and independent of the order of the file.
    uint64_t hash = 0;
    bool is_call = false;
    bool commutative = false;
    /// Whether `operands` has the node's two inputs the other way round.
    bool swapped = false;
    bool floating = false;
    /// Whether it floats, and makes something small from small constants alone.
    bool tiny = false;
  };

  Dataflow(const Graph& source, const FunctionIndex& functions, const DataflowOptions& options);
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;

  /// no_id also for an omitted operand.
  [[nodiscard]] Id producer(Id value) const { return value == no_id ? no_id : values[value].producer; }
  /// The producer, unless it floats.
  [[nodiscard]] Id anchored_producer(Id value) const {
    const Id operation = producer(value);
    return operation == no_id || operations[operation].floating ? no_id : operation;
  }
  /// The operation's node, reading `names` in place of its operands.
  [[nodiscard]] Node node_with_operands(Id operation, std::span<const std::string> names) const;

  const Graph& graph;
  std::vector<Value> values;
  /// In topological order.
  std::vector<Operation> operations;
  /// The value of each of the graph's outputs.
  std::vector<Id> outputs;
  FlatMap<std::string_view, Id> by_name;
  /// Weights taken out of subgraphs, so that they can differ between instances. They are no longer in the nodes of
  /// `operations`.
  std::deque<Initializer> hoisted;

 private:
  friend class DataflowBuilder;
  std::deque<Node> edited_nodes_;
  std::deque<Tensor> node_constants_;
  std::deque<std::string> outer_names_;
};

}  // namespace onnxc::frontend
