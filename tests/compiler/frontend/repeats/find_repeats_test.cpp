#include "compiler/frontend/repeats/find_repeats.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "compiler/frontend/export/inline_calls.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tests/compiler/frontend/repeats/graph_maker.h"

namespace onnxc::frontend::test {
namespace {

using Name = GraphMaker::Name;

/// Outlines the model that gives `result`, in several orders of its nodes. Returns "calls x nodes" for each block,
/// which must be the same for all of them.
std::string blocks_of(GraphMaker& maker, const Name& result, Model* outlined = nullptr) {
  maker.output(result);
  EXPECT_EQ(outlining_fault(maker.shuffled()), "");
  std::vector<std::string> found;
  for (int order = 0; order < 4; ++order) {
    Model model = maker.shuffled();
    found.push_back(join(find_repeats(model), " ",
                         [](const Block& block) { return fmt::format("{}x{}", block.calls, block.nodes); }));
    if (outlined != nullptr) *outlined = std::move(model);
  }
  EXPECT_THAT(found, testing::Each(found.front()));
  return found.front();
}

TEST(FindRepeats, LeavesAMaskOutsideOfEvenTwoLayers) {
  GraphMaker maker;
  const Name attended = maker.op("Abs", {maker.input()});
  const Name mask = maker.op("Neg", {maker.op("Exp", {attended})});
  Name x = maker.input();
  for (int layer = 0; layer < 2; ++layer) x = maker.feed_forward(maker.attention(x, x, mask));
  EXPECT_EQ(blocks_of(maker, maker.op("Mul", {x, attended})), "2x22");
}

TEST(FindRepeats, ComputesOnceWhatEveryLayerRecomputes) {
  GraphMaker maker;
  const Name mask = maker.input();
  Name x = maker.input();
  for (int layer = 0; layer < 3; ++layer) x = maker.feed_forward(maker.attention(x, x, maker.op("Neg", {mask})));
  EXPECT_EQ(blocks_of(maker, x), "3x22");
}

TEST(FindRepeats, FindsAnEncoderAndTheDecoderThatReadsIt) {
  for (const int layers : {2, 5}) {
    GraphMaker maker;
    Name memory = maker.input();
    for (int layer = 0; layer < 6; ++layer) memory = maker.feed_forward(memory, "Relu");
    memory = maker.op("Sin", {memory});
    Name x = maker.input();
    for (int layer = 0; layer < layers; ++layer) x = maker.feed_forward(maker.attention(x, memory));
    EXPECT_THAT(blocks_of(maker, x),
                testing::AllOf(testing::HasSubstr(fmt::format("{}x21", layers)), testing::HasSubstr("6x7")));
  }
}

TEST(FindRepeats, KeepsLayersWholeThoughTheyShareTheirAttention) {
  GraphMaker maker;
  const auto attend = [&](const Name& x, const Name& memory) {
    const Name scores = maker.op("MatMul", {maker.dense(x), maker.op("Transpose", {maker.dense(memory)})});
    const Name mixed = maker.op("MatMul", {maker.op("Softmax", {scores}), maker.dense(memory)});
    return maker.op("LpNormalization", {maker.op("Add", {x, maker.dense(mixed)})});
  };
  const auto finish = [&](const Name& x) { return maker.op("Tanh", {maker.op("Add", {x, maker.dense(x)})}); };
  Name memory = maker.op("Sin", {maker.input()});
  for (int layer = 0; layer < 3; ++layer) memory = finish(attend(memory, memory));
  Name x = maker.op("Cos", {maker.input()});
  for (int layer = 0; layer < 4; ++layer) x = finish(attend(attend(x, x), memory));
  EXPECT_EQ(blocks_of(maker, x), "4x32 3x18");
}

TEST(FindRepeats, KeepsSideInputsAndSideOutputsInTheirLayer) {
  GraphMaker maker;
  const Name condition = maker.input();
  Name x = maker.input();
  for (int layer = 0; layer < 4; ++layer) {
    const Name modulation = maker.op("Sigmoid", {maker.dense(maker.dense(condition))});
    const Name inner = maker.op("Mul", {modulation, maker.op("LpNormalization", {x})});
    maker.output(maker.op("Neg", {maker.op("Transpose", {inner})}));
    x = maker.op("Add", {x, maker.dense(inner)});
  }
  EXPECT_EQ(blocks_of(maker, x), "4x12");
}

TEST(FindRepeats, FindsBothSidesOfAUNet) {
  GraphMaker maker;
  std::vector<Name> skips{maker.input()};
  for (int level = 0; level < 4; ++level) skips.push_back(maker.feed_forward(skips.back(), "Relu"));
  Name x = maker.op("Sin", {skips.back()});
  for (int level = 4; level > 0; --level)
    x = maker.feed_forward(maker.op("Sub", {x, maker.op("MatMul", {skips[level], maker.weight()})}));
  EXPECT_EQ(blocks_of(maker, x), "4x8 4x8");
}

TEST(FindRepeats, FindsExpertsInsideLayers) {
  GraphMaker maker;
  Name x = maker.input();
  for (int layer = 0; layer < 3; ++layer) {
    const Name normalized = maker.op("LpNormalization", {x});
    const Name gates = maker.op("Sigmoid", {maker.op("MatMul", {normalized, maker.weight()})});
    std::vector<Name> terms{x};
    for (int64_t expert = 0; expert < 4; ++expert) {
      const Name hidden = maker.dense(maker.op("Relu", {maker.dense(normalized)}));
      terms.push_back(maker.op("Mul", {hidden, maker.op("Gather", {gates, maker.indices({expert})})}));
    }
    x = maker.op("Sum", terms);
  }
  EXPECT_EQ(blocks_of(maker, x), "3x32 12x7");
}

TEST(FindRepeats, OutlinesEveryLayerOfAnIrregularPattern) {
  GraphMaker maker;
  Name x = maker.input();
  for (const char kind : std::string("AABAABA")) x = maker.feed_forward(x, kind == 'A' ? "Tanh" : "Relu");
  EXPECT_THAT(blocks_of(maker, x), testing::HasSubstr("5x7"));
}

TEST(FindRepeats, FindsLayersInsideLayers) {
  GraphMaker maker;
  Name x = maker.input();
  for (int outer = 0; outer < 3; ++outer) {
    Name inner = maker.attention(x, x);
    for (int layer = 0; layer < 3; ++layer) inner = maker.feed_forward(inner);
    x = maker.op("Sub", {inner, maker.op("Sin", {x})});
  }
  EXPECT_EQ(blocks_of(maker, x), "3x37 9x7");
}

TEST(FindRepeats, CutsAfterTheNormThatEndsALayerAndKeepsConstantsInside) {
  GraphMaker maker;
  Name x = maker.op("LpNormalization", {maker.op("Add", {maker.input(), maker.input()})});
  for (int layer = 0; layer < 3; ++layer) {
    const Name scaled =
        maker.op("Mul", {maker.op("Mul", {maker.dense(x), maker.scalar(2)}), maker.scalar(static_cast<float>(layer))});
    x = maker.op("LpNormalization", {maker.op("Add", {x, maker.op("Reshape", {scaled, maker.indices({4, -1})})})});
  }
  Model model;
  EXPECT_EQ(blocks_of(maker, maker.dense(x), &model), "3x7");
  const Graph& body = model.functions.at(0).body;
  EXPECT_EQ(body.nodes.back().op_type, "LpNormalization");
  EXPECT_EQ(body.initializers.size(), 2);
  EXPECT_EQ(body.inputs.size(), 4);
}

TEST(FindRepeats, SearchesInsideBranches) {
  GraphMaker maker;
  const Name x = maker.input();
  const Name condition = maker.op("Greater", {maker.op("ReduceSum", {x}, {{"keepdims", int64_t{0}}}), maker.scalar(0)});
  std::vector<Attribute> branches;
  for (const char* name : {"then_branch", "else_branch"}) {
    const size_t first = maker.graph.nodes.size();
    branches.push_back({name, maker.take_branch(first, maker.feed_forward(maker.feed_forward(maker.feed_forward(x))))});
  }
  EXPECT_EQ(blocks_of(maker, maker.op("If", {condition}, branches)), "6x7");
}

TEST(FindRepeats, NeverMergesRandomNumbers) {
  GraphMaker maker;
  const Name like = maker.input();
  Name x = like;
  for (int layer = 0; layer < 3; ++layer)
    x = maker.feed_forward(maker.op("Sub", {x, maker.op("RandomNormalLike", {like})}));
  maker.output(x);
  Model model = maker.shuffled();
  EXPECT_EQ(find_repeats(model).size(), 1);
  inline_calls(model);
  EXPECT_EQ(std::ranges::count(model.graph.nodes, "RandomNormalLike", &Node::op_type), 3);
}

TEST(InlineCalls, BindsOmittedInputsPassedGraphsAndOutputsThatAreInputs) {
  Model model = parse_model_text(R"(<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[2] x, float[2] t, bool c) => (float[2] y, float[2] z) {
      y, z = local.F <branch = b () => (float[2] r) { r = Neg(t) }> (x, c) }
    <domain: "local"> F <branch> (p, q, low) => (s, p) {
      t = Clip(p, low)
      s = If(q) <then_branch: graph = @branch, else_branch = e () => (float[2] u) { u = Abs(t) }> })");
  inline_calls(model);
  const std::vector<Node>& nodes = model.graph.nodes;
  ASSERT_EQ(nodes.size(), 3);
  EXPECT_THAT(nodes[0].inputs, testing::ElementsAre("x", ""));
  EXPECT_THAT(captured_names(nodes[1]), testing::ElementsAre("t", nodes[0].outputs.front()));
  EXPECT_EQ(nodes[2].op_type + nodes[2].inputs.front() + nodes[2].outputs.front(), "Identityxz");
}

TEST(FindRepeats, MergesFunctionsThatDifferOnlyInNames) {
  Model model = parse_model_text(R"(<ir_version: 10, opset_import: ["" : 18, "one" : 1, "two" : 1]>
    g (float[2] x) => (float[2] y) { a = one.Outer(x) b = two.Twin(a) c = one.Steep(b) y = one.Old(c) }
    <domain: "one"> Outer (p) => (q) { q = one.Leaky(p) }
    <domain: "two"> Twin (r) => (s) { s = two.Same(r) }
    <domain: "one"> Leaky <slope: float = 0.5> (p) => (q) { t = LeakyRelu <alpha: float = @slope> (p) q = Softmax(t) }
    <domain: "two"> Same <slope: float = 0.5> (r) => (s) { u = LeakyRelu <alpha: float = @slope> (r) s = Softmax(u) }
    <domain: "one"> Steep <slope: float = 2.0> (p) => (q) { t = LeakyRelu <alpha: float = @slope> (p) q = Softmax(t) }
    <domain: "one", opset_import: ["" : 11]>
    Old <slope: float = 0.5> (p) => (q) { t = LeakyRelu <alpha: float = @slope> (p) q = Softmax(t) })");
  find_repeats(model);
  const auto names = [&] { return join(model.functions, " ", [](const Function& function) { return function.name; }); };
  EXPECT_EQ(names(), "Outer Leaky Steep Old");
  inline_calls(model);
  EXPECT_EQ(names(), "Old");
  EXPECT_EQ(std::get<float>(*model.graph.nodes.at(4).attribute("alpha")), 2);
}

}  // namespace
}  // namespace onnxc::frontend::test
