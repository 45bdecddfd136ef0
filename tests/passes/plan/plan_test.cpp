#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "compiler/ir/build.h"
#include "passes/plan/memory_plan.h"

namespace onnxc::passes {
namespace {

using ir::Value;
using Kind = Place::Kind;

struct Numbers {
  static int64_t add(int64_t a, int64_t b) { return a + b; }
  static int64_t max(int64_t a, int64_t b) { return std::max(a, b); }
};

struct Resolved {
  std::vector<int64_t> sizes;
  std::vector<int64_t> offsets;
  int64_t bytes = 0;

  Resolved(const ArenaLayout& layout, std::vector<int64_t> given) : sizes(std::move(given)) {
    Numbers numbers;
    bytes = layout.resolve<int64_t>(sizes, 0, numbers, offsets);
  }

  [[nodiscard]] bool overlap(int64_t a, int64_t b) const {
    return std::max(offsets[a], offsets[b]) < std::min(offsets[a] + sizes[a], offsets[b] + sizes[b]);
  }
};

Resolved at_typical_sizes(const std::vector<ArenaRequest>& requests) {
  std::vector<int64_t> sizes;
  for (const ArenaRequest& request : requests) sizes.push_back(request.typical_bytes);
  return {lay_out_arena(requests), sizes};
}

/// The arena of `function` when all symbols are `n`.
Resolved arena_of(const MemoryPlan& plan, const ir::Function& function, int64_t n) {
  std::vector<int64_t> sizes;
  for (const ArenaBuffer& buffer : plan.of(function).buffers) {
    int64_t size = evaluate(ceil_div(buffer.bytes, arena_alignment) * arena_alignment, [&](const Atom&) { return n; });
    for (const ir::Function* callee : buffer.callees) size = std::max(size, arena_of(plan, *callee, n).bytes);
    sizes.push_back(size);
  }
  return {plan.of(function).layout, sizes};
}

TEST(Arena, ReusesTheMemoryThatWasFreedLast) {
  // Buffers 1 and 3 stay, and keep the gaps of 0 and 2 apart.
  for (const auto& [end_of_0, end_of_2, reused] : {std::array{1, 2, 2}, std::array{2, 1, 0}}) {
    const Resolved arena =
        at_typical_sizes({{1024, 0, end_of_0}, {64, 0, 9}, {1024, 0, end_of_2}, {64, 0, 9}, {1024, 3, 4}});
    EXPECT_EQ(arena.offsets[4], arena.offsets[reused]);
    EXPECT_EQ(arena.bytes, 2176);
  }
}

TEST(Arena, JoinsAndSplitsGaps) {
  EXPECT_EQ(at_typical_sizes({{640, 0, 0}, {640, 0, 0}, {1280, 1, 1}, {320, 2, 2}, {960, 2, 2}}).bytes, 1280);
}

TEST(Arena, KeepsLiveBuffersApartAtAnySizes) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<ArenaRequest> requests;
    std::vector<int64_t> sizes;
    for (int64_t step = 0; requests.size() < 40; step += random() % 2) {
      requests.push_back({int64_t{1} << random() % 16, step, step + static_cast<int64_t>(random() % 8)});
      sizes.push_back(arena_alignment * (random() % 50));
    }
    const Resolved arena(lay_out_arena(requests), sizes);
    for (size_t a = 0; a < requests.size(); ++a) {
      ASSERT_EQ(arena.offsets[a] % arena_alignment, 0);
      ASSERT_LE(arena.offsets[a] + sizes[a], arena.bytes);
      for (size_t b = 0; b < a; ++b) ASSERT_FALSE(requests[a].first <= requests[b].last && arena.overlap(a, b));
    }
  }
}

class PlanTest : public testing::Test {
 protected:
  PlanTest() { module.entry = &entry; }

  static Value chain(Value x, int length) {
    for (int k = 0; k < length; ++k) x = ir::map(ir::ScalarOp::exp, {x});
    return x;
  }

  ir::Module module;
  ir::Function& entry = module.add_function("main");
  Dim n = module.add_symbol("n");
  ir::Type type{ElementType::f32, {n, 16}};
  Value x = entry.add_parameter(type);
};

TEST_F(PlanTest, AChainNeedsTwoBuffers) {
  entry.set_results({chain(x, 20)});
  const MemoryPlan plan(module);
  for (const int64_t rows : {0, 1, 1000}) EXPECT_EQ(arena_of(plan, entry, rows).bytes, 2 * rows * 64);
}

