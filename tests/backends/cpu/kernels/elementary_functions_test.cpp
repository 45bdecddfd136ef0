#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "tests/backends/common/compiled_module.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;
using Wide = long double;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The CPU's name and the element type. Without a fused multiply-add, "x86-64" rounds more often.
class ElementaryFunctions : public testing::TestWithParam<std::tuple<std::string, ElementType>> {
 protected:
  [[nodiscard]] static ElementType type() { return std::get<1>(GetParam()); }

  /// Both signs of special numbers, of numbers of every size, and of many where the functions change their method.
  [[nodiscard]] static std::vector<double> samples() {
    std::vector<double> values{0, infinity, std::nan(""), 0.5, 1, 2, 3, 88.72, 89.41, 103.9, 709.78, 710.47, 745.1};
    std::mt19937_64 random(1);
    const auto share = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
    const int largest = type() == f32 ? 128 : 1024;
    for (int k = -largest - 52; k < largest; ++k) values.push_back(std::ldexp(1 + share(), k));
    for (int k = 1; k < 54; ++k) values.insert(values.end(), {1 - std::exp2(-k), 1 + std::exp2(-k)});
    for (int k = 1; k < 1 << 19; k += 1 + k / 16) values.push_back(k * std::numbers::pi / 2);
    for (const double range : {1.0, 2.0, 8.0, 100.0, 750.0}) {
      for (int k = 0; k < 4000; ++k) values.push_back(range * share());
    }
    for (size_t k = values.size(); k-- > 0;) values.push_back(-values[k]);
    return values;
  }

  [[nodiscard]] static Tensor numbers(const std::vector<double>& values) {
    Tensor result = Tensor::zeros(type(), {std::ssize(values)});
    for (int64_t k = 0; k < result.size(); ++k) result.set(k, Scalar::from_double(type(), values[k]));
    return result;
  }

  [[nodiscard]] static std::vector<Tensor> run(const std::vector<Tensor>& inputs,
                                               const std::function<Values(const Values&)>& graph) {
    const std::unique_ptr<Module> module = build_module([&](Function& f) {
      Values parameters;
      for (const Tensor& tensor : inputs) parameters.push_back(input(f, to_shape(tensor.shape()), type()));
      return graph(parameters);
    });
    return CompiledModule(*module, *backends::cpu::make_cpu_backend("", std::get<0>(GetParam()))).run(inputs, 1);
  }

  /// In units in the last place. Where the exact result is a NaN, a zero or infinite, nothing else will do.
  [[nodiscard]] static double error_of(double actual, Wide exact) {
    const double rounded = Scalar::from_double(type(), static_cast<double>(exact)).as_double();
    if (std::isnan(rounded) || std::isnan(actual)) return std::isnan(rounded) == std::isnan(actual) ? 0 : infinity;
    if (std::signbit(actual) != std::signbit(rounded)) return infinity;
    if (std::isinf(rounded) || exact == 0) return actual == rounded ? 0 : infinity;
    const int last_place =
        type() == f32 ? std::max(std::ilogb(exact) - 23, -149) : std::max(std::ilogb(exact) - 52, -1074);
    return static_cast<double>(std::ldexp(std::abs(actual - exact), -last_place));
  }

  static void expect_within(double bound, const std::string& name, const Tensor& result,
                            const std::function<Wide(int64_t)>& exact) {
    double worst = 0;
    int64_t place = 0;
    for (int64_t k = 0; k < result.size(); ++k) {
      const double error = error_of(result.at(k).as_double(), exact(k));
      if (error <= worst) continue;
      worst = error;
      place = k;
    }
    EXPECT_LE(worst, bound) << name << " gives " << result.at(place).as_double() << " for " << exact(place)
                            << " at element " << place;
  }
};
INSTANTIATE_TEST_SUITE_P(, ElementaryFunctions,
                         testing::Combine(testing::Values("native", "x86-64"), testing::Values(f32, f64)));

