#include "compiler/frontend/ops/indexing.h"

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// For each element of `indices`, its own index with the one along `axis` replaced by its value.
std::vector<Expr> element_index(Formula& formula, Value data, Value indices, int64_t axis) {
  require_integer(indices, "indices");
  if (indices.rank() != data.rank())
    fail("indices {} must have the rank of {}", indices.type().to_string(), data.type().to_string());
  for (int64_t k = 0; k < data.rank(); ++k) {
    if (k != axis)
      require_at_most(data.function(), indices.dim(k), data.dim(k), "indices must not be larger than data");
  }
  // In a node of its own, the checking of fixed indices happens at compile time.
  Formula checking(data.function(), indices.shape());
  const bool narrow = data.dim(axis).range().max <= std::numeric_limits<int32_t>::max();
  const Expr index = checked_index(checking.read(indices, checking.index()), data.dim(axis));
  const Value checked = checking.finish(narrow ? cast(index, ElementType::i32) : index);
  return replacing(as_exprs(formula.index()), axis, cast(formula.read(checked, formula.index()), ElementType::i64));
}

/// The shape of what GatherND gives and ScatterND takes.
Shape slices_shape(Value data, Value indices, int64_t batch_axes) {
  require_integer(indices, "indices");
  require_rank_at_least(indices, 1);
  const int64_t depth = fixed_size(indices.dim(-1), "the last dimension of indices");
  if (batch_axes < 0 || batch_axes >= indices.rank() || batch_axes + depth > data.rank()) {
    fail("indices {} do not fit {}", indices.type().to_string(), data.type().to_string());
  }
  for (int64_t k = 0; k < batch_axes; ++k) {
    require_equal(data.function(), indices.dim(k), data.dim(k), "the batch axes of data and indices must be equal");
  }
  return joined(axes_of(indices.shape(), 0, indices.rank() - 1), axes_of(data.shape(), batch_axes + depth));
}

std::vector<Expr> slice_index(Formula& formula, Value data, Value indices, int64_t batch_axes) {
  const Index tuple = axes_of(formula.index(), 0, indices.rank() - 1);
  std::vector<Expr> index = as_exprs(axes_of(tuple, 0, batch_axes));
  for (int64_t k = 0; k < indices.dim(-1).value(); ++k) {
    index.push_back(checked_index(formula.read(indices, joined(tuple, {k})), data.dim(batch_axes + k)));
  }
  for (const Dim& inner : axes_of(formula.index(), indices.rank() - 1)) index.emplace_back(inner);
  return index;
}

Value gather_nd(Op& op) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const int64_t batch_axes = op.attribute("batch_dims", 0);
  Formula formula(op.function(), slices_shape(data, indices, batch_axes));
  return formula.finish(formula.read_at(data, slice_index(formula, data, indices, batch_axes)));
}

/// The mean of each element and its updates. That of integers is rounded down.
Value scatter_mean(Value data, Value positions, Value updates) {
  const auto total = [&](Value own, Value added) { return scatter(own, positions, added, ReduceKind::sum); };
  if (!is_float(data.element())) require_integer(data, "the data of a mean");
  const ElementType wide = is_float(data.element())             ? ElementType::f64
                           : data.element() == ElementType::u64 ? ElementType::u64
                                                                : ElementType::i64;
  const auto ones = [&](Value x) { return filled(x.function(), Scalar::from_int(wide, 1), x.shape()); };
  const Value counts = total(ones(data), ones(updates));
  const Value own = cast(data, wide);
  const Value added = cast(updates, wide);
  if (is_float(wide)) return cast(total(own, added) / counts, data.element());
  // Quotients and remainders are summed apart, so that nothing wraps.
  const Value shares = gather(flattened(counts), positions, 0);
  const Value rests = total(map(ScalarOp::rem, {own, counts}), map(ScalarOp::rem, {added, shares}));
  const Value carry = (rests - map(ScalarOp::mod, {rests, counts})) / counts;
  return cast(total(own / counts, added / shares) + carry, data.element());
}

Value scatter_with_reduction(const Op& op, Value data, Value positions, Value updates) {
  const std::string_view name = op.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name == "none") return scatter(data, positions, updates);
  if (name == "mean") return scatter_mean(data, positions, updates);
  const ReduceKind kind = name == "add"   ? ReduceKind::sum
                          : name == "mul" ? ReduceKind::product
                          : name == "min" ? ReduceKind::min
                                          : ReduceKind::max;
  return scatter(data, positions, updates, kind);
}

Value scatter_elements(Op& op) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const Value updates = with_shape(op.input(2), indices.shape(), "updates must have the shape of indices");
  Formula formula(op.function(), indices.shape());
  const Expr position = position_in(element_index(formula, data, indices, op.axis(data.rank(), 0)), data.shape());
  return scatter_with_reduction(op, data, formula.finish(position), updates);
}

