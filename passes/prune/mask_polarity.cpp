#include "passes/prune/mask_polarity.h"

#include <algorithm>

#include "compiler/interpreter/scalar_math.h"
#include "compiler/ir/classify.h"
#include "passes/pipeline/matcher.h"

// The mask is filled with one number, which is followed through the graph to see whether it becomes a bias that hides.

namespace onnxc::passes {
namespace {

using namespace ir;
using Fill = std::optional<Scalar>;
using Fills = std::vector<Fill>;

/// The mildest mask in use.
constexpr double hiding_bias = -10000;

bool hides(const Fill& fill) { return fill && is_float(fill->type()) && fill->as_double() <= hiding_bias; }

Fill mapped(const Node& node, Fills operands) {
  const Map& map = *node.as<Map>();
  for (size_t k = 0; k < operands.size(); ++k) {
    if (!operands[k]) operands[k] = uniform_element(node.operand(k));
  }
  if (map.op == ScalarOp::select)
    return operands[0] ? operands[operands[0].value().as_int() != 0 ? 1 : 2] : std::nullopt;
  std::vector<Scalar> known;
  for (const Fill& operand : operands) {
    if (operand) known.push_back(*operand);
  }
  if (known.size() == operands.size()) return interpreter::apply_op(map.op, known, map.target);
  // Beside a causal mask.
  const bool decides = node.result().element() == ElementType::boolean &&
                       map.op == (known.front().as_int() != 0 ? ScalarOp::bit_or : ScalarOp::bit_and);
  return decides ? Fill(known.front()) : std::nullopt;
}

/// The operand whose elements a node only moves, if there is one.
std::optional<size_t> moved_operand(const Node& node) {
  if (is_view(node.operation()) || node.as<Gather>() != nullptr) return 0;
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->element.kind() != Expr::Kind::load) return std::nullopt;
  return compute->element.operand();
}

/// `fills` has the parameters that follow from the mask.
bool makes_hiding_bias(const Function& function, ValueMap<Fill> fills) {
  for (const auto& node : function.nodes()) {
    Fills operands;
    for (const Value operand : node->operands()) operands.push_back(fills[operand]);
    if (std::ranges::none_of(operands, &Fill::has_value)) continue;
    if (const auto* call = node->as<Call>()) {
      ValueMap<Fill> arguments;
      for (size_t k = 0; k < operands.size(); ++k) arguments[call->callee->parameters()[k]] = operands[k];
      if (makes_hiding_bias(*call->callee, std::move(arguments))) return true;
    } else if (const std::optional<size_t> source = moved_operand(*node)) {
      fills[node->result()] = operands[*source];
    } else if (node->as<Map>() != nullptr) {
      const Fill result = fills[node->result()] = mapped(*node, operands);
      if (is_map(node->result(), ScalarOp::select) && hides(result)) return true;
    }
    const bool adds =
        node->as<Attention>() != nullptr || (node->as<Map>() != nullptr && is_map(node->result(), ScalarOp::add));
    if (adds && std::ranges::any_of(operands, hides)) return true;
  }
  return false;
}

}  // namespace

bool hides_where_set(Value mask) {
  const auto hides_with = [&](double number) {
    return makes_hiding_bias(mask.function(), {{mask, Scalar::from_double(mask.element(), number)}});
  };
  return !hides_with(0) && (hides_with(1) || (is_float(mask.element()) && hides_with(2 * hiding_bias)));
}

}  // namespace onnxc::passes
