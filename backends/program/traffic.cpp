#include "backends/program/traffic.h"

#include <algorithm>

#include "compiler/ir/classify.h"
#include "compiler/ir/left_operand.h"

namespace onnxc::backends {
namespace {

/// The constant by which `position` divides loop index `number` before all use of it; else 1.
int64_t divisor_of_index(const ir::Expr& position, int64_t number) {
  if (position.kind() != ir::Expr::Kind::dim) return 1;
  int64_t divisor = 0;
  for (const Term& term : position.dim().terms()) {
    for (const auto& atom : term.factors) {
      if ((atom->index_mask & index_bit(number)) == 0) continue;
      if (atom->kind != Atom::Kind::floor_div || !atom->right.is_constant() || divisor != 0) return 1;
      divisor = atom->right.value();
    }
  }
  return std::max<int64_t>(divisor, 1);
}

/// Adds to each operand's count a bound on the elements that a formula without reductions loads from it.
void count_loads(const ir::Compute& formula, std::vector<Dim>& elements) {
  ir::for_each_part(formula.element, [&](const ir::Expr& part) {
    if (part.kind() != ir::Expr::Kind::load) return;
    Dim count = 1;
    for (int64_t axis = 0; axis < std::ssize(formula.shape); ++axis) {
      if ((part.index_mask() & index_bit(axis)) == 0) continue;
      count = count * ceil_div(formula.shape[axis], divisor_of_index(part.argument(0), axis));
    }
    elements[part.operand()] = elements[part.operand()] + count;
  });
}

}  // namespace

std::vector<Dim> bytes_touched(const ir::Node& node) {
  std::vector<Dim> bytes;
  for (const ir::Value operand : node.operands()) bytes.push_back(operand.type().bytes());
  for (const ir::Value result : node.results()) bytes.push_back(result.type().bytes());
  if (const auto* scatter = node.as<ir::Scatter>(); scatter != nullptr && scatter->in_place) {
    bytes.front() = 0;
    bytes.back() = scatter->position.empty() ? bytes[2] : ir::Type{node.result().element(), scatter->shape}.bytes();
    return bytes;
  }
  std::vector<ir::Compute> formulas;
  if (const auto* compute = node.as<ir::Compute>()) formulas = {*compute};
  if (const auto* attention = node.as<ir::FusedAttention>()) formulas = ir::inputs_of(*attention);
  if (ir::is_contraction(node.operation())) formulas = {ir::left_operand(node)};
  const auto reduces = [](const ir::Compute& formula) { return formula.element.reduction_depth() > 0; };
  if (formulas.empty() || std::ranges::any_of(formulas, reduces)) return bytes;
  std::vector<Dim> elements(node.operands().size());
  for (const ir::Compute& formula : formulas) count_loads(formula, elements);
  for (size_t k = 0; k < elements.size(); ++k) {
    if (elements[k] == 0) continue;
    bytes[k] = min(bytes[k], ceil_div(elements[k] * bit_width(node.operand(k).element()), 8));
  }
  return bytes;
}

}  // namespace onnxc::backends