TEST_P(ElementaryFunctions, OfOneArgument) {
  struct Bound {
    ScalarOp op;
    Wide (*exact)(Wide);
    double units;
  };
  std::vector<Bound> bounds{
      {ScalarOp::log, logl, 2},     {ScalarOp::log1p, log1pl, 2.5}, {ScalarOp::expm1, expm1l, 2.5},
      {ScalarOp::sin, sinl, 2.5},   {ScalarOp::cos, cosl, 2.5},     {ScalarOp::tan, tanl, 4},
      {ScalarOp::asin, asinl, 3},   {ScalarOp::acos, acosl, 2},     {ScalarOp::atan, atanl, 2},
      {ScalarOp::sinh, sinhl, 2.5}, {ScalarOp::cosh, coshl, 2},     {ScalarOp::asinh, asinhl, 3},
      {ScalarOp::acosh, acoshl, 3}, {ScalarOp::atanh, atanhl, 3}};
  // As exp does on f32, softplus gives 0 for a subnormal result.
  bounds.push_back(
      {ScalarOp::softplus,
       [](Wide x) { return type() == f32 && x < -87.3365L ? 0 : std::max(x, 0.0L) + log1pl(expl(-fabsl(x))); }, 4});
  if (type() == f64) {
    bounds.insert(bounds.end(), {{ScalarOp::exp, expl, 1.5}, {ScalarOp::tanh, tanhl, 3}, {ScalarOp::erf, erfl, 2}});
  }
  const Tensor x = numbers(samples());
  const std::vector<Tensor> results = run({x}, [&](const Values& inputs) {
    Values all;
    for (const Bound& bound : bounds) all.push_back(map(bound.op, inputs));
    return all;
  });
  for (size_t k = 0; k < bounds.size(); ++k) {
    expect_within(bounds[k].units, std::string(name_of(bounds[k].op)), results[k],
                  [&](int64_t at) { return bounds[k].exact(x.at(at).as_double()); });
  }
}

TEST_P(ElementaryFunctions, PowersAndRemainders) {
  const std::vector<double> all = samples();
  std::vector<double> left;
  std::vector<double> right;
  for (size_t k = 0; k < all.size(); ++k) {
    left.insert(left.end(), {all[k], all[k]});
    right.insert(right.end(), {all[k * 7919 % all.size()], static_cast<double>(k % 41) - 20});
  }
  // Their quotients round to an integer, from either side.
  for (size_t k = all.size() - 2000; k < all.size(); ++k) {
    left.push_back(all[k] * static_cast<double>(k % 2 == 0 ? k % 100 : k * 200));
    right.push_back(all[k]);
  }
  const std::vector<double> edges{0, -0.0, 1,          -1,   0.5,      -0.5,      2,     -2,
                                  3, -3,   0x1p23 + 1, 1e30, infinity, -infinity, all[2]};
  for (const double edge : edges) {
    left.insert(left.end(), edges.begin(), edges.end());
    right.resize(left.size(), edge);
  }
  const Tensor x = numbers(left);
  const Tensor y = numbers(right);
  const std::vector<Tensor> results =
      run({x, y}, [](const Values& inputs) { return Values{map(ScalarOp::pow, inputs), map(ScalarOp::rem, inputs)}; });
  expect_within(type() == f32 ? 1 : 3, "pow", results[0],
                [&](int64_t at) { return powl(x.at(at).as_double(), y.at(at).as_double()); });
  expect_within(0, "rem", results[1], [&](int64_t at) { return fmodl(x.at(at).as_double(), y.at(at).as_double()); });
}

TEST_P(ElementaryFunctions, ConstantExponents) {
  const std::vector<double> exponents{0, 0.5, -0.5, 1.5, -1.5, -2, -2.5, 4.5, 5, -3, 6, 11, -40, 0.25, 1001};
  const Tensor x = numbers(samples());
  const std::vector<Tensor> results = run({x}, [&](const Values& inputs) {
    Values all;
    for (const double y : exponents) all.push_back(map(ScalarOp::pow, {inputs[0], scalar_like(inputs[0], y)}));
    return all;
  });
  for (size_t k = 0; k < exponents.size(); ++k) {
    expect_within(4, "the power " + std::to_string(exponents[k]), results[k],
                  [&](int64_t at) { return powl(x.at(at).as_double(), exponents[k]); });
  }
}

}  // namespace
}  // namespace onnxc::test
