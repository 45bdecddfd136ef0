#include "backends/cpu/kernels/transposes.h"

#include <algorithm>

#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/windows.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// A larger square would not fit in the registers beside the formula, which is repeated for each of its rows.
constexpr int64_t usual_side = 8;
constexpr int64_t largest_formula = 30;
/// Little more than a copy. It may take squares as wide as the registers, which with AVX-512 move whole cache lines.
constexpr int64_t largest_formula_in_wide_squares = 8;
/// So few columns that the lines which a task reads in part are still in the cache for the next.
constexpr int64_t strip = 256;

/// Whether the whole formula is evaluated for every element, so that any load may be made ahead.
bool is_eager(const Expr& element) {
  bool eager = element.reduction_depth() == 0;
  for_each_part(element, [&](const Expr& part) { eager = eager && !part.is(ir::ScalarOp::select); });
  return eager;
}

ir::Compute with_last_axes_joined(const ir::Compute& loops) {
  Shape shape = loops.shape;
  const Dim inner = shape.back();
  shape.pop_back();
  shape.back() = shape.back() * inner;
  std::vector<Dim> index = indices_over(shape);
  index.push_back(mod(index.back(), inner));
  index.end()[-2] = floor_div(index.end()[-2], inner);
  return {shape, at_index(loops.element, index)};
}

}  // namespace

std::optional<CrossLoads> find_cross_loads(const ir::Compute& loops, const CpuTarget& target) {
  const int64_t last = std::ssize(loops.shape) - 1;
  CrossLoads cross{.loops = loops, .side = std::min(target.lanes, usual_side)};
  const int64_t size = passes::formula_size(loops.element);
  if (size > largest_formula || !is_eager(loops.element)) return std::nullopt;
  if (loops.shape.back().range().max < cross.side) {
    // Each column of a square finds its own position, so the columns need not be evenly spaced.
    const auto is_run = [&](const Expr& load) { return is_contiguous(load.argument(0), last); };
    const bool can_join = last >= 2 && std::ranges::none_of(passes::loads_along({loops.element}, last), is_run);
    return can_join ? find_cross_loads(with_last_axes_joined(loops), target) : std::nullopt;
  }
  for_each_part(loops.element, [&](const Expr& part) {
    if (part.kind() == Expr::Kind::load && !is_contiguous(part.argument(0), last)) cross.loads.push_back(part);
  });
  const auto crosses = [&](const Expr& load) {
    const Expr& position = load.argument(0);
    return bit_width(load.type()) >= 8 && position.kind() == Expr::Kind::dim &&
           stride_along(position.dim(), cross.axis) == Dim(1);
  };
  for (; cross.axis < last && !cross.loads.empty(); ++cross.axis) {
    if (loops.shape[cross.axis].range().max < cross.side || !std::ranges::all_of(cross.loads, crosses)) continue;
    const double shorter = std::min(passes::typical(loops.shape[cross.axis]), passes::typical(loops.shape.back()));
    if (size <= largest_formula_in_wide_squares && cross.loads.size() == 1 && bit_width(cross.loads[0].type()) <= 32 &&
        shorter >= static_cast<double>(2 * target.lanes)) {
      cross.side = target.lanes;
    }
    return cross;
  }
  return std::nullopt;
}

// A task is a strip of squares along the last axis. The last square along either axis ends with that axis.
void generate_in_squares(Frame& frame, const CrossLoads& cross, const Dim& used) {
  const ir::Compute& loops = cross.loops;
  const int64_t last = std::ssize(loops.shape) - 1;
  const int64_t side = cross.side;
  Shape tasks = loops.shape;
  tasks[cross.axis] = 1;
  tasks.back() = max(floor_div(tasks.back(), strip), 1);
  tasks.push_back(ceil_div(loops.shape[cross.axis], side));
  frame.launch().tasks = frame.launch().tasks + used * product(tasks);
  Builder& builder = frame.builder();
  FormulaEmitter emitter(frame, side);
  const Value columns = frame.size(loops.shape.back());
  const Expr position = flatten_index(indices_over(loops.shape), loops.shape);
  frame.for_each_task([&](const Value& task) {
    Values index = frame.unflatten(task, tasks);
    const Value first_new = index.back() * side;
    const Value first_row = lesser(first_new, frame.size(loops.shape[cross.axis]) - side);
    const Value start = index[last] * strip;
    const Value end = select(index[last] + 1 < frame.size(tasks[last]), start + strip, columns);
    index.pop_back();
    const auto at = [&](const Value& row, const Value& column, const FormulaEmitter::Body& body) {
      index[cross.axis] = row;
      index[last] = column;
      emitter.with_indices(0, index, body);
    };
    builder.loop(start, end, side, [&](const Value& nominal) {
      const Value column = lesser(nominal, end - side);
      std::vector<Values> squares;
      for (const Expr& load : cross.loads) {
        Values square;
        for (int64_t k = 0; k < side; ++k) {
          at(first_row, column + k, [&] {
            emitter.with_vector(cross.axis, first_row, side, {}, [&] { square.push_back(emitter.emit(load)); });
          });
        }
        squares.push_back(transposed(square));
      }
      for (int64_t k = 0; k < side; ++k) {
        builder.when(mod(loops.shape[cross.axis], side) == 0 ? Value(1) : first_new <= first_row + k, [&] {
          Value target;
          at(first_row + k, column, [&] { target = emitter.emit(position); });
          at(first_row + k, column, [&] {
            emitter.with_vector(last, column, side, {}, [&] {
              for (size_t j = 0; j < squares.size(); ++j) emitter.define(cross.loads[j], squares[j][k]);
              emitter.store(frame.result(), target, loops.element);
            });
          });
        });
      }
    });
  });
}

}  // namespace onnxc::backends::cpu
