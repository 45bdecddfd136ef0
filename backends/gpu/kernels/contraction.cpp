#include <algorithm>
#include <cmath>

#include "backends/gpu/kernels/contraction_operands.h"
#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/warp_tile.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using Form = kernel::ContractionForm;

/// Up to this many rows, reading the weights takes longer than multiplying without shared memory.
constexpr int64_t most_vector_rows = 4;
/// The loads of weights that a thread of such a product starts before it waits for the first.
constexpr int64_t loads_in_flight = 8;
/// Up to this many multiplications, a launch takes longer than the work, and the smaller kernel compiles faster.
constexpr int64_t tiny_product = 1 << 16;
constexpr int64_t largest_warp_tile = 32;
/// What a block fetches of each operand in one step: 16 registers of each thread.
constexpr int64_t step_bytes = most_threads * 16 * 4;

struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
  /// The groups of threads that each sum a part of the depth.
  int64_t slices = 1;
  int64_t depth = 0;
};

/// The largest tile that fills the device and is not half empty. Warps that a small one leaves over split the depth.
Tile choose_tile(const Form& form, int64_t most_rows, double wanted_blocks) {
  const double all_rows = passes::typical(form.rows);
  const double all_columns = passes::typical(form.columns);
  Tile tile;
  for (const auto& [rows, columns] : {std::pair{128, 64}, {64, 64}, {64, 32}, {32, 32}, {16, 32}, {16, 16}}) {
    if (rows > most_rows) continue;
    tile = {rows, columns};
    const double blocks = passes::typical(form.batches) * std::ceil(all_rows / rows) * std::ceil(all_columns / columns);
    const bool is_filled = (2 * all_rows > rows || rows == 16) && 2 * all_columns >= columns;
    if ((blocks >= wanted_blocks && is_filled) || (rows == largest_warp_tile && !form.rows.is_constant())) break;
  }
  const auto warps = [](int64_t size) { return std::max<int64_t>(size / largest_warp_tile, 1); };
  tile.slices = most_threads / warp_size / (warps(tile.rows) * warps(tile.columns));
  return tile;
}

/// A block computes one tile of the result. Its sums go through shared memory, where the slices are added up, and from
/// where the epilogue takes them row by row.
class ContractionGenerator {
 public:
  explicit ContractionGenerator(ThreadBlock& block)
      : block_(block),
        builder_(block.builder()),
        emitter_(block.emitter()),
        form_(kernel::contraction_form(block.node())),
        operands_(block, form_) {}

  void generate() {
    const Dim products = form_.batches * form_.rows * form_.columns * form_.taps * form_.depth;
    block_.frame().launch().flops = 2 * products;
    const bool few_rows = form_.rows.range().max <= most_vector_rows || products.range().max <= tiny_product;
    few_rows ? generate_vector_product() : generate_tiled_product();
  }

 private:
  /// Sets the grid, and runs `body` with the block's batch bound.
  void with_tile(int64_t threads, const ThreadBlock::Body& body) {
    Shape grid{form_.batches, ceil_div(form_.rows, tile_.rows), ceil_div(form_.columns, tile_.columns)};
    // Neighbouring blocks share the larger operand, which is then read from memory once.
    const bool rows_last = passes::typical(form_.rows) < passes::typical(form_.columns);
    if (rows_last) std::swap(grid[1], grid[2]);
    block_.set_grid(product(grid), threads);
    const Values index = block_.frame().unflatten(block_.block_index(), grid);
    first_row_ = index[rows_last ? 2 : 1] * tile_.rows;
    first_column_ = index[rows_last ? 1 : 2] * tile_.columns;
    emitter_.with_indices(Form::batch, {index[0]}, body);
  }

