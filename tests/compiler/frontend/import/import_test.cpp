#include "compiler/frontend/import/import.h"

#include <gmock/gmock.h>

#include "compiler/frontend/import/unsupported.h"
#include "compiler/frontend/ops/reference.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/frontend/unimplemented.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/verify.h"
#include "compiler/support/error.h"
#include "tests/common/generated_page.h"
#include "tests/common/rewrites.h"

namespace onnxc::frontend {
namespace {

using test::count_nodes;
using testing::AllOf;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

Model parse(const std::string& text, int opset = 21) {
  return parse_model_text(fmt::format(R"(<ir_version: 10, opset_import: ["" : {}, "f" : 1]> {})", opset, text));
}

std::string function(const std::string& text) { return R"( <domain: "f", opset_import: ["" : 21, "f" : 1]> )" + text; }

/// Nodes from `t0` to `t8` that make a function large enough to be shared, and change nothing.
std::string filler() {
  std::string text;
  for (int k = 0; k < 8; ++k) text += fmt::format(" t{} = Neg(t{}) ", k + 1, k);
  return text;
}

std::unique_ptr<ir::Module> imported(const std::string& text, const ImportOptions& options = {}) {
  auto module = import_model(parse(text), options);
  ir::verify(*module);
  return module;
}

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const UserError& error) {
    return std::string(error.what()) + "\n" + error.hint();
  }
  return "no error";
}

std::string refusal(const std::string& text, const ImportOptions& options = {}) {
  return error_of([&] { imported(text, options); });
}

std::string type_of_output(const ir::Module& module, size_t k = 0) {
  return module.entry->results()[k].type().to_string();
}

std::vector<Tensor> tensors(const Texts& texts) {
  std::vector<Tensor> values;
  for (const std::string& text : texts) values.push_back(test::tensor(text));
  return values;
}

testing::AssertionResult gives(const ir::Module& module, const Texts& inputs, const Texts& outputs) {
  return test::all_close(interpreter::run(module, tensors(inputs)), tensors(outputs));
}

std::string run_error(const ir::Module& module, const Texts& inputs) {
  return error_of([&] { interpreter::run(module, tensors(inputs)); });
}

const std::string pair_of_inputs = "m (float[n, 3] a, float[n, k] b) => (float[] c) { c = Concat<axis = 1>(a, b) }";

TEST(Inputs, NamedDimensionsAreSharedAndPlaceholdersAreNot) {
  EXPECT_EQ(imported(pair_of_inputs)->symbols().size(), 2);
  EXPECT_EQ(imported("m (float[None, ?] a, float[None, ?] b) => (float[] c) { c = Add(a, b) }")->symbols().size(), 4);
}

TEST(Inputs, APinHoldsInEveryInput) {
  EXPECT_EQ(type_of_output(*imported(pair_of_inputs, {.shapes = {{"a", {5, 3}}}})), "f32[5, k + 3]");
  EXPECT_EQ(type_of_output(*imported(pair_of_inputs, {.dims = {{"k", 2}}})), "f32[n, 5]");
}

TEST(Inputs, PinsThatDoNotFitAreRefused) {
  EXPECT_THAT(refusal(pair_of_inputs, {.shapes = {{"z", {1}}}}), AllOf(HasSubstr("\"z\""), HasSubstr(R"("a", "b")")));
  EXPECT_THAT(refusal(pair_of_inputs, {.dims = {{"z", 1}}}), AllOf(HasSubstr("\"z\""), HasSubstr(R"("k", "n")")));
  EXPECT_THAT(refusal(pair_of_inputs, {.shapes = {{"a", {1, 4}}}}), HasSubstr("float32[n,3]"));
  EXPECT_THAT(refusal(pair_of_inputs, {.shapes = {{"a", {1}}}}), HasSubstr("does not fit"));
  EXPECT_THAT(refusal(pair_of_inputs, {.shapes = {{"a", {1, 3}}}, .dims = {{"n", 2}}}), HasSubstr("both 2 and 1"));
}

TEST(Shapes, ExportedArithmeticKeepsPlainDimensions) {
  const auto module = imported(R"(
    m (float[batch, sequence, 8] x, float[1, 512, 8] table) => (float[] y, float[] z)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] heads = {-1, 4}> {
      shape = Shape(x)
      front = Slice(shape, zero, two)
      split = Concat<axis = 0>(front, heads)
      y = Reshape(x, split)
      length = Gather(shape, one)
      positions = Slice(table, zero, length, one)
      z = Add(x, positions)
    })");
  EXPECT_EQ(type_of_output(*module, 0), "f32[batch, sequence, 2, 4]");
  EXPECT_EQ(type_of_output(*module, 1), "f32[batch, sequence, 8]");
}

