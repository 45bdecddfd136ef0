#include "passes/raise/padding.h"

#include "compiler/ir/formula.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// How much comes before each axis of the operand, if `padded` is that operand with zeros around it.
std::optional<Shape> zeros_before(Value padded) {
  const auto* compute = padded.as<Compute>();
  if (compute == nullptr || padded.node().operands().size() != 1 || padded.operand(0).rank() != padded.rank())
    return std::nullopt;
  const Value x = padded.operand(0);
  const std::vector<Dim> index = indices_over(padded.shape());
  Shape before(index.size(), 0);
  for_each_part(compute->element, [&](const Expr& part) {
    if (part.kind() != Expr::Kind::apply || part.op() != ScalarOp::less_equal || part.argument(0) != Expr(Dim(0)) ||
        part.argument(1).kind() != Expr::Kind::dim) {
      return;
    }
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const Dim amount = index[axis] - part.argument(1).dim();
      if (amount.index_mask() == 0) before[axis] = amount;
    }
  });
  std::vector<Dim> source;
  Expr inside = Expr::constant(ElementType::boolean, 1);
  for (size_t axis = 0; axis < index.size(); ++axis) {
    source.push_back(index[axis] - before[axis]);
    inside = inside && in_bounds(source.back(), x.shape()[axis]);
  }
  const Expr read = Formula(x.function(), padded.shape()).read(x, source);
  return compute->element == select(inside, read, Expr::constant(x.element(), 0)) ? std::optional(before)
                                                                                  : std::nullopt;
}

Value raised(Value value) {
  const auto* op = value.as<Conv>();
  const std::optional<Shape> before = op != nullptr ? zeros_before(value.operand(0)) : std::nullopt;
  if (!before) return {};
  const Value x = value.operand(0).operand(0);
  Conv conv = *op;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& ahead = (*before)[axis];
    const Dim behind = value.operand(0).dim(axis) - x.dim(axis) - ahead;
    if (ahead == 0 && behind == 0) continue;
    if (axis < 2 || !provably_at_most(0, ahead) || !provably_at_most(0, behind)) {
      remark_missed({value, value.operand(0)}, "its padded input is stored, because " +
                                                   name_in_model(value.operand(0)) +
                                                   (axis < 2 ? " pads the batch or the channels" : " may crop"));
      return {};
    }
    conv.pads_before[axis - 2] = conv.pads_before[axis - 2] + ahead;
    conv.pads_after[axis - 2] = conv.pads_after[axis - 2] + behind;
  }
  const Value result = value.function().make(std::move(conv), {x, value.operand(1)});
  if (result.type() != value.type()) return {};
  remark_applied({value, value.operand(0)}, "pads its own input, so the zeros are never stored");
  return result;
}

}  // namespace

bool raise_padding(Function& function) { return rewrite_values(function, raised); }

}  // namespace onnxc::passes
