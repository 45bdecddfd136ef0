#include "passes/state/describe_state.h"

#include <gmock/gmock.h>

#include "compiler/ir/parse.h"
#include "compiler/support/error.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;
using testing::ElementsAre;
using Rewind = RetainedTensor::Rewind;

/// The last `count` inputs and outputs of `text` are its state.
StateDescription describe(const std::string& text, size_t count = 1) {
  return describe_state(*ir::parse(text), {.capacity = 8, .elements = std::vector<std::optional<ElementType>>(count)});
}

/// The state %past, whose next value `body` makes as %r.
RetainedTensor cache(const std::string& body) {
  return describe(function_text("%x: f32[b, n, 3], %past: f32[b, p, 3]", body)).states.front();
}

TEST(DescribeState, AnAppendStartsEmptyAndGrowsInABuffer) {
  const RetainedTensor state = cache("%r = concat(%past, %x) axis=1");
  EXPECT_EQ(state.name, "past");
  EXPECT_EQ(state.axis, 1);
  EXPECT_EQ(to_string(state.first_shape), "[b, 0, 3]");
  EXPECT_TRUE(state.has_buffer);
}

TEST(DescribeState, GivesNoBufferToWhatIsRewritten) {
  EXPECT_FALSE(cache("%r = concat(%x, %past) axis=1").has_buffer);
  EXPECT_FALSE(cache("%old = neg(%past); %r = concat(%old, %x) axis=1").has_buffer);
  const RetainedTensor recurrent =
      describe(function_text("%x: f32[b, 3], %h: f32[b, 3]", "%r = add(%h, %x)")).states[0];
  EXPECT_EQ(recurrent.axis, -1);
  EXPECT_EQ(to_string(recurrent.first_shape), "[b, 3]");
  EXPECT_FALSE(recurrent.has_buffer);
}

TEST(DescribeState, ListsAxesThatNeedASize) {
  const StateDescription slots = describe(function_text("%x: f32[3], %h: f32[slots, 3]", "%r = add(%h, %x)"));
  EXPECT_THAT(slots.unsized_axes, ElementsAre(StateAxis(0, 0)));
  EXPECT_THAT(slots.tied_axes, ElementsAre());
  const StateDescription tied = describe(function_text("%x: f32[2, n], %h: f32[2, n]", "%r = concat(%h, %x) axis=1"));
  EXPECT_THAT(tied.unsized_axes, ElementsAre());
  EXPECT_THAT(tied.tied_axes, ElementsAre(StateAxis(0, 1)));
}

TEST(DescribeState, RefusesANextValueOfAnotherType) {
  for (const std::string body : {"%r = cast(%h) target=f16", "%r = reshape(%h) shape=[6]", "%r = concat(%h, %h)"})
    EXPECT_THROW(describe(function_text("%h: f32[2, 3]", body)), UserError) << body;
}

TEST(Rewinding, CutsAStateWhoseOldPositionsStay) {
  for (const std::string body :
       {"%r = concat(%past, %x) axis=1",
        "%h = cast(%past) target=f16; %old = cast(%h) target=f32; %r = concat(%old, %x) axis=1",
        "%old = transpose(%past) order=[0, 2, 1]; %new = transpose(%x) order=[0, 2, 1]; "
        "%all = concat(%old, %new) axis=2; %r = transpose(%all) order=[0, 2, 1]"}) {
    EXPECT_EQ(cache(body).rewind, Rewind::cut) << body;
  }
}

TEST(Rewinding, IsRefusedIfOldPositionsMoveOrChange) {
  for (const std::string body :
       {"%r = concat(%x, %past) axis=1", "%old = mul(%past, f32{0.5}); %r = concat(%old, %x) axis=1",
        "%old = slice(%past) starts=[0, 0, 2] steps=[1, 1, -1] shape=[b, p, 3]; %r = concat(%old, %x) axis=1",
        "%all = concat(%past, %x) axis=1; "
        "%r = slice(%all) starts=[0, max(p + n - 4, 0), 0] steps=[1, 1, 1] shape=[b, min(p + n, 4), 3]"}) {
    EXPECT_EQ(cache(body).rewind, Rewind::refuse) << body;
  }
}

TEST(Rewinding, KeepsAFixedStateOnlyIfRunsLeaveItsOldElementsAlone) {
  const auto rewind = [](const std::string& body) {
    const std::string head = "func @main(%x: f32[1], %at: i64[1], %past: f32[p], %fixed: f32[4]) {\n";
    return describe(head + body + "\n%present = concat(%past, %x)\nreturn %present, %r }", 2).states[1].rewind;
  };
  EXPECT_EQ(rewind("%r = scatter(%fixed, %at, %x)"), Rewind::keep);
  EXPECT_EQ(rewind("%r = scatter(%fixed, %at, %x) combine=sum"), Rewind::refuse);
  EXPECT_EQ(rewind("%r = scatter(%fixed, i64[1]{0}, %x)"), Rewind::refuse);
  EXPECT_EQ(rewind("%ring = mod(%at, i64{4})\n%r = scatter(%fixed, %ring, %x)"), Rewind::refuse);
  EXPECT_EQ(rewind("%r = add(%fixed, %x)"), Rewind::refuse);
}

}  // namespace
}  // namespace onnxc::passes
