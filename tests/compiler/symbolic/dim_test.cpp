#include "compiler/symbolic/dim.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "compiler/support/error.h"
#include "compiler/symbolic/shape.h"

namespace onnxc {
namespace {

const Dim n = Dim::symbol("n");
const Dim m = Dim::symbol("m", {1, 100});

/// An expression, and what plain integers make of it.
struct Sample {
  Dim dim;
  int64_t value = 0;
};

int64_t pick(int64_t least, int64_t greatest) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, greatest + 1));
}

int64_t floored(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

/// Symbols, and indices that run over them, with values drawn once.
class World {
 public:
  World() {
    const Sample size = add(n, pick(0, 7));
    const Sample positive = add(m, pick(1, 5));
    add(Dim::symbol("z", {-9, 9}), pick(-9, 9));
    add(Dim::index(0, 6), pick(0, 5));
    add(Dim::index(1, m), pick(0, positive.value - 1));
    add(Dim::index(2, 4 * m), pick(0, 4 * positive.value - 1));
    if (size.value > 0) add(Dim::index(3, n * m), pick(0, size.value * positive.value - 1));
    if (size.value > 0) add(Dim::index(4, n), pick(0, size.value - 1));
  }

  [[nodiscard]] int64_t value_of(const Dim& dim) const {
    return evaluate(dim, [&](const Atom& atom) { return values_.at({atom.name, atom.number}); });
  }

  [[nodiscard]] Sample sample(int depth) const {
    if (depth == 0 || pick(0, 5) == 0) {
      const int64_t constant = pick(-4, 8);
      return pick(0, 2) == 0 ? Sample{constant, constant} : leaves_[pick(0, std::ssize(leaves_) - 1)];
    }
    const Sample a = sample(depth - 1);
    const Sample b = sample(static_cast<int>(pick(0, depth - 1)));
    const int64_t choice = pick(0, 10);
    if (choice <= 1 && b.value != 0) return {floor_div(a.dim, b.dim), floored(a.value, b.value)};
    if (choice <= 3 && b.value != 0) return {mod(a.dim, b.dim), a.value - b.value * floored(a.value, b.value)};
    if (choice == 4) return {min(a.dim, b.dim), std::min(a.value, b.value)};
    if (choice == 5) return {max(a.dim, b.dim), std::max(a.value, b.value)};
    if (choice == 6) return {a.dim - b.dim, a.value - b.value};
    if (choice <= 8) return {a.dim * b.dim, a.value * b.value};
    return {a.dim + b.dim, a.value + b.value};
  }

 private:
  Sample add(const Dim& dim, int64_t value) {
    if (const Atom* atom = dim.as_atom()) values_[{atom->name, atom->number}] = value;
    return leaves_.emplace_back(Sample{dim, value});
  }

  std::map<std::pair<std::string, int64_t>, int64_t> values_;
  std::vector<Sample> leaves_;
};

void expect_always(const std::function<void(const World&)>& property) {
  rc::detail::TestParams params{.seed = 1, .maxSuccess = 1000};
  if (std::getenv("RC_PARAMS") != nullptr) params = rc::detail::configuration().testParams;
  const auto result = rc::detail::checkTestable([&] { property(World()); }, rc::detail::TestMetadata(), params);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

TEST(Dim, SimplifiesToTheValueOfPlainIntegers) {
  expect_always([](const World& world) {
    const Sample sample = world.sample(4);
    RC_LOG() << sample.dim.to_string();
    RC_ASSERT(world.value_of(sample.dim) == sample.value);
    RC_ASSERT(world.value_of(recombine_digits(sample.dim)) == sample.value);
    RC_ASSERT(sample.dim.range().min <= sample.value);
    RC_ASSERT(sample.value <= sample.dim.range().max);
    const Dim replaced = substitute(sample.dim, [&](const Atom& atom) {
      return atom.name == "m" ? std::optional<Dim>(world.value_of(m)) : std::nullopt;
    });
    RC_ASSERT(world.value_of(replaced) == sample.value);
  });
}

TEST(Dim, ProvesOnlyWhatHolds) {
  expect_always([](const World& world) {
    const Sample a = world.sample(3);
    const Sample b = world.sample(2);
    RC_LOG() << a.dim.to_string() << " and " << b.dim.to_string();
    RC_ASSERT(!provably_at_most(a.dim + (b.value - a.value + 1), b.dim));
    RC_ASSERT(!provably_at_most(b.dim + (a.value - b.value + 1), a.dim));
    RC_ASSERT(world.value_of(is_less(a.dim, b.dim)) == (a.value < b.value ? 1 : 0));
    RC_ASSERT(world.value_of(choose(is_equal(a.dim, b.dim), 3, a.dim)) == (a.value == b.value ? 3 : a.value));
  });
}

TEST(Dim, EqualSumsAndProductsHaveOneForm) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(floor_div(n * m * 768, m * 64), n * 12);
  EXPECT_EQ(floor_div((n + 1) * m, n + 1), m);
  EXPECT_EQ(min(n, std::numeric_limits<int64_t>::max()), n);
  EXPECT_EQ(is_equal(n, -1), 0);
  EXPECT_NE(floor_div(n, 2) * 2, n);
}

TEST(Dim, IndicesSurviveAReshape) {
  const Shape shape{n, 12, m, 64};
  const std::vector<Dim> index = indices_over(shape);
  const Dim position = flatten_index(index, shape);
  EXPECT_EQ(unflatten_index(position, shape), index);
  EXPECT_EQ(stride_along(position, 1), m * 64);
  EXPECT_EQ(stride_along(floor_div(index[1], 5), 1), std::nullopt);
  const Shape other{n * 4, m, 192};
  EXPECT_EQ(recombine_digits(flatten_index(unflatten_index(position, other), other)), position);
}

TEST(Dim, RefusesToOverflow) {
  EXPECT_THROW(Dim(std::numeric_limits<int64_t>::max()) + 1, UserError);
  EXPECT_THROW(n * (int64_t{1} << 40) * (int64_t{1} << 40), UserError);
}

TEST(Dim, EstimatesDoNotOverflow) {
  const auto large = [](const Atom&) { return int64_t{1} << 40; };
  EXPECT_EQ(estimate(floor_div(n * n + 1, 4), large), 0x1p78);
}

TEST(Dim, ChainsStayShortAndKeepTheirValue) {
  const auto step = [](const auto& size, int64_t k) {
    using std::max, std::min;
    return max(min(size + k, 2 * size - 5), min(size, decltype(size + k){3})) - k;
  };
  Dim size = n;
  Dim twin = n;
  int64_t value = 7;
  for (int64_t k = 0; k < 500; ++k) {
    size = step(size, k % 4);
    twin = step(twin, k % 4);
    value = step(value, k % 4);
  }
  EXPECT_LT(size.to_string().size(), 1000);
  EXPECT_EQ(size, twin);
  EXPECT_EQ(symbols_in(size), std::vector{n});
  EXPECT_EQ(evaluate(size, [](const Atom&) { return 7; }), value);
  const auto seven = [](const Atom& atom) { return atom.name == "n" ? std::optional<Dim>(7) : std::nullopt; };
  EXPECT_EQ(substitute(size, seven), value);
}

TEST(Dim, ProductsOfSumsStayShort) {
  Dim size = n;
  for (int k = 0; k < 200; ++k) size = size * (size - m + 1);
  EXPECT_LT(size.terms().size(), 1000);
  EXPECT_EQ(evaluate(size, [](const Atom&) { return 5; }), 5);
}

TEST(Dim, QuotesOddNames) { EXPECT_EQ((2 * Dim::symbol("a b") + 1).to_string(), "2*\"a b\" + 1"); }

}  // namespace
}  // namespace onnxc
