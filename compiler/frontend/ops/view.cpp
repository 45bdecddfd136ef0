#include <algorithm>
#include <numeric>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {
namespace {

/// Whether a size may be the 0 that copies or the -1 that infers. One that was computed from other sizes is taken as it
/// is, which keeps it symbolic. Should it stand for a copy after all, the reshape fails unless the tensor is empty.
bool may_be_special(const Dim& size) {
  if (size.is_constant()) return size.value() <= 0;
  return std::ranges::any_of(symbols_in(size), [](const Dim& symbol) { return symbol.range().min < 0; });
}

Value reshape_to(Op& op) {
  ir::Function& function = op.function();
  const Value x = op.input(0);
  Shape shape = sizes_in(op.input(1), "shape", {-1, largest_dimension});
  std::vector<std::pair<size_t, Dim>> candidates;
  Dim others = 1;
  Dim inferred = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    if (!may_be_special(size)) {
      require_at_most(function, 0, size, "a computed size must not be negative");
      others = others * size;
      continue;
    }
    const Dim infers = is_less(size, 0);
    const Dim copies = op.flag("allowzero") ? 0 : is_equal(size, 0);
    if (axis >= x.shape().size()) require_equal(function, copies, 0, "a size of 0 copies an axis that the input lacks");
    const Dim own = choose(copies, axis < x.shape().size() ? x.shape()[axis] : 0, max(size, -size));
    size = size.is_constant() ? own : named(function, own);
    others = others * size;
    inferred = inferred + infers;
    candidates.emplace_back(axis, infers);
  }
  require_at_most(function, inferred, 1, "only one size may be -1");
  for (const auto& [axis, infers] : candidates) {
    const Dim size = choose(infers, floor_div(product(x.shape()), others), shape[axis]);
    shape[axis] = infers.is_constant() ? size : named(function, size);
  }
  return reshape(x, shape);
}

Value flatten(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = op.attribute("axis", 1) == x.rank() ? x.rank() : op.axis(x.rank(), 1);
  return regroup(x, {product(axes_of(x.shape(), 0, axis)), product(axes_of(x.shape(), axis))});
}

Value squeeze_axes(Op& op) {
  const Value x = op.input(0);
  if (const Value list = op.list("axes", 1, 13); list && product(list.shape()) != 0) {
    const Axes axes(op.function(), list, x.rank());
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      require_equal(op.function(), choose(axes.has(axis), x.dim(axis), 1), 1, "a squeezed axis must have size 1");
    }
    return regroup(x, axes.removed_from(x.shape()));
  }
  Shape kept = x.shape();
  std::erase(kept, Dim(1));
  for (const Dim& size : kept) {
    require_equal(op.function(), is_equal(size, 1), 0,
                  "Squeeze without axes would drop a dynamic axis of size 1; pin that dimension");
  }
  return regroup(x, kept);
}

Value unsqueeze_axes(Op& op) {
  const Value x = op.input(0);
  const Value list = op.required_list("axes", 1, 13);
  const int64_t added = fixed_size(product(list.shape()), "the number of axes");
  if (added > largest_rank) fail("{} new axes exceed the limit of {} on rank", added, largest_rank);
  return regroup(x, Axes(op.function(), list, x.rank() + added).inserted_into(x.shape()));
}

Value transpose_axes(Op& op) {
  const Value x = op.input(0);
  Ints backwards = identity_permutation(x.rank());
  std::ranges::reverse(backwards);
  const Ints order = op.attribute("perm", backwards);
  if (!std::ranges::is_permutation(order, backwards)) {
    fail("perm {} is not a permutation of the axes of {}", to_string(to_shape(order)), x.type().to_string());
  }
  return transpose(x, order);
}

/// Counts a negative position from the end, then clamps.
Dim slice_bound(const Dim& position, const Dim& size, const Dim& low, const Dim& high) {
  if (position == -largest_dimension) return min(low, high);
  // No axis has a negative size, though its expression may not show that.
  if (position == largest_dimension || position == size) return high;
  if (position == 0 && high == size) return 0;
  return min(max(choose(is_less(position, 0), position + size, position), low), high);
}

bool follows_from_input_shapes(const ir::Module& module, const Dim& size) {
  return std::ranges::all_of(symbols_in(size), [&](const Dim& symbol) {
    return std::ranges::any_of(module.entry->parameters(),
                               [&](Value input) { return std::ranges::count(input.shape(), symbol) > 0; });
  });
}

/// The first or last `count` elements, or as many as there are.
Value slice_end(Value x, int64_t axis, int64_t count, bool last) {
  const Dim& size = x.dim(axis);
  Dim kept = min(size, count);
  // Models go on to broadcast or squeeze such a slice, and a size of min(n, 1) would spread to every later shape.
  if (count == 1 && !size.is_constant() && follows_from_input_shapes(x.function().module(), size)) {
    require_at_most(x.function(), 1, size, "the first or last element of an empty axis cannot be sliced");
    kept = 1;
  }
  return slice(x, axis, last ? size - kept : 0, kept);
}

