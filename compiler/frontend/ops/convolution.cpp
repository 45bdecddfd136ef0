#include <algorithm>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/frontend/ops/window.h"

namespace onnxc::frontend::ops {
namespace {

/// More phases than this fill a vector as the outputs of a group.
constexpr int64_t most_separate_phases = 9;

/// The spatial sizes of a transposed convolution. Sets the padding where attributes other than `pads` imply it.
Shape transposed_sizes(const Op& op, const Shape& input, Window& window) {
  const int64_t rank = window.rank();
  const Ints extra = op.attribute("output_padding", Ints(rank, 0));
  const Shape wanted = to_shape(op.attribute("output_shape", Ints()));
  if (std::ssize(extra) != rank || (!wanted.empty() && std::ssize(wanted) < rank)) {
    fail("output_padding and output_shape must have a value for each spatial axis");
  }
  const std::string_view mode = auto_pad(op);
  Shape sizes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Dim full = (input[axis] - 1) * window.strides[axis] + window.span(axis) + extra[axis];
    if (wanted.empty() && !mode.starts_with("SAME")) {
      sizes.push_back(full - window.before[axis] - window.after[axis]);
    } else {
      sizes.push_back(wanted.empty() ? input[axis] * window.strides[axis] : wanted[wanted.size() - rank + axis]);
      const Dim total = max(full - sizes.back(), 0);
      window.before[axis] = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    }
    require_at_most(op.function(), 0, sizes.back(), "the padding is larger than the output");
  }
  return sizes;
}

/// Puts [phases, taps] in the place of a kernel axis. These are operations that the compiler runs quickly on weights.
Value axis_by_phase(Value weights, int64_t axis, int64_t stride, int64_t dilation, int64_t taps) {
  const int64_t length = weights.dim(axis).value();
  Ints sources;
  for (int64_t k = 0; k < stride * taps; ++k) {
    const int64_t offset = k / taps + (taps - 1 - k % taps) * stride;
    sources.push_back(offset % dilation == 0 ? std::min(offset / dilation, length) : length);
  }
  Shape shape = weights.shape();
  if (const int64_t holes = stride * taps - length; holes > 0) {
    // As many zeros as the result has: weight work that grows a tensor much would be left for run time.
    Ints sizes;
    for (const Dim& size : replacing(shape, axis, holes)) sizes.push_back(size.value());
    weights = concat({weights, constant(weights.function(), Tensor::zeros(weights.element(), sizes))}, axis);
  }
  shape[axis] = taps;
  shape.insert(shape.begin() + axis, stride);
  return reshape(gather(weights, int_list(weights.function(), sources), axis), shape);
}

/// The weights of a plain convolution that gives each phase of the stride as channels of its own:
/// [groups * phases * outputs, inputs, taps...], where outputs and inputs are those of one group.
Value weights_by_phase(Value weights, const Window& window, int64_t groups, const Shape& taps) {
  const Shape phases = to_shape(window.strides);
  const Dim inputs = exact_div(weights.function(), weights.dim(0), groups, "the channels must divide into the groups");
  const Shape channels = joined(joined({groups}, phases), {weights.dim(1)});
  const int64_t rank = window.rank();
  if (static_sizes(weights.shape()) && 2 * rank + 3 <= largest_rank) {
    Value split = reshape(weights, joined({groups, inputs}, axes_of(weights.shape(), 1)));
    Ints order{0};
    for (int64_t axis = 0; axis < rank; ++axis) {
      split = axis_by_phase(split, 3 + 2 * axis, window.strides[axis], window.dilations[axis], taps[axis].value());
      order.push_back(3 + 2 * axis);
    }
    order.insert(order.end(), {2, 1});
    for (int64_t axis = 0; axis < rank; ++axis) order.push_back(4 + 2 * axis);
    return regroup(transpose(split, order), joined({product(channels), inputs}, taps));
  }
  Formula formula(weights.function(), joined(joined(channels, {inputs}), taps));
  Index source = {formula.index(0) * inputs + formula.index(rank + 2), formula.index(rank + 1)};
  Expr exists = truth(true);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Dim offset = formula.index(axis + 1) + (taps[axis] - 1 - formula.index(rank + 3 + axis)) * phases[axis];
    exists = exists && less(offset, window.span(axis)) && equal(mod(offset, window.dilations[axis]), Dim(0));
    source.push_back(floor_div(offset, window.dilations[axis]));
  }
  const Value arranged =
      formula.finish(select(exists, formula.read(weights, source), Expr::constant(weights.element(), 0)));
  return regroup(arranged, joined({product(channels), inputs}, taps));
}

