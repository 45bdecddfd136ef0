#include <gmock/gmock.h>

#include <algorithm>

#include "passes/simplify/batch_loop_products.h"
#include "passes/simplify/hoist_from_loops.h"
#include "passes/simplify/trim_loops.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using test::expect_same_outputs;
using test::expect_unchanged;
using test::work_of;

const ir::Node& loop_in(const ir::Module& module) {
  return **std::ranges::find_if(module.entry->nodes(), [](const auto& node) { return node->template as<ir::Loop>(); });
}

std::string work_in_body(const ir::Module& module) { return work_of(*loop_in(module).as<ir::Loop>()->body); }

std::string carrying(const std::string& next, const std::string& returned) {
  return R"(
    func @body(%i: i64, %a: f32[2], %b: f32[2], %c: f32[2]) {
      %sum = add(%a, %b)
      %negated = neg(%c)
      return bool{1}, )" +
         next + R"(, %sum }
    func @main(%x: f32[2], %y: f32[2]) {
      %a, %b, %c, %all = loop(i64{3}, bool{1}, %x, %y, %x) body=@body carried=3 trips=3
      return )" +
         returned + " }";
}

TEST(TrimLoops, CapturesWhatIsUnchangedAndDropsWhatIsDead) {
  const auto module = expect_same_outputs(trim_loops, carrying("%sum, %b, %negated", "%a, %b"));
  EXPECT_EQ(loop_in(*module).types().size(), 1);
  EXPECT_EQ(work_in_body(*module), "map");
  EXPECT_EQ(module->entry->results()[1], module->entry->parameters()[1]);
}

TEST(TrimLoops, KeepsValuesThatTradePlacesOrFeedOthers) {
  expect_unchanged(trim_loops, carrying("%sum, %c, %b", "%all"));
}

std::string with_invariant(const std::string& work, const std::string& trips = "i64{3}") {
  return R"(
    func @body(%i: i64, %v: f32[2], %table: f32[3, 2]) {
      )" +
         work + R"(
      %next = add(%v, %row)
      return bool{1}, %next }
    func @main(%x: f32[2], %table: f32[3, 2]) {
      %r = loop()" +
         trips + R"(, bool{1}, %x, %table) body=@body carried=1 trips=t binds=[t]
      return %r })";
}

TEST(HoistFromLoops, WhatNoTripChanges) {
  const std::string work = "%e = exp(%table)\n%s = reduce(%e) kind=sum axes=[0]\n%row = reshape(%s) shape=[2]";
  const auto module = expect_same_outputs(hoist_from_loops, with_invariant(work));
  EXPECT_EQ(work_of(*module->entry), "map reduce loop");
}

TEST(HoistFromLoops, ALookupThatMayFailWaitsForTheFirstTrip) {
  const auto module = expect_same_outputs(hoist_from_loops, with_invariant("%row = gather(%table, i64{9})", "i64{0}"));
  EXPECT_EQ(test::count_nodes(*module, "if"), 1);
  EXPECT_EQ(work_in_body(*module), "map");
}

TEST(HoistFromLoops, ReachesIntoCalls) {
  const std::string layer = R"(
    func @layer(%v: f32[2], %table: f32[3, 2]) {
      %s = reduce(%table) kind=max axes=[0]
      %flat = reshape(%s) shape=[2]
      %r = mul(%v, %flat)
      return %r })";
  const auto module = expect_same_outputs(
      hoist_from_loops,
      layer + with_invariant("%a = call(%v, %table) callee=@layer\n%row = call(%a, %table) callee=@layer"));
  EXPECT_EQ(work_of(*module->entry), "reduce loop");
}

TEST(HoistFromLoops, LeavesWorkOnATableOfWhichATripReadsOneRow) {
  expect_unchanged(hoist_from_loops, with_invariant("%e = exp(%table)\n%row = gather(%e, %i)"));
}

std::string cell(const std::string& work, const std::string& trips = "n") {
  return R"(
    func @body(%i: i64, %h: f32[2, 3], %x: f32[2, n, 3], %w: f32[3, 3], %tall: f32[6, 3]) {
      %item = gather(%x, %i) axis=1
      )" +
         work + R"(
      return bool{1}, %next, %out }
    func @main(%x: f32[2, n, 3], %h: f32[2, 3], %w: f32[3, 3], %tall: f32[6, 3]) {
      %limit = dims element=i64 values=[)" +
         trips + R"(]
      %last, %all = loop(%limit, bool{1}, %h, %x, %w, %tall) body=@body carried=1 trips=)" +
         trips + R"(
      return %last, %all })";
}

const std::string projection = "%e = tanh(%item)\n%p = matmul(%e, %w)\n%next = add(%p, %h)\n%out = neg(%next)";

TEST(BatchLoopProducts, OfTheInputBeforeTheLoop) {
  EXPECT_EQ(work_in_body(*expect_same_outputs(batch_loop_products, cell(projection))), "gather map map");
}

TEST(BatchLoopProducts, OfTheOutputAfterTheLoop) {
  const std::string work = "%next = add(%item, %h)\n%p = matmul(%next, %w)\n%out = softmax(%p) axis=1";
  EXPECT_EQ(work_in_body(*expect_same_outputs(batch_loop_products, cell(work))), "gather map");
}

TEST(BatchLoopProducts, OfTheInputsPartOfAJoinedOperand) {
  const std::string work =
      "%both = concat(%item, %h) axis=1\n%p = matmul(%both, %tall)\n%next = tanh(%p)\n%out = neg(%p)";
  EXPECT_THAT(work_in_body(*expect_same_outputs(batch_loop_products, cell(work))),
              testing::Not(testing::ContainsRegex("concat|matmul.*matmul")));
}

TEST(BatchLoopProducts, LeavesTheRecurrenceAndRowsThatFewTripsRead) {
  expect_unchanged(batch_loop_products, cell("%s = add(%item, %h)\n%next = matmul(%s, %w)\n%out = neg(%next)"));
  expect_unchanged(batch_loop_products, cell(projection, "min(n, 2)"));
}

}  // namespace
}  // namespace onnxc::passes
