#pragma once

#include <string_view>
#include <unordered_map>

#include "compiler/frontend/ops/op.h"

namespace onnxc::frontend {

namespace ops {
class Captures;
}

/// What all graphs of the main graph, or of one use of a function, have in common.
struct Frame {
  const std::vector<Opset>* opsets = nullptr;
  ops::BoundAttributes attributes;
  /// Makes the key of the random numbers, which ops/random.h explains, in the function of the outermost scope.
  std::function<ir::Value()> random_key;
  /// The call, if the function is translated in its place.
  std::optional<ir::Origin> call;
  /// If not empty, the name that reports give every node: a small function has the names of only one of its uses.
  std::string reported_name;
  /// An index that ScatterND takes to mean that there is nothing to write.
  std::optional<int64_t> dropped_index;
  /// Whether the function is a repeated block, whose edges the model's author did not choose.
  bool is_outlined = false;
};

/// What a fork tests: the number 0 or 1 if it follows from sizes, and its name if it has one.
struct Condition {
  std::optional<Dim> value;
  std::string_view name;
};

/// The values that the names of one graph stand for.
class Scope {
 public:
  Scope(ir::Function& function, const Frame& frame) : function_(&function), frame_(&frame) {}
  /// For a subgraph. `captures` is null if its nodes go to the function of the parent.
  Scope(Scope& parent, ir::Function& function, ops::Captures* captures)
      : function_(&function), frame_(parent.frame_), parent_(&parent), captures_(captures) {}

  [[nodiscard]] ir::Function& function() const { return *function_; }
  [[nodiscard]] const Frame& frame() const { return *frame_; }

  /// `name` must outlive the scope. An empty one is ignored.
  void define(std::string_view name, ops::Item item);
  /// Absent for an empty name.
  ops::Item lookup(std::string_view name);
  /// A value of this scope's function or of one around it, as this scope sees it.
  ir::Value capture(ir::Value value);
  /// The names defined here rather than in a parent, in order.
  [[nodiscard]] const std::vector<std::string_view>& definitions() const { return definitions_; }

  /// Notes what the condition is in all runs that get here, for this scope and those inside it.
  void assume(Condition condition, bool truth) { assumptions_.emplace_back(std::move(condition), truth); }
  [[nodiscard]] std::optional<bool> truth_of(const Condition& condition) const;

  /// For the body of a loop: an i64 scalar of this scope's function.
  void set_trip(ir::Value trip) { trip_ = trip; }
  [[nodiscard]] ir::Value random_key() const;

  ops::Items inputs_of(const Node& node);
  /// Defines the node's outputs. Throws UserError if one has no result, or is beyond the limits on rank and size.
  void define_outputs(const Node& node, const ops::Items& results);
  /// The node's attributes, with references replaced by what the frame binds them to.
  [[nodiscard]] ops::BoundAttributes attributes_of(const Node& node) const;

 private:
  ir::Function* function_;
  const Frame* frame_;
  Scope* parent_ = nullptr;
  ops::Captures* captures_ = nullptr;
  ir::Value trip_;
  std::unordered_map<std::string_view, ops::Item> items_;
  std::vector<std::string_view> definitions_;
  std::vector<std::pair<Condition, bool>> assumptions_;
};

/// The largest tensor whose size is known at compile time. The largest weights of real models take a few gigabytes.
inline constexpr int64_t largest_tensor_bytes = int64_t{1} << 40;

/// Throws UserError if a type is beyond the limits on rank and size.
void check_limits(const ir::Type& type);

}  // namespace onnxc::frontend
