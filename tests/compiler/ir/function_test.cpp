#include <gmock/gmock.h>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/build.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/verify.h"
#include "compiler/support/error.h"
#include "tests/common/rewrites.h"

namespace onnxc::ir {
namespace {

using test::function_text;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::unique_ptr<Module> with_node(const std::string& node) {
  return parse(function_text("%x: f32[n, 3], %y: f32[m, 3], %i: i64[2, 5], %image: f32[1, 4, n]", "%r = " + node));
}

TEST(Inference, GivesSymbolicShapes) {
  const auto type_of = [](const std::string& node) { return with_node(node)->entry->results()[0].type().to_string(); };
  EXPECT_EQ(type_of("less(%x, f32[2, 1, 1]{0})"), "bool[2, n, 3]");
  EXPECT_EQ(type_of("concat(%x, %x, f32[1, 3]{0})"), "f32[2*n + 1, 3]");
  EXPECT_EQ(type_of("gather(%x, %i) axis=1"), "f32[n, 2, 5]");
  EXPECT_EQ(type_of("pack(%x) panel=2"), "f32[2, n, 2]");
  EXPECT_EQ(type_of("conv(%image, f32[6, 2, 3]{0}) strides=[2] dilations=[1] pads_before=[1] pads_after=[1] groups=2"),
            "f32[1, 6, (n + 1)/2]");
}

TEST(Inference, SaysWhatDoesNotFit) {
  for (const auto& [node, cause] : std::vector<std::pair<std::string, std::string>>{
           {"add(%x, %y)", "do not broadcast"},
           {"add(%x, i64{1})", "int64"},
           {"sqrt(%i)", "int64"},
           {"reshape(%i) shape=[11]", "cannot reshape"},
           {"transpose(%x) order=[0, 0]", "not a permutation"},
           {"concat(%x, %y) axis=1", "cannot join"},
           {"gather(%x, %y)", "must be integers"},
           {"reduce(%x) axes=[2]", "out of range"},
           {"matmul(%x, %y)", "inner dimensions differ"},
           {"attention(%x, %y, %x)", "attention cannot take"},
           {"slice(%x) starts=[0, 0] steps=[1, 1] shape=[n, -1]", "negative dimension"},
           {"compute(%x) shape=[3] element={$1 < 3 | load.f32(0, [$1])}", "nothing binds"},
       }) {
    EXPECT_THAT([text = node] { with_node(text); }, ThrowsMessage<UserError>(HasSubstr(cause)));
  }
}

TEST(Build, ChecksAtRunTimeWhatItCannotProve) {
  const auto module = parse("func @main(%x: f32[n], %y: f32[m]) { return %x }");
  module->entry->set_results({module->entry->parameters()[0] + module->entry->parameters()[1]});
  const auto sum = [&](std::string_view x, std::string_view y) {
    return interpreter::run(*module, {test::tensor(x), test::tensor(y)})[0];
  };
  EXPECT_TRUE(test::all_close(sum("f32[2]{1, 2}", "f32[1]{10}"), test::tensor("f32[2]{11, 12}")));
  EXPECT_TRUE(test::all_close(sum("f32[1]{1}", "f32[0]{}"), test::tensor("f32[0]{}")));
  EXPECT_THAT([&] { sum("f32[2]{1}", "f32[3]{1}"); }, ThrowsMessage<UserError>(HasSubstr("do not broadcast")));
}

TEST(Verify, FindsBrokenModules) {
  const auto expect_broken = [](const Module& module, const std::string& cause) {
    EXPECT_THAT([&] { verify(module); }, ThrowsMessage<InternalError>(HasSubstr(cause)));
  };
  expect_broken(*with_node("broadcast(f32{0}) shape=[other]"), "other is not bound");
  expect_broken(*parse("func @f(%x: f32[n], %i: i64) { bind(%i) symbol=n\nreturn %x }"), "bound twice");
  expect_broken(*parse("func @f(%x: f32[2*n]) { return %x }"), "not a bare symbol");
  const auto module = parse("func @g(%x: f32) { return %x }\n" + function_text("%x: f32", "%r = call(%x) callee=@g"));
  Function& callee = *module->functions().front();
  callee.set_results({module->entry->parameters()[0]});
  expect_broken(*module, "another function");
  callee.set_results({});
  expect_broken(*module, "not those that inference gives");
}

std::optional<Values> cancel_negations(const Node& node) {
  const auto is_negation = [](Value x) { return x.as<Map>() != nullptr && x.as<Map>()->op == ScalarOp::neg; };
  if (node.types().empty() || !is_negation(node.result()) || !is_negation(node.operand(0))) return std::nullopt;
  return Values{map(ScalarOp::abs, {node.operand(0).operand(0)})};
}

TEST(Rewrite, MergesSweepsAndKeepsEffectsAndOrigins) {
  const auto module = parse(R"(
    func @main(%x: f32[n]) {
      check left=n right=2
      %unused = exp(%x)
      %a = neg(%x) from "first"
      %b = neg(%a) from "second"
      %c = sqrt(%b)
      %d = abs(%x)
      %e = sqrt(%d)
      return %c, %e })");
  Function& function = *module->entry;
  EXPECT_TRUE(function.rewrite(cancel_negations));
  EXPECT_EQ(function.nodes().size(), 3);
  EXPECT_EQ(function.results()[0], function.results()[1]);
  EXPECT_EQ(function.results()[0].uses(), 2);
  EXPECT_THAT(names_of(function.results()[0].operand(0).node().origins()), testing::ElementsAre("first", "second"));
  EXPECT_FALSE(function.rewrite(cancel_negations));
}

TEST(Rewrite, RefusesAnotherType) {
  const auto module = with_node("transpose(%x) order=[1, 0]");
  EXPECT_THROW(module->entry->rewrite([](const Node& node) { return node.operands(); }), InternalError);
}

}  // namespace
}  // namespace onnxc::ir
