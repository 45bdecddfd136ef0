#include "compiler/frontend/ops/sizes.h"

#include <algorithm>
#include <cmath>

#include "compiler/frontend/ops/partly_known.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {
namespace {

/// A list of sizes has one for each axis, or for each part of a Split.
constexpr int64_t longest_list = int64_t{1} << 16;

using Elements = std::vector<std::optional<Dim>>;

Elements elements_of(Value list, std::string_view what) {
  require_integer(list, what);
  const int64_t count = fixed_size(product(list.shape()), fmt::format("the length of {}", what));
  if (count > longest_list) fail("{} has {} elements, which exceeds the limit of {}", what, count, longest_list);
  return partly_known(list);
}

Value element_of(Value list, size_t k) {
  return cast(pick(flattened(list), 0, static_cast<int64_t>(k)), ElementType::i64);
}

Dim bind(Value value, std::string_view hint, Range range) {
  Dim symbol = value.function().module().add_symbol(hint, range);
  value.function().make_results(Bind{symbol}, {value});
  return symbol;
}

}  // namespace

std::vector<Dim> sizes_in(Value list, std::string_view what, Range range) {
  std::vector<Dim> sizes;
  for (const std::optional<Dim>& known : elements_of(list, what)) {
    if (!known) {
      sizes.push_back(bind(element_of(list, sizes.size()), what, range));
      continue;
    }
    require_at_most(list.function(), range.min, *known, fmt::format("a value of {} is too small", what));
    if (range.max < largest_dimension || known->is_constant()) {
      require_at_most(list.function(), *known, range.max, fmt::format("a value of {} is too large", what));
    }
    sizes.push_back(*known);
  }
  return sizes;
}

Dim size_in(Value scalar, std::string_view what, Range range) {
  return sizes_in(as_scalar(scalar), what, range).front();
}

std::vector<Dim> offsets_in(Value list, std::string_view what) {
  constexpr auto limit = static_cast<double>(largest_dimension);
  std::vector<Dim> offsets;
  for (const std::optional<Dim>& known : elements_of(list, what)) {
    if (!known) {
      offsets.push_back(bind(clamp(element_of(list, offsets.size()), -limit, limit), what, any_offset));
    } else {
      offsets.push_back(known->is_constant() ? std::clamp(known->value(), any_offset.min, any_offset.max) : *known);
    }
  }
  return offsets;
}

Scalar constant_in(Value value, std::string_view what) {
  const std::optional<Scalar> known = uniform_value(as_scalar(value));
  if (!known) fail("{} must be known at compile time", what);
  return *known;
}

Dim named(ir::Function& function, const Dim& size, Range range) {
  const Atom* atom = size.as_atom();
  if (size.is_constant() || (atom && atom->kind == Atom::Kind::symbol)) return size;
  const Range proved = size.range();
  const Range common = {std::max(range.min, proved.min), std::min(range.max, proved.max)};
  return bind(int_scalar(function, size), "size", common.min <= common.max ? common : range);
}

Axes::Axes(ir::Function& function, Value list, int64_t rank) : function_(&function) {
  axes_ = list ? sizes_in(list, "axes", {-rank, rank - 1}) : to_shape(identity_permutation(rank));
  if (count() > rank) fail("{} axes are listed for a rank of {}", count(), rank);
  for (Dim& axis : axes_) axis = named(function, mod(axis, rank), {0, rank - 1});
  Dim distinct = 0;
  for (int64_t k = 0; k < rank; ++k) {
    Dim hits = 0;
    for (const Dim& axis : axes_) hits = hits + is_equal(axis, k);
    listed_.push_back(named(function, min(hits, 1), {0, 1}));
    distinct = distinct + listed_.back();
  }
  require_equal(function, distinct, count(), "an axis is listed twice");
}

Axes::Axes(const Op& op, int64_t rank)
    : Axes(op.function(), int_list(op.function(), op.attribute("axes", identity_permutation(rank))), rank) {}

Dim Axes::settled(const Dim& value, Range range) const { return fixed() ? value : named(*function_, value, range); }

std::vector<Dim> Axes::spread(const std::vector<Dim>& values, const std::vector<Dim>& others, Range range) const {
  if (values.size() != axes_.size()) fail("{} values are given for {} axes", values.size(), axes_.size());
  std::vector<Dim> result;
  for (int64_t axis = 0; axis < std::ssize(listed_); ++axis) {
    Dim value = (1 - has(axis)) * others[axis];
    for (size_t k = 0; k < axes_.size(); ++k) value = value + is_equal(axes_[k], axis) * values[k];
    result.push_back(settled(value, range));
  }
  return result;
}

Shape Axes::around(const Shape& shape) const {
  Shape sizes(3);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    sizes[0] = sizes[0] + has(axis) * product(axes_of(shape, 0, axis));
    sizes[1] = sizes[1] + has(axis) * shape[axis];
    sizes[2] = sizes[2] + has(axis) * product(axes_of(shape, axis + 1));
  }
  for (Dim& size : sizes) size = settled(size, any_size);
  return sizes;
}

Dim Axes::is_unlisted_number(int64_t axis, int64_t place) const {
  Dim before = 0;
  for (int64_t k = 0; k < axis; ++k) before = before + 1 - has(k);
  return (1 - has(axis)) * is_equal(before, place);
}

Shape Axes::removed_from(const Shape& shape) const {
  Shape result;
  for (int64_t place = 0; place < std::ssize(shape) - count(); ++place) {
    Dim size = 0;
    for (int64_t axis = place; axis <= place + count(); ++axis)
      size = size + is_unlisted_number(axis, place) * shape[axis];
    result.push_back(settled(size, any_size));
  }
  return result;
}

Shape Axes::inserted_into(const Shape& shape) const {
  Shape result;
  for (int64_t axis = 0; axis < std::ssize(listed_); ++axis) {
    Dim size = has(axis);
    for (int64_t place = 0; place < std::ssize(shape); ++place)
      size = size + is_unlisted_number(axis, place) * shape[place];
    result.push_back(settled(size, any_size));
  }
  return result;
}

}  // namespace onnxc::frontend::ops
