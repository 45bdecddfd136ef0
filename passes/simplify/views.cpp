#include "passes/simplify/views.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"
#include "passes/simplify/reorderings.h"

namespace onnxc::passes {
namespace {

using ir::Value;

Value slice_of_slice(const ir::Slice& outer, Value inner_value) {
  ir::Slice merged = *inner_value.as<ir::Slice>();
  merged.shape = outer.shape;
  for (size_t axis = 0; axis < merged.shape.size(); ++axis) {
    merged.starts[axis] = merged.starts[axis] + outer.starts[axis] * merged.steps[axis];
    merged.steps[axis] = merged.shape[axis] == 1 ? 1 : merged.steps[axis] * outer.steps[axis];
  }
  return inner_value.function().make(std::move(merged), {inner_value.operand(0)});
}

/// A slice that lies within one part reads that part.
Value slice_of_concat(ir::Slice slice, Value joined) {
  const int64_t axis = joined.as<ir::Concat>()->axis;
  if (slice.steps[axis] != 1) return {};
  Dim& start = slice.starts[axis];
  for (const Value part : joined.node().operands()) {
    if (provably_at_most(0, start) && provably_at_most(start + slice.shape[axis], part.dim(axis))) {
      return joined.function().make(std::move(slice), {part});
    }
    start = start - part.dim(axis);
  }
  return {};
}

Value simplify_slice(const ir::Slice& slice, Value x) {
  bool keeps_all = slice.shape == x.shape();
  for (size_t axis = 0; axis < slice.shape.size(); ++axis) {
    keeps_all = keeps_all && slice.starts[axis] == 0 && (slice.steps[axis] == 1 || slice.shape[axis] == 1);
  }
  if (keeps_all) return x;
  if (x.as<ir::Slice>() != nullptr) return slice_of_slice(slice, x);
  return x.as<ir::Concat>() != nullptr ? slice_of_concat(slice, x) : Value();
}

Value simplify_broadcast(const Shape& shape, Value x) {
  if (x.as<ir::Broadcast>() != nullptr) return stretched(x.operand(0), shape);
  const bool only_adds_ones =
      std::ranges::equal(x.shape(), std::span(shape).last(x.rank())) && product(shape) == product(x.shape());
  return only_adds_ones ? reshaped(x, shape) : Value();
}

Value simplify_concat(int64_t axis, Value value) {
  ir::Values parts;
  for (const Value part : value.node().operands()) {
    const auto* inner = part.as<ir::Concat>();
    if (inner != nullptr && inner->axis == axis && part.uses() == 1) {
      parts.insert(parts.end(), part.node().operands().begin(), part.node().operands().end());
    } else if (part.dim(axis) != 0) {
      parts.push_back(part);
    }
  }
  if (parts.size() == 1) return parts.front();
  return parts.empty() || parts == value.node().operands() ? Value() : value.function().make(ir::Concat{axis}, parts);
}

/// Consecutive indices that are known to be in range are a slice.
Value simplify_gather(int64_t axis, Value value) {
  const Value data = value.operand(0);
  const std::optional<std::vector<Dim>> indices = known_elements(value.operand(1));
  if (!indices || indices->empty() || value.operand(1).element() == ElementType::u64) return {};
  const Dim& first = indices->front();
  const int64_t count = std::ssize(*indices);
  for (int64_t k = 1; k < count; ++k) {
    if ((*indices)[k] != first + k) return {};
  }
  const Dim start = provably_at_most(first, -1) ? first + data.dim(axis) : first;
  if (!provably_at_most(0, start) || !provably_at_most(start + count, data.dim(axis))) return {};
  return reshaped(slice(data, axis, start, count), value.shape());
}

}  // namespace

Value simplify_view(Value value) {
  if (const auto* slice = value.as<ir::Slice>()) return simplify_slice(*slice, value.operand(0));
  if (const auto* concat = value.as<ir::Concat>()) return simplify_concat(concat->axis, value);
  if (const auto* gather = value.as<ir::Gather>()) return simplify_gather(gather->axis, value);
  if (value.as<ir::Broadcast>() != nullptr) return simplify_broadcast(value.shape(), value.operand(0));
  return shorten_reordering(value);
}

}  // namespace onnxc::passes
