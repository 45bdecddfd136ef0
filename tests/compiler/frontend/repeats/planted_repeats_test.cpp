#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/suffix_array.h"
#include "compiler/support/text.h"
#include "tests/compiler/frontend/repeats/graph_maker.h"

namespace onnxc::frontend::test {
namespace {

using Name = GraphMaker::Name;

constexpr uint32_t step_kinds = 14;

/// One step of a random block. It always reads the previous step, so that none is dead.
struct Step {
  uint32_t kind;
  /// Chooses its other operand among the earlier values and those that all instances share.
  uint32_t other;
  uint32_t parameter;
  bool is_output;
};

Name branch_on(GraphMaker& maker, const Name& x, const Name& other, const Step& step) {
  const Name sum = maker.op("ReduceSum", {other}, {{"keepdims", int64_t{0}}});
  const Name condition = maker.op("Greater", {sum, maker.scalar(0)});
  const size_t first = maker.graph.nodes.size();
  const Subgraph yes = maker.take_branch(
      first, maker.op("Mul", {maker.dense(x), maker.scalar(0.5F * static_cast<float>(step.parameter))}));
  const Subgraph no = maker.take_branch(first, maker.op(step.parameter % 2 == 0 ? "Sub" : "Add", {x, other}));
  return maker.op("If", {condition}, {{"then_branch", yes}, {"else_branch", no}});
}

Name add_step(GraphMaker& maker, const Step& step, const Name& x, const Name& other) {
  const auto amount = 0.25F * static_cast<float>(step.parameter + 1);
  const int64_t rows = int64_t{1} << step.parameter;
  switch (step.kind) {
    case 0:
      return maker.op("Tanh", {x});
    case 1:
      return maker.op("LeakyRelu", {x}, {{"alpha", amount}});
    case 2:
      return maker.op("Add", {x, other});
    case 3:
      return maker.op("Sub", {x, other});
    case 4:
      return maker.op("Sub", {other, x});
    case 5:
      return maker.op("Sin", {maker.op("Mul", {x, other})});
    case 6:
      return maker.op("Mul", {x, maker.scalar(amount)});
    case 7:
      return maker.dense(x);
    case 8:
      return maker.op("MatMul", {x, maker.op("Transpose", {maker.op("Identity", {maker.weight()})})});
    case 9:
      return maker.op("Reshape", {maker.op("Softmax", {maker.op("Reshape", {x, maker.indices({rows, -1})})}),
                                  maker.op("Shape", {other})});
    case 10: {
      const Name size = maker.op("Gather", {maker.op("Shape", {other}), maker.indices({step.parameter % 2})});
      return maker.op("Reshape", {x, maker.op("Concat", {size, maker.indices({-1})}, {{"axis", int64_t{0}}})});
    }
    case 11:
      return maker.op("Add", {x, maker.op("Cos", {other})});
    case 12:
      return maker.op("Sub", {x, maker.op("Sigmoid", {maker.input()})});
    default:
      return branch_on(maker, x, other, step);
  }
}

Name add_instance(GraphMaker& maker, const std::vector<Step>& steps, const Name& x, std::vector<Name> values) {
  values.push_back(x);
  for (const Step& step : steps) {
    values.push_back(add_step(maker, step, values.back(), values[step.other % values.size()]));
    if (step.is_output) maker.output(maker.op("Abs", {values.back()}));
  }
  return values.back();
}

Step random_step(std::mt19937& random) {
  const auto below = [&](uint32_t limit) { return static_cast<uint32_t>(random() % limit); };
  return {below(step_kinds), below(1000), below(4), below(12) == 0};
}

std::vector<Step> random_block(std::mt19937& random) {
  std::vector<Step> steps(4 + random() % 8);
  std::ranges::generate(steps, [&] { return random_step(random); });
  // Were all steps to ignore weights, parallel instances would be one common subexpression.
  steps.front().kind = 7;
  return steps;
}

std::vector<Step> mutated(std::vector<Step> steps, std::mt19937& random) {
  const auto place = steps.begin() + static_cast<int64_t>(random() % steps.size());
  const Step other = random_step(random);
  switch (random() % 6) {
    case 0:
      place->kind = other.kind;
      break;
    case 1:
      place->other = other.other;
      break;
    case 2:
      place->parameter = other.parameter;
      break;
    case 3:
      place->is_output = !place->is_output;
      break;
    case 4:
      steps.erase(place);
      break;
    default:
      steps.insert(place, other);
  }
  return steps;
}

std::string describe(const std::vector<Step>& steps) {
  size_t values = 3;
  return join(steps, " ", [&](const Step& step) {
    return fmt::format("{}({}){}", step.kind, step.other % values++, step.is_output ? "!" : "");
  });
}

TEST(PlantedRepeats, OutliningKeepsTheMeaningOfMutatedBlocks) {
  constexpr uint32_t seeds = 300;
  uint32_t outlined = 0;
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    GraphMaker maker(seed);
    std::mt19937& random = maker.random;
    const std::array blocks{random_block(random), random_block(random)};
    std::vector<Name> shared{maker.input(), maker.op("Erf", {maker.input()})};
    const bool parallel = random() % 4 == 0;
    const uint32_t second_kind_every = 2 + random() % 8;
    const Name start = maker.input();
    Name x = start;
    for (uint32_t i = 1, count = 3 + random() % 8; i <= count; ++i) {
      const std::vector<Step>& block = blocks.at(i % second_kind_every == 0 ? 1 : 0);
      const Name result =
          add_instance(maker, random() % 4 == 0 ? mutated(block, random) : block, parallel ? start : x, shared);
      if (random() % 8 == 0) shared.front() = x;
      x = parallel ? maker.op("Add", {x, result}) : result;
    }
    maker.output(x);
    Model model = maker.shuffled();
    ASSERT_EQ(outlining_fault(model), "") << "seed " << seed;
    outlined += find_repeats(model).empty() ? 0 : 1;
  }
  EXPECT_GT(outlined, seeds * 3 / 4);
}

// The order is a heuristic, and the first instance has other surroundings than the rest.
TEST(PlantedRepeats, ExactStacksAreFoundAndNearlyAlwaysWithTheirFirstInstance) {
  constexpr uint32_t seeds = 300;
  uint32_t whole = 0;

  for (uint32_t seed = 0; seed < seeds; ++seed) {
    GraphMaker maker(seed);
    const std::vector<Step> block = random_block(maker.random);
    const std::vector<Name> shared{maker.input(), maker.op("Erf", {maker.input()})};
    const int64_t count = 3 + seed % 5;
    Name x = maker.input();
    for (int64_t i = 0; i < count; ++i) x = add_instance(maker, block, x, shared);
    maker.output(x);
    Model model = maker.shuffled();
    int64_t calls = 0;
    for (const Block& found : find_repeats(model)) {
      if (found.nodes >= std::ssize(block) / 2) calls = std::max(calls, found.calls);
    }
    EXPECT_GE(calls, count - 1) << "seed " << seed << ": " << describe(block);
    whole += calls >= count ? 1 : 0;
  }
  EXPECT_GE(whole, seeds * 99 / 100);
}

TEST(SuffixArray, FindsTheOccurrencesThatASearchDoes) {
  std::mt19937 random(3);
  for (int round = 0; round < 300; ++round) {
    std::vector<int32_t> text(1 + random() % 40);
    std::ranges::generate(text, [&] { return static_cast<int32_t>(random() % (1 + round % 3)); });
    const auto start = static_cast<int32_t>(random() % text.size());
    const auto length = static_cast<int32_t>(1 + random() % (text.size() - start));
    std::vector<int32_t> expected;
    for (int32_t at = 0; at + length <= std::ssize(text); ++at) {
      if (std::equal(text.begin() + at, text.begin() + at + length, text.begin() + start)) expected.push_back(at);
    }
    EXPECT_EQ(SuffixArray(text).occurrences(start, length), expected);
    int32_t period = 1;
    while (!std::equal(text.begin() + period, text.end(), text.begin())) ++period;
    EXPECT_EQ(shortest_period(text), period);
  }
}

}  // namespace
}  // namespace onnxc::frontend::test
