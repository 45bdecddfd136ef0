#include "passes/pipeline/pattern.h"

#include <algorithm>
#include <array>

#include "compiler/support/error.h"
#include "passes/pipeline/matcher.h"

// A depth-first search with backtracking. What is still to be matched is a list of goals on the stack, so that a
// failure in a later operand can revise a choice that was made in an earlier one.

namespace onnxc::passes::pattern {

using ir::Value;

struct Part {
  /// Gives the value that the rest of this part looks at, or an empty one to refuse.
  std::function<Value(Value)> step;
  /// If there are any, that value must fit one of them.
  std::vector<Pattern> alternatives;
  /// Otherwise its operands must fit these.
  std::vector<Pattern> operands;
  bool commutes = false;
};

namespace {

/// Of a select.
constexpr size_t most_operands = 3;

struct Goal {
  const Part* part = nullptr;
  Value value;
  const Goal* next = nullptr;
};

Pattern make(Part part) { return std::make_shared<const Part>(std::move(part)); }

template <class Test>
std::function<Value(Value)> only_if(Test test) {
  return [test](Value value) { return test(value) ? value : Value(); };
}

}  // namespace

class Search {
 public:
  Match found;

  bool solve(const Goal* goal) {
    if (goal == nullptr) return true;
    auto& values = found.values_;
    const auto earlier = std::ranges::find(values, goal->part, &std::pair<const Part*, Value>::first);
    if (earlier != values.end()) return earlier->second == goal->value && solve(goal->next);
    const Value value = goal->part->step(goal->value);
    return value && solve_inside(*goal, value);
  }

 private:
  bool solve_inside(const Goal& goal, Value value) {
    const Part& part = *goal.part;
    found.values_.emplace_back(&part, goal.value);
    const auto fits = [&](const Pattern& alternative) {
      const Goal inner{alternative.get(), value, goal.next};
      return solve(&inner);
    };
    const bool solved = part.alternatives.empty() ? solve_operands(part, value, false, goal.next) ||
                                                        (part.commutes && solve_operands(part, value, true, goal.next))
                                                  : std::ranges::any_of(part.alternatives, fits);
    if (!solved) found.values_.pop_back();
    return solved;
  }

  bool solve_operands(const Part& part, Value value, bool swapped, const Goal* next) {
    std::array<Goal, most_operands> goals;
    for (size_t k = part.operands.size(); k-- > 0;) {
      goals[k] = {part.operands[k].get(), value.operand(swapped ? 1 - k : k), next};
      next = &goals[k];
    }
    return solve(next);
  }
};

Value Match::operator[](const Pattern& part) const {
  const auto found = std::ranges::find(values_, part.get(), &std::pair<const Part*, Value>::first);
  return found == values_.end() ? Value() : found->second;
}

std::optional<Match> match(Value value, const Pattern& pattern) {
  Search search;
  const Goal root{pattern.get(), value};
  return search.solve(&root) ? std::optional(std::move(search.found)) : std::nullopt;
}

Pattern any() { return make({std::identity()}); }

Pattern number() {
  return make({only_if([](Value x) { return uniform_number(x).has_value(); })});
}

Pattern number(double value) {
  return make({only_if([value](Value x) { return uniform_number(x) == value; })});
}

Pattern one_of(Pattern first, Pattern second) { return make({std::identity(), {std::move(first), std::move(second)}}); }

Pattern through(std::function<Value(Value)> step, Pattern inner) { return make({std::move(step), {std::move(inner)}}); }

Pattern map(ir::ScalarOp op, std::vector<Pattern> operands) {
  ONNXC_ASSERT(operands.size() <= most_operands);
  return make({.step = only_if([op](Value x) { return is_map(x, op); }),
               .operands = std::move(operands),
               .commutes = op == ir::ScalarOp::add || op == ir::ScalarOp::mul});
}

Pattern reduce(ir::ReduceKind kind, Pattern x) {
  const auto reduces = [kind](Value value) {
    return value.as<ir::Reduce>() != nullptr && value.as<ir::Reduce>()->kind == kind;
  };
  return make({.step = only_if(reduces), .operands = {std::move(x)}});
}

}  // namespace onnxc::passes::pattern
