#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/ir/ops.h"
#include "compiler/ir/origins.h"

namespace onnxc::ir {

class Module;
class Node;

/// One result of a node. It is valid until its node is swept away.
class Value {
 public:
  Value() = default;
  Value(Node* node, int index) : node_(node), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  [[nodiscard]] Node& node() const { return *node_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] Function& function() const;
  [[nodiscard]] const Type& type() const;
  [[nodiscard]] ElementType element() const { return type().element; }
  [[nodiscard]] const Shape& shape() const { return type().shape; }
  [[nodiscard]] int64_t rank() const { return type().rank(); }
  /// A negative axis counts from the end.
  [[nodiscard]] const Dim& dim(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }

  /// The operation that made this value, if it is an `Op`; and that operation's operands.
  template <class Op>
  [[nodiscard]] const Op* as() const;
  [[nodiscard]] Value operand(size_t k) const;
  /// How many operands of live nodes and results of the function this is. Exact after sweep() and during rewrite().
  [[nodiscard]] int uses() const;

  bool operator==(const Value&) const = default;

 private:
  Node* node_ = nullptr;
  int index_ = 0;
};

using Values = std::vector<Value>;

struct ValueHash {
  size_t operator()(Value value) const { return std::hash<const void*>()(&value.node()) + value.index(); }
};
template <class T>
using ValueMap = std::unordered_map<Value, T, ValueHash>;

class Node {
 public:
  [[nodiscard]] Function& function() const { return *function_; }
  [[nodiscard]] const Operation& operation() const { return operation_; }
  template <class Op>
  [[nodiscard]] const Op* as() const {
    return std::get_if<Op>(&operation_);
  }
  [[nodiscard]] const Values& operands() const { return operands_; }
  [[nodiscard]] Value operand(size_t k) const { return operands_.at(k); }
  [[nodiscard]] const std::vector<Type>& types() const { return types_; }
  [[nodiscard]] Value result(int k = 0) const { return {const_cast<Node*>(this), k}; }
  [[nodiscard]] Values results() const;
  [[nodiscard]] const Origins& origins() const { return origins_; }
  /// Whether the node stays though nothing uses its results: it checks something or binds a symbol.
  [[nodiscard]] bool has_effect() const;

 private:
  friend class Function;
  friend class Value;

  Function* function_ = nullptr;
  Operation operation_;
  Values operands_;
  std::vector<Type> types_;
  Origins origins_;
  std::vector<int> uses_;
  /// Whether the node counts among the uses of its operands.
  bool live_ = false;
};

/// Gives the values that replace a node's results, or nothing to keep the node.
using Rule = std::function<std::optional<Values>(const Node&)>;

/// A list of nodes in SSA form, in the order in which they run. compiler/ir/build.h has the usual ways to add to it.
class Function {
 public:
  Function(Module& module, std::string name) : module_(&module), name_(std::move(name)) {}
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  [[nodiscard]] Module& module() const { return *module_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Values& parameters() const { return parameters_; }
  /// Without the parameters.
  [[nodiscard]] const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  [[nodiscard]] const Values& results() const { return results_; }

  /// Whoever changes the parameters or results of a function that has callers must rewrite the calls too.
  Value add_parameter(Type type, bool weight = false);
  void set_weight(Value parameter, bool weight);
  /// Requires that nothing uses it.
  void remove_parameter(size_t position);
  void set_results(Values results) { results_ = std::move(results); }

  /// Infers the result types, throwing UserError if the operands do not fit, and appends a node; unless the module's
  /// folder or an equal node already gives the results.
  Values make_results(Operation operation, Values operands = {});
  /// For an operation with one result.
  Value make(Operation operation, Values operands = {});
  /// Sets the origins of the nodes made from now on, and returns the earlier setting.
  Origins set_origins(Origins origins);

  /// Offers each live node but the constants to `rule`, in order, with its operands already replaced. Nodes that the
  /// rule makes go before that node and are not offered; they inherit its origins and those of the nodes that die with
  /// it. Replacements must keep their types. Merges equal nodes, then sweeps. Returns whether anything was replaced.
  bool rewrite(const Rule& rule);
  /// Moves the node at position `order[k]` to position k. Operands, symbols and checks must still come first.
  void reorder(std::span<const size_t> order);
  /// Deletes the nodes that no result and no effect needs, and counts uses.
  void sweep();

 private:
  Node* find_equal(const Node& node, uint64_t hash) const;
  void place(std::unique_ptr<Node> node, uint64_t hash);
  static void add_uses(Value value, int count);
  static void keep_effect(Node& node);
  /// Takes back the uses of a node and of those that die with it, and returns their origins.
  static Origins release(Node& root);
  void replace(Node& node, const Values& replacements, size_t first_new, ValueMap<Value>& replaced);

  Module* module_;
  std::string name_;
  std::vector<std::unique_ptr<Node>> parameter_nodes_;
  Values parameters_;
  std::vector<std::unique_ptr<Node>> nodes_;
  Values results_;
  Origins origins_;
  std::unordered_multimap<uint64_t, Node*> by_hash_;
};

inline Function& Value::function() const { return node_->function(); }
inline const Type& Value::type() const { return node_->types_[index_]; }
inline Value Value::operand(size_t k) const { return node_->operand(k); }
inline int Value::uses() const { return node_->uses_[index_]; }
template <class Op>
const Op* Value::as() const {
  return node_->as<Op>();
}

/// Appends a copy of `node` with other operands to `target`, keeping its origins.
Values copy_node(Function& target, const Node& node, Values operands);
/// Appends a copy of `source`'s nodes to `target`, and returns what its results became. The origins of the copies
/// lie inside `call`, if there is one.
Values inline_body(Function& target, const Function& source, std::span<const Value> arguments,
                   const Origin* call = nullptr);

}  // namespace onnxc::ir
