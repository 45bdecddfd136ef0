#include <cmath>
#include <limits>

#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class Attentions : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Attentions, all_targets());

constexpr double infinity = std::numeric_limits<double>::infinity();

/// [batch, heads, keys, depth] from a cache with fewer heads and room for more keys.
Value shared_cache(Function& f, const Dim& batch, int64_t heads, int64_t group, const Dim& keys, int64_t depth,
                   ElementType element = ElementType::f32) {
  const Value cache = slice(input(f, {batch, heads, 200, depth}, element), 2, 0, keys);
  const Value spread = broadcast_to(unsqueeze(cast(cache, ElementType::f32), 2), {batch, heads, group, keys, depth});
  return reshape(spread, {batch, heads * group, keys, depth});
}

TEST_P(Attentions, OverASharedCacheForAnyNumberOfQueries) {
  std::vector<SymbolSizes> sizes = draw_sizes(10, {{"b", {1, 2}}, {"s", {1, 9}}, {"t", {1, 200}}});
  sizes.push_back({{"b", 1}, {"s", 1}, {"t", 0}});
  for (const auto [group, depth] : {std::array<int64_t, 2>{3, 64}, {1, 17}, {7, 20}}) {
    expect_agreement(
        [&, group = group, depth = depth](Function& f) {
          const auto [b, s, t] = std::array{Dim::symbol("b"), Dim::symbol("s"), Dim::symbol("t", {0, 200})};
          const Values operands{input(f, {b, 2 * group, s, depth}), shared_cache(f, b, 2, group, t, depth),
                                shared_cache(f, b, 2, group, t, depth + group - 3, ElementType::f16),
                                input(f, {b, 2 * group, s, t})};
          return Values{swap_axes(f.make(Attention{0.9, group == 3}, operands), 1, 2)};
        },
        sizes);
  }
}

TEST_P(Attentions, OfAFewQueriesOverSeveralParts) {
  expect_agreement([&](Function& f) {
    Values results;
    for (const int64_t queries : {1, 2, 5}) {
      const int64_t keys = draw(129, 200);
      results.push_back(f.make(Attention{2}, {input(f, {1, 4, queries, 16}), shared_cache(f, 1, 2, 2, keys, 16),
                                              shared_cache(f, 1, 2, 2, keys, 40)}));
    }
    return results;
  });
}

TEST_P(Attentions, WithKeysStoredTransposedAndMasksOfEachShape) {
  const Graph graph = [&](Function& f) {
    const auto [s, t] = std::array{Dim::symbol("s"), Dim::symbol("t")};
    // All scores are far below zero, which the keys that pad a tile must not outdo.
    const Value queries = map(ScalarOp::abs, {input(f, {2, s, 12})}) + 4.0;
    const Value keys = swap_axes(-map(ScalarOp::abs, {input(f, {2, 12, t})}) - 3.0, 1, 2);
    const Value values = input(f, {2, t, 21});
    Values results{f.make(Attention{1}, {queries, keys, values})};
    for (const Shape& shape : {Shape{2, 1, t}, Shape{s, t}}) {
      results.push_back(
          f.make(Attention{0.01}, {queries, keys, values, input(f, shape), input(f, shape, ElementType::boolean)}));
    }
    return results;
  };
  expect_agreement(graph, {{{"s", 7}, {"t", 1}}, {{"s", 71}, {"t", 71}}, {{"s", 33}, {"t", 203}}}, {1e-3, 1e-3});
}

/// Lets a query see the `window` keys up to its own, and the first two queries nothing at all.
Value window_mask(Function& f, const Dim& queries, const Dim& keys, int64_t window, double hidden) {
  Formula formula(f, {queries, keys});
  const Dim age = formula.index(0) + keys - queries - formula.index(1);
  const Expr visible = in_bounds(age, window) && less(Dim(1), formula.index(0));
  return formula.finish(select(visible, Expr::constant(ElementType::f32, 0), Expr::constant(ElementType::f32, hidden)));
}

TEST_P(Attentions, HiddenBlocksChangeNothing) {
  const Graph graph = [&](Function& f) {
    const auto [s, t] = std::array{Dim::symbol("s"), Dim::symbol("t")};
    const Values qkv{input(f, {s, 9}), input(f, {t, 9}), input(f, {t, 5})};
    const auto attend = [&](Value bias, bool zero_nan_rows) {
      return f.make(Attention{1, zero_nan_rows}, {qkv[0], qkv[1], qkv[2], bias});
    };
    return Values{attend(window_mask(f, s, t, 1000, -infinity), false),
                  attend(window_mask(f, s, t, 70, -infinity), true),
                  attend(window_mask(f, s, t, 1000, std::numeric_limits<float>::lowest()), false),
                  attend(window_mask(f, s, t, 300, -150), false)};
  };
  const std::vector<SymbolSizes> sizes{{{"s", 3}, {"t", 333}}, {{"s", 150}, {"t", 150}}, {{"s", 50}, {"t", 1090}}};
  expect_agreement(graph, sizes);
  // The last key is hidden from nearly all queries, but not if it is huge or not finite.
  const std::vector<std::pair<size_t, double>> spoilers{{1, 4096}, {1, std::nan("")}, {2, infinity}};
  const Inputs spoiled = [&](const Module& module, int run) {
    std::vector<Tensor> inputs = random_inputs(module, sizes[1], run);
    Tensor& target = inputs[spoilers[run].first];
    target.set(target.size() - 1, Scalar::from_double(ElementType::f32, spoilers[run].second));
    return inputs;
  };
  const Graph finite_rows = [&](Function& f) {
    const Values results = graph(f);
    return Values{results[0], results[2], results[3]};
  };
  expect_agreement(finite_rows, static_cast<int>(spoilers.size()), spoiled, {1e-3, 1e-3});
}

}  // namespace
}  // namespace onnxc::test
