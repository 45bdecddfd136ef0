#include <gmock/gmock.h>

#include "compiler/ir/formula.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "compiler/support/error.h"
#include "tests/common/rewrites.h"

namespace onnxc::ir {
namespace {

using testing::HasSubstr;

TEST(Text, RoundTrips) {
  const std::string text = R"(symbol "batch size"
symbol n in [1, 8]

func @weights() {
  %0 = f32[4]{0.1, -0, nan, 0x7fc00001}
  return %0
}

func @block(%0: f32["batch size", 4], weight %1: f32[4]) {
  %2 = add(%0, %1) : f32["batch size", 4] from "a\"\x0a", "b"
  %3 = cast(%2) target=f16 : f16["batch size", 4]
  return %3, %2
}

func @main(%0: f32["batch size", 4], %1: i64[], %2: optional<sequence<f32[2]>>, weight %3: f32[4]) {
  bind(%1) symbol=n
  check left=n%3 right=-2*(n/2) + 9 at_most=true message="too long"
  %4, %5 = call(%0, %3) callee=@block : f16["batch size", 4], f32["batch size", 4]
  %6 = reduce(%5) kind=sum axes=[0] : f32[1, 4]
  %7 = string[2]{"", "}"}
  %8 = compute(%6) shape=[n] element={$0 < n | #0 = reduce.max($32 < 4, load.f32(0, [$32 < 4 | $32])); add(mul(#0, #0), cast.f32([$0]))} : f32[n]
  %9 = dims element=i64 shape=[2] values=[min(n, 3), -9223372036854775808] : i64[2]
  return %4, %7, %8, %9
}

initializer @weights
entry @main inputs=["x", "count", "extra"] outputs=["a", "b", "c", "d"]
)";
  EXPECT_EQ(print(*parse(text)), text);
}

TEST(Text, NamesSharedPartsOfFormulas) {
  const auto module = parse("func @main(%x: f32[2]) { return %x }");
  Formula formula(*module->entry, {2});
  Expr element = formula.read_broadcast(module->entry->parameters()[0]);
  for (int k = 0; k < 100; ++k) element = element * element;
  module->entry->set_results({formula.finish(element)});
  const std::string text = print(*module);
  EXPECT_LT(text.size(), 3000);
  EXPECT_EQ(parse(text)->entry->results()[0].as<Compute>()->element, element);
}

TEST(Text, DeclaresAbbreviatedSizes) {
  const auto module = parse("func @main(%x: f32[n]) { return %x }");
  Dim size = module->symbols().front();
  for (int k = 0; k < 100; ++k) size = max(floor_div(size, 2), mod(size, 7 + k)) + 3;
  module->entry->set_results({module->entry->make(Dims{ElementType::i64, {}, {size}})});
  const std::string text = print(*module);
  EXPECT_LT(text.size(), 30000);
  EXPECT_EQ(parse(text)->entry->results()[0].as<Dims>()->values.front(), size);
}

TEST(Text, LeavesOutLargeConstantsUnlessAsked) {
  const auto module = parse("func @main() { return f32[100]{1} }");
  EXPECT_THAT(print(*module), HasSubstr("f32[100]{...}"));
  EXPECT_EQ(test::canonical_text(*parse(print(*module, {.large_constants = true}))), test::canonical_text(*module));
}

TEST(Text, ErrorsNameTheLineAndTheCause) {
  for (const auto& [node, cause] : std::vector<std::pair<std::string, std::string>>{
           {"neg(%y)", "%y is not defined"},
           {"negate(%x)", "expected an operation"},
           {"transpose(%x) axes=[0]", "no attribute \"axes\""},
           {"neg(%x) : f32[3]", "is f32[2], not f32[3]"},
           {"call(%x) callee=@main", "@main is not defined above"},
           {"call(%x)", "does not name its function"},
           {"f32[100]{...}", "left out"},
           {"u8{256}", "does not fit"},
           {"f32[3]{1, 2}", "has 2 elements"},
           {"neg(%x) from \"open", "no closing quote"},
           {"compute(%x) shape=[2] element={load.f32(0, [$0])}", "has no extent"},
           {"reshape(%x) shape=[" + std::string(5000, '('), "nests too deeply"},
       }) {
    EXPECT_THAT([text = test::function_text("%x: f32[2]", "%r = " + node)] { parse(text); },
                testing::ThrowsMessage<UserError>(testing::AllOf(testing::StartsWith("line "), HasSubstr(cause))));
  }
}

}  // namespace
}  // namespace onnxc::ir