  /// Each thread reads its weights straight into registers, and the block reads a panel from start to end.
  void generate_vector_product() {
    const double loads = passes::typical(form_.taps * form_.depth) / static_cast<double>(operands_.depth_lanes());
    const int64_t across = form_.panel / operands_.column_lanes();
    tile_ = {std::min(form_.rows.range().max, most_vector_rows), form_.panel,
             power_of_two_for(loads / 2, warp_size / across, most_threads / std::max(across, vector_lanes))};
    // Trips of equal length leave no nearly empty last one.
    const double steps = std::ceil(loads / static_cast<double>(tile_.slices));
    const double trips = std::ceil(steps * static_cast<double>(tile_.rows) / loads_in_flight);
    tile_.depth = static_cast<int64_t>(std::ceil(steps / trips)) * tile_.slices * operands_.depth_lanes();
    with_tile(tile_.slices * across, [&] {
      const Value slice = quotient(block_.thread(), across);
      const Value column = remainder(block_.thread(), across) * operands_.column_lanes();
      std::vector<Variable> sums;
      for (int64_t row = 0; row < tile_.rows; ++row)
        sums.emplace_back(builder_, kernel::Type{Base::f32, operands_.column_lanes()}, 0);
      builder_.loop(0, block_.size(form_.taps * form_.depth), tile_.depth, [&](const Value& k) {
        add_vector_products(sums, k + slice * operands_.depth_lanes(), first_column_ + column);
      });
      SharedMatrix staged{ElementType::f32, tile_.columns};
      staged.start = block_.allocate_shared(staged.bytes(tile_.slices * tile_.rows));
      for (int64_t row = 0; row < tile_.rows; ++row)
        staged.store(block_, slice * tile_.rows + row, column, sums[row].get());
      finish(staged);
    });
  }

  void add_vector_products(const std::vector<Variable>& sums, const Value& first, const Value& column) {
    const int64_t lanes = operands_.depth_lanes();
    Values weights;
    Values lefts;
    for (int64_t k = 0; k < tile_.depth; k += tile_.slices * lanes) {
      const ContractionOperands::Step step = operands_.step_at(first + k, form_.depth);
      weights.push_back(operands_.weights(step, column));
      for (int64_t row = 0; row < tile_.rows; ++row) lefts.push_back(operands_.left(first_row_ + row, step, lanes));
    }
    auto left = lefts.begin();
    for (const Value& loaded : weights) {
      const Value weight = operands_.widened(loaded);
      for (const Variable& sum : sums) {
        Value total = sum.get();
        for (int64_t k = 0; k < lanes; ++k) {
          const Value factor = extract(*left, k, 1);
          total = mul_add(factor, extract(weight, k, operands_.column_lanes()), total);
        }
        sum.set(total);
        ++left;
      }
    }
  }

  [[nodiscard]] bool is_right_transposed() const { return operands_.depth_lanes() > 1; }

  /// The tiles of both operands for a step of `depth`. Returns their bytes.
  int64_t lay_out_operands(int64_t depth) {
    const ElementType type = operands_.multiplied_type();
    left_ = SharedMatrix::padded(type, depth);
    right_ = SharedMatrix::padded(type, is_right_transposed() ? depth : tile_.columns);
    return left_.bytes(tile_.rows) + right_.bytes(is_right_transposed() ? tile_.columns : depth);
  }

  /// Long steps keep more loads in flight.
  int64_t choose_depth(const Dim& whole) {
    const auto fits = [&](int64_t step) {
      return 4 * step * tile_.rows <= step_bytes &&
             step * tile_.columns * bit_width(operands_.loaded_type()) / 8 <= step_bytes &&
             lay_out_operands(step) <= block_.shared_budget();
    };
    int64_t step = std::max(tile_.slices * WarpTile::depth_step(operands_.multiplied_type()), operands_.depth_lanes());
    while (step < whole.range().max && fits(2 * step)) step *= 2;
    return step;
  }

  void generate_tiled_product() {
    const ElementType type = operands_.multiplied_type();
    tile_ = choose_tile(form_, block_.shared_budget() > 32 << 10 ? 128 : 64, block_.options().wanted_blocks);
    // Each tap is padded to whole vectors.
    const Dim tap_length = ceil_div(form_.depth, vector_lanes) * vector_lanes;
    tile_.depth = choose_depth(form_.taps * tap_length);
    const int64_t operand_bytes = lay_out_operands(tile_.depth);
    with_tile(most_threads, [&] {
      // The tensor cores' sums need the padding to be stored without conflicts.
      SharedMatrix staged{ElementType::f32, tile_.columns + (type == ElementType::f32 ? 0 : 8)};
      staged.start = block_.allocate_shared(std::max(operand_bytes, staged.bytes(tile_.slices * tile_.rows)));
      left_.start = staged.start;
      right_.start = offset(left_.start, left_.bytes(tile_.rows), Base::i8);

      const int64_t rows = std::min(tile_.rows, largest_warp_tile);
      const int64_t columns = std::min(tile_.columns, largest_warp_tile);
      const int64_t depth = tile_.depth / tile_.slices;
      const Values warp = block_.frame().unflatten(quotient(block_.thread(), warp_size),
                                                   Shape{tile_.slices, tile_.rows / rows, tile_.columns / columns});
      const Value k = warp[0] * depth;
      const Value row = warp[1] * rows;
      const Value column = warp[2] * columns;
      const SharedMatrix own_left = left_.from(row, k);
      const SharedMatrix own_right = is_right_transposed() ? right_.from(column, k) : right_.from(k, column);
      WarpTile sums(block_, rows, columns, type, is_right_transposed());
      stream_operands(tap_length, [&] { sums.add_product(own_left, own_right, depth); });
      sums.store(staged.from(warp[0] * tile_.rows + row, column));
      finish(staged);
    });
  }

