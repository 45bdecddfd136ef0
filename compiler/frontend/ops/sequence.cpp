#include "compiler/frontend/ops/containers.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// Each item of a list is a node of its own, so a longer sequence is packed.
constexpr int64_t longest_list = 4096;

/// Whether input 0 is a list, and input `k` is omitted or a constant.
bool is_fixed(Op& op, size_t k) {
  const Value position = op.optional_input(k);
  return op.item(0).kind == Item::Kind::sequence && (!position || uniform_value(position));
}

Item packed_input(Op& op) { return packed(op.function(), op.item(0)); }

/// A loop that takes `sequence` through `step`.
Item grow(const Item& sequence, const Dim& trips, const std::function<Item(const Item&, const LoopBody&)>& step) {
  Item result = sequence;
  result.values =
      make_loop(int_scalar(sequence.values.front().function(), trips), {}, sequence.values, [&](const LoopBody& loop) {
        result.values = loop.carried;
        result = step(result, loop);
        return LoopStep{result.values, {}, {}};
      });
  return result;
}

/// Input `k`, counted from the front. It may be `last` at most, which is also the default.
int64_t position_in_sequence(Op& op, size_t k, int64_t length, int64_t last) {
  const Value given = op.optional_input(k);
  const int64_t position = given ? constant_in(given, "a position in a sequence").as_int() : last;
  if (position < -length || position > last)
    fail("position {} is out of range for a sequence of length {}", position, length);
  return position < 0 ? position + length : position;
}

Value sequence_at(Op& op) {
  const Value position = op.input(1);
  if (!is_fixed(op, 1)) return item_at(packed_input(op), position);
  const Values items = op.item(0).values;
  return items[position_in_sequence(op, 1, std::ssize(items), std::ssize(items) - 1)];
}

Item sequence_insert(Op& op) {
  if (!is_fixed(op, 2)) return with_item(packed_input(op), op.input(1), op.optional_input(2));
  Values items = op.item(0).values;
  items.insert(items.begin() + position_in_sequence(op, 2, std::ssize(items), std::ssize(items)), op.input(1));
  return Item::sequence(items);
}

Item sequence_erase(Op& op) {
  if (!is_fixed(op, 1)) return without_item(packed_input(op), op.optional_input(1));
  Item sequence = op.item(0);
  Values& items = sequence.values;
  if (items.empty()) fail("the sequence is empty");
  items.erase(items.begin() + position_in_sequence(op, 1, std::ssize(items), std::ssize(items) - 1));
  return sequence;
}

/// For a list of sizes whose own length only the run knows.
Item split_by_open_list(Value x, int64_t axis, Value list) {
  require_integer(list, "split");
  const Value sizes = cast(flattened(list), ElementType::i64);
  require_equal(x.function(), size_in(reduce(ReduceKind::sum, sizes, {0}), "split"), x.dim(axis),
                "the sizes of the parts must add up to the axis");
  const Value starts = running(ReduceKind::sum, sizes, 0) - sizes;
  return grow(empty_packed(x.function(), x.element()), sizes.dim(0), [&](const Item& so_far, const LoopBody& loop) {
    const Dim start = size_in(gather(loop.capture(starts), loop.trip, 0), "split");
    const Dim size = size_in(gather(loop.capture(sizes), loop.trip, 0), "split");
    require_at_most(loop.function, start + size, x.dim(axis), "a part reaches beyond the axis");
    return with_item(so_far, slice(loop.capture(x), axis, start, size));
  });
}

Item split_to_sequence(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = op.axis(x.rank(), 0);
  const Value split = op.optional_input(1);
  if (split && !static_sizes(split.shape())) return split_by_open_list(x, axis, split);
  if (split && split.rank() > 0) return Item::sequence(split_into(x, axis, sizes_in(split, "split")));
  const Dim size = split ? size_in(split, "split", {1, largest_dimension}) : 1;
  const auto part_at = [&](Value whole, const Dim& k) {
    if (!split && !op.flag("keepdims", true)) return pick(whole, axis, k);
    return slice(whole, axis, k * size, mod(x.dim(axis), size) == 0 ? size : min(size, x.dim(axis) - k * size));
  };
  const Dim count = ceil_div(x.dim(axis), size);
  if (!provably_at_most(count, longest_list) || !count.is_constant()) {
    return grow(empty_packed(op.function(), x.element()), count, [&](const Item& so_far, const LoopBody& loop) {
      return with_item(so_far, part_at(loop.capture(x), size_in(loop.trip, "trip")));
    });
  }
  Values items;
  for (int64_t k = 0; k < count.value(); ++k) items.push_back(part_at(x, k));
  Item sequence = Item::sequence(items);
  sequence.item_element = x.element();
  return sequence;
}

