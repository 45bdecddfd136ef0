#include "compiler/interpreter/interpreter.h"
#include "compiler/support/error.h"
#include "tests/backends/package/fixture.h"

namespace onnxc::test {
namespace {

using ir::Function;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr ElementType f32 = ElementType::f32;
const Type int_type{ElementType::i64, {}};

class ControlFlowTest : public testing::Test {
 protected:
  /// Runs all of `cases` in one session, and then again, so that each meets what the others left behind.
  void expect_agreement(const std::vector<std::vector<Tensor>>& cases) {
    std::vector<std::vector<Tensor>> expected;
    for (const std::vector<Tensor>& inputs : cases) expected.push_back(interpreter::run(module, inputs));
    backends::ArtifactSession session = CompiledModule(module).session();
    for (size_t k = 0; k < 2 * cases.size(); ++k) {
      const std::vector<Tensor> outputs = session.run(cases[k % cases.size()]);
      for (size_t output = 0; output < outputs.size(); ++output) {
        const Tensor& right = expected[k % cases.size()].at(output);
        EXPECT_EQ(outputs[output].shape(), right.shape()) << "case " << k << ", output " << output;
        EXPECT_EQ(outputs[output].to_doubles(), right.to_doubles()) << "case " << k << ", output " << output;
      }
    }
  }

  static Value always(Function& function) { return ir::constant(function, flag(true)); }

  /// Appends the trip number to a vector, for `limit` trips.
  Value append_trips(Value vector, Value limit) {
    const Dim length = module.add_symbol("length");
    const Dim trips = module.add_symbol("trips");
    Function& body = module.add_function("append");
    const Value trip = ir::reshape(ir::cast(body.add_parameter(int_type), f32), {1});
    const Value longer = ir::concat({body.add_parameter({f32, {length}}), trip}, 0);
    body.set_results({always(body), longer});
    Function& caller = vector.function();
    return caller.make(ir::Loop{&body, 1, trips, {length, trips}}, {limit, always(caller), vector});
  }