  /// Each trip fetches the operands of a step into registers, and meanwhile multiplies those of the step before.
  void stream_operands(const Dim& tap_length, const ThreadBlock::Body& multiply) {
    const int64_t lanes = operands_.depth_lanes();
    builder_.loop(0, block_.size(form_.taps * tap_length + tile_.depth), tile_.depth, [&](const Value& k) {
      const FetchedTile lefts(block_, tile_.rows, tile_.depth, vector_lanes, [&](const Value& row, const Value& at) {
        const ContractionOperands::Step step = operands_.step_at(k + at, tap_length);
        return operands_.left(first_row_ + row, step, vector_lanes);
      });
      const FetchedTile rights(block_, tile_.depth / lanes, tile_.columns, operands_.column_lanes(),
                               [&](const Value& at, const Value& column) {
                                 const ContractionOperands::Step step = operands_.step_at(k + at * lanes, tap_length);
                                 return operands_.weights(step, first_column_ + column);
                               });
      builder_.when(0 < k, multiply);
      block_.sync();
      lefts.store(left_);
      rights.for_each([&](const Value& at, const Value& column, const Value& weights) {
        if (is_right_transposed()) return right_.store(block_, column, at * lanes, weights);
        const Value stored = right_.element == operands_.loaded_type() ? weights : operands_.widened(weights);
        builder_.store(right_.at(at, column), stored);
      });
      block_.sync();
    });
  }

  Value add_slices(const SharedMatrix& staged, const Value& row, const Value& column, int64_t lanes) {
    const Variable total(builder_, {Base::f32, lanes}, 0);
    builder_.loop(tile_.slices, [&](const Value& slice) {
      const Value part = builder_.load({Base::f32, lanes}, staged.at(slice * tile_.rows + row, column));
      total.set(total.get() + part);
    });
    return total.get();
  }

  /// `staged` has the rows of each slice in turn.
  void finish(const SharedMatrix& staged) {
    // To the emitter, the sum must look like something that differs from column to column.
    const Expr sum =
        Expr::load(std::ssize(block_.node().operands()), ElementType::f32, Dim::index(Form::column, form_.columns));
    const Expr epilogue = transform(block_.bounded(form_.epilogue), [&](const Expr& part) {
      return part.kind() == Expr::Kind::accumulator ? std::optional(sum) : std::nullopt;
    });
    const bool wide = mod(form_.columns, vector_lanes) == 0 && tile_.rows * tile_.columns > most_threads;
    const int64_t lanes = wide ? vector_lanes : 1;
    const int64_t vectors = tile_.rows * tile_.columns / lanes;
    block_.sync();
    builder_.loop(0, vectors, block_.shape().threads, [&](const Value& first) {
      const Value vector = first + block_.thread();
      const Values at = block_.frame().unflatten(vector, Shape{tile_.rows, tile_.columns / lanes});
      const Value row = first_row_ + at[0];
      const Value column = first_column_ + at[1] * lanes;
      const Value is_in_tile = vector < vectors;
      emitter_.with_indices(Form::row, {row}, [&] {
        const Value exists = is_in_tile & (row < block_.size(form_.rows));
        block_.with_lanes(Form::column, column, lanes, form_.columns, exists, [&] {
          emitter_.define(sum, add_slices(staged, at[0], at[1] * lanes, lanes));
          emitter_.store(block_.frame().result(), emitter_.emit(form_.result_start) + column, epilogue);
        });
      });
    });
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  Form form_;
  ContractionOperands operands_;
  Tile tile_;
  // Of the block.
  Value first_row_;
  Value first_column_;
  SharedMatrix left_;
  SharedMatrix right_;
};

}  // namespace

void generate_contraction(ThreadBlock& block) { ContractionGenerator(block).generate(); }

}  // namespace onnxc::backends::gpu
