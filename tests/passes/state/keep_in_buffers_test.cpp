#include "passes/state/keep_in_buffers.h"

#include <gtest/gtest.h>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/verify.h"
#include "compiler/support/error.h"
#include "passes/state/describe_state.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

constexpr int64_t capacity = 8;

/// A model whose last input and output are a state of the shape [2, p, 3]. `body` makes its next value %present.
std::string decoder(const std::string& body, const std::string& functions = "") {
  return functions + "func @main(%later: bool, %x: f32[2, n, 3], %past: f32[2, p, 3]) {\n" + body +
         "\n%y = reduce(%present) axes=[1]\nreturn %y, %present }";
}

std::unique_ptr<ir::Module> with_buffer(const std::string& text, ElementType stored = ElementType::f32) {
  std::unique_ptr<ir::Module> module = ir::parse(text);
  StateDescription description = describe_state(*module, {.capacity = capacity, .elements = {stored}});
  keep_in_buffers(*module, description.states);
  ir::verify(*module);
  return module;
}

/// A buffer with `state` in its first positions, and a mark in the others.
Tensor buffer_of(const Tensor& state, ElementType stored) {
  Tensor buffer = Tensor::zeros(stored, {2, capacity, 3});
  const int64_t row = state.size() / 2;
  for (int64_t k = 0; k < buffer.size(); ++k) {
    const int64_t column = k % (capacity * 3);
    buffer.set(k,
               column < row ? state.at(k / (capacity * 3) * row + column).cast(stored) : Scalar::from_int(stored, 99));
  }
  return buffer;
}

/// Expects that one step gives what it gave before, and leaves the next value, and nothing else, in the buffer.
void expect_same_step(const std::string& text, int64_t past, int64_t added, bool later = true,
                      ElementType stored = ElementType::f32) {
  SCOPED_TRACE(text);
  const auto original = ir::parse(text);
  std::vector<Tensor> inputs = random_inputs(*original, {{"p", past}, {"n", added}});
  inputs[0] = tensor(later ? "bool{1}" : "bool{0}");
  const std::vector<Tensor> expected = interpreter::run(*original, inputs);
  inputs.push_back(buffer_of(inputs[2], stored));
  // The state's own input is left to give its sizes, and must not be read.
  inputs[2] = Tensor::zeros(ElementType::f32, inputs[2].shape());
  const std::vector<Tensor> actual = interpreter::run(*with_buffer(text, stored), inputs);
  EXPECT_TRUE(all_close(actual[0], expected[0], stored == ElementType::f32 ? exactly : Tolerance{0, 0.005}));
  EXPECT_TRUE(all_close(actual[1], buffer_of(expected[1], stored), exactly));
}

const std::string append = "%present = concat(%past, %x) axis=1";
const std::string appending =
    "func @append(%x: f32[2, n, 3], %past: f32[2, p, 3]) {\n" + append + "\nreturn %present }\n";

TEST(KeepInBuffers, TurnsAnAppendIntoAScatterAndItsReadersIntoSlices) {
  EXPECT_EQ(work_of(*with_buffer(decoder(append))->entry), "check compute scatter slice reduce");
  for (const auto& [past, added] : {std::pair(0, 3), {2, 1}, {4, 0}, {5, 3}})
    expect_same_step(decoder(append), past, added);
}

TEST(KeepInBuffers, StoresANarrowerType) { expect_same_step(decoder(append), 3, 2, true, ElementType::f16); }

TEST(KeepInBuffers, FailsARunThatWouldPassTheCapacity) {
  const auto module = with_buffer(decoder(append));
  EXPECT_THROW(interpreter::run(*module, random_inputs(*module, {{"p", capacity - 1}, {"n", 2}})), UserError);
}

TEST(KeepInBuffers, MovesThePositionsOfAScatterToThoseOfTheBuffer) {
  const std::string body =
      "%all = concat(%past, %x) axis=1\n%present = scatter(%all, i64[3]{1, 13, -1}, f32[3]{7, 8, 9})";
  expect_same_step(decoder(body), 2, 1);
  expect_same_step(decoder(body), 3, 3);
}

TEST(KeepInBuffers, AppendsInsideACall) {
  const std::string text = decoder("%present = call(%x, %past) callee=@append", appending);
  EXPECT_EQ(count_nodes(*with_buffer(text), "concat"), 0);
  expect_same_step(text, 3, 2);
}

TEST(KeepInBuffers, AppendsInOneBranchAndStartsAnewInTheOther) {
  const std::string text = decoder(
      "%present = if(%later, %x, %past) then_branch=@append else_branch=@first results=[f32[2, t, 3]] binds=[t]",
      appending + "func @first(%x: f32[2, n, 3], %past: f32[2, p, 3]) { return %x }\n");
  EXPECT_EQ(count_nodes(*with_buffer(text), "concat"), 0);
  expect_same_step(text, 3, 2, true);
  expect_same_step(text, 1, 4, false);
}

TEST(KeepInBuffers, LeavesAStateThatIsRewritten) {
  const std::string recurrent = function_text("%x: f32[2, 3], %h: f32[2, 3]", "%r = add(%h, %x)");
  EXPECT_EQ(canonical_text(*with_buffer(recurrent)), canonical_text(*ir::parse(recurrent)));
  const auto prepending = with_buffer(decoder("%present = concat(%x, %past) axis=1"));
  EXPECT_EQ(work_of(*prepending->entry), "concat reduce check");
  EXPECT_EQ(prepending->input_names.size(), 3);
}

}  // namespace
}  // namespace onnxc::passes
