#include <algorithm>
#include <cmath>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/interpolation.h"
#include "compiler/frontend/ops/sizes.h"

// Resize is separable, so each axis has its own tables of taps. Coordinates are worked out in f32, as in ONNX Runtime:
// which element is nearest depends on the rounding.

namespace onnxc::frontend::ops {
namespace {

struct AxisChange {
  int64_t axis = 0;
  Dim from;
  Dim to;
  /// f32 scalars. The region is null unless it is used.
  Value scale;
  Value region_start;
  Value region_end;
};

bool is_given(Value list) { return list && product(list.shape()) != 0; }

Value real(ir::Function& function, const Dim& size) { return cast(int_scalar(function, size), ElementType::f32); }

Dim scaled_size(const Dim& size, Value scale) {
  // These scales are exact in binary, so the product needs no floating point and stays symbolic.
  constexpr int64_t denominator = 256;
  if (const std::optional<Scalar> known = uniform_value(scale)) {
    const double numerator = known->as_double() * denominator;
    if (!(numerator > 0)) fail("a scale must be positive, but is {}", known->as_double());
    if (numerator == std::floor(numerator) && numerator < largest_dimension) {
      return floor_div(size * static_cast<int64_t>(numerator), denominator);
    }
  }
  return size_in(to_position(unary(ScalarOp::floor, size_as(scale, size) * scale)), "size");
}

class Resizer {
 public:
  explicit Resizer(const Op& op)
      : op_(op),
        old_(op.opset() < 11),
        mode_(op.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        rounding_(op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        mapping_(old_ ? "asymmetric"
                      : op.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})) {}

  /// One of `scales` and `sizes` is given.
  [[nodiscard]] Value resize(Value input, Value region, Value scales, Value sizes) const {
    if (is_given(scales) == is_given(sizes)) fail("exactly one of scales and sizes must be given");
    const Ints axes = Axes(op_, input.rank()).fixed().value();
    std::vector<AxisChange> changes = is_given(sizes) ? by_sizes(input, axes, sizes) : by_scales(input, axes, scales);
    if (crops()) add_region(changes, region);
    const bool rounds = mode_ != "nearest" && !is_float(input.element());
    Value x = resample(input, changes);
    if (rounds && is_float(x.element())) {
      x = clamp(unary(ScalarOp::round, x), Scalar::lowest(input.element()).as_double(),
                Scalar::highest(input.element()).as_double());
    }
    return cast(x, input.element());
  }

 private:
  [[nodiscard]] bool crops() const { return mapping_ == "tf_crop_and_resize"; }

  static std::vector<AxisChange> by_scales(Value x, const Ints& axes, Value scales) {
    const Value list =
        with_shape(cast(scales, ElementType::f32), {std::ssize(axes)}, "there must be a scale for each axis");
    std::vector<AxisChange> changes;
    for (const int64_t axis : axes) {
      const Value scale = pick(list, 0, std::ssize(changes));
      changes.push_back({axis, x.dim(axis), scaled_size(x.dim(axis), scale), scale});
    }
    return changes;
  }

  [[nodiscard]] std::vector<AxisChange> by_sizes(Value x, const Ints& axes, Value sizes) const {
    const Shape wanted = sizes_in(with_shape(sizes, {std::ssize(axes)}, "there must be a size for each axis"), "sizes");
    std::vector<AxisChange> changes;
    for (const int64_t axis : axes) {
      const Dim& size = wanted[changes.size()];
      const bool same = size == x.dim(axis);
      changes.push_back({axis, x.dim(axis), size,
                         same ? real(x.function(), 1) : real(x.function(), size) / real(x.function(), x.dim(axis))});
    }
    const std::string_view policy = op_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch") return changes;
    Value scale = changes.front().scale;
    for (const AxisChange& change : changes)
      scale = map(policy == "not_larger" ? ScalarOp::min : ScalarOp::max, {scale, change.scale});
    for (AxisChange& change : changes) {
      change.scale = scale;
      change.to = size_in(to_position(unary(ScalarOp::floor, size_as(scale, change.from) * scale + 0.5)), "size");
    }
    return changes;
  }

  static void add_region(std::vector<AxisChange>& changes, Value region) {
    if (!is_given(region)) fail("tf_crop_and_resize needs the input roi");
    const int64_t count = std::ssize(changes);
    const Value bounds =
        with_shape(cast(region, ElementType::f32), {2 * count}, "roi must have a start and an end for each axis");
    for (int64_t k = 0; k < count; ++k) {
      changes[k].region_start = pick(bounds, 0, k);
      changes[k].region_end = pick(bounds, 0, count + k);
    }
  }

  /// Where in the input each element of the output lies.
  [[nodiscard]] Value coordinates(const AxisChange& change) const {
    const Value scale = change.scale;
    const Value x = cast(iota(op_.function(), change.to), ElementType::f32);
    const Value last = size_as(x, change.from - 1);
    const Value steps = size_as(x, max(change.to - 1, 1));
    const Value several = is_above(size_as(x, change.to), 1);
    if (mapping_ == "asymmetric") return x / scale;
    if (mapping_ == "align_corners") return x * last / steps;
    if (mapping_ == "tf_half_pixel_for_nn") return (x + 0.5) / scale;
    if (crops()) {
      const Value spread = change.region_start * last + x * (change.region_end - change.region_start) * last / steps;
      return select(several, spread, (change.region_start + change.region_end) * 0.5 * last);
    }
    const Value centered = (x + 0.5) / scale - 0.5;
    if (mapping_ == "half_pixel") return centered;
    if (mapping_ == "pytorch_half_pixel") return select(several, centered, 0);
    const Value from = size_as(x, change.from);
    return centered + from * 0.5 * (1 - size_as(x, change.to) / (from * scale));
  }