/// A size is multiplied into every address of every later tensor, so a long sum had better be one atom.
Dim shortened(const Dim& size) {
  int64_t length = 0;
  for (const Term& term : size.terms()) {
    for (const auto& atom : term.factors) length += atom->length;
  }
  // The crop of a padded axis by constants is shorter, and may still cancel.
  constexpr int64_t longest = 16;
  return size.terms().size() > 1 && length > longest ? abbreviated(size) : size;
}

/// Whether an earlier node of the function fails the run if `size` is 0.
bool is_checked_to_be_positive(const ir::Function& function, const Dim& size) {
  return std::ranges::any_of(function.nodes(), [&](const auto& node) {
    const auto* check = node->template as<Check>();
    return check != nullptr && check->at_most && check->left == 1 && check->right == size;
  });
}

/// Drops so many elements from the two ends, or as many as there are. The size depends only on their sum, so that
/// `x[1:] - x[:-1]` needs no broadcast.
Value crop(Value x, int64_t axis, int64_t before, int64_t after) {
  const Dim& size = x.dim(axis);
  const Dim dropped = min(size, before + after);
  if (before + after == 1 && !dropped.is_constant() && is_checked_to_be_positive(x.function(), size))
    return slice(x, axis, before, size - 1);
  return slice(x, axis, min(size, before), shortened(size - dropped));
}

Value slice_axis(Value x, int64_t axis, const Dim& start, const Dim& end, const Dim& step) {
  ir::Function& function = x.function();
  const Dim& size = x.dim(axis);
  require_equal(function, is_equal(step, 0), 0, "a step must not be zero");
  if (step == 1 && start == 0 && end == 1) return slice_end(x, axis, 1, false);
  if (step == 1 && start.is_constant() && start.value() < 0 &&
      (end == largest_dimension || provably_at_most(size, end)))
    return slice_end(x, axis, -start.value(), true);
  if (step == 1 && start.is_constant() && start.value() >= 0) {
    if (start != 0 && (end == largest_dimension || end == size)) return crop(x, axis, start.value(), 0);
    if (end.is_constant() && end.value() < 0) return crop(x, axis, start.value(), -end.value());
  }
  const bool simple = step.is_constant();
  const auto settled = [&](const Dim& value) { return simple ? value : named(function, value, any_offset); };
  const Dim backward = settled(is_less(step, 0));
  const Dim first = settled(slice_bound(start, size, 0, size - backward));
  const Dim last = settled(slice_bound(end, size, -backward, size - backward));
  const Dim count = max(ceil_div(choose(backward, first - last, last - first), max(max(step, -step), 1)), 0);
  return slice(x, axis, first, simple ? shortened(count) : named(function, count), step);
}

Value slice_axes(Op& op) {
  Value x = op.input(0);
  const Index starts = offsets_in(op.required_list("starts", 1, 10), "starts");
  const Index ends = offsets_in(op.required_list("ends", 2, 10), "ends");
  const Value list = op.list("axes", 3, 10);
  const Value given_steps = op.list("steps", 4, 10);
  const Index steps = given_steps ? offsets_in(given_steps, "steps") : Index(starts.size(), 1);
  const Axes axes(op.function(), list ? list : int_list(op.function(), axis_range(0, std::ssize(starts))), x.rank());
  const Index first = axes.spread(starts, Index(x.rank(), 0));
  const Index last = axes.spread(ends, x.shape());
  const Index step = axes.spread(steps, Index(x.rank(), 1));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.has(axis) != 0) x = slice_axis(x, axis, first[axis], last[axis], step[axis]);
  }
  return x;
}

Shape split_sizes(Op& op, const Dim& total) {
  const auto parts = static_cast<int64_t>(op.output_count());
  if (const Value list = op.list("split", 1, 13); list && product(list.shape()) != 0) return sizes_in(list, "split");
  if (op.opset() < 18) return Shape(parts, exact_div(op.function(), total, parts, "the axis must split evenly"));
  if (op.attribute("num_outputs", parts) != parts)
    fail("attribute \"num_outputs\" is not the number of outputs, {}", parts);
  require_at_most(op.function(), 1, parts, "there must be an output");
  const Dim size = ceil_div(total, parts);
  Shape sizes;
  for (int64_t k = 0; k < parts; ++k) sizes.push_back(k + 1 < parts ? size : total - k * size);
  require_at_most(op.function(), 0, sizes.back(), "the axis is too short for so many parts");
  return sizes;
}

Values split(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = op.axis(x.rank(), 0);
  const Shape sizes = split_sizes(op, x.dim(axis));
  if (sizes.size() != op.output_count()) fail("{} sizes are given for {} outputs", sizes.size(), op.output_count());
  return split_into(x, axis, sizes);
}

