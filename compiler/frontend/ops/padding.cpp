#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// The element of an axis of `size` that stands at `position`, which may lie outside it.
Dim extended(std::string_view mode, const Dim& position, const Dim& size) {
  if (mode == "edge") return min(max(position, 0), size - 1);
  if (mode == "wrap") return mod(position, max(size, 1));
  const Dim phase = mod(position, max(2 * size - 2, 1));
  // The bounds change nothing, but show later passes that the position is in range.
  return min(max(min(phase, 2 * size - 2 - phase), 0), size - 1);
}

/// Negative amounts crop, before the rest is extended.
Value extend(Value x, int64_t axis, const Dim& before, const Dim& after, std::string_view mode) {
  if (before == 0 && after == 0) return x;
  ir::Function& function = x.function();
  const Dim kept = x.dim(axis) + min(before, 0) + min(after, 0);
  const Dim size = x.dim(axis) + before + after;
  require_at_most(function, 0, kept, "the pads crop more than there is");
  require_at_most(function, min(size, 1), kept, "an empty axis cannot be extended");
  Formula formula(function, replacing(x.shape(), axis, size));
  const Dim source = max(-before, 0) + extended(mode, formula.index(axis) - max(before, 0), kept);
  return formula.finish(formula.read(x, replacing(formula.index(), axis, source)));
}

Value pad_axes(Op& op) {
  Value x = op.input(0);
  const Index amounts = sizes_in(op.required_list(op.opset() < 2 ? "paddings" : "pads", 1, 11), "pads", any_offset);
  const Value given = op.opset() >= 11 ? op.optional_input(2) : Value();
  const Axes axes(op.function(), op.opset() >= 18 ? op.optional_input(3) : Value(), x.rank());
  if (std::ssize(amounts) != 2 * axes.count()) fail("{} pads are given for {} axes", amounts.size(), axes.count());
  const Index before = axes.spread(axes_of(amounts, 0, axes.count()), Index(x.rank(), 0));
  const Index after = axes.spread(axes_of(amounts, axes.count()), Index(x.rank(), 0));
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    const bool has_fill = given && product(given.shape()) != 0;
    return pad(x, before, after,
               has_fill ? cast(as_scalar(given), x.element()) : scalar_like(x, op.attribute("value", 0.0F)));
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = extend(x, axis, before[axis], after[axis], mode);
  return x;
}

Value center_crop_pad(Op& op) {
  const Value x = op.input(0);
  const Shape shape = Axes(op, x.rank()).spread(sizes_in(op.input(1), "shape"), x.shape());
  Formula formula(op.function(), shape);
  Index source;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim excess = x.dim(axis) - shape[axis];
    source.push_back(formula.index(axis) + floor_div(max(excess, 0), 2) - floor_div(max(-excess, 0), 2));
  }
  return formula.finish(read_or_zero(formula, x, as_exprs(source)));
}

}  // namespace

void add_padding(Table& table) {
  table.add("Pad", since(2), pad_axes).shaped_by({1, 3});
  table.add("CenterCropPad", since(18), center_crop_pad).shaped_by({1});
}

}  // namespace onnxc::frontend::ops
