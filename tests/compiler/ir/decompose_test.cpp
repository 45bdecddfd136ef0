#include "compiler/ir/decompose.h"

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "tests/common/rewrites.h"

namespace onnxc::ir {
namespace {

using test::function_text;

bool decompose_all(Function& function) {
  return function.rewrite([&](const Node& node) -> std::optional<Values> {
    const std::optional<Value> result = decompose(function, node.operation(), node.operands());
    return result ? std::optional(Values{*result}) : std::nullopt;
  });
}

const std::string inputs = "%x: f32[n, 4, m], %y: f32[n, 4, 5], %i: i32[2, 2]";

// The interpreter implements these directly, and shares no code with their formulas.
TEST(Decompose, PrimitivesAgreeWithTheInterpreter) {
  for (const char* body : {
           "%r = dims shape=[3] values=[n, 7, n*m]",
           "%r = sub(%x, f32[4, 1]{1, 2, 3, 4})",
           "%r = reshape(%x) shape=[2*m, 2*n]",
           "%r = transpose(%x) order=[2, 0, 1]",
           "%r = slice(%x) starts=[0, 3, 1] steps=[1, -2, 1] shape=[n, 2, m - 1]",
           "%a = slice(%x) starts=[0, 0, 0] steps=[1, 1, 1] shape=[n - 1, 1, m]; %r = broadcast(%a) shape=[2, 6, 3, m]",
           "%r = concat(%x, %y, %x) axis=2",
           "%r = gather(%x, %i) axis=1",
           "%r = reduce(%x) kind=max axes=[0, 2]",
           "%r = reduce(%x) kind=sum axes=[1, 2]",
           "%t = transpose(%x) order=[0, 2, 1]; %r = matmul(%t, %y)",
           ("%w = reshape(%y) shape=[2*n, 2, 5]; %r = conv(%y, %w) strides=[2] dilations=[2] pads_before=[3] "
            "pads_after=[m] groups=2"),
           "%r = pack(%y) panel=3",
       }) {
    const auto module = test::expect_same_outputs(decompose_all, function_text(inputs, body));
    EXPECT_NE(module->entry->results()[0].as<Compute>(), nullptr);
    const std::string text = print(*module);
    EXPECT_EQ(print(*parse(text)), text);
  }
}

void expect_equivalent(const std::string& parameters, const std::string& operation, const std::string& primitives) {
  const auto whole = parse(function_text(parameters, operation));
  const std::vector<Tensor> arguments = test::random_inputs(*whole);
  const std::vector<Tensor> expected = interpreter::run(*parse(function_text(parameters, primitives)), arguments);
  EXPECT_TRUE(test::all_close(interpreter::run(*whole, arguments), expected)) << operation;
  decompose_all(*whole->entry);
  EXPECT_TRUE(test::all_close(interpreter::run(*whole, arguments), expected)) << print(*whole);
}

TEST(Decompose, SoftmaxAndNorms) {
  expect_equivalent(inputs, "%big = add(%x, f32{100}); %r = softmax(%big) axis=1",
                    "%e = exp(%x); %s = reduce(%e) axes=[1]; %r = div(%e, %s)");
  const std::string scale =
      "%q = mul(%d, %d); %s = reduce(%q) axes=[1, 2]; %v = div(%s, f32{20}); %e = add(%v, f32{0.5});"
      "%root = sqrt(%e); %r = div(%d, %root)";
  expect_equivalent(inputs, "%r = normalize(%y) first_axis=1 epsilon=0.5",
                    "%t = reduce(%y) axes=[1, 2]; %m = div(%t, f32{20}); %d = sub(%y, %m);" + scale);
  expect_equivalent("%d: f32[n, 4, 5]", "%r = normalize(%d) first_axis=1 epsilon=0.5 centered=false", scale);
}

TEST(Decompose, Attention) {
  const std::string parameters = "%q: f32[2, s, 4], %k: f32[2, t, 4], %v: f32[2, t, 5], %b: f32[t]";
  const std::string spelled =
      "%kt = transpose(%k) order=[0, 2, 1]; %p = matmul(%q, %kt); %h = mul(%p, f32{0.5}); %m = add(%h, %b);"
      "%e = exp(%m); %s = reduce(%e) axes=[2]; %w = div(%e, %s);";
  expect_equivalent(parameters, "%r = attention(%q, %k, %v, %b) scale=0.5", spelled + "%r = matmul(%w, %v)");
  expect_equivalent(parameters, "%r = attention(%q, %k, %v, f32{-inf}) zero_nan_rows=true",
                    "%r = broadcast(f32{0}) shape=[2, s, 5]");
  expect_equivalent(parameters,
                    "%r = fused_attention(%q, %k, %v, %b) shape=[2, s, 5] order=[1, 0, 2] keys=t depth=4 "
                    "query={$0 < 2, $1 < s, $2 < 4 | mul(load.f32(0, [4*s*$0 + 4*$1 + $2]), f32{0.5})} "
                    "key={$0 < 2, $1 < t, $2 < 4 | load.f32(1, [4*t*$0 + 4*$1 + $2])} "
                    "value={$0 < 2, $1 < t, $2 < 5 | load.f32(2, [5*t*$0 + 5*$1 + $2])} "
                    "bias={$2 < t | load.f32(3, [$2])}",
                    spelled + "%o = matmul(%w, %v); %r = transpose(%o) order=[1, 0, 2]");
}

TEST(Decompose, PackedContractions) {
  expect_equivalent("%x: f32[n, 3], %w: f32[3, 5], %b: f32[5]",
                    "%p = pack(%w) panel=4; %r = packed_matmul(%x, %p, %b) columns=5 "
                    "epilogue={$1 < 5 | add(accumulator, load.f32(2, [$1]))}",
                    "%p = matmul(%x, %w); %r = add(%p, %b)");
  const std::string window = " strides=[2] dilations=[1] pads_before=[1] pads_after=[0]";
  expect_equivalent("%x: f32[n, 4, 7], %w: f32[6, 2, 3]",
                    "%g = reshape(%w) shape=[2, 3, 2, 3]; %t = transpose(%g) order=[0, 3, 2, 1];"
                    "%m = reshape(%t) shape=[2, 6, 3]; %p = pack(%m) panel=2; %l = transpose(%x) order=[0, 2, 1];"
                    "%r = packed_conv(%l, %p) kernel=[3] channels=6 epilogue={accumulator}" +
                        window,
                    "%c = conv(%x, %w) groups=2" + window + "; %r = transpose(%c) order=[0, 2, 1]");
}

}  // namespace
}  // namespace onnxc::ir
