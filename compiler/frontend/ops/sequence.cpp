#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// Each item of a sequence is a node of its own.
constexpr int64_t longest_sequence = 4096;
constexpr std::string_view needs_fixed_position = "a position that is known only at run time";

/// Input `k`, counted from the front. It may be `last` at most, which is also the default.
int64_t position_in_sequence(Op& op, size_t k, int64_t length, int64_t last) {
  const Value given = op.optional_input(k);
  const int64_t position = given ? constant_in(given, "a position in a sequence").as_int() : last;
  if (position < -length || position > last)
    fail("position {} is out of range for a sequence of length {}", position, length);
  return position < 0 ? position + length : position;
}

Value sequence_at(Op& op) {
  const Values items = op.sequence(0);
  const Value position = as_scalar(op.input(1));
  if (uniform_value(position)) return items[position_in_sequence(op, 1, std::ssize(items), std::ssize(items) - 1)];
  Values stack;
  for (const Value item : items) stack.push_back(unsqueeze(item, 0));
  return gather(concat(stack, 0), position, 0);
}

Item sequence_insert(Op& op) {
  Values items = op.sequence(0);
  items.insert(items.begin() + position_in_sequence(op, 2, std::ssize(items), std::ssize(items)), op.input(1));
  return Item::sequence(items);
}

Item sequence_erase(Op& op) {
  Values items = op.sequence(0);
  if (items.empty()) fail("the sequence is empty");
  items.erase(items.begin() + position_in_sequence(op, 1, std::ssize(items), std::ssize(items) - 1));
  return Item::sequence(items);
}

Item split_to_sequence(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = op.axis(x.rank(), 0);
  const Value split = op.optional_input(1);
  if (split && split.rank() > 0) return Item::sequence(split_into(x, axis, sizes_in(split, "split")));
  const Dim size = split ? size_in(split, "split", {1, largest_dimension}) : 1;
  const int64_t count = fixed_size(ceil_div(x.dim(axis), size), "the length of a sequence");
  if (count > longest_sequence) fail("a sequence of {} tensors exceeds the limit of {}", count, longest_sequence);
  Values items;
  for (int64_t k = 0; k < count; ++k) {
    const Value part = slice(x, axis, k * size, min(size, x.dim(axis) - k * size));
    items.push_back(split || op.flag("keepdims", true) ? part : squeeze(part, axis));
  }
  return Item::sequence(items);
}

Value concat_from_sequence(Op& op) {
  Values items = op.sequence(0);
  const int64_t axis = op.required<int64_t>("axis");
  for (Value& item : items) item = op.flag("new_axis") ? unsqueeze(item, axis) : item;
  return concat(items, axis);
}

}  // namespace

void add_sequences(Table& table) {
  table.add("SequenceEmpty", since(11), [](Op& /*op*/) { return Item::sequence({}); });
  table.add("SequenceConstruct", since(11), [](Op& op) { return Item::sequence(op.inputs()); });
  table.add("SequenceLength", since(11), [](Op& op) { return int_scalar(op.function(), std::ssize(op.sequence(0))); });
  table.add("SequenceAt", since(11), sequence_at)
      .shaped_by({1})
      .except("a run-time position among tensors of different shapes");
  table.add("SequenceInsert", since(11), sequence_insert).shaped_by({2}).except(needs_fixed_position);
  table.add("SequenceErase", since(11), sequence_erase).shaped_by({1}).except(needs_fixed_position);
  table.add("SplitToSequence", since(11), split_to_sequence)
      .shaped_by({1})
      .except("a length that is known only at run time");
  table.add("ConcatFromSequence", since(11), concat_from_sequence);
  table.add("Optional", since(15), [](Op& op) { return op.item(0); });
  table.add("OptionalHasElement", since(15),
            [](Op& op) { return bool_scalar(op.function(), op.item(0).kind != Item::Kind::absent); });
  table.add("OptionalGetElement", since(15), [](Op& op) {
    if (op.item(0).kind == Item::Kind::absent) fail("the optional is empty");
    return op.item(0);
  });
}

}  // namespace onnxc::frontend::ops
