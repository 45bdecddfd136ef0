#include "passes/simplify/reorderings.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"

// A position in a tensor is a number whose digits are the indices. A reshape regroups or splits digits, and a transpose
// permutes the groups. A whole chain is therefore one permutation of the digits, as long as no reshape cuts across one.

namespace onnxc::passes {
namespace {

using ir::Ints;
using ir::Value;

struct Digit {
  Dim size;
  /// Digits are in the source in the lexicographic order of these.
  Ints place;
};
using Digits = std::vector<Digit>;

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

/// The digits of each axis of `shape`, split where an axis ends inside one.
std::optional<std::vector<Digits>> group_by_axis(Digits digits, const Shape& shape) {
  std::vector<Digits> groups;
  auto next = digits.begin();
  for (Dim rest : shape) {
    Digits& group = groups.emplace_back();
    while (rest != 1) {
      if (next == digits.end()) return std::nullopt;
      if (const std::optional<Dim> quotient = exact_quotient(rest, next->size)) {
        group.push_back(*next++);
        rest = *quotient;
        continue;
      }
      const std::optional<Dim> low = exact_quotient(next->size, rest);
      if (!low) return std::nullopt;
      group.push_back({std::exchange(rest, 1), next->place});
      group.back().place.push_back(0);
      next->place.push_back(1);
      next->size = *low;
    }
  }
  return next == digits.end() ? std::optional(groups) : std::nullopt;
}

Digits joined(const std::vector<Digits>& groups) {
  Digits digits;
  for (const Digits& group : groups) digits.insert(digits.end(), group.begin(), group.end());
  return digits;
}

/// For each digit, its position in the source.
Ints source_order(const Digits& digits) {
  Ints by_place = identity_permutation(std::ssize(digits));
  std::ranges::sort(by_place, {}, [&](int64_t k) -> const Ints& { return digits[k].place; });
  return inverse_permutation(by_place);
}

/// Reshape the source to `shape`, transpose it by `order`, and reshape that to the result.
struct Plan {
  Shape shape;
  Ints order;
};

/// The transpose that takes each axis of `shape` to where its digits are in the other order, if it keeps them together.
/// Axes of size 1 go to the places of size 1 in `other` where that is possible, and else stay where they are.
std::optional<Ints> move_whole_axes(const Digits& digits, const Shape& shape, const Shape& other) {
  const auto groups = group_by_axis(digits, shape);
  if (!groups) return std::nullopt;
  const Ints positions = source_order(joined(*groups));
  std::vector<std::pair<int64_t, int64_t>> first_and_axis;
  Ints unit_axes;
  for (int64_t axis = 0, k = 0; axis < std::ssize(shape); k += std::ssize((*groups)[axis++])) {
    const int64_t count = std::ssize((*groups)[axis]);
    for (int64_t i = 1; i < count; ++i) {
      if (positions[k + i] != positions[k] + i) return std::nullopt;
    }
    count == 0 ? unit_axes.push_back(axis) : void(first_and_axis.emplace_back(positions[k], axis));
  }
  std::ranges::sort(first_and_axis);
  const bool follow_other = other.size() == shape.size() && std::ranges::count(other, 1) == std::ssize(unit_axes);
  Ints order;
  auto unit = unit_axes.begin();
  auto proper = first_and_axis.begin();
  for (const Dim& size : follow_other ? other : shape) order.push_back(size == 1 ? *unit++ : (proper++)->second);
  return order;
}

/// Ways to get from `source` to `result`, whose digits are `digits`.
std::vector<Plan> plans_for(const Digits& digits, const Shape& source, const Shape& result) {
  const Ints order = source_order(digits);
  if (std::ranges::is_sorted(order)) return {{result, identity_permutation(std::ssize(result))}};
  std::vector<Plan> plans;
  if (const std::optional<Ints> back = move_whole_axes(digits, result, source)) {
    plans.push_back({permuted(result, *back), inverse_permutation(*back)});
  }
  Digits in_source;
  Shape sizes;
  for (const int64_t k : inverse_permutation(order)) {
    in_source.push_back({digits[k].size, {k}});
    sizes.push_back(digits[k].size);
  }
  if (const std::optional<Ints> forth = move_whole_axes(in_source, source, result)) plans.push_back({source, *forth});
  if (std::ssize(sizes) <= ir::largest_rank) plans.push_back({sizes, order});
  return plans;
}

/// The number of transposes, and then of nodes.
using Cost = std::pair<int64_t, int64_t>;

Cost cost_of(const Plan& plan, const Shape& source, const Shape& result) {
  const int64_t transposes = std::ranges::is_sorted(plan.order) ? 0 : 1;
  return {transposes,
          transposes + (plan.shape != source ? 1 : 0) + (permuted(plan.shape, plan.order) != result ? 1 : 0)};
}

/// `chain` is in the order in which it runs.
Value shorten(std::span<const Value> chain) {
  const Value source = chain.front().operand(0);
  const Value result = chain.back();
  std::optional<Digits> digits;
  Cost least{0, std::ssize(chain)};
  for (const Value step : chain) {
    const auto* transpose = step.as<ir::Transpose>();
    if (transpose == nullptr) continue;
    const Shape& shape = step.operand(0).shape();
    if (least.first++ == 0) {
      digits.emplace();
      for (const Dim& size : shape) {
        if (size != 1) digits->push_back({size, {std::ssize(*digits)}});
      }
    }
    const auto groups = group_by_axis(digits.value(), shape);
    if (!groups) return {};
    digits = joined(permuted(*groups, transpose->order));
  }
  std::optional<Plan> best;
  for (const Plan& plan : plans_for(digits.value_or(Digits()), source.shape(), result.shape())) {
    const Cost cost = cost_of(plan, source.shape(), result.shape());
    if (cost >= least) continue;
    best = plan;
    least = cost;
  }
  return best ? reshaped(transpose(reshaped(source, best->shape), best->order), result.shape()) : Value();
}

}  // namespace

Value shorten_reordering(Value value) {
  // Two transposes and the reshapes around them. What lies deeper has been shortened already.
  constexpr size_t longest_chain = 5;
  ir::Values chain;
  for (; chain.size() < longest_chain; value = value.operand(0)) {
    const bool reorders = value.as<ir::Reshape>() != nullptr || value.as<ir::Transpose>() != nullptr;
    if (!reorders || std::ranges::count(value.shape(), 0) > 0) break;
    chain.insert(chain.begin(), value);
  }
  for (size_t first = 0; first < chain.size(); ++first) {
    if (const Value shorter = shorten(std::span(chain).subspan(first))) return shorter;
  }
  return {};
}

}  // namespace onnxc::passes
