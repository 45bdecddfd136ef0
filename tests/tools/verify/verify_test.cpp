#include "tools/verify/verify.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "compiler/frontend/read/read_model.h"
#include "compiler/ir/build.h"
#include "compiler/support/output_file.h"
#include "compiler/support/temporary_folder.h"

namespace onnxc::driver {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view model_text = R"(
  <ir_version: 10, opset_import: ["" : 21]>
  chain (float[n, 3] x, float[3] y) => (float[3] fine, float[n, 3] last) <float[3] w = {0.5, 2, 3}> {
    fine = Sin(y)
    a = Tanh(x)
    b = Add(a, y)
    k = Sqrt(w)
    c = Exp(b)
    inner = Max(c, k)
    [culprit] d = Cos(inner)
    e = Mul(d, a)
    last = Add(e, x)
  })";

/// Takes the cosine of a maximum for its sine, so it needs two nodes and their shared value hidden.
bool miscompile(ir::Function& function) {
  const auto is = [](const ir::Node& node, ir::ScalarOp op) {
    return node.as<ir::Map>() != nullptr && node.as<ir::Map>()->op == op;
  };
  return function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    if (!is(node, ir::ScalarOp::cos)) return std::nullopt;
    if (!is(node.operand(0).node(), ir::ScalarOp::max) || node.operand(0).uses() > 1) return std::nullopt;
    return function.make_results(ir::Map{ir::ScalarOp::sin}, node.operands());
  });
}

void add_wrong_pass(passes::Pipeline& pipeline) {
  const auto place = std::ranges::find(pipeline, "raise-softmax", &passes::Pass::name);
  pipeline.insert(place, {"wrong", passes::on_each_function(miscompile)});
}

class Verify : public testing::Test {
 protected:
  Verify() { write_file(options.compile.model, model_text); }

  TemporaryFolder folder;
  VerifyOptions options{.compile = {.model = folder / "chain.onnxtxt"}, .reduced = folder / "reduced"};
};

TEST_F(Verify, AgreesWithTheRealPasses) {
  const Verification verification = verify(options);
  EXPECT_FALSE(verification.mismatch);
  ASSERT_EQ(verification.outputs.size(), 2);
  EXPECT_EQ(verification.outputs[1].type, "float32[2,3]");
}

TEST_F(Verify, NamesAWrongPassAndItsNode) {
  options.edit_pipeline = add_wrong_pass;
  const Verification verification = verify(options);
  EXPECT_EQ(verification.outputs[0].comparison.difference, "");
  EXPECT_THAT(verification.outputs[1].comparison.difference, HasSubstr("of 6 elements"));
  const Mismatch mismatch = verification.mismatch.value_or(Mismatch());
  EXPECT_EQ(mismatch.stage, "wrong");
  EXPECT_EQ(mismatch.node, R"(node "culprit" (Cos))");

  options.compile.disabled_passes = {"wrong"};
  EXPECT_FALSE(verify(options).mismatch);
}

TEST_F(Verify, WritesASmallModelThatShowsTheFault) {
  options.edit_pipeline = add_wrong_pass;
  verify(options);
  const std::string data = folder / "reduced/test_data_set_0";
  VerifyOptions again{.compile = {.model = folder / "reduced/model.onnx"},
                      .inputs = {data},
                      .expected = data,
                      .reduced = folder / "again"};
  std::vector<std::string> operators;
  for (const auto& node : frontend::read_model(again.compile.model).graph.nodes) operators.push_back(node.op_type);
  EXPECT_THAT(operators, ElementsAre("Max", "Cos"));
  EXPECT_FALSE(verify(again).mismatch);
  again.edit_pipeline = add_wrong_pass;
  EXPECT_EQ(verify(again).mismatch.value_or(Mismatch()).stage, "wrong");
}