Value tensor_scatter(Op& op) {
  const Value cache = op.input(0);
  const int64_t axis = op.axis(cache.rank(), -2);
  if (axis == 0) fail("the axis must not be the batch axis");
  const Value given = op.input(1, cache.rank());
  const Value update =
      with_shape(given, replacing(cache.shape(), axis, given.dim(axis)), "the update does not fit the cache");
  Formula formula(op.function(), update.shape());
  Expr place = formula.index(axis);
  if (const Value starts = op.optional_input(2)) {
    const Value checked = with_shape(starts, {cache.dim(0)}, "there must be a write index for each batch");
    place = place + cast(formula.read(checked, {formula.index(0)}), ElementType::i64);
  }
  if (op.choice("mode", {"linear", "circular"}) == "circular")
    place = Expr::apply(ScalarOp::mod, {place, cache.dim(axis)});
  place = Expr::checked(in_bounds(place, cache.dim(axis)), place, "the update reaches outside the cache");
  const Expr position = position_in(replacing(as_exprs(formula.index()), axis, place), cache.shape());
  return scatter(cache, formula.finish(position), update);
}

Value trilu(Op& op) {
  const Value x = op.input(0);
  require_rank_at_least(x, 2);
  const Value shift = op.optional_input(1);
  Formula formula(op.function(), x.shape());
  const Expr diagonal = formula.index(-1) - formula.index(-2);
  const Expr k = shift ? cast(formula.read(as_scalar(shift), {}), ElementType::i64) : Expr(Dim(0));
  const Expr kept = op.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k);
  return formula.finish(select(kept, formula.read(x, formula.index()), Expr::constant(x.element(), 0)));
}

Value reverse_sequence(Op& op) {
  const Value x = op.input(0);
  require_rank_at_least(x, 2);
  const int64_t batch = normalized_axis(op.attribute("batch_axis", 1), 2);
  const int64_t time = normalized_axis(op.attribute("time_axis", 0), 2);
  if (batch == time) fail("batch_axis and time_axis must differ");
  return reverse_prefixes(x, op.input(1), batch, time);
}

}  // namespace

Value gather_elements(Value data, Value indices, int64_t axis) {
  Formula formula(data.function(), indices.shape());
  return formula.finish(formula.read_at(data, element_index(formula, data, indices, axis)));
}

Value scatter(Value data, Value positions, Value updates, std::optional<ReduceKind> combine) {
  return data.function().make(Scatter{combine}, {data, broadcast_to(positions, updates.shape()), updates});
}

Value scatter_nd(Op& op, std::optional<int64_t> dropped_index) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const Value updates = with_shape(op.input(2), slices_shape(data, indices, 0), "updates do not fit data and indices");
  Formula formula(op.function(), updates.shape());
  Expr position = position_in(slice_index(formula, data, indices, 0), data.shape());
  for (int64_t k = 0; dropped_index && k < indices.dim(-1).value(); ++k) {
    const Expr index = formula.read(indices, joined(axes_of(formula.index(), 0, indices.rank() - 1), {k}));
    position = select(equal(cast(index, ElementType::i64), Dim(*dropped_index)), Dim(-1), position);
  }
  return scatter_with_reduction(op, data, formula.finish(position), updates);
}

Value reverse_prefixes(Value x, Value lengths, int64_t batch_axis, int64_t time_axis) {
  Formula formula(x.function(), x.shape());
  const Value checked = with_shape(lengths, {x.dim(batch_axis)}, "there must be a length for each batch");
  const Expr given = cast(formula.read(checked, {formula.index(batch_axis)}), ElementType::i64);
  const Expr length = Expr::checked(in_bounds(given, x.dim(time_axis) + 1), given, "a sequence length is out of range");
  const Expr step = formula.index(time_axis);
  const Expr source = select(less(step, length), length - step - 1, step);
  return formula.finish(formula.read_at(x, replacing(as_exprs(formula.index()), time_axis, source)));
}

void add_indexing(Table& table) {
  table.add("Gather", since(1), [](Op& op) { return gather(op.input(0), op.input(1), op.attribute("axis", 0)); });
  table.add("GatherElements", since(11),
            [](Op& op) { return gather_elements(op.input(0), op.input(1), op.axis(op.input(0).rank(), 0)); });
  table.add("GatherND", since(11), gather_nd);
  table.add("Scatter", since(9), scatter_elements);
  table.add("ScatterElements", since(11), scatter_elements);
  table.add("ScatterND", since(11), [](Op& op) { return scatter_nd(op, std::nullopt); });
  table.add("TensorScatter", since(24), tensor_scatter);
  table.add("Trilu", since(14), trilu);
  table.add("ReverseSequence", since(10), reverse_sequence);
}

}  // namespace onnxc::frontend::ops
