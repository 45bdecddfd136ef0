#include "backends/cpu/passes/choose_algorithms.h"

#include <fmt/core.h>

#include "backends/cpu/target/fft_plan.h"
#include "backends/cpu/target/leaderboard_size.h"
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
constexpr double fewest_lines_in_float32 = 64;
/// A shorter last axis fills no vector. Formulas take a vector of rows instead, and fuse with their neighbours.
constexpr int64_t shortest_searched_row = 8;
/// Fewer columns would leave most lanes of the leaderboards empty.
constexpr double fewest_searched_columns = 8;

Value by_wide_matrix(const Fourier& op, Value signal) {
  return cast(fourier_by_sums(op, cast(signal, ElementType::f64), true), signal.element());
}

Value by_length_at_run_time(const Fourier& op, Value value) {
  Function& function = value.function();
  const auto branch = [&](std::string_view name, const std::function<Value(Value)>& transform) {
    Function& body = function.module().add_function(name);
    body.set_origins(value.node().origins());
    body.set_results({transform(body.add_parameter(value.operand(0).type()))});
    return &body;
  };
  // Memory is set aside for both branches, so the matrix must be small whatever the length.
  const Fourier clipped{min(op.length, shortest_fft), op.inverse, op.onesided};
  const auto by_matrix = [&](Value signal) { return reshape(by_wide_matrix(clipped, signal), value.shape()); };
  const If choice{branch("short_fourier", by_matrix),
                  branch("long_fourier", [&](Value signal) { return signal.function().make(op, {signal}); }),
                  {value.type()}};
  const Value is_short = dims(function, {is_less(op.length, shortest_fft)}, {}, ElementType::boolean);
  return function.make(choice, {is_short, value.operand(0)});
}

Value choose_fourier(const Fourier& op, Value value) {
  const Range lengths = op.length.range();
  if (lengths.max < shortest_fft) {
    const bool is_many = op.length.is_constant() && high_estimate(value.dim(0)) >= fewest_lines_in_float32;
    return is_many ? fourier_by_sums(op, value.operand(0), true) : by_wide_matrix(op, value.operand(0));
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

Value choose_selection(const TopK& op, Value x) {
  const Dim columns = product(std::span(x.shape()).subspan(op.axis + 1));
  if (columns == 1 || (backends::cpu::fits_leaderboard(op.count) && high_estimate(columns) >= fewest_searched_columns))
    return {};
  return along_last_axis(
      x, op.axis, [&](Value rows) { return x.function().make(TopK{x.rank() - 1, op.count, op.descending}, {rows}); });
}

}  // namespace

bool choose_algorithms(Function& function) {
  return rewrite_values(function, [](Value value) {
    if (const auto* op = value.as<Fourier>()) return choose_fourier(*op, value);
    if (const auto* op = value.as<ArgReduce>()) return choose_search(*op, value.operand(0));
    if (const auto* op = value.as<TopK>()) return choose_selection(*op, value.operand(0));
    return Value();
  });
}

}  // namespace onnxc::passes