/// Two layers whose weights are large enough to be quantized.
std::string layers_text() {
  const auto weights = [](int seed) {
    std::mt19937 random(seed);
    std::vector<double> values(size_t{64} * 64);
    for (double& value : values) value = (static_cast<double>(random() % 2001) - 1000) / 4000;
    return fmt::format("{:.5f}", fmt::join(values, ", "));
  };
  return fmt::format(R"(
    <ir_version: 10, opset_import: ["" : 21]>
    layers (float[n, 64] x) => (float[n, 64] y) <float[64, 64] v = {{{}}}, float[64, 64] w = {{{}}}> {{
      a = MatMul(x, v)
      b = Tanh(a)
      y = MatMul(b, w)
    }})",
                     weights(1), weights(2));
}

/// Adds a pass that multiplies the model's output, before the pass of this name.
std::function<void(passes::Pipeline&)> scaling_before(const std::string& name, double factor) {
  return [=](passes::Pipeline& pipeline) {
    const auto scale = [=](ir::Module& module) {
      module.entry->set_results({module.entry->results().front() * factor});
      return true;
    };
    pipeline.insert(std::ranges::find(pipeline, name, &passes::Pass::name), {"wrong", scale});
  };
}

class VerifyRoundedWeights : public Verify {
 protected:
  VerifyRoundedWeights() { write_file(options.compile.model, layers_text()); }

  std::string wrong_stage() { return verify(options).mismatch.value_or(Mismatch{.stage = "none"}).stage; }
};

TEST_F(VerifyRoundedWeights, FindsFaultsThatAreSmallerThanTheRounding) {
  for (const auto& [bits, factor] : {std::pair(4, 0.5), std::pair(4, 0.95), std::pair(8, 0.995)}) {
    options.compile.precision.weight_bits = bits;
    options.edit_pipeline = nullptr;
    EXPECT_EQ(wrong_stage(), "none");
    for (const char* next_pass : {"lower-precision", "pack-contractions"}) {
      options.edit_pipeline = scaling_before(next_pass, factor);
      EXPECT_EQ(wrong_stage(), "wrong") << bits << " bits, times " << factor << " before " << next_pass;
    }
  }
}

TEST_F(VerifyRoundedWeights, TellsWhatTheRoundingChanges) {
  options.compile.precision.weight_bits = 4;
  const VerifiedValue output = verify(options).outputs.at(0);
  EXPECT_GT(output.rounding_effect.value_or(0), 5 * output.comparison.largest_error);
}

TEST_F(Verify, ReportsProgress) {
  std::map<std::string, int> furthest;
  options.compile.on_progress = [&](const Progress& progress) {
    EXPECT_LT(progress.done, progress.total);
    EXPECT_GE(progress.done, std::exchange(furthest[std::string(progress.stage)], progress.done));
  };
  verify(options);
  EXPECT_TRUE(furthest.contains("link"));
  EXPECT_GT(furthest["reference"], 50);
}

Tensor floats(std::vector<float> values) { return Tensor::from_floats({std::ssize(values)}, values); }

TEST(Compare, NeedsNanAndInfinityInTheSamePlaces) {
  const float infinity = std::numeric_limits<float>::infinity();
  const float nan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(compare(floats({nan, infinity, 1}), floats({nan, infinity, 1.0005F}), {}).difference, "");
  EXPECT_THAT(compare(floats({nan, 1, 1, -infinity}), floats({1, nan, infinity, infinity}), {}).difference,
              HasSubstr("4 of 4"));
}

TEST(Compare, LetsNoHugeElementHideTheOthers) {
  EXPECT_EQ(compare(floats({-3e38F, 1, 2.1F}), floats({-3e38F, 1, 2}), {}).difference,
            "differs in 1 of 3 elements; [2] is 2.0999999, expected 2");
}

TEST(Compare, TellsLargeIntegersApart) {
  const auto integer = [](int64_t value) { return Tensor::filled(Scalar::from_int(ElementType::i64, value)); };
  const int64_t large = int64_t{1} << 60;
  EXPECT_NE(compare(integer(large), integer(large + 1), {}).difference, "");
  EXPECT_EQ(compare(integer(large), integer(large + 1), {.absolute = 1}).difference, "");
}

}  // namespace
}  // namespace onnxc::driver