TEST(Shapes, ASizeAfterAnUnpaddedConvolutionStaysSymbolic) {
  const auto module = imported(R"(
    m (float[1, 2, n] x, float[2, 2, 5] w) => (float[] y) {
      features = Conv(x, w)
      shape = Shape<start = 1>(features)
      y = Reshape(features, shape)
    })");
  EXPECT_EQ(type_of_output(*module), "f32[2, n - 4]");
}

TEST(Shapes, TheLastElementOfAnInputHasSizeOneButThatOfASelectionMayBeMissing) {
  const auto module = imported(R"(
    m (float[n] x, bool[n] keep) => (float[] last, float[] last_kept)
    <int64[1] start = {-1}, int64[1] end = {9223372036854775807}> {
      last = Slice(x, start, end)
      kept = Compress(x, keep)
      last_kept = Slice(kept, start, end)
    })");
  EXPECT_EQ(type_of_output(*module), "f32[1]");
  EXPECT_TRUE(gives(*module, {"f32[2]{1, 2}", "bool[2]{0, 0}"}, {"f32[1]{2}", "f32[0]{}"}));
  EXPECT_THAT(run_error(*module, {"f32[0]{}", "bool[0]{}"}), HasSubstr("empty axis"));
}

TEST(Shapes, DifferencesOfNeighboursNeedNoBroadcast) {
  const auto module = imported(R"(
    m (float[n] x) => (float[] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {9223372036854775807}> {
      first = Slice(x, zero, one)
      later = Slice(x, one, end)
      earlier = Slice(x, zero, last)
      steps = Sub(later, earlier)
      y = Concat<axis = 0>(first, steps)
    })");
  EXPECT_EQ(type_of_output(*module), "f32[n]");
  EXPECT_TRUE(gives(*module, {"f32[3]{1, 3, 8}"}, {"f32[3]{1, 2, 5}"}));
  EXPECT_TRUE(gives(*module, {"f32[1]{4}"}, {"f32[1]{4}"}));
}

TEST(Shapes, ACropMayLeaveNothing) {
  const auto module = imported(R"(
    m (float[n] x) => (float[] y)
    <int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1}, int64[1] end = {9223372036854775807}> {
      later = Slice(x, two, end)
      middle = Slice(x, one, last)
      y = Sub(later, middle)
    })");
  EXPECT_EQ(type_of_output(*module), "f32[n - min(n, 2)]");
  EXPECT_TRUE(gives(*module, {"f32[4]{1, 3, 8, 9}"}, {"f32[2]{5, 1}"}));
  for (const char* input : {"f32[0]{}", "f32[1]{4}", "f32[2]{4}"}) EXPECT_TRUE(gives(*module, {input}, {"f32[0]{}"}));
}

TEST(Shapes, UniqueTakesBooleans) {
  const auto module = imported("m (bool[n] x) => (bool[] y, int64[] first) { y, first = Unique(x) }");
  EXPECT_TRUE(gives(*module, {"bool[3]{1, 1, 0}"}, {"bool[2]{0, 1}", "i64[2]{2, 0}"}));
}

TEST(Shapes, BadSizesThatArriveAtRunTimeFailTheRun) {
  const auto module = imported("m (float[2, 3] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }");
  EXPECT_TRUE(gives(*module, {"f32[2, 3]{1}", "i64[2]{-1, 2}"}, {"f32[3, 2]{1}"}));
  EXPECT_THAT(run_error(*module, {"f32[2, 3]{1}", "i64[2]{4, 2}"}), HasSubstr("element counts differ"));
  EXPECT_THAT(run_error(*module, {"f32[2, 3]{1}", "i64[2]{-1, -1}"}), HasSubstr("only one size"));
}

TEST(Refusals, ListEveryUnsupportedOperator) {
  const Model model =
      parse("m (float[2] x) => (float[] y) { [one] a = f.Twice(x) [two] b = f.Twice(a) [last] y = Frob(b) }" +
            function("Twice (x) => (y) { [inner] a = f.Fancy(x) y = f.Fancy(a) }"));
  EXPECT_EQ(describe(unsupported_operators(model)),
            "  Frob (opset 21)  1 node, \"last\"\n"
            "  f::Fancy         4 nodes, first \"inner\"");
  EXPECT_THAT(error_of([&] { import_model(model); }), HasSubstr("2 operators are not supported"));
}