/// A depthwise convolution for each phase of the result, and an interleaving of those. One convolution would have
/// several outputs for each input, which no kernel takes in whole vectors.
Value depthwise_transposed(Conv conv, Value x, Value by_phase, const Window& window, const Shape& sizes) {
  const Shape phases = to_shape(window.strides);
  Shape counts;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    counts.push_back(ceil_div(sizes[axis], phases[axis]));
    conv.pads_after[axis] = max(counts[axis] + ceil_div(window.before[axis], phases[axis]) - x.dim(2 + axis), 0);
  }
  const Value weights = reshape(by_phase, joined({conv.groups, product(phases)}, axes_of(by_phase.shape(), 2)));
  Values parts;
  for (int64_t phase = 0; phase < element_count(window.strides); ++phase) {
    Index padded = unflatten_index(phase, phases);
    Index starts;
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      starts.push_back(floor_div(padded[axis] + window.before[axis], phases[axis]));
      padded[axis] = mod(padded[axis] + window.before[axis], phases[axis]);
    }
    Value part = x.function().make(conv, {x, slice(weights, 1, flatten_index(padded, phases), 1)});
    for (int64_t axis = 0; axis < window.rank(); ++axis) part = slice(part, 2 + axis, starts[axis], counts[axis]);
    parts.push_back(part);
  }
  Formula formula(x.function(), joined({x.dim(0), conv.groups}, sizes));
  Index phase;
  Index place;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    phase.push_back(mod(formula.index(2 + axis), phases[axis]));
    place.push_back(floor_div(formula.index(2 + axis), phases[axis]));
  }
  const Dim channel = flatten_index(phase, phases) * conv.groups + formula.index(1);
  return formula.finish(formula.read(concat(parts, 1), joined({formula.index(0), channel}, place)));
}

/// The phases of each group's channels become places along the spatial axes.
Value interleaved(Value phased, int64_t groups, const Dim& outputs, const Window& window, const Shape& sizes) {
  Formula formula(phased.function(), joined({phased.dim(0), outputs * groups}, sizes));
  Dim channel = floor_div(formula.index(1), outputs);
  Index place;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const Dim position = formula.index(axis + 2) + window.before[axis];
    channel = channel * window.strides[axis] + mod(position, window.strides[axis]);
    place.push_back(floor_div(position, window.strides[axis]));
  }
  const Expr value =
      formula.read(phased, joined({formula.index(0), channel * outputs + mod(formula.index(1), outputs)}, place));
  return formula.finish(select(all_in_bounds(as_exprs(place), axes_of(phased.shape(), 2)), value, like(value, 0)));
}

/// A plain convolution and an interleaving of its channels, which multiplies no inserted zeros.
Value conv_transpose(Op& op) {
  require_rank_at_least(op.input(0), 3);
  const Value weights = with_kernel_shape(op, op.input(1, op.input(0).rank()));
  const Value x = with_shape(op.input(0), replacing(op.input(0).shape(), 1, weights.dim(0)),
                             "the input's channels must match the weights");
  const int64_t groups = op.attribute("group", 1);
  Window window(op, axes_of(weights.shape(), 2));
  const Shape sizes = transposed_sizes(op, axes_of(x.shape(), 2), window);
  Shape taps;
  Shape padding;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    taps.push_back(ceil_div(window.span(axis), window.strides[axis]));
    padding.push_back(taps.back() - 1);
  }
  const Ints ones(window.rank(), 1);
  const Conv conv{ones, ones, padding, padding, groups};
  const Value by_phase = weights_by_phase(weights, window, groups, taps);
  const Dim& outputs = weights.dim(1);
  const bool is_depthwise = groups > 1 && weights.dim(0) == groups && outputs == 1 &&
                            element_count(window.strides) <= most_separate_phases &&
                            std::ranges::all_of(window.before, [](const Dim& pad) { return pad.range().min >= 0; });
  const Value y = is_depthwise ? depthwise_transposed(conv, x, by_phase, window, sizes)
                               : interleaved(op.function().make(conv, {x, by_phase}), groups, outputs, window, sizes);
  return plus_optional(y, along_axis(op.optional_input(2), y, 1));
}

Value col2im(Op& op) {
  const Value x = op.input(0, 3);
  const Shape image = sizes_in(op.input(1), "image_shape");
  const Window window(op, sizes_in(op.input(2), "block_shape", {1, largest_dimension}), image);
  const Dim block = product(window.kernel);
  const Dim channels =
      named(op.function(), exact_div(op.function(), x.dim(1), block, "the columns must hold whole blocks"));
  require_equal(op.function(), product(window.places), x.dim(2), "there must be a column for each block");
  Formula formula(op.function(), joined({x.dim(0), channels}, image));
  return formula.finish(reduce_over(ReduceKind::sum, window.kernel, [&](const Index& tap) {
    Index place;
    Expr aligned = truth(true);
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      const Dim start = formula.index(axis + 2) + window.before[axis] - tap[axis] * window.dilations[axis];
      aligned = aligned && equal(mod(start, window.strides[axis]), Dim(0));
      place.push_back(floor_div(start, window.strides[axis]));
    }
    const Dim row = formula.index(1) * block + flatten_index(tap, window.kernel);
    const Expr value = formula.read(x, {formula.index(0), row, flatten_index(place, window.places)});
    return select(aligned && all_in_bounds(as_exprs(place), window.places), value, like(value, 0));
  }));
}

}  // namespace

void add_convolutions(Table& table) {
  table.add("Conv", since(1), [](Op& op) {
    const Value y = convolve(op, op.input(0), op.input(1));
    return plus_optional(y, along_axis(op.optional_input(2), y, 1));
  });
  table.add("ConvTranspose", since(1), conv_transpose);
  table.add("Col2Im", since(18), col2im).shaped_by({1, 2});
}

}  // namespace onnxc::frontend::ops
