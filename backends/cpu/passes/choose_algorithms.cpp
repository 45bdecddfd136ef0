#include "backends/cpu/passes/choose_algorithms.h"

#include <fmt/core.h>

#include "backends/cpu/target/fft_plan.h"
#include "compiler/ir/build.h"
#include "compiler/ir/module.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/expand_algorithms.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// A shorter transform leaves most lanes of the FFT empty, and has a matrix that fits the first-level cache.
constexpr int64_t shortest_fft = 64;
/// Fewer short lines take microseconds even in f64, in which bins that should cancel do.
constexpr double fewest_lines_for_a_matrix = 64;
/// A shorter last axis fills no vector. Formulas take a vector of rows instead, and fuse with their neighbours.
constexpr int64_t shortest_searched_row = 8;

Value by_length_at_run_time(const Fourier& op, Value value) {
  Function& function = value.function();
  const auto branch = [&](std::string_view name, const std::function<Value(Value)>& transform) {
    Function& body = function.module().add_function(name);
    body.set_origins(value.node().origins());
    body.set_results({transform(body.add_parameter(value.operand(0).type()))});
    return &body;
  };
  const If choice{branch("short_fourier", [&](Value signal) { return fourier_by_sums(op, signal, false); }),
                  branch("long_fourier", [&](Value signal) { return signal.function().make(op, {signal}); }),
                  {value.type()}};
  const Value is_short = dims(function, {is_less(op.length, shortest_fft)}, {}, ElementType::boolean);
  return function.make(choice, {is_short, value.operand(0)});
}

Value choose_fourier(const Fourier& op, Value value) {
  const Range lengths = op.length.range();
  if (lengths.max < shortest_fft) {
    const bool as_matrix = op.length.is_constant() && high_estimate(value.dim(0)) >= fewest_lines_for_a_matrix;
    return fourier_by_sums(op, value.operand(0), as_matrix);
  }
  if (lengths.min < shortest_fft) return by_length_at_run_time(op, value);
  if (op.length.is_constant() && !backends::cpu::has_small_factors(lengths.min)) {
    remark_missed({value}, fmt::format("takes Bluestein's algorithm, which is several times slower than a plain FFT, "
                                       "because its length {} has a prime factor above {}",
                                       lengths.min, backends::cpu::largest_prime_radix));
  }
  return {};
}

Value choose_search(const ArgReduce& op, Value x) {
  const bool is_last = product(std::span(x.shape()).subspan(op.axis + 1)) == 1;
  return is_last && x.dim(op.axis).range().max < shortest_searched_row ? arg_reduce_by_reductions(op, x) : Value();
}

}  // namespace

bool choose_algorithms(Function& function) {
  return rewrite_values(function, [](Value value) {
    if (const auto* op = value.as<Fourier>()) return choose_fourier(*op, value);
    if (const auto* op = value.as<ArgReduce>()) return choose_search(*op, value.operand(0));
    return Value();
  });
}

}  // namespace onnxc::passes
