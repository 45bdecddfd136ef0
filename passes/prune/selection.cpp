#include "passes/prune/selection.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/positions.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// The one index of a Gather, if it is a constant.
std::optional<int64_t> constant_index(const Node& node) {
  if (node.as<Gather>() == nullptr || node.operand(1).element() == ElementType::u64) return std::nullopt;
  const std::optional<std::vector<Dim>> indices = known_elements(node.operand(1));
  if (!indices || indices->size() != 1 || !indices->front().is_constant()) return std::nullopt;
  const int64_t index = indices->front().value();
  const int64_t most = std::min(node.operand(0).dim(node.as<Gather>()->axis).range().max, largest_dimension);
  return index >= -most && index < most ? std::optional(index) : std::nullopt;
}

Selection by_gather(const Node& node, int64_t axis) {
  const Value data = node.operand(0);
  const Dim count = node.operand(1).type().element_count();
  // A position in each sequence is picked from the flattened batch.
  if (axis == 0 && data.as<Reshape>() != nullptr && data.operand(0).rank() > 2 && !constant_index(node)) {
    const Shape& whole = data.operand(0).shape();
    if (whole[0] != 1 && whole[1] != 1 && whole[0] * whole[1] == data.dim(0))
      return {&node, 0, {data.shape(), {{0, whole[0], whole[1]}, {0, whole[1]}}}, {1, count}};
  }
  return {&node, 0, {data.shape(), {{axis, data.dim(axis)}}}, {count}};
}

bool is_multiple(const Expr& position, const Dim& width) {
  if (position.kind() == Expr::Kind::dim) return mod(position.dim(), width) == 0;
  const auto divides = [&](const Expr& argument) { return is_multiple(argument, width); };
  if (position.is(ScalarOp::add)) return std::ranges::all_of(position.arguments(), divides);
  return position.is(ScalarOp::mul) && std::ranges::any_of(position.arguments(), divides);
}

/// Where the row at the other indices starts.
Expr row_start(const Compute& lookup) {
  return substitute(lookup.element.argument(0), index_to(std::ssize(lookup.shape) - 1, 0));
}

std::optional<Selection> by_formula(const Node& node, const Compute& lookup) {
  if (lookup.element.kind() != Expr::Kind::load || lookup.shape.size() < 2) return std::nullopt;
  const auto operand = static_cast<size_t>(lookup.element.operand());
  const Value data = node.operand(operand);
  const Expr& position = lookup.element.argument(0);
  const Dim& width = lookup.shape.back();
  int64_t row_axes = data.rank() - 1;
  while (row_axes > 0 && product(std::span(data.shape()).subspan(row_axes)) != width) --row_axes;
  if (row_axes < 1 || width.range().min < 1) return std::nullopt;
  bool reads_itself = false;
  for_each_part(position, [&](const Expr& part) {
    reads_itself = reads_itself || (part.kind() == Expr::Kind::load && part.operand() == lookup.element.operand());
  });
  const bool runs_along_row = width == 1 || constant_stride(position, std::ssize(lookup.shape) - 1) == 1;
  if (reads_itself || !runs_along_row || !is_multiple(row_start(lookup), width)) return std::nullopt;
  Selection selection{&node, operand, {data.shape(), {}}, {}};
  for (int64_t axis = 0; axis < row_axes; ++axis) {
    if (data.dim(axis) != 1) selection.rows.indices.push_back({axis, data.dim(axis)});
  }
  if (selection.rows.indices.empty() || selection.rows.indices.size() > 2) return std::nullopt;
  selection.picked.assign(selection.rows.indices.size(), 1);
  selection.picked.back() = product(std::span(lookup.shape).first(lookup.shape.size() - 1));
  return selection;
}

/// The row-major numbers of the rows that a Gather or a formula picks.
Value picked_numbers(const Selection& selection) {
  const Node& node = *selection.node;
  if (const auto* lookup = node.as<Compute>()) {
    Formula formula(node.function(), {lookup->shape.begin(), lookup->shape.end() - 1}, node.operands());
    return formula.finish(row_start(*lookup) / lookup->shape.back());
  }
  Formula formula(node.function(), node.operand(1).shape());
  return formula.finish(checked_index(formula.read(node.operand(1), formula.index()), product(selection.rows.sizes())));
}

}  // namespace

RowChoice Selection::make_choice() const {
  RowChoice choice{rows.sizes(), picked};
  if (const auto* slice = node->as<Slice>()) {
    choice.start = slice->starts[rows.indices.front().axis];
    choice.step = slice->steps[rows.indices.front().axis];
  } else if (const std::optional<int64_t> index = constant_index(*node)) {
    require_at_most(node->function(), *index < 0 ? -*index : *index + 1, choice.from.front(),
                    "an index is out of range for its axis");
    choice.start = *index < 0 ? choice.from.front() + *index : *index;
  } else {
    const Value numbers = reshaped(picked_numbers(*this), picked);
    choice.tables = {numbers};
    if (picked.size() == 2) {
      const Value length = dims(node->function(), {choice.from.back()}, {});
      choice.tables = {numbers / length, map(ScalarOp::rem, {numbers, length})};
    }
  }
  return choice;
}

Value Selection::finish(Value chosen) const {
  if (node->as<Slice>() == nullptr) return reshaped(chosen, node->result().shape());
  Slice rest = *node->as<Slice>();
  rest.starts[rows.indices.front().axis] = 0;
  rest.steps[rows.indices.front().axis] = 1;
  return chosen.function().make(std::move(rest), {chosen});
}

std::vector<Selection> selections_by(const Node& node) {
  std::vector<Selection> found;
  if (const auto* slice = node.as<Slice>()) {
    const Shape& whole = node.operand(0).shape();
    for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
      if (slice->shape[axis] != whole[axis])
        found.push_back({&node, 0, {whole, {{axis, whole[axis]}}}, {slice->shape[axis]}});
    }
  } else if (const auto* gather = node.as<Gather>()) {
    found.push_back(by_gather(node, gather->axis));
  } else if (const auto* lookup = node.as<Compute>()) {
    if (std::optional<Selection> selection = by_formula(node, *lookup)) found.push_back(std::move(*selection));
  }
  std::erase_if(found, [](const Selection& selection) { return product(selection.rows.sizes()).range().max <= 1; });
  return found;
}

}  // namespace onnxc::passes