TEST(Refusals, NameTheNodeAndTheCause) {
  const auto of_node = [](const std::string& node) {
    return refusal("m (float[2, 3] x) => (float[] y) { [bad] y = " + node + " }");
  };
  EXPECT_THAT(of_node("Concat(x, x)"), HasSubstr(R"(node "bad" (Concat): attribute "axis" is required)"));
  EXPECT_THAT(of_node("Softmax<axis = \"last\">(x)"), HasSubstr("must be an integer, but is a string"));
  EXPECT_THAT(of_node("Softmax<axis = 2>(x)"), HasSubstr("axis 2 is out of range"));
  EXPECT_THAT(of_node("Add(x)"), HasSubstr("input 1 is required"));
  EXPECT_THAT(of_node("Relu(x, x)"), HasSubstr("input 1 is not supported"));
  EXPECT_THAT(of_node("ReduceSum<axes = [0]>(x)"), HasSubstr("is an input from opset 13 on"));
  EXPECT_THAT(of_node("Transpose<perm = [0, 0]>(x)"), HasSubstr("not a permutation"));
  EXPECT_THAT(of_node("Gelu<approximate = \"fast\">(x)"), HasSubstr("must be one of"));
}

TEST(Refusals, NameAnAttributeThatNothingReads) {
  const auto of_nodes = [](const std::string& nodes, const std::string& functions = "") {
    return refusal("m (float[1, 1, 3] x, bool c) => (float[] y) <float k = {1}> { " + nodes + " }" + functions);
  };
  const auto names = [](const std::string& name) { return HasSubstr("attribute \"" + name + "\" is not"); };
  EXPECT_THAT(of_nodes("y = Relu<alpha = 0.5>(x)"), names("alpha"));
  EXPECT_THAT(of_nodes("y = Conv<ceil_mode = 1>(x, x)"), names("ceil_mode"));
  EXPECT_THAT(of_nodes("folded = Neg<odd = 1>(k) y = Add(x, folded)"), names("odd"));
  const std::string branches = "then_branch = a () => (float[] p) { p = Neg(x) }, else_branch = b () => (float[] q) ";
  EXPECT_THAT(of_nodes("y = If<" + branches + "{ q = Abs<odd = 1>(x) }>(c)"), names("odd"));
  EXPECT_THAT(of_nodes("y = If<odd = 1, " + branches + "{ q = Abs(x) }>(c)"), names("odd"));
  EXPECT_THAT(of_nodes("z = If<" + branches + "{ q = Flatten(x) }>(c) y = Size<odd = 1>(z)"), names("odd"));
  const std::string shared =
      function("F <a: float = 1.0> (t0) => (y) {" + filler() + "y = Elu<beta: float = @a>(t8) }");
  EXPECT_THAT(of_nodes("z = f.F(x) y = f.F(z)", shared), names("beta"));
  const std::string leaky = function("F <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }");
  EXPECT_THAT(of_nodes("y = f.F<slop = 0.1>(x)", leaky), names("slop"));
  EXPECT_THAT(of_nodes("y = f.F<slope = 0.1, note = 1>(x)", leaky), "no error");
  EXPECT_THAT(of_nodes("y = Relu<__note = 1, consumed_inputs = [0]>(x)"), "no error");
  EXPECT_THROW(imported("m (float[2] x) => (float[] y) { y = Neg<odd = 1>(x) }"), Unimplemented);
}

TEST(Refusals, SpeakOfFunctionBodiesOnlyForCustomOperators) {
  const auto of_operator = [](const std::string& name) {
    return refusal("m (float[2] x) => (float[] y) { y = " + name + "(x) }");
  };
  EXPECT_THAT(of_operator("f.Fancy"), HasSubstr("function body"));
  for (const char* name : {"ImageDecoder", "ai.onnx.ml.CastMap", "com.microsoft.BeamSearch"})
    EXPECT_THAT(of_operator(name), AllOf(HasSubstr("not supported"), testing::Not(HasSubstr("function body"))));
}

TEST(Refusals, CoverWhatIsBeyondTheLimits) {
  EXPECT_THAT(error_of([] { import_model(parse("m (float[2] x) => (float[] y) { y = Neg(x) }", 999)); }),
              HasSubstr("opset 999"));
  EXPECT_THAT(refusal("m (float[2] x, int64[200] a) => (float[] y) { y = ReduceSum(x, a) }"), HasSubstr("200 axes"));
  EXPECT_THAT(refusal("m (float x) => (float[] y) { y = QuantizeLinear(x, x, x) }"), HasSubstr("quantized to float32"));
  EXPECT_THAT(refusal("m () => (float[] y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }"),
              HasSubstr("too large"));
  EXPECT_THAT(refusal("m (complex64[2] x) => (complex64[2] y) { y = Identity(x) }"), HasSubstr("input \"x\""));
}

