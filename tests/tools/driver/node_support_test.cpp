#include "compiler/frontend/import/node_support.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "compiler/frontend/read/read_model.h"

namespace onnxc::frontend {
namespace {

using enum NodeSupport::Verdict;

enum class Known : uint8_t { all, elements, nothing };

/// Asks about the one node of a graph in ONNX's textual syntax.
NodeSupport ask(std::string_view graph, Known known = Known::all) {
  const Model model =
      parse_model_text(fmt::format(R"(<ir_version: 10, opset_import: ["" : 21, "acme" : 1]> g {})", graph));
  NodeContext context{model.opsets, model.graph.inputs, model.graph.initializers, model.functions};
  for (ValueInfo& input : context.types) {
    if (known == Known::elements) input.type.shape.reset();
  }
  if (known == Known::nothing) context.types.clear();
  return node_support(model.graph.nodes.front(), context);
}

auto is(NodeSupport::Verdict verdict, const std::string& reason = "") {
  return testing::FieldsAre(verdict, testing::HasSubstr(reason));
}

TEST(NodeSupport, SaysWhatItWouldHaveToKnow) {
  constexpr std::string_view graph = "(float[n, 3] x) => (float[n, 3] y) { y = Add(x, x) }";
  EXPECT_THAT(ask(graph), testing::FieldsAre(supported, ""));
  EXPECT_THAT(ask(graph, Known::elements), is(undecided, R"(the rank of "x")"));
  EXPECT_THAT(ask(graph, Known::nothing), is(undecided, R"(the type of "x")"));
}

TEST(NodeSupport, RefusesOperatorsAndAttributesWhateverIsKnown) {
  for (const Known known : {Known::all, Known::elements, Known::nothing}) {
    EXPECT_THAT(ask("(float[3] x) => (float[3] y) { y = acme.Fancy(x) }", known), is(unsupported, "acme::Fancy"));
    EXPECT_THAT(ask("(float[3] x) => (float[3] y) { y = Elu<alhpa = 2.0>(x) }", known), is(unsupported, "alhpa"));
    const auto convolution = [&](std::string_view padding) {
      return ask(fmt::format(R"((float[1, 2, 8, 8] x, float[4, 2, 3, 3] w, float[4] b) => (float y) {{
        y = Conv<auto_pad = "{}">(x, w, b) }})",
                             padding),
                 known);
    };
    EXPECT_THAT(convolution("SIDEWAYS"), is(unsupported, "auto_pad"));
    EXPECT_THAT(convolution("VALID"), is(known == Known::all ? supported : undecided));
  }
}

TEST(NodeSupport, TakesAccountOfTypes) {
  for (const Known known : {Known::all, Known::elements})
    EXPECT_THAT(ask("(complex64[3] x) => (complex64[3] y) { y = Neg(x) }", known), is(unsupported, "complex64"));
  EXPECT_THAT(ask("(string[3] x) => (string[3] y) { y = Neg(x) }"), is(unsupported, "strings"));
  EXPECT_THAT(ask("(float[2, 3] a, float[4, 5] b) => (float y) { y = MatMul(a, b) }"), is(unsupported, "MatMul"));
}

TEST(NodeSupport, UsesConstants) {
  EXPECT_THAT(ask("(float[6] x, int64[n] shape) => (float y) { y = Reshape(x, shape) }"), is(unsupported, "Reshape"));
  EXPECT_THAT(ask("(float[6] x) => (float y) <int64[2] shape = {2, 3}> { y = Reshape(x, shape) }"), is(supported));
}

TEST(NodeSupport, LooksIntoSubgraphsAndFunctions) {
  const auto branch = [](std::string_view op) {
    return ask(fmt::format(R"((bool c, float[3] x) => (float[3] y) {{
      y = If(c) <then_branch = t () => (float[3] a) {{ a = {}(x) }}, else_branch = e () => (float[3] b) {{ b = Neg(x) }}>
    }})",
                           op));
  };
  EXPECT_THAT(branch("Abs"), is(supported));
  EXPECT_THAT(branch("acme.Fancy"), is(unsupported, "acme::Fancy"));
  EXPECT_THAT(ask(R"((float[3] x) => (float[3] y) { y = acme.Fancy(x) }
                     <domain: "acme", opset_import: ["" : 21]> Fancy (a) => (b) { b = Neg(a) })"),
              is(supported));
}

}  // namespace
}  // namespace onnxc::frontend