/// The tensors of a packed sequence along a new first axis. They must all have the `shape` of the first.
Value stacked_items(const Item& sequence, const Shape& shape) {
  const Value layout = sequence.values[1];
  const Value forms = slice(layout, 1, 1, 1 + std::ssize(shape));
  const Value differs = select(is_same(forms, slice(forms, 0, 0, 1)), scalar_like(forms, 0), 1);
  require_equal(layout.function(), size_in(reduce(ReduceKind::max, differs, {0, 1}), "differs", {0, 1}), 0,
                "the parts to join differ in shape");
  Formula formula(layout.function(), {layout.dim(0), product(shape)});
  const Expr start = formula.read(layout, {formula.index(0), 0});
  return regroup(formula.finish(formula.read_flat(sequence.values[0], start + Expr(formula.index(1)))),
                 joined({layout.dim(0)}, shape));
}

Value concat_from_sequence(Op& op) {
  Item sequence = op.item(0);
  const int64_t axis = op.required<int64_t>("axis");
  const auto shaped = [&](Value item) { return op.flag("new_axis") ? unsqueeze(item, axis) : item; };
  if (sequence.kind == Item::Kind::sequence) {
    for (Value& item : sequence.values) item = shaped(item);
    return concat(sequence.values, axis);
  }
  const Dim length = length_of(sequence);
  require_at_most(op.function(), 1, length, "there is nothing to join");
  const Value first = item_at(sequence, int_scalar(op.function(), 0));
  if (op.flag("new_axis")) return move_axis(stacked_items(sequence, first.shape()), 0, axis);
  if (const int64_t along = normalized_axis(axis, first.rank());
      first.dim(along).is_constant() && first.dim(along) != 0) {
    return regroup(move_axis(stacked_items(sequence, first.shape()), 0, along),
                   replacing(first.shape(), along, length * first.dim(along)));
  }
  return grow(first, length - 1,
              [&](const Item& so_far, const LoopBody& loop) {
                Item inside = sequence;
                for (Value& part : inside.values) part = loop.capture(part);
                return concat({so_far.tensor(), item_at(inside, loop.trip + 1)}, axis);
              })
      .tensor();
}

Item sequence_empty(Op& op) {
  Item sequence = Item::sequence({});
  sequence.item_element = op.element_type("dtype", ElementType::f32);
  return sequence;
}

}  // namespace

void add_sequences(Table& table) {
  table.add("SequenceEmpty", since(11), sequence_empty).except("strings");
  table.add("SequenceConstruct", since(11), [](Op& op) { return Item::sequence(op.inputs()); }).except("strings");
  table.add("SequenceLength", since(11), [](Op& op) { return int_scalar(op.function(), length_of(op.item(0))); });
  table.add("SequenceAt", since(11), sequence_at)
      .shaped_by({1})
      .except("a run-time position among tensors of different ranks");
  table.add("SequenceInsert", since(11), sequence_insert).shaped_by({2});
  table.add("SequenceErase", since(11), sequence_erase).shaped_by({1});
  table.add("SplitToSequence", since(11), split_to_sequence).shaped_by({1});
  table.add("ConcatFromSequence", since(11), concat_from_sequence);
  table.add("Optional", since(15), [](Op& op) { return op.item(0); });
  table.add("OptionalHasElement", since(15), [](Op& op) { return is_present(op.function(), op.item(0)); });
  table.add("OptionalGetElement", since(15), [](Op& op) { return contents(op.item(0)); });
}

}  // namespace onnxc::frontend::ops