TEST(Functions, AnIntegerThatDecidesNoShapeDoesNotSplitInstances) {
  const auto module = imported(
      "m (float[2] x) => (float[] y) <int64 p = {1}, int64 q = {2}, int64[1] s = {2}> { a = f.F(x, p, s) y = f.F(a, q, "
      "s) }" +
      function("F (x, p, s) => (y) { t0 = Reshape(x, s)" + filler() + "r = CastLike(p, x) y = Add(t8, r) }"));
  EXPECT_EQ(module->functions().size(), 2);
  EXPECT_EQ(count_nodes(*module, "call"), 2);
  EXPECT_TRUE(gives(*module, {"f32[2]{1, 2}"}, {"f32[2]{4, 5}"}));
}

TEST(Functions, EachShapeArgumentGetsItsInstanceThroughNestedCalls) {
  const auto module = imported(
      "m (float[6] x) => (float[] a, float[] b, float[] c) <int64[2] p = {2, 3}, int64[2] q = {3, 2}>"
      "{ a = f.F(x, p) b = f.F(x, q) other = Abs(x) c = f.F(other, p) }" +
      function("F (x, s) => (t8) { t0 = f.G(x, s)" + filler() + "}") +
      function("G (x, s) => (y) { copy = Abs(s) y = Reshape(x, copy) }"));
  EXPECT_EQ(module->functions().size(), 3);
  EXPECT_EQ(type_of_output(*module, 1), "f32[3, 2]");
  EXPECT_EQ(type_of_output(*module, 2), "f32[2, 3]");
}

TEST(Functions, KnownResultsStayKnownInTheCaller) {
  const auto module = imported(
      "m (float[n, 4] x) => (float[] y) <int64[2] p = {1, 2}, int64[2] q = {1, 3}>"
      "{ a, s = f.F(x, p) b, t = f.F(a, q) y = ConstantOfShape(t) }" +
      function("F (t0, factor) => (t8, s) {" + filler() + "own = Shape(t8) s = Mul(own, factor) }"));
  EXPECT_EQ(type_of_output(*module), "f32[n, 12]");
}

TEST(Functions, AttributesDefaultsAndOmittedInputsArePartOfTheSignature) {
  const auto module = imported(
      "m (float[2] x) => (float[] a, float[] b, float[] c) <float top = {1}>"
      "{ a = f.F(x) b = f.F<slope = 0.25>(x) c = f.F(x, top) }" +
      function("F <slope: float = 0.5> (x, top) => (y) { t0 = LeakyRelu<alpha: float = @slope>(x)" + filler() +
               "y = Clip(t8, , top) }"));
  EXPECT_TRUE(gives(*module, {"f32[2]{-4, 4}"}, {"f32[2]{-2, 4}", "f32[2]{-1, 4}", "f32[2]{-2, 1}"}));
}

TEST(Functions, CallsWhoseSizesDependOnDataKeepTheirOwn) {
  const auto module = imported("m (float[3] x, float[3] z) => (int64[] a, int64[] b) { a = f.F(x) b = f.F(z) }" +
                               function("F (t0) => (y) {" + filler() + "y = NonZero(t8) }"));
  EXPECT_TRUE(gives(*module, {"f32[3]{0, 1, 1}", "f32[3]{1, 0, 0}"}, {"i64[1, 2]{1, 2}", "i64[1, 1]{0}"}));
}

TEST(Functions, NestedCallsAreNotExpanded) {
  constexpr int levels = 24;
  std::string text = "m (float[2] x) => (float[] y) { y = f.F0(x) }";
  for (int k = 0; k < levels; ++k)
    text += function(fmt::format("F{0} (x) => (y) {{ a = f.F{1}(x) y = f.F{1}(a) }}", k, k + 1));
  EXPECT_LE(count_nodes(*imported(text + function(fmt::format("F{} (x) => (y) {{ y = Tanh(x) }}", levels))), "call"),
            2 * levels);
}

const std::string squeeze_if_one = R"(
  m (float[n, 2] x) => (float[] y) <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}> {
    shape = Shape(x)
    size = Gather(shape, zero)
    single = Equal(size, one)
    picked = If(single) <then_branch = a () => (float[] s) { s = Squeeze(x, first) },
                         else_branch = b () => (float[] k) { k = Identity(x) }>)";

TEST(Branches, AKnownConditionLeavesNoIf) {
  const auto module = imported(squeeze_if_one + "y = Neg(picked) }", {.dims = {{"n", 3}}});
  EXPECT_EQ(count_nodes(*module, "if"), 0);
  EXPECT_EQ(type_of_output(*module), "f32[3, 2]");
}

