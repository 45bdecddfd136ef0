#include "passes/analysis/loop_counters.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// Exporters put a few nodes around a counter. This bounds the search in any other expression.
constexpr int deepest_search = 4;

Value plain(Value value) {
  while (value.as<Reshape>() != nullptr || is_map(value, ScalarOp::cast)) value = value.operand(0);
  return value;
}

int64_t position_of(Value parameter, const Loop& loop) {
  return std::ranges::find(loop.body->parameters(), parameter) - loop.body->parameters().begin();
}

bool is_given(Value value, const Loop& loop) {
  value = plain(value);
  return is_literal(value) || (value.as<Parameter>() != nullptr && position_of(value, loop) > loop.carried);
}

bool is_sum(Value value) { return is_map(value, ScalarOp::add) || is_map(value, ScalarOp::sub); }

bool steps_by_one(Value index, const Loop& loop, int depth) {
  index = plain(index);
  if (index.as<Parameter>() != nullptr) {
    const int64_t k = position_of(index, loop);
    if (k == 0 || k > loop.carried) return k == 0;
    const Value next = plain(loop.body->results()[k]);
    const auto moves = [&](Value from, Value step) {
      return plain(from) == index && std::abs(uniform_number(step).value_or(0)) == 1;
    };
    return is_sum(next) && (moves(next.operand(0), next.operand(1)) || moves(next.operand(1), next.operand(0)));
  }
  const auto shifts = [&](Value counter, Value by) {
    return is_given(by, loop) && steps_by_one(counter, loop, depth - 1);
  };
  return depth > 0 && is_sum(index) &&
         (shifts(index.operand(0), index.operand(1)) || shifts(index.operand(1), index.operand(0)));
}

bool is_about(Value bound, const Dim& count) {
  bound = plain(bound);
  if (const auto* known = bound.as<Dims>())
    return known->values.size() == 1 && provably_at_most(count, 2 * known->values.front() + 2);
  // A huge constant stands for no bound.
  const double number = uniform_number(bound).value_or(0);
  return number < 1e9 && 2 * number >= static_cast<double>(count.range().max);
}

bool counts_to(Value condition, const Loop& loop, const Dim& count, int depth) {
  condition = plain(condition);
  if (is_map(condition, ScalarOp::less) || is_map(condition, ScalarOp::less_equal))
    return steps_by_one(condition.operand(0), loop, deepest_search) && is_about(condition.operand(1), count);
  return depth > 0 && is_map(condition, ScalarOp::bit_and) &&
         std::ranges::any_of(condition.node().operands(),
                             [&](Value part) { return counts_to(part, loop, count, depth - 1); });
}

}  // namespace

bool steps_by_one(Value index, const Loop& loop) { return steps_by_one(index, loop, deepest_search); }

bool likely_covers(const Node& loop, const Dim& count) {
  const Loop& op = *loop.as<Loop>();
  return is_about(loop.operand(0), count) || counts_to(op.body->results().front(), op, count, deepest_search);
}

}  // namespace onnxc::passes
