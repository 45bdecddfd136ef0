#include "passes/pipeline/pattern.h"

#include <gtest/gtest.h>

#include "compiler/ir/parse.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes::pattern {
namespace {

class Patterns : public testing::Test {
 protected:
  ir::Value result_of(const std::string& body) {
    module_ = ir::parse(test::function_text("%x: f32[2], %y: f32[2]", body));
    return module_->entry->results().front();
  }
  [[nodiscard]] ir::Value parameter(size_t k) const { return module_->entry->parameters().at(k); }

  const Pattern a = any();
  const Pattern b = any();

 private:
  std::unique_ptr<ir::Module> module_;
};

TEST_F(Patterns, APartThatIsUsedTwiceMeetsOneValue) {
  EXPECT_TRUE(match(result_of("%r = mul(%x, %x)"), mul(a, a)));
  EXPECT_FALSE(match(result_of("%r = mul(%x, %y)"), mul(a, a)));
  EXPECT_TRUE(match(result_of("%r = mul(%x, %x)"), mul(a, b)));
}

TEST_F(Patterns, OnlySumsAndProductsCommute) {
  EXPECT_TRUE(match(result_of("%e = exp(%x); %r = add(%y, %e)"), add(exp(a), b)));
  EXPECT_FALSE(match(result_of("%e = exp(%x); %r = sub(%y, %e)"), sub(exp(a), b)));
}

TEST_F(Patterns, ALaterOperandRevisesAnEarlierChoice) {
  const std::optional<Match> found = match(result_of("%s = add(%x, %y); %r = div(%s, %y)"), div(add(a, b), a));
  ASSERT_TRUE(found);
  EXPECT_EQ(found.value()[a], parameter(1));
  EXPECT_EQ(found.value()[b], parameter(0));
}

TEST_F(Patterns, AnAlternativeThatFailedLeavesNothingBound) {
  const std::optional<Match> found = match(result_of("%r = sub(%x, f32{2})"), one_of(sub(a, number(1)), b));
  ASSERT_TRUE(found);
  EXPECT_FALSE(found.value()[a]);
  EXPECT_TRUE(found.value()[b]);
}

}  // namespace
}  // namespace onnxc::passes::pattern
