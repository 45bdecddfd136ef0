#include <gmock/gmock.h>

#include <mutex>

#include "compiler/interpreter/evaluate_weights.h"
#include "compiler/interpreter/fold.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/build.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "compiler/support/error.h"
#include "tests/common/rewrites.h"

namespace onnxc::interpreter {
namespace {

using test::all_close;

/// %s is [n, m, 4], and %d is [n - 3, 5 - m].
std::string with_sizes(const std::string& body) {
  return test::function_text("%x: f32[n, m]",
                             "%s = dims shape=[3] values=[n, m, 4]; %d = dims shape=[2] values=[n - 3, 5 - m];" + body);
}

std::string folded(const std::string& body) {
  return ir::print(ir::parse(with_sizes(body), fold)->entry->results()[0].node().operation());
}

TEST(Fold, SmallConstants) {
  EXPECT_EQ(folded("%a = sqrt(f32[2]{4, 9}); %r = add(%a, f32{1})"), "f32[2]{3, 4}");
  EXPECT_EQ(folded("%r = slice(i64[5000]{7}) starts=[3] steps=[1] shape=[2]"), "i64[2]{7, 7}");
  EXPECT_EQ(folded("%r = cast(u8[2]{1, 2}) target=f32"), "f32[2]{1, 2}");
}

TEST(Fold, LeavesLargeQuantizedAndFailingWork) {
  EXPECT_EQ(folded("%r = neg(f32[5000]{1})"), "neg");
  EXPECT_EQ(folded("%r = cast(i4[16, 16]{1}) target=f32"), "cast target=f32");
  EXPECT_EQ(folded("%r = gather(f32[2]{1}, i64{2})"), "gather");
  EXPECT_EQ(folded("%r = gather(%s, i64{3})"), "gather");
  EXPECT_EQ(folded("%r = cast(%s) target=u8"), "cast target=u8");
  EXPECT_EQ(folded("%r = div(%s, i64{0})"), "div");
  EXPECT_EQ(folded("%r = mul(%s, i64{4611686018427387904})"), "mul");
}

TEST(Fold, SizesThatTurnOutConstant) {
  EXPECT_EQ(folded("%r = gather(%s, i64{-1})"), "i64{4}");
  EXPECT_EQ(folded("%r = equal(%s, i64{-1})"), "bool[3]{0, 0, 0}");
}

TEST(Fold, SymbolicResultsAgreeWithTheInterpreter) {
  for (const char* body : {
           "%r = div(%d, i64{2})",
           "%r = div(%d, i64{-2})",
           "%r = rem(%d, i64[2]{2, -3})",
           "%r = mod(%d, i64[2]{2, -3})",
           "%r = abs(%d)",
           "%r = sign(%d)",
           "%r = pow(%d, i64{3})",
           "%r = cast(%d) target=bool",
           "%r = cast(%d) target=i32",
           "%c = less_equal(%d, i64{1}); %r = select(%c, %d, i64{7})",
           "%a = equal(%d, i64{1}); %b = less(%d, i64{2}); %n = bit_not(%b); %o = bit_or(%a, %n); %r = bit_xor(%o, %b)",
           "%r = reduce(%s) kind=product axes=[0]",
           "%a = broadcast(%d) shape=[3, 2]; %t = transpose(%a) order=[1, 0]; %r = reduce(%t) kind=max axes=[0]",
           "%c = concat(%s, i64[1]{9}, %d); %r = slice(%c) starts=[5] steps=[-2] shape=[3]",
           "%r = scatter(%s, i64[2]{2, 0}, %d)",
           "%r = compute(%d) shape=[3] element={$0 < 3 | select(less([$0], [2]), load.i64(0, [$0]), [n*$0])}",
       }) {
    EXPECT_THAT(folded(body), testing::StartsWith("dims")) << body;
    const auto plain = ir::parse(with_sizes(body));
    const auto symbolic = ir::parse(with_sizes(body), fold);
    for (int64_t size = 0; size < 9; ++size) {
      const std::vector<Tensor> inputs = test::random_inputs(*plain, {{"n", size}, {"m", size * 4 % 9}});
      EXPECT_TRUE(all_close(run(*symbolic, inputs), run(*plain, inputs))) << body;
    }
  }
}

std::vector<Tensor> weights_of(const ir::Module& module) {
  std::vector<Tensor> weights(module.initializer->results().size());
  std::mutex mutex;
  evaluate_weights(module, 3, [&](int64_t position, const Tensor& weight) {
    const std::scoped_lock lock(mutex);
    EXPECT_EQ(weights.at(position).size(), 0);
    weights.at(position) = weight;
  });
  return weights;
}

Tensor misaligned(const Tensor& tensor) {
  const auto storage = std::make_shared<std::vector<std::byte>>(tensor.bytes().size() + 1);
  std::ranges::copy(tensor.bytes(), storage->begin() + 1);
  return {tensor.type(), tensor.shape(), std::span(*storage).subspan(1), storage};
}

TEST(EvaluateWeights, PacksScaledAndTransposedMatricesAtAnyAlignment) {
  constexpr int64_t panel = 24;
  for (const auto& [columns, depth] : {std::pair<int64_t, int64_t>{1, 1}, {24, 16}, {53, 37}, {301, 130}}) {
    const Tensor matrix = test::random_tensor(ElementType::f32, {columns, depth});
    const Tensor scale = test::random_tensor(ElementType::f32, {columns, 1}, 1);
    ir::Module module;
    ir::Function& function = *(module.initializer = &module.add_function("weights"));
    const ir::Value plain = constant(function, misaligned(matrix));
    const auto packed = [&](ir::Value x) { return function.make(ir::Pack{panel}, {transpose(x, {1, 0})}); };
    function.set_results({packed(plain), packed(plain * constant(function, misaligned(scale)))});

    std::vector<Tensor> expected;
    for (const bool scaled : {false, true}) {
      Tensor& want = expected.emplace_back(Tensor::zeros(ElementType::f32, {(columns - 1) / panel + 1, depth, panel}));
      for (int64_t i = 0; i < matrix.size(); ++i) {
        const int64_t column = i / depth;
        const double value = matrix.at(i).as_double() * (scaled ? scale.at(column).as_double() : 1);
        want.set((column / panel * depth + i % depth) * panel + column % panel,
                 Scalar::from_double(want.type(), value));
      }
    }
    EXPECT_TRUE(all_close(weights_of(module), expected, test::exactly));
  }
}

TEST(EvaluateWeights, WidensNarrowWeights) {
  for (const ElementType type : {ElementType::f16, ElementType::i8}) {
    const Tensor narrow = test::random_tensor(type, {70000});
    ir::Module module;
    module.initializer = &module.add_function("weights");
    module.initializer->set_results({cast(constant(*module.initializer, misaligned(narrow)), ElementType::f32)});
    EXPECT_EQ(weights_of(module)[0].to_doubles(), narrow.to_doubles());
  }
}

TEST(EvaluateWeights, FollowsCallsAndSharedValues) {
  const auto module = ir::parse(R"(
    func @block(%w: f32[2]) {
      %twice = add(%w, %w)
      %square = mul(%twice, %twice)
      return %twice, %square, %w }
    func @weights() {
      %a, %b, %c = call(f32[2]{1, 2}) callee=@block
      %d, %e, %f = call(%b) callee=@block
      return %a, %c, %e, %f, %a }
    initializer @weights)");
  EXPECT_TRUE(all_close(weights_of(*module),
                        {test::tensor("f32[2]{2, 4}"), test::tensor("f32[2]{1, 2}"), test::tensor("f32[2]{64, 1024}"),
                         test::tensor("f32[2]{4, 16}"), test::tensor("f32[2]{2, 4}")}));
}

TEST(EvaluateWeights, NamesTheNodeThatFails) {
  const auto module = ir::parse(test::function_text("", R"(%r = gather(f32[2]{1}, i64{5}) from "lookup")"));
  module->initializer = module->entry;
  EXPECT_THAT([&] { weights_of(*module); }, testing::ThrowsMessage<UserError>(testing::HasSubstr("\"lookup\"")));
}

}  // namespace
}  // namespace onnxc::interpreter