  TestModule module;
  Function& entry = *module.entry;
  Dim n = module.add_symbol("n");
  Value x = module.input("x", f32, {n});
};

TEST_F(ControlFlowTest, OutputsThatAreInputsConstantsOrRepeats) {
  const Value doubled = x + x;
  entry.set_results({x, doubled, ir::constant(entry, counting({2})), doubled, ir::reshape(doubled, {1, n})});
  expect_agreement({{counting({3})}, {counting({0})}, {counting({100'001})}});
}

TEST_F(ControlFlowTest, NestedCalls) {
  Function& inner = module.add_function("inner");
  const Value a = inner.add_parameter(x.type());
  const Value b = inner.add_parameter(x.type());
  const Value centered = a - ir::reduce(ir::ReduceKind::max, a + b, {0});
  inner.set_results({centered, b, centered});
  Function& outer = module.add_function("outer");
  const Value c = outer.add_parameter(x.type());
  const Values first = outer.make_results(ir::Call{&inner}, {c, c + 1});
  const Values second = outer.make_results(ir::Call{&inner}, {first[1], first[2]});
  outer.set_results({second[0] + first[0]});
  Value y = x;
  for (int k = 0; k < 3; ++k) y = entry.make(ir::Call{&outer}, {y});
  entry.set_results({y});
  expect_agreement({{counting({5})}, {counting({300})}, {counting({1})}});
}

TEST_F(ControlFlowTest, BranchesOfDifferentSizes) {
  const Value condition = module.input("condition", ElementType::boolean, {});
  Function& twice = module.add_function("twice");
  const Value a = twice.add_parameter(x.type());
  twice.set_results({ir::concat({a, a * 2}, 0), a});
  Function& fixed = module.add_function("fixed");
  const Value b = fixed.add_parameter(x.type());
  fixed.set_results({ir::constant(fixed, counting({2})), -b});
  const Dim size = module.add_symbol("size");
  const Values results = entry.make_results(ir::If{&twice, &fixed, {{f32, {size}}, x.type()}, {size}}, {condition, x});
  entry.set_results({results[0], results[0] + 1, results[1], ir::dims(entry, {2 * size + n}, {})});
  expect_agreement({{counting({3}), flag(false)}, {counting({3}), flag(true)}, {counting({5000}), flag(true)}});
}

TEST_F(ControlFlowTest, ACheckCountsOnlyInTheBranchThatIsTaken) {
  const Value condition = module.input("condition", ElementType::boolean, {});
  Function& strict = module.add_function("strict");
  const Value a = strict.add_parameter(x.type());
  ir::require_at_most(strict, 100, n, "too short");
  strict.set_results({ir::reduce(ir::ReduceKind::sum, ir::slice(a, 0, 100, n - 100), {0})});
  Function& lenient = module.add_function("lenient");
  lenient.set_results({ir::reduce(ir::ReduceKind::sum, lenient.add_parameter(x.type()), {0})});
  entry.set_results({entry.make(ir::If{&strict, &lenient, {{f32, {1}}}, {}}, {condition, x})});
  backends::ArtifactSession session = CompiledModule(module).session();
  const auto run = [&](int64_t size, bool taken) {
    return session.run(std::vector{counting({size}), flag(taken)})[0].at(0).as_double();
  };
  EXPECT_EQ(run(3, false), 6);
  EXPECT_THROW(run(3, true), UserError);
  EXPECT_EQ(run(102, true), 203);
}

TEST_F(ControlFlowTest, ALoopThatSwapsStacksAndStopsItself) {
  const Value limit = module.input("limit", ElementType::i64, {});
  const Value go = module.input("go", ElementType::boolean, {});
  Function& body = module.add_function("body");
  const Value trip = body.add_parameter(int_type);
  const Value a = body.add_parameter(x.type());
  const Value b = body.add_parameter(x.type());
  const Value sum = a + body.add_parameter(x.type());
  body.set_results({ir::map(ir::ScalarOp::less, {trip, ir::scalar_like(trip, 6)}), b, sum, sum, trip});
  const Dim trips = module.add_symbol("trips");
  Values results = entry.make_results(ir::Loop{&body, 2, trips, {trips}}, {limit, go, x, -x, x});
  results.push_back(results[2] * 2);
  entry.set_results(results);
  expect_agreement({{counting({3}), integer(0), flag(true)},
                    {counting({3}), integer(4), flag(true)},
                    {counting({3}), integer(4), flag(false)},
                    {counting({3}), integer(-1), flag(true)},
                    {counting({2000}), integer(INT64_MAX), flag(true)}});
}

TEST_F(ControlFlowTest, ALoopWhoseTripsAreKnown) {
  Function& body = module.add_function("body");
  const Value trip = body.add_parameter(int_type);
  const Value total = body.add_parameter({f32, {}});
  const Value next = total + ir::gather(body.add_parameter(x.type()), trip, 0);
  body.set_results({always(body), next, next});
  const Values results = entry.make_results(ir::Loop{&body, 1, n, {}},
                                            {ir::dims(entry, {n}, {}), always(entry), ir::scalar_like(x, 0), x});
  entry.set_results({results[0], results[1] - x});
  expect_agreement({{counting({4})}, {counting({0})}, {counting({1000})}});
}

TEST_F(ControlFlowTest, IndependentLoopsRunAsStrands) {
  const Value trips = ir::constant(entry, integer(200));
  Values results;
  for (const double step : {1.0, 2.0, 3.0}) {
    Function& body = module.add_function("step");
    body.add_parameter(int_type);
    const Value next = body.add_parameter(x.type()) + step;
    body.set_results({always(body), next});
    results.push_back(entry.make(ir::Loop{&body, 1, 200, {}}, {trips, always(entry), x}));
  }
  entry.set_results(results);
  backends::ArtifactSession session = CompiledModule(module).session(3);
  for (const int64_t length : {1, 3000, 20'000}) {
    const Tensor start = counting({length});
    const std::vector<Tensor> outputs = session.run({&start, 1});
    for (int k = 0; k < 3; ++k) {
      std::vector<double> expected = start.to_doubles();
      for (double& element : expected) element += 200 * (k + 1);
      EXPECT_EQ(outputs[k].to_doubles(), expected);
    }
  }
}

TEST_F(ControlFlowTest, NestedLoopsWhoseValuesGrow) {
  const Value limit = module.input("limit", ElementType::i64, {});
  const Dim length = module.add_symbol("outer_length");
  const Dim trips = module.add_symbol("outer_trips");
  Function& body = module.add_function("outer");
  const Value trip = body.add_parameter(int_type);
  const Value longer = append_trips(body.add_parameter({f32, {length}}), trip);
  body.set_results({always(body), longer});
  entry.set_results({entry.make(ir::Loop{&body, 1, trips, {length, trips}}, {limit, always(entry), x})});
  expect_agreement({{counting({2}), integer(0)}, {counting({0}), integer(3)}, {counting({5}), integer(60)}});
}

TEST_F(ControlFlowTest, CarriedValuesTradeTheirSizes) {
  const Value limit = module.input("limit", ElementType::i64, {});
  const Dim first = module.add_symbol("first");
  const Dim second = module.add_symbol("second");
  const Dim trips = module.add_symbol("trips");
  Function& body = module.add_function("body");
  body.add_parameter(int_type);
  const Value a = body.add_parameter({f32, {first}});
  const Value b = body.add_parameter({f32, {second}});
  body.set_results({always(body), b, a + 1});
  entry.set_results(entry.make_results(ir::Loop{&body, 2, trips, {first, second, trips}},
                                       {limit, always(entry), x, ir::constant(entry, counting({2}))}));
  expect_agreement({{counting({5}), integer(1)}, {counting({3000}), integer(4)}});
}

TEST_F(ControlFlowTest, ASizeBoundInsideARepeatedFunction) {
  const Value count = module.input("count", ElementType::i64, {});
  Function& block = module.add_function("block");
  const Value a = block.add_parameter(x.type());
  const Dim kept = min(ir::to_dim(block.add_parameter(int_type), "kept"), n);
  block.set_results({a + ir::reduce(ir::ReduceKind::sum, ir::slice(a, 0, 0, kept), {0})});
  const Value once = entry.make(ir::Call{&block}, {x, count});
  entry.set_results({entry.make(ir::Call{&block}, {once, count + 2})});
  expect_agreement({{counting({6}), integer(1)}, {counting({6}), integer(0)}, {counting({40}), integer(39)}});
}

}  // namespace
}  // namespace onnxc::test
