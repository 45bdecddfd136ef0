#include "passes/simplify/simplify.h"

#include <algorithm>

#include "compiler/interpreter/fold.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"
#include "passes/simplify/arithmetic.h"
#include "passes/simplify/views.h"

namespace onnxc::passes {
namespace {

using ir::Value;

bool is_empty(Value value) { return std::ranges::count(value.shape(), 0) > 0; }

Value simplify_reduce(const ir::Reduce& reduce, Value value) {
  const Value x = value.operand(0);
  if (x.type() == value.type()) return x;
  if (!is_empty(x)) return {};
  return stretched(scalar(value.function(), identity_of(reduce.kind, x.element())), value.shape());
}

/// Before opset 13, Softmax flattens its operand to a matrix, which mostly leaves the rows as they were.
Value simplify_softmax(const ir::Softmax& softmax, Value value) {
  if (value.operand(0).as<ir::Reshape>() == nullptr || softmax.axis != value.rank() - 1) return {};
  const Value x = value.operand(0).operand(0);
  if (x.rank() <= value.rank() || x.dim(-1) != value.dim(-1)) return {};
  return reshaped(value.function().make(ir::Softmax{x.rank() - 1}, {x}), value.shape());
}

Value simplify_value(Value value) {
  ir::Function& function = value.function();
  const ir::Node& node = value.node();
  if (is_empty(value)) {
    const bool is_canonical = node.as<ir::Broadcast>() != nullptr && value.operand(0).rank() == 0 &&
                              value.operand(0).as<ir::Constant>() != nullptr && !static_sizes(value.shape());
    return is_canonical ? Value() : zeros(function, value.type());
  }
  if (const auto folded = interpreter::fold(function, node.operation(), node.operands(), value.type())) return *folded;
  if (node.as<ir::Map>() != nullptr) return simplify_map(value);
  if (const auto* reduce = node.as<ir::Reduce>()) return simplify_reduce(*reduce, value);
  if (const auto* softmax = node.as<ir::Softmax>()) return simplify_softmax(*softmax, value);
  if (ir::is_any_of<ir::MatMul, ir::Conv>(node.operation()) && is_empty(value.operand(1))) {
    return zeros(function, value.type());
  }
  return simplify_view(value);
}

std::optional<ir::Values> take_known_branch(const ir::If& branch, const ir::Node& node) {
  const std::optional<double> truth = uniform_number(node.operand(0));
  if (!truth || !branch.binds.empty()) return std::nullopt;
  const ir::Function& taken = *truth != 0 ? *branch.then_branch : *branch.else_branch;
  // Other nodes may run the same branch, and a symbol is bound in one place.
  if (!symbols_bound_within(taken).empty()) return std::nullopt;
  return inline_body(node.function(), taken, std::span(node.operands()).subspan(1));
}

std::optional<ir::Values> simplify_node(const ir::Node& node) {
  if (const auto* branch = node.as<ir::If>()) return take_known_branch(*branch, node);
  if (is_control(node.operation())) return std::nullopt;
  const Value simpler = simplify_value(node.result());
  return simpler ? std::optional(ir::Values{simpler}) : std::nullopt;
}

}  // namespace

bool simplify(ir::Function& function) {
  bool changed = false;
  while (function.rewrite(simplify_node)) changed = true;
  return changed;
}

}  // namespace onnxc::passes
