#include "compiler/frontend/ops/containers.h"

#include "compiler/frontend/ops/sizes.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {
namespace {

using Kind = Item::Kind;
constexpr int64_t layout_width = 2 + largest_item_rank;

/// `position`, counted from the front. It may be `last` at most, which is also the default.
Dim place_in(Value position, const Dim& length, const Dim& last, ir::Function& function) {
  const Dim given = position ? size_in(position, "position", any_offset) : last;
  constexpr std::string_view out_of_range = "the position is out of range for the sequence";
  require_at_most(function, -length, given, out_of_range);
  require_at_most(function, given, last, out_of_range);
  return given + is_less(given, 0) * length;
}

Item from_parts(Value elements, Value layout, std::optional<int64_t> rank, std::optional<Ints> sizes) {
  Item item;
  item.kind = Kind::packed_sequence;
  item.values = {elements, layout};
  item.item_element = elements.element();
  item.item_rank = rank;
  item.item_sizes = std::move(sizes);
  return item;
}

Ints sizes_of(Value tensor) {
  Ints sizes;
  for (const Dim& size : tensor.shape()) sizes.push_back(size.is_constant() ? size.value() : -1);
  return sizes;
}

void require_packable(Value tensor, ElementType element) {
  if (tensor.element() != element) {
    fail("a sequence of {} cannot hold a tensor of {}", long_name(element), long_name(tensor.element()));
  }
  if (tensor.rank() > largest_item_rank) {
    fail("a rank of {} in a sequence exceeds the limit of {}", tensor.rank(), largest_item_rank);
  }
}

Shape layout_row(const Dim& start, Value tensor) {
  Shape row = joined({start, tensor.rank()}, tensor.shape());
  row.resize(layout_width);
  return row;
}

Item absent_like(ir::Function& function, const Item& model) {
  Item item = model;
  if (is_sequence(model)) {
    if (!model.item_element) fail("the type of an empty sequence is not known");
    item = empty_packed(function, *model.item_element);
  } else {
    item.values.resize(model.values.size() - (model.optional ? 1 : 0));
    for (Value& part : item.values) {
      Shape shape = part.shape();
      for (Dim& size : shape) size = size.is_constant() ? size : 0;
      part = zeros(function, part.element(), shape);
    }
  }
  item.values.push_back(bool_scalar(function, false));
  item.optional = true;
  return item;
}

}  // namespace

bool is_sequence(const Item& item) { return item.kind == Kind::sequence || item.kind == Kind::packed_sequence; }

Item empty_packed(ir::Function& function, ElementType element) {
  if (bit_width(element) < 8 || element == ElementType::string)
    fail("sequences of {} are not supported", long_name(element));
  return from_parts(constant(function, Tensor::zeros(element, {0})),
                    constant(function, Tensor::zeros(ElementType::i64, {0, layout_width})), std::nullopt, std::nullopt);
}

Item packed(ir::Function& function, const Item& sequence) {
  if (!is_sequence(sequence) || sequence.optional)
    fail("a sequence is needed, but the value is {}", sequence.describe());
  if (sequence.kind == Kind::packed_sequence) return sequence;
  if (!sequence.item_element) fail("the type of an empty sequence is not known");
  Values elements = {empty_packed(function, *sequence.item_element).values.front()};
  std::vector<Dim> layout;
  Dim start = 0;
  std::optional<Ints> sizes;
  for (const Value tensor : sequence.values) {
    require_packable(tensor, *sequence.item_element);
    sizes = common_sizes(sizes, sizes_of(tensor));
    layout = joined(std::move(layout), layout_row(start, tensor));
    start = start + elements.emplace_back(flattened(tensor)).dim(0);
  }
  return from_parts(concat(elements, 0), dims(function, layout, {std::ssize(sequence.values), layout_width}),
                    sequence.item_rank, sizes);
}

Dim length_of(const Item& sequence) {
  if (!is_sequence(sequence) || sequence.optional)
    fail("a sequence is needed, but the value is {}", sequence.describe());
  return sequence.kind == Kind::sequence ? std::ssize(sequence.values) : sequence.values[1].dim(0);
}