TEST(Branches, ConsumersOfDifferentRanksGoInside) {
  const auto module = imported(squeeze_if_one + "sums = ReduceSum(picked, first) y = Flatten<axis = 0>(sums) }");
  EXPECT_TRUE(gives(*module, {"f32[1, 2]{1, 2}"}, {"f32[1, 1]{3}"}));
  EXPECT_TRUE(gives(*module, {"f32[2, 2]{1, 2, 3, 4}"}, {"f32[1, 2]{4, 6}"}));
  EXPECT_THAT(refusal(squeeze_if_one + "y = Neg(picked) }"), HasSubstr("must not depend on data"));
}

TEST(Branches, ABranchThatTheConsumersCannotTakeFailsTheRun) {
  const auto module = imported(squeeze_if_one + "y = Transpose<perm = [0]>(picked) }");
  EXPECT_TRUE(gives(*module, {"f32[1, 2]{1, 2}"}, {"f32[2]{1, 2}"}));
  EXPECT_THAT(run_error(*module, {"f32[2, 2]{1}"}), HasSubstr("not a permutation"));
}

TEST(Branches, TheDeclaredRankOfAnOutputChoosesTheBranchThatMayRun) {
  std::string text = squeeze_if_one + "y = Neg(picked) }";
  text.replace(text.find("float[] y"), std::string_view("float[] y").size(), "float[2] y");
  const auto module = imported(text);
  EXPECT_TRUE(gives(*module, {"f32[1, 2]{1, 2}"}, {"f32[2]{-1, -2}"}));
  EXPECT_THAT(run_error(*module, {"f32[2, 2]{1}"}), HasSubstr("must not depend on data"));
}

TEST(Loops, CarriedValuesMayGrowAndTheBodyMayStop) {
  const auto module = imported(R"(
    m (float[1] x, int64 last) => (float[] grown, int64[] trips) <bool yes = {1}> {
      grown, trips = Loop("", yes, x) <body = b (int64 i, bool go, float[] v) => (bool again, float[] next, int64 trip) {
        again = Less(i, last)
        next = Concat<axis = 0>(v, x)
        trip = Identity(i)
      }>
    })");
  EXPECT_TRUE(gives(*module, {"f32[1]{5}", "i64[]{2}"}, {"f32[4]{5}", "i64[3]{0, 1, 2}"}));
}

TEST(Loops, ScanOutputsMayGetTheirShapeInTheBody) {
  const auto module = imported(R"(
    m (int64 count, int64 length) => (int64[] rows, int64[] trips) <int64 one = {1}> {
      rows, trips = Loop(count, "") <body = b (int64 i, bool go) => (bool go, int64[] row, int64 i) {
        end = Add(i, length)
        row = Range(i, end, one)
      }>
    })");
  EXPECT_TRUE(gives(*module, {"i64[]{3}", "i64[]{2}"}, {"i64[3, 2]{0, 1, 1, 2, 2, 3}", "i64[3]{0, 1, 2}"}));
}

TEST(Loops, ALoopThatBuildsASequenceIsUnrolled) {
  const auto module = imported(R"(
    m (float[3] x) => (float[] y) <int64 count = {3}, int64 front = {0}> {
      empty = SequenceEmpty()
      items = Loop(count, "", empty) <body = b (int64 i, bool go, seq(float) s) => (bool go, seq(float) next) {
        item = Gather(x, i)
        next = SequenceInsert(s, item, front)
      }>
      y = ConcatFromSequence<axis = 0, new_axis = 1>(items)
    })");
  EXPECT_TRUE(gives(*module, {"f32[3]{1, 2, 3}"}, {"f32[3]{3, 2, 1}"}));
}

TEST(Loops, ScanFollowsItsAxesAndDirections) {
  const auto module = imported(R"(
    m (float[2] start, float[2, n] x) => (float[] total, float[] sums) {
      total, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                                    scan_output_axes = [1], scan_output_directions = [1],
                                    body = b (float[2] s, float[2] item) => (float[2] next, float[2] next) { next = Add(s, item) }>
    })");
  EXPECT_TRUE(gives(*module, {"f32[2]{0, 10}", "f32[2, 3]{1, 2, 3, 4, 5, 6}"},
                    {"f32[2]{6, 25}", "f32[2, 3]{6, 5, 3, 25, 21, 16}"}));
}

TEST(Reference, ThePageOfOperatorsIsCurrent) {
  test::expect_page_ends_with(ONNXC_OPERATORS_PAGE, "## Supported operators\n", ops::operator_reference());
}

}  // namespace
}  // namespace onnxc::frontend
