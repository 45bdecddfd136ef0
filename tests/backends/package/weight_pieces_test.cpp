#include "backends/program/weight_pieces.h"

#include <gtest/gtest.h>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/build.h"
#include "tests/backends/package/fixture.h"

namespace onnxc::test {
namespace {

using namespace ir;

/// Checks that the pieces have the bytes of the whole, and returns the most bytes that a node then computes.
int64_t largest_step_of_pieces(const std::function<Value(Function&)>& make, int64_t piece_bytes) {
  Module module;
  Function& function = module.add_function("weights");
  const Value weight = make(function);
  function.set_results({weight});
  const Tensor whole = interpreter::run(function, {}).front();
  function.set_results(backends::pieces_of(weight, piece_bytes));
  function.sweep();
  EXPECT_GT(function.results().size(), 2U);
  std::vector<std::byte> joined;
  for (const Tensor& piece : interpreter::run(function, {}))
    joined.insert(joined.end(), piece.bytes().begin(), piece.bytes().end());
  EXPECT_TRUE(std::ranges::equal(joined, whole.bytes()));
  int64_t largest = 0;
  for (const auto& node : function.nodes()) {
    if (node->as<Constant>() == nullptr) largest = std::max(largest, node->result().type().bytes().value());
  }
  return largest;
}

TEST(WeightPieces, APackedMatrixIsMadeFromItsColumns) {
  const auto make = [](Function& function) {
    const Value first = transpose(constant(function, counting({21, 6})), {1, 0}) * constant(function, counting({21}));
    const Value both = concat({first, reshape(constant(function, counting({2, 3, 30})), {6, 30})}, 1);
    return function.make(Pack{4}, {function.make(Narrow{ElementType::f16}, {both})});
  };
  // Two panels of 6 rows, while they are still f32.
  EXPECT_EQ(largest_step_of_pieces(make, 100), 2 * 4 * 6 * 4);
}

TEST(WeightPieces, AQuantizedMatrixIsMadeFromItsColumns) {
  const auto make = [](Function& function) {
    const Value matrix = constant(function, counting({16, 26}));
    const Value scales = reshape(reduce(ReduceKind::max, reshape(matrix, {2, 8, 26}), {1}), {2, 26}) / 127;
    const Value values = function.make(Quantize{0, 8, ElementType::i8}, {matrix, scales});
    return function.make(PackBlocks{{.panel = 4, .bits = 8, .block = 8}}, {values, scales});
  };
  EXPECT_EQ(largest_step_of_pieces(make, 100), 16 * 4 * 4);
}

TEST(WeightPieces, ScalesAreFittedToItsColumns) {
  const auto make = [](Function& function) {
    const Value matrix = constant(function, counting({32, 26}));
    const Value scales = function.make(FitScales{0, 16, 6}, {matrix});
    const Value values = function.make(Quantize{0, 16, ElementType::i8, 6}, {matrix, scales});
    return function.make(PackBlocks{{4, 6, 16, ElementType::bf16}}, {values, scales});
  };
  EXPECT_EQ(largest_step_of_pieces(make, 120), 32 * 4 * 4);
}

TEST(WeightPieces, WhatMixesRowsIsComputedWhole) {
  const auto make = [](Function& function) {
    return function.make(Scan{ReduceKind::sum, 0}, {constant(function, counting({20, 5}))});
  };
  EXPECT_EQ(largest_step_of_pieces(make, 60), 20 * 5 * 4);
}

}  // namespace
}  // namespace onnxc::test
