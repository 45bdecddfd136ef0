#include <cmath>
#include <limits>

#include "compiler/ir/formula.h"
#include "compiler/support/error.h"
#include "tests/backends/common/compiled_module.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

class Formulas : public KernelTest {
 protected:
  void expect_agreement_on(const std::vector<Tensor>& inputs, const std::function<Values(const Values&)>& graph,
                           Tolerance tolerance) {
    const Graph whole = [&](Function& f) {
      Values parameters;
      for (const Tensor& tensor : inputs) parameters.push_back(input(f, to_shape(tensor.shape()), tensor.type()));
      return graph(parameters);
    };
    expect_agreement(whole, 1, [&](const Module&, int) { return inputs; }, tolerance);
  }

  /// One random step of a graph, from the values made so far.
  Value random_step(const Values& values) {
    const Value x = values[draw(std::max<int64_t>(std::ssize(values) - 3, 0), std::ssize(values) - 1)];
    Function& f = x.function();
    const int64_t axis = draw(0, x.rank() - 1);
    Shape shape = x.shape();
    switch (draw(0, 11)) {
      case 0:
        return swap_axes(x, axis, -1);
      case 1:
        std::swap(shape[axis], shape.back());
        return reshape(x, shape);
      case 2:
        return slice(x, axis, x.dim(axis) - 1, ceil_div(x.dim(axis), 2), -2);
      case 3:
        return concat({x, -x}, axis);
      case 4:
        return x - reduce(draw(0, 1) == 0 ? ReduceKind::max : ReduceKind::min, x, {axis});
      case 5:
        return f.make(Softmax{axis}, {x});
      case 6:
        return f.make(Normalize{axis, 0.1, draw(0, 1) == 0}, {x});
      case 7:
        shape[axis] = 1;
        return x * input(f, shape);
      case 8: {
        Shape pads(x.rank(), 0);
        pads[axis] = draw(1, 3);
        return pad(x, pads, pads, Scalar::from_double(f32, 0.5));
      }
      case 9:
        return gather(x, constant(f, Tensor::from_ints(i32, {3}, Ints{-1, 0, -1})), axis);
      case 10:
        return mean(x, {axis, draw(0, x.rank() - 1)});
      default:
        return x * map(ScalarOp::sigmoid, {x});
    }
  }

  Values random_graph(Function& f, const Shape& shape) {
    Values values{input(f, shape)};
    for (int step = 0; step < 6; ++step) values.push_back(random_step(values));
    return {values.back(), values[draw(1, 5)]};
  }
};
INSTANTIATE_TEST_SUITE_P(, Formulas, all_targets());

Tensor numbers(ElementType type, const std::vector<double>& values) {
  Tensor result = Tensor::zeros(type, {std::ssize(values)});
  for (int64_t k = 0; k < result.size(); ++k) result.set(k, Scalar::from_double(type, values[k]));
  return result;
}

/// Both signs of numbers of every size that a float can have, with the special ones.
std::vector<double> sweep() {
  std::vector<double> values{0,  std::numeric_limits<double>::infinity(), std::nan(""), 88.72, 88.73, 65519, 65520, 464,
                             465};
  for (int k = -280; k < 255; ++k) values.push_back(std::exp2(k / 2.0));
  for (int k = 1; k < 2000; ++k) values.push_back(k / (k < 1500 ? 128.0 : 16.0));
  for (size_t k = values.size(); k-- > 0;) values.push_back(-values[k]);
  return values;
}

Values each_of(std::initializer_list<ScalarOp> ops, const Values& operands) {
  Values results;
  for (const ScalarOp op : ops) results.push_back(map(op, operands));
  return results;
}

TEST_P(Formulas, ElementaryFunctionsOverTheWholeRange) {
  using enum ScalarOp;
  const auto accurate = [](const Values& x) {
    return each_of({exp, erf, tanh, sigmoid, log, sin, cos, sqrt, abs, sign, round, floor, ceil, is_nan}, x);
  };
  expect_agreement_on({numbers(f32, sweep())}, accurate, {5e-7, 1.2e-38});
  expect_agreement_on({numbers(f64, sweep())}, accurate, {1e-14, 0});
  // In the negative tail, 1 + erf(x) cancels.
  expect_agreement_on({numbers(f32, sweep())}, [](const Values& x) { return each_of({gelu, gelu_tanh}, x); },
                      {5e-7, 1e-6});
}

TEST_P(Formulas, PowersOfEverySize) {
  std::vector<double> bases;
  std::vector<double> exponents;
  const std::vector<double> all = sweep();
  for (const double exponent : {0.0, 1e-3, 0.5, -0.7, 1.0, 3.0, -19.25, 127.5, 9e3, -1e30, all[1], all[2]}) {
    bases.insert(bases.end(), all.begin(), all.end());
    exponents.resize(bases.size(), exponent);
  }
  expect_agreement_on({numbers(f32, bases), numbers(f32, exponents)},
                      [](const Values& x) { return each_of({ScalarOp::pow}, x); }, {2e-7, 3e-45});
}

