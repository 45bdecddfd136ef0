#include "backends/cpu/passes/absorb_formulas.h"

#include <algorithm>

#include "compiler/ir/formula.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/positions.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// The formula that makes `value`, over another `shape` of as many elements. Empty if there is none without a
/// reduction.
Expr formula_over(Value value, const Shape& shape) {
  const auto* compute = without_reshapes(value).as<Compute>();
  if (compute == nullptr || compute->element.reduction_depth() > 0 || product(compute->shape) != product(shape))
    return {};
  if (compute->shape == shape) return compute->element;
  return at_index(compute->element, unflatten_index(flatten_index(indices_over(shape), shape), compute->shape));
}

/// The last axis that is longer than 1.
int64_t vector_axis(const Shape& shape) {
  int64_t axis = std::max<int64_t>(std::ssize(shape) - 1, 0);
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

/// A formula that transposes or looks up single elements does better in a kernel of its own.
bool loads_whole_vectors(const Expr& element, const Shape& shape) {
  if (element.empty()) return false;
  bool whole = true;
  for_each_part(element, [&](const Expr& part) {
    whole = whole && (part.kind() != Expr::Kind::load || is_contiguous(part.argument(0), vector_axis(shape)));
  });
  return whole;
}

const Values& sources_of(Value value) { return without_reshapes(value).node().operands(); }

Value absorb_signal(const Fourier& op, Value value) {
  const Value signal = value.operand(0);
  const Shape lines{signal.dim(0), signal.dim(1) * signal.dim(2)};
  if (!loads_whole_vectors(formula_over(signal, lines), lines)) return {};
  if (!is_sole_use(signal)) {
    remark_missed({value}, "reads its signal from memory, because something else reads " + name_in_model(signal));
    return {};
  }
  const Fft fft{op.length, op.inverse, op.onesided, signal.shape(), formula_over(signal, signal.shape())};
  return value.function().make(fft, sources_of(signal));
}

Value absorb_into_scatter(Scatter op, Value value) {
  const Value data = value.operand(0);
  const Value positions = value.operand(1);
  const Value updates = value.operand(2);
  // The scatter may come to overwrite its data.
  const auto reads_data = [&](Value made) {
    return std::ranges::count(sources_of(made), without_reshapes(data), without_reshapes) > 0;
  };
  if (without_reshapes(positions) == without_reshapes(data) || without_reshapes(updates) == without_reshapes(data))
    return {};
  op.shape = without_reshapes(positions).shape();
  const Expr position = formula_over(positions, op.shape);
  if (position.empty() || reads_data(positions) || product(op.shape) != updates.type().element_count()) return {};
  if (!is_sole_use(positions) && !is_contiguous(position, vector_axis(op.shape))) {
    remark_missed({value}, "reads its positions from memory, because something else reads them too");
    return {};
  }
  Formula formula(value.function(), op.shape, {data});
  op.position = formula.adopt(position, sources_of(positions));
  const Expr update = formula_over(updates, op.shape);
  op.update = is_sole_use(updates) && loads_whole_vectors(update, op.shape) && !reads_data(updates)
                  ? formula.adopt(update, sources_of(updates))
                  : formula.read_flat(updates, flatten_index(formula.index(), op.shape));
  return value.function().make(op, formula.operands());
}

}  // namespace

bool absorb_formulas(Function& function) {
  return rewrite_values(function, [](Value value) {
    if (const auto* op = value.as<Fourier>()) return absorb_signal(*op, value);
    const auto* scatter = value.as<Scatter>();
    return scatter != nullptr && scatter->position.empty() ? absorb_into_scatter(*scatter, value) : Value();
  });
}

}  // namespace onnxc::passes
