#include "backends/gpu/passes/placement.h"

#include <gmock/gmock.h>

#include "compiler/ir/parse.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends::gpu {
namespace {

/// The place of each kernel: D on the device, and on the CPU, S for shape arithmetic, O for an obstacle, which sorting
/// is here, and T for too little work.
std::string places(const std::string& text, bool fallback = true, bool keep_small_clusters = false) {
  const auto module = ir::parse(text);
  const PlacementRules rules{[](const ir::Node& node) {
                               return node.as<ir::Sort>() ? std::optional<std::string>("only CPUs sort") : std::nullopt;
                             },
                             [](const ir::Node& node) { return node.as<ir::MatMul>() != nullptr; }, fallback,
                             keep_small_clusters};
  return join(place_nodes(*module, rules), "", [](const PlacedNode& placed) {
    return std::string(1, placed.reason.empty() ? 'D' : static_cast<char>(std::toupper(placed.reason[0])));
  });
}

/// An element-wise kernel over `size` i64 elements.
std::string step(const std::string& result, const std::string& operand, int size) {
  return fmt::format("{} = compute({}) shape=[{}] element={{$0 < {} | neg(load.i64(0, [$0]))}}\n", result, operand,
                     size, size);
}

TEST(Placement, KeepsAModelThatTheDeviceCanRunWholeThere) {
  EXPECT_EQ(places("func @f(%x: i64[2]) {\n" + step("%y", "%x", 2) + "return %y }"), "D");
}

TEST(Placement, KeepsArithmeticOnSizesOnTheHost) {
  const std::string text = R"(func @f(%x: i64[n, 2]) {
    %sizes = dims() shape=[2] values=[n, 2]
    %scale = neg(%sizes)
    %y = mul(%x, %scale)
    %range = compute() shape=[n] element={$0 < n | [$0]}
    return %y, %range })";
  EXPECT_EQ(places(text, false), "SSDD");
}

TEST(Placement, DecidesOnTheHostOnlyFromWhatTheHostHas) {
  EXPECT_EQ(places("func @f(%x: i64) {\n%size = neg(%x)\nbind(%size) symbol=m\nreturn %x }", false), "S");
  EXPECT_EQ(places(R"(func @f(%x: i64[n]) {
    %sum = reduce(%x) axes=[0]
    %size = neg(%sum)
    bind(%size) symbol=m
    return %x })"),
            "DD");
}

TEST(Placement, FollowsValuesThroughLoops) {
  EXPECT_EQ(places(R"(func @body(%trip: i64, %count: i64, %sum: f32, %x: f32) {
      %next = add(%count, %trip)
      %go = less(%next, i64{9})
      %twice = add(%sum, %sum)
      %more = add(%twice, %x)
      return %go, %next, %more }
    func @main(%x: f32) {
      %count, %sum = loop(i64{5}, bool{1}, i64{0}, f32{0}, %x) body=@body carried=2 trips=5
      %y = neg(%sum)
      return %y })"),
            "SSDDD");
}

std::string around_a_sort(int size) {
  return fmt::format("func @f(%x: i64[{}]) {{\n{}%b = sort(%a) from \"/order\"\n{}return %c }}", size,
                     step("%a", "%x", size), step("%c", "%b", size));
}

TEST(Placement, DissolvesClustersThatCannotPayForTheirCopies) {
  EXPECT_EQ(places(around_a_sort(100)), "TOT");
  EXPECT_EQ(places(around_a_sort(100), true, true), "DOD");
}

TEST(Placement, SplitsClustersThatWouldFormACycle) {
  EXPECT_EQ(places(R"(func @f(%x: f32[9, 9]) {
    %a = matmul(%x, %x)
    %b = sort(%a)
    %c = compute(%a, %b) shape=[9, 9] element={$0 < 9, $1 < 9 | load.f32(0, load.i64(1, [9*$0 + $1]))}
    return %c })"),
            "DOT");
}

TEST(Placement, KeepsAClusterWithEnoughWork) {
  EXPECT_EQ(places(R"(func @f(%x: f32[4096]) {
    %a = compute(%x) shape=[4096] element={$0 < 4096 | reduce.sum($32 < 4096, mul(load.f32(0, [$0]), load.f32(0, [$32])))}
    %b = sort(%a)
    return %b })"),
            "DO");
}

TEST(Placement, NamesTheObstacleWithoutFallback) {
  EXPECT_THAT(
      [] { places(around_a_sort(100), false); },
      testing::ThrowsMessage<UserError>(testing::StrEq("node \"/order\" cannot run on the device: only CPUs sort")));
}

}  // namespace
}  // namespace onnxc::backends::gpu
