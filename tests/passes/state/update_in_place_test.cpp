#include "passes/state/update_in_place.h"

#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

/// The first input is the only state.
bool update(ir::Module& module) { return update_in_place(module, std::vector{RetainedTensor{.parameter = 0}}); }

const std::string parameters = "%state: f32[4], %other: f32[4], %at: i64[1], %x: f32[1]";
const std::string head = "func @main(" + parameters + ") {\n";

/// Expects that the scatters which are followed by "?" come to write in place, and no others.
void expect_in_place(const std::string& text) {
  std::string before;
  std::string after;
  for (const char letter : text) {
    before += letter == '?' ? "" : std::string(1, letter);
    after += letter == '?' ? " in_place=true" : std::string(1, letter);
  }
  expect_rewrites(update, before, after, exactly);
}

TEST(UpdateInPlace, MarksAChainOfScattersIntoTheState) {
  expect_in_place(head + R"(%a = scatter(%state, %at, %x)?
    %square = reshape(%a) shape=[2, 2]
    %b = scatter(%square, i64[1]{2}, %x) combine=sum?
    return %b })");
}

TEST(UpdateInPlace, MovesReadersOfTheOldContentsBeforeTheScatter) {
  const auto module = expect_same_outputs(update, head + R"(%next = scatter(%state, %at, %x)
    %new = softmax(%next)
    %weights = exp(%other)
    %old = concat(%state, %weights)
    return %new, %old, %next })");
  EXPECT_EQ(work_of(*module->entry), "map concat scatter softmax");
  EXPECT_TRUE(module->entry->results()[2].as<ir::Scatter>()->in_place);
}

TEST(UpdateInPlace, GivesTheMemoryToTheLastOfTwoWriters) {
  expect_in_place(head + R"(%a = scatter(%state, %at, %x)
    %b = scatter(%state, i64[1]{2}, %x)?
    return %a, %b })");
}

TEST(UpdateInPlace, LeavesMemoryThatIsStillNeeded) {
  const std::string write = "%next = scatter(%state, %at, %x)\n";
  expect_unchanged(update, head + write + "%change = sub(%next, %state)\nreturn %change, %next }");
  expect_unchanged(update, head + write + "%old = reshape(%state) shape=[2, 2]\nreturn %old, %next }");
  expect_unchanged(update, head + "%next = scatter(%state, i64[4]{3, 2, 1, 0}, %state)\nreturn %next }");
  expect_unchanged(update, head + "%next = scatter(%other, %at, %x)\nreturn %next }");
}

std::string writer(const std::string& mark) {
  return "func @write(" + parameters + ") {\n%next = scatter(%state, %at, %x)" + mark +
         "\n%y = add(%next, %other)\nreturn %y, %next }\n";
}

TEST(UpdateInPlace, ReachesIntoCallsAndBranches) {
  expect_in_place(writer("?") + head + R"(%y, %a = call(%state, %other, %at, %x) callee=@write
    %z, %b = call(%a, %y, %at, %x) callee=@write
    return %z, %b })");
  expect_in_place(writer("?") + "func @skip(" + parameters + ") { return %other, %state }\nfunc @main(" + parameters +
                  R"(, %c: bool) {
    %y, %a = if(%c, %state, %other, %at, %x) then_branch=@write else_branch=@skip results=[f32[4], f32[4]]
    return %y, %a })");
}

TEST(UpdateInPlace, LeavesAFunctionIfAnyCallerKeepsItsArgument) {
  expect_unchanged(update, writer("") + head + R"(%y, %a = call(%state, %other, %at, %x) callee=@write
    %z, %b = call(%other, %y, %at, %x) callee=@write
    return %z, %a })");
  expect_unchanged(update, writer("") + head + "%y, %a = call(%state, %state, %at, %x) callee=@write\nreturn %y, %a }");
}

TEST(UpdateInPlace, LeavesAStateThatEveryTripOfALoopReads) {
  expect_unchanged(update, R"(func @body(%i: i64, %state: f32[4]) {
      %next = scatter(%state, %i, f32{1})
      return bool{1}, %next }
    func @main(%state: f32[4]) {
      %all = loop(i64{3}, bool{1}, %state) body=@body trips=3
      return %all })");
}

}  // namespace
}  // namespace onnxc::passes