  [[nodiscard]] Value nearest(Value x, Value scale) const {
    const Value down = unary(ScalarOp::floor, x);
    const Value up = unary(ScalarOp::ceil, x);
    if (old_) return select(is_below(scale, 1), up, down);
    if (rounding_ == "floor") return down;
    if (rounding_ == "ceil") return up;
    return rounding_ == "round_prefer_floor" ? select(is_above(x - down, 0.5), up, down)
                                             : select(is_below(x - down, 0.5), down, up);
  }

  /// How often each element is repeated, if that is all that happens.
  [[nodiscard]] std::optional<int64_t> repeats(const AxisChange& change) const {
    const std::optional<Scalar> scale = uniform_value(change.scale);
    if (!scale || crops() || static_cast<double>(scale->as_int()) != scale->as_double() || scale->as_int() < 1)
      return std::nullopt;
    if (change.to != change.from * scale->as_int()) return std::nullopt;
    const bool plain = mapping_ == "asymmetric" ? old_ || rounding_ == "floor"
                                                : mapping_.ends_with("half_pixel") && rounding_.starts_with("round");
    return scale->as_int() == 1 || (mode_ == "nearest" && plain) ? std::optional(scale->as_int()) : std::nullopt;
  }

  /// All positions are inside the axis.
  [[nodiscard]] Taps taps_for(const AxisChange& change, ElementType type) const {
    require_at_most(op_.function(), min(change.to, 1), change.from, "an empty axis cannot be resized");
    const Value places = coordinates(change);
    if (mode_ == "nearest") {
      const Value positions = unsqueeze(clamp_to_axis(to_position(nearest(places, change.scale)), change.from), 0);
      return {positions, filled(op_.function(), Scalar::from_int(type, 1), positions.shape())};
    }
    const bool antialias = op_.flag("antialias");
    const Filter filter = {mode_ == "cubic" ? 2 : 1, op_.attribute("cubic_coeff_a", -0.75F)};
    const Taps taps = taps_at(places, filter, antialias ? minimum(change.scale, 1) : Value());
    const Value positions = clamp_to_axis(taps.positions, change.from);
    Value weights = cast(taps.weights, type);
    if (op_.flag("exclude_outside")) weights = select(is_same(positions, taps.positions), weights, 0);
    if (op_.flag("exclude_outside") || antialias) weights = weights / reduce(ReduceKind::sum, weights, {0});
    return {positions, weights};
  }

  [[nodiscard]] Value through_tables(Value x, const std::vector<AxisChange>& changes) const {
    const ElementType type = x.element() == ElementType::f64 ? ElementType::f64 : ElementType::f32;
    // A weight of 1 copies only what the weights' type can hold.
    const bool looks_up = mode_ == "nearest" && x.element() != type;
    ir::Resample filter;
    Values operands{x.element() == ElementType::boolean && !looks_up ? cast(x, type) : x};
    for (const AxisChange& change : changes) {
      const Taps taps = taps_for(change, type);
      if (looks_up) {
        operands[0] = gather(operands[0], flattened(taps.positions), change.axis);
        continue;
      }
      filter.axes.push_back(change.axis);
      operands.insert(operands.end(), {table_positions(taps.positions, change.from), taps.weights});
    }
    return looks_up ? operands[0] : op_.function().make(filter, operands);
  }

  [[nodiscard]] Value resample(Value x, std::vector<AxisChange> changes) const {
    std::erase_if(changes, [&](const AxisChange& change) { return repeats(change) == 1; });
    std::ranges::sort(changes, {}, &AxisChange::axis);
    if (std::ranges::all_of(changes, [&](const AxisChange& change) { return repeats(change).has_value(); })) {
      for (auto change = changes.rbegin(); change != changes.rend(); ++change)
        x = repeat_elements(x, change->axis, repeats(*change).value_or(1), change->to);
      return x;
    }
    x = through_tables(x, changes);
    if (!crops()) return x;
    for (const AxisChange& change : changes) {
      const Value places = coordinates(change);
      const Value inside = is_same(places, clamp_to_axis(places, change.from));
      x = select(along_axis(inside, x, change.axis), x, op_.attribute("extrapolation_value", 0.0F));
    }
    return x;
  }

  const Op& op_;
  bool old_;
  std::string_view mode_;
  std::string_view rounding_;
  std::string_view mapping_;
};

Value resize_by_scales(Op& op) { return Resizer(op).resize(op.input(0), {}, op.input(1), {}); }

}  // namespace

void add_resize(Table& table) {
  table.add("Upsample", since(7), [](Op& op) {
    return Resizer(op).resize(op.input(0), {}, float_list(op.function(), op.required<std::vector<float>>("scales")),
                              {});
  });
  table.add("Upsample", since(9), resize_by_scales).shaped_by({1});
  table.add("Resize", since(10), resize_by_scales).shaped_by({1});
  table
      .add("Resize", since(11),
           [](Op& op) {
             return Resizer(op).resize(op.input(0), op.optional_input(1), op.optional_input(2), op.optional_input(3));
           })
      .shaped_by({2, 3});
}

}  // namespace onnxc::frontend::ops