int64_t known_divisor(const Dim& size) {
  int64_t divisor = size.offset();
  for (const Term& term : size.terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

/// The size of an axis that is not the joined one, as the parts that add something have it.
Dim width_of(Values parts, int64_t axis, int64_t other) {
  std::erase_if(parts, [&](Value part) { return part.dim(axis) == 0; });
  const auto adds = std::ranges::find_if(parts, [&](Value part) { return part.dim(axis).range().min > 0; });
  const auto is_fixed = [&](Value part) { return part.dim(other).is_constant(); };
  if (adds != parts.end() && is_fixed(*adds)) return adds->dim(other);
  if (const auto fixed = std::ranges::find_if(parts, is_fixed); fixed != parts.end()) return fixed->dim(other);
  const Dim& first = parts.front().dim(other);
  // Where an enlarged image meets a skip connection, its own size lets kernels index it without dividing.
  const auto divisor_of = [&](Value part) {
    return part.dim(axis).range().min > 0 ? known_divisor(part.dim(other)) : 0;
  };
  const Value enlarged = std::ranges::max(parts, {}, divisor_of);
  if (parts.front().dim(axis).is_constant() && divisor_of(enlarged) > known_divisor(first)) return enlarged.dim(other);
  // A cache keeps the sizes that its input has, so that it can be retained as state.
  if (follows_from_input_shapes(parts.front().function().module(), first) && parts.front().rank() > 2) return first;
  if (adds != parts.end()) return adds->dim(other);
  Dim width = parts.back().dim(other);
  for (size_t k = parts.size() - 1; k-- > 0;) width = choose(min(parts[k].dim(axis), 1), parts[k].dim(other), width);
  return width;
}

/// A part that is empty along the axis may have any shape, as in ONNX Runtime and PyTorch.
Value concat_parts(Op& op) {
  Values parts = op.inputs();
  const int64_t rank = std::ranges::max(parts, {}, &Value::rank).rank();
  const int64_t axis = op.axis(rank, op.required<int64_t>("axis"));
  std::erase_if(parts, [&](Value part) { return rank > 1 && part.shape() == Shape{0}; });
  if (std::ranges::any_of(parts, [&](Value part) { return part.rank() != rank; }) ||
      std::ranges::all_of(parts, [&](Value part) { return part.dim(axis) == 0; })) {
    return concat(parts, axis);
  }
  Shape shape;
  for (int64_t other = 0; other < rank; ++other) shape.push_back(other == axis ? 0 : width_of(parts, axis, other));
  for (Value& part : parts) {
    shape[axis] = part.dim(axis);
    const Dim adds = min(shape[axis], 1);
    for (int64_t other = 0; other < rank; ++other)
      require_equal(op.function(), adds * part.dim(other), adds * shape[other], "the parts to join differ in shape");
    part = regroup(part, shape);
  }
  return concat(parts, axis);
}

Value tile(Op& op) {
  const Value x = op.input(0);
  const Shape repeats = sizes_in(op.input(1), "repeats");
  if (std::ssize(repeats) != x.rank()) fail("{} repeats are given for {}", repeats.size(), x.type().to_string());
  Shape spread;
  Shape repeated;
  Shape result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spread.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    spread.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    result.push_back(x.dim(axis) * repeats[axis]);
  }
  return regroup(broadcast_to(regroup(x, spread), repeated), result);
}

Value depth_to_space(Op& op) {
  const Value x = op.input(0, 4);
  const Dim block = op.required<int64_t>("blocksize");
  require_at_most(op.function(), 1, block, "blocksize must be positive");
  const Dim channels = exact_div(op.function(), x.dim(1), block * block, "the channels must divide into blocks");
  const Value moved =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(regroup(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(regroup(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return regroup(moved, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(Op& op) {
  const Value x = op.input(0, 4);
  const Dim block = op.required<int64_t>("blocksize");
  const Dim height = exact_div(op.function(), x.dim(2), block, "the height must divide into blocks");
  const Dim width = exact_div(op.function(), x.dim(3), block, "the width must divide into blocks");
  const bool channels_outermost = op.opset() >= 28 && op.choice("mode", {"DCR", "CRD"}) == "CRD";
  const Value moved = transpose(regroup(x, {x.dim(0), x.dim(1), height, block, width, block}),
                                channels_outermost ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return regroup(moved, {x.dim(0), x.dim(1) * block * block, height, width});
}

}  // namespace

void add_views(Table& table) {
  table.add("Identity", since(1), [](Op& op) { return op.item(0); });
  table.add("Reshape", since(5), reshape_to).shaped_by({1});
  table.add("Flatten", since(1), flatten);
  table.add("Squeeze", since(1), squeeze_axes)
      .shaped_by({1})
      .except("without axes, a run-time size of 1 that changes the rank of an output");
  table.add("Unsqueeze", since(1), unsqueeze_axes).shaped_by({1});
  table.add("Transpose", since(1), transpose_axes);
  table.add("Slice", since(1), slice_axes).shaped_by({1, 2, 3, 4});
  table.add("Split", since(2), split).shaped_by({1});
  table.add("Concat", since(4), concat_parts);
  table
      .add("Expand", since(8),
           [](Op& op) {
             const Value x = op.input(0);
             return broadcast_to(x, broadcast_shapes(op.function(), x.shape(), sizes_in(op.input(1), "shape")));
           })
      .shaped_by({1});
  table.add("Tile", since(6), tile).shaped_by({1});
  table.add("DepthToSpace", since(1), depth_to_space);
  table.add("SpaceToDepth", since(1), space_to_depth);
}

}  // namespace onnxc::frontend::ops