std::optional<Ints> common_sizes(const std::optional<Ints>& a, const std::optional<Ints>& b) {
  if (!a || !b) return a ? a : b;
  Ints sizes;
  for (size_t axis = 0; a->size() == b->size() && axis < a->size(); ++axis)
    sizes.push_back((*a)[axis] == (*b)[axis] ? (*a)[axis] : -1);
  return sizes;
}

Value item_at(const Item& sequence, Value position) {
  if (!sequence.item_rank) {
    throw UserError("the rank of the tensors in the sequence is not known", "declare a shape for them in the model");
  }
  const Value row = gather(sequence.values[1], as_scalar(position), 0);
  const std::vector<Dim> fields = sizes_in(slice(row, 0, 0, 2 + *sequence.item_rank), "item");
  require_equal(position.function(), fields[1], *sequence.item_rank,
                "a tensor in the sequence has another rank than the rest");
  Shape shape = axes_of(fields, 2);
  for (size_t axis = 0; sequence.item_sizes && sequence.item_sizes->size() == shape.size() && axis < shape.size();
       ++axis) {
    if (const int64_t size = (*sequence.item_sizes)[axis]; size >= 0) shape[axis] = size;
  }
  return regroup(slice(sequence.values[0], 0, fields[0], product(shape)), shape);
}

Item with_item(const Item& sequence, Value tensor, Value position) {
  const Value elements = sequence.values[0];
  const Value layout = sequence.values[1];
  require_packable(tensor, elements.element());
  const Dim& length = layout.dim(0);
  const Dim place = place_in(position, length, length, tensor.function());
  const Value row = dims(tensor.function(), layout_row(elements.dim(0), tensor), {1, layout_width});
  Values rows = {slice(layout, 0, 0, place), row};
  if (place != length) rows.push_back(slice(layout, 0, place, length - place));
  return from_parts(concat({elements, flattened(tensor)}, 0), concat(rows, 0), tensor.rank(),
                    common_sizes(sequence.item_sizes, sizes_of(tensor)));
}

Item without_item(const Item& sequence, Value position) {
  const Value layout = sequence.values[1];
  const Dim& length = layout.dim(0);
  const Dim place = place_in(position, length, length - 1, layout.function());
  return from_parts(sequence.values[0],
                    concat({slice(layout, 0, 0, place), slice(layout, 0, place + 1, length - place - 1)}, 0),
                    sequence.item_rank, sequence.item_sizes);
}

Value is_present(ir::Function& function, const Item& item) {
  return item.optional ? item.values.back() : bool_scalar(function, item.kind != Kind::absent);
}

Item contents(const Item& item) {
  if (item.kind == Kind::absent) fail("the optional is empty");
  if (!item.optional) return item;
  const Value present = item.values.back();
  require_equal(present.function(), size_in(cast(present, ElementType::i64), "present", {0, 1}), 1,
                "the optional is empty");
  Item held = item;
  held.values.pop_back();
  held.optional = false;
  return held;
}

Item in_form_of(ir::Function& function, const Item& item, const Item& model) {
  if (item.kind == Kind::absent) return model.optional ? absent_like(function, model) : item;
  if (item.optional) return model.optional ? item : contents(item);
  Item result = item;
  if (item.kind == Kind::sequence && model.kind == Kind::packed_sequence) {
    if (!result.item_element) result.item_element = model.item_element;
    result = packed(function, result);
  }
  if (model.optional) result.values.push_back(bool_scalar(function, true));
  result.optional = model.optional;
  return result;
}

Item common_form(const Item& a, const Item& b) {
  if (a.kind == Kind::absent && b.kind == Kind::absent) return a;
  if (a.kind == Kind::absent) return common_form(b, a);
  Item form = a;
  if (!a.optional && (b.optional || b.kind == Kind::absent)) {
    form.optional = true;
    form.values.emplace_back();
  }
  if (is_sequence(a)) form.kind = Kind::packed_sequence;
  if (!form.item_element) form.item_element = b.item_element;
  if (!form.item_rank) form.item_rank = b.item_rank;
  return form;
}

}  // namespace onnxc::frontend::ops
