#include "backends/cpu/passes/fuse_bands.h"

#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

/// For a CPU on which tensors of more than `cache_bytes` cost much, so that small tests gain by bands.
AnyPass with_cache(int64_t cache_bytes = 4 << 10) {
  TargetFacts facts;
  facts.cache_bytes = cache_bytes;
  facts.cycles_per_byte = 1000;
  return [facts](ir::Function& function) { return fuse_bands(function, facts); };
}

/// The start of a function whose %hidden, of 12 KiB, is the result of a product.
const std::string first_layer = R"(func @main(%x: f32[192, 8], %p: f32[1, 8, 16], %q: f32[1, 16, 16]) {
  %hidden = packed_matmul(%x, %p) columns=16 epilogue={max(accumulator, f32{0})}
  )";
const std::string second_layer = "%r = packed_matmul(%hidden, %q) columns=16 epilogue={accumulator}\n";

std::string formula(const std::string& element) {
  return "%r = compute(%hidden) shape=[192, 16] element={$0 < 192, $1 < 16 | " + element + "}\nreturn %r }";
}

/// Expects one Bands node with the same results, and gives the work of a band.
std::string banded(const std::string& text) {
  const auto module = expect_same_outputs(with_cache(), text, exactly);
  EXPECT_EQ(work_of(*module->entry), "bands");
  for (const auto& node : module->functions().front()->nodes())
    EXPECT_LE(node->result().type().bytes().value(), 4 << 10) << "a value of a band does not fit in the cache";
  return work_of(*module->functions().front());
}

TEST(FuseBands, ChainsTwoProducts) {
  EXPECT_EQ(banded(first_layer + second_layer + "return %r }"), "packed_matmul packed_matmul");
}

TEST(FuseBands, ComputesTheRowsAroundABandThatAWindowNeeds) {
  EXPECT_EQ(banded(first_layer + formula("add(select(less([0], [$0]), load.f32(0, [16*$0 + $1 - 16]), f32{0}), "
                                         "select(less([$0], [191]), load.f32(0, [16*$0 + $1 + 16]), f32{0}))")),
            "packed_matmul compute");
}

TEST(FuseBands, FollowsRowsThatAreReadBackwards) {
  EXPECT_EQ(banded(first_layer + formula("load.f32(0, [16*(191 - $0) + $1])")), "packed_matmul compute");
}

TEST(FuseBands, LetsTheLastBandOfAnOpenSizeOverlap) {
  const auto module = expect_same_outputs(with_cache(), R"(symbol n in [1, 999] typical 192
    func @main(%x: f32[n, 8], %p: f32[1, 8, 16], %q: f32[1, 16, 16]) {
    %hidden = packed_matmul(%x, %p) columns=16 epilogue={accumulator}
    )" + second_layer + "return %r }",
                                          exactly);
  ASSERT_EQ(work_of(*module->entry), "bands");
  EXPECT_NE(module->entry->results()[0].as<ir::Bands>()->overlap, 0);
}

TEST(FuseBands, FollowsAnOpenAxisThroughTheJoinedRowsOfAProduct) {
  const auto module = expect_same_outputs(with_cache(), R"(symbol h in [1, 999] typical 96
    symbol w in [1, 999] typical 4
    func @main(%x: f32[2, h, w, 8], %p: f32[2, 1, 8, 16]) {
    %a = compute(%x) shape=[2, h, w, 8] element={$0 < 2, $1 < h, $2 < w, $3 < 8 | neg(load.f32(0, [8*h*w*$0 + 8*w*$1 + 8*$2 + $3]))}
    %rows = reshape(%a) shape=[2, h*w, 8]
    %b = packed_matmul(%rows, %p) columns=16 epilogue={accumulator}
    %r = compute(%b) shape=[h, w, 16] element={$0 < h, $1 < w, $2 < 16 | reduce.sum($32 < 2, load.f32(0, [$32 < 2 | 16*h*w*$32 + 16*w*$0 + 16*$1 + $2]))}
    return %r })",
                                          exactly);
  EXPECT_EQ(work_of(*module->entry), "bands");
}

TEST(FuseBands, LeavesWhatStaysInTheCache) {
  expect_unchanged(with_cache(12 << 10), first_layer + second_layer + "return %r }");
}

TEST(FuseBands, LeavesAValueThatIsNeededWhole) {
  expect_unchanged(with_cache(), first_layer + second_layer + "return %r, %hidden }");
  expect_unchanged(with_cache(), first_layer + formula("reduce.sum($32 < 192, mul(load.f32(0, [16*$32 + $1]), "
                                                       "load.f32(0, [16*$0 + $1])))"));
}

TEST(FuseBands, LeavesTooFewRowsForManyThreads) {
  expect_unchanged(with_cache(), R"(func @main(%x: f32[23, 256]) {
    %e = compute(%x) shape=[23, 256] element={$0 < 23, $1 < 256 | exp(load.f32(0, [256*$0 + $1]))}
    %r = compute(%e) shape=[23, 256] element={$0 < 23, $1 < 256 | load.f32(0, [256*$0 + 255 - $1])}
    return %r })");
}

}  // namespace
}  // namespace onnxc::passes