TEST_F(PlanTest, ACalleesArenaLivesOnlyDuringTheCall) {
  ir::Function& block = module.add_function("block");
  block.set_results({chain(block.add_parameter(type), 5)});
  Value y = x;
  for (int k = 0; k < 10; ++k) y = entry.make(ir::Call{&block}, {y});
  entry.set_results({y});
  const MemoryPlan plan(module);
  EXPECT_EQ(plan.functions(), (std::vector<const ir::Function*>{&block, &entry}));
  EXPECT_LE(arena_of(plan, entry, 10).bytes, 5 * 640);
}

TEST_F(PlanTest, ResultsAreWrittenInPlaceThroughReshapes) {
  const Value y = chain(x, 1);
  const Value one = ir::scalar_like(x, 1);
  entry.set_results({ir::reshape(y, {16 * n}), y, x, one});
  const MemoryPlan plan(module);
  const FunctionPlan& planned = plan.of(entry);
  EXPECT_EQ(planned.places.at(y), (Place{Kind::result, 0}));
  EXPECT_EQ(planned.places.at(entry.results()[0]), (Place{Kind::result, 0}));
  EXPECT_EQ(planned.places.at(x), (Place{Kind::parameter, 0}));
  EXPECT_EQ(planned.places.at(one).kind, Kind::constant);
  EXPECT_TRUE(planned.buffers.empty());
}

TEST_F(PlanTest, AResultWhoseSizeOnlyACheckSettlesIsNotWrittenInPlace) {
  const Value y = chain(x, 1);
  entry.set_results({ir::reshape(y, {32})});
  EXPECT_EQ(MemoryPlan(module).of(entry).places.at(y).kind, Kind::arena);
}

TEST_F(PlanTest, SizesThatDependOnDataShareStorageOutsideTheArena) {
  const Dim count = ir::to_dim(entry.add_parameter({ElementType::i64, {}}), "count");
  entry.set_results({chain(ir::slice(x, 0, 0, count), 9)});
  const MemoryPlan plan(module);
  EXPECT_TRUE(plan.depends_on_data(count * n));
  EXPECT_FALSE(plan.depends_on_data(n));
  EXPECT_TRUE(plan.of(entry).buffers.empty());
  EXPECT_EQ(plan.of(entry).storage_count, 2);
}

/// Fails if a node writes over a value that it or a later node reads.
void expect_no_value_is_lost(const MemoryPlan& plan, const ir::Function& function, int64_t n) {
  const Resolved arena = arena_of(plan, function, n);
  const auto& places = plan.of(function).places;
  const auto& nodes = function.nodes();
  std::unordered_map<const ir::Node*, size_t> steps;
  for (const auto& node : nodes) steps.emplace(node.get(), steps.size());
  for (size_t reader = 0; reader < nodes.size(); ++reader) {
    for (Value read : nodes[reader]->operands()) {
      while (read.as<ir::Reshape>() != nullptr) read = read.operand(0);
      if (places.at(read).kind != Kind::arena) continue;
      for (size_t writer = steps.at(&read.node()) + 1; writer <= reader; ++writer) {
        const Place written = places.at(nodes[writer]->result());
        if (written.kind != Kind::arena || nodes[writer]->as<ir::Reshape>() != nullptr) continue;
        ASSERT_FALSE(arena.overlap(written.index, places.at(read).index));
      }
    }
  }
}

TEST(Plan, RandomGraphsLoseNoValue) {
  std::mt19937 random(2);
  for (int round = 0; round < 40; ++round) {
    ir::Module module;
    ir::Function& entry = *(module.entry = &module.add_function("main"));
    const Dim n = module.add_symbol("n");
    ir::Values values;
    for (const Dim& size : {n, n * n, Dim(100)}) values.push_back(entry.add_parameter({ElementType::f32, {size}}));
    const auto any = [&] { return values[random() % values.size()]; };
    while (values.size() < 40) {
      const Value a = any();
      values.push_back(random() % 2 == 0 ? ir::concat({a, any()}, 0) : ir::reshape(-ir::unsqueeze(a, 0), a.shape()));
    }
    entry.set_results({any(), values.back()});
    const MemoryPlan plan(module);
    for (const int64_t size : {1, 7, 500}) expect_no_value_is_lost(plan, entry, size);
  }
}

}  // namespace
}  // namespace onnxc::passes