TEST_P(Formulas, ArithmeticOnEveryPairOfEdgeValues) {
  using enum ScalarOp;
  for (const ElementType type : {i8, u16, i32, i64, u64, f32, f16}) {
    Tensor edges = numbers(type, {0, 0, 0, 1, -1, 2, 3, -7, 5, 64, is_float(type) ? std::nan("") : 31});
    edges.set(0, Scalar::lowest(type));
    edges.set(1, Scalar::highest(type));
    expect_agreement_on({edges.reshaped({edges.size(), 1}), edges},
                        [&](const Values& x) {
                          Values results =
                              each_of({add, sub, mul, div, rem, mod, pow, min, max, equal, less, less_equal}, x);
                          if (is_float(type)) return results;
                          for (const Value more : each_of({bit_and, bit_or, bit_xor, shift_left, shift_right}, x))
                            results.push_back(more);
                          return results;
                        },
                        {1e-6, 1e-38});
  }
}

TEST_P(Formulas, NarrowFloatsRoundAsTheReferenceDoes) {
  const auto types = {f16, bf16, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f4e2m1, f8e8m0};
  std::vector<Tensor> inputs{numbers(f32, sweep())};
  for (const ElementType type : types) {
    Tensor& patterns = inputs.emplace_back(Tensor::zeros(type, {int64_t{1} << bit_width(type)}));
    for (int64_t bits = 0; bits < patterns.size(); ++bits) patterns.set(bits, Scalar::from_bits(type, bits));
  }
  expect_agreement_on(
      inputs,
      [&](const Values& x) {
        Values results;
        for (const Value narrow : std::span(x).subspan(1))
          results.insert(results.end(), {cast(x[0], narrow.element()), cast(narrow, f32)});
        return results;
      },
      exactly);
}

TEST_P(Formulas, CastsAndViewsOfSmallIntegers) {
  expect_agreement_on(
      {numbers(i64, {0, 1, -1, 2, -2, 7, -8, 9, 127, -128, 200, 70000, -70000, 3, 5}).reshaped({3, 5})},
      [](const Values& x) {
        Values results;
        for (const ElementType type : {boolean, i2, u2, i4, u4, i8, u8, i16, u32}) {
          results.insert(results.end(), {cast(x[0], type), cast(swap_axes(cast(x[0], type), 0, 1), f32)});
        }
        return results;
      },
      exactly);
}

TEST_P(Formulas, RandomGraphsOfFixedShapes) {
  for (int graph = 0; graph < 20; ++graph) {
    expect_agreement([&](Function& f) { return random_graph(f, {draw(1, 4), draw(1, 18), draw(1, 70)}); });
  }
}

TEST_P(Formulas, RandomGraphsOfAnyShape) {
  for (int graph = 0; graph < 10; ++graph) {
    const std::vector<SymbolSizes> sizes = draw_sizes(4, {{"a", {1, 5}}, {"b", {1, 70}}});
    expect_agreement([&](Function& f) { return random_graph(f, {Dim::symbol("a"), draw(1, 9), Dim::symbol("b")}); },
                     sizes);
  }
}

TEST_P(Formulas, LongRowsAndEmptyOnes) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {Dim::symbol("a"), Dim::symbol("b")});
        return Values{x + 1, reduce(ReduceKind::sum, x, {0}), reduce(ReduceKind::max, x, {1}), f.make(Softmax{1}, {x})};
      },
      {{{"a", 2}, {"b", 20011}}, {{"a", 0}, {"b", 5}}, {{"a", 5}, {"b", 0}}});
}

TEST_P(Formulas, SizesThatBroadcastOnlyAtRunTime) {
  expect_agreement([](Function& f) { return Values{input(f, {2, Dim::symbol("a")}) + input(f, {Dim::symbol("b")})}; },
                   {{{"a", 1}, {"b", 19}}, {{"a", 19}, {"b", 1}}, {{"a", 19}, {"b", 19}}, {{"a", 0}, {"b", 1}}});
}

TEST_P(Formulas, ScatterScanAndSort) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {3, Dim::symbol("n")});
        const Value ties = input(f, {2, Dim::symbol("n")}, i32);
        const Values scattered{input(f, {2, 3}), input(f, x.shape(), i64), x};
        return Values{f.make(Scan{ReduceKind::sum, 0}, {x}),
                      f.make(Scan{ReduceKind::max, 1}, {ties}),
                      f.make(Sort{false}, {map(ScalarOp::sqrt, {x})}),
                      f.make(Sort{true}, {ties}),
                      f.make(Scatter{}, scattered),
                      f.make(Scatter{ReduceKind::sum}, scattered)};
      },
      draw_sizes(12, {{"n", {0, 40}}}));
}

TEST(FormulaChecks, AnIndexOutOfRangeFailsTheRunInAnyLane) {
  const auto module = build_module([](Function& f) { return Values{gather(weight(f, {5}), input(f, {21}, i64), 0)}; });
  const CompiledModule compiled(*module);
  for (int64_t place = 0; place < 21; ++place) {
    Tensor indices = Tensor::filled(Scalar::from_int(i64, -5), {21});
    EXPECT_NO_THROW((void)compiled.run({indices}));
    indices.set(place, Scalar::from_int(i64, place % 2 == 0 ? 5 : -6));
    EXPECT_THROW((void)compiled.run({indices}), UserError);
  }
}

}  // namespace
}  // namespace onnxc::test
