#include <algorithm>

#include "backends/gpu/schedule/generators.h"
#include "backends/gpu/schedule/warp_tile.h"
#include "backends/kernel/contraction_form.h"
#include "backends/kernel/elements.h"
#include "passes/lower/loop_nest.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using Form = kernel::ContractionForm;

/// Runs along one tap's part of a row of the left operand. It follows the indices of the form.
constexpr int64_t depth_index = Form::tap + 1;
/// Up to this many rows, reading the weights takes longer than multiplying without shared memory.
constexpr int64_t most_vector_rows = 4;
/// Up to this many multiplications, a launch takes longer than the work, and the smaller kernel compiles faster.
constexpr int64_t tiny_product = 1 << 16;
constexpr int64_t largest_warp_tile = 32;
/// What a block fetches of each operand in one step: 16 registers of each thread.
constexpr int64_t step_bytes = 16 * 4 * most_threads;

struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
  /// The groups of threads that each sum a part of the depth.
  int64_t slices = 1;
  int64_t depth = 0;
};

/// Takes one symbol for a batch of 1, since a tile that is too large costs more than one that is too small.
double likely_size(const Dim& size) {
  const double usual = passes::typical(size);
  return size.is_constant() ? usual : std::max(usual / passes::typical(Dim::symbol("n")), std::min(usual, 128.0));
}

/// The largest tile that fills the device and is not half empty. Warps that a small one leaves over split the depth.
Tile choose_tile(const Form& form, bool tall, double wanted_blocks) {
  Tile tile;
  for (const auto& [rows, columns] : {std::pair{128, 64}, {64, 64}, {64, 32}, {32, 32}, {16, 32}, {16, 16}}) {
    if (rows > 64 && !tall) continue;
    tile = {rows, columns};
    const double blocks = likely_size(form.batches) * std::ceil(likely_size(form.rows) / rows) *
                          std::ceil(likely_size(form.columns) / columns);
    const bool is_filled =
        2 * likely_size(form.rows) > rows && 2 * likely_size(form.columns) > std::max(columns, 32) - 1;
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
        weight_type_(block.node().operand(1).element()),
        weight_lanes_(128 / bit_width(weight_type_)),
        left_(select(form_.run_exists,
                     Expr::load(0, ElementType::f32, form_.run_start + Dim::index(depth_index, form_.depth)),
                     Expr::constant(ElementType::f32, 0))) {}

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
    const bool rows_last = likely_size(form_.rows) < likely_size(form_.columns);
    if (rows_last) std::swap(grid[1], grid[2]);
    block_.set_grid(product(grid), threads);
    const Values index = block_.frame().unflatten(block_.block_index(), grid);
    first_row_ = index[rows_last ? 2 : 1] * tile_.rows;
    first_column_ = index[rows_last ? 1 : 2] * tile_.columns;
    emitter_.with_indices(Form::batch, {index[0]}, [&] {
      weights_ = offset(block_.frame().operand(1), emitter_.emit(form_.weights_start), weight_base());
      body();
    });
  }

  [[nodiscard]] Base weight_base() const { return kernel::storage_base(weight_type_); }

  /// A position along the depth, when each tap takes `length` of them.
  struct Step {
    Value tap;
    Value within;
    Value exists;
  };

  Step step_at(const Value& k, const Dim& length) {
    const Value exists = k < block_.size(form_.taps * length);
    if (form_.taps == 1) return {0, k, exists};
    return {quotient(k, block_.size(length)), remainder(k, block_.size(length)), exists};
  }

  /// Zeros where the operand ends.
  Value load_left(const Value& row_in_tile, const Step& step, int64_t lanes) {
    const Value row = first_row_ + row_in_tile;
    Value result;
    emitter_.with_indices(Form::row, {row}, [&] {
      emitter_.with_indices(Form::tap, {step.tap}, [&] {
        result = block_.evaluate(left_, depth_index, step.within, lanes, form_.depth,
                                 step.exists & (row < block_.size(form_.rows)));
      });
    });
    return result;
  }

  /// 16 bytes of a row of weights: f32, or pairs of narrow floats. Zeros where the operand ends.
  Value load_weights(const Step& step, const Value& column_in_tile) {
    const Value column = first_column_ + column_in_tile;
    const kernel::Type type{weight_type_ == ElementType::f32 ? Base::f32 : Base::i32, vector_lanes};
    const Variable result(builder_, type, 0);
    const Value in_depth = step.exists & (step.within < block_.size(form_.depth));
    builder_.when(in_depth & (column < block_.size(form_.columns)), [&] {
      const Value run = (quotient(column, form_.panel) * form_.taps + step.tap) * block_.size(form_.depth);
      const Value start = (run + step.within) * form_.panel;
      result.set(builder_.load(type, offset(weights_, start + remainder(column, form_.panel), weight_base())));
    });
    return result.get();
  }

  Value widened(const Value& weights) {
    return weight_type_ == ElementType::f32 ? weights : widen_pairs(block_, weight_type_, weights);
  }

  /// Each thread reads its weights straight into registers, and the block reads a panel from start to end.
  void generate_vector_product() {
    const Dim depth = form_.taps * form_.depth;
    const int64_t across = form_.panel / weight_lanes_;
    const int64_t rows = std::min(form_.rows.range().max, most_vector_rows);
    tile_ = {rows, form_.panel,
             power_of_two_for(likely_size(depth) / 4, warp_size / across, most_threads / vector_lanes)};
    with_tile(tile_.slices * across, [&] {
      const Value slice = quotient(block_.thread(), across);
      const Value column = remainder(block_.thread(), across) * weight_lanes_;
      std::vector<Variable> sums;
      for (int64_t row = 0; row < rows; ++row) sums.emplace_back(builder_, kernel::Type{Base::f32, weight_lanes_}, 0);
      builder_.loop(0, block_.size(depth), tile_.slices, [&](const Value& k) {
        const Step step = step_at(k + slice, form_.depth);
        const Value weights = widened(load_weights(step, column));
        for (int64_t row = 0; row < rows; ++row) {
          const Value factor = load_left(row, step, 1);
          sums[row].set(mul_add(factor, weights, sums[row].get()));
        }
      });
      SharedMatrix staged{ElementType::f32, tile_.columns};
      staged.start = block_.allocate_shared(staged.bytes(tile_.slices * rows));
      for (int64_t row = 0; row < rows; ++row) staged.store(block_, slice * rows + row, column, sums[row].get());
      finish(staged);
    });
  }

  [[nodiscard]] ElementType multiplied_type() const {
    const auto* matmul = block_.node().as<ir::PackedMatMul>();
    const bool may_round = matmul != nullptr ? matmul->round_left : block_.node().as<ir::PackedConv>()->round_left;
    return may_round && block_.options().tensor_cores ? weight_type_ : ElementType::f32;
  }

  /// Long steps keep more loads in flight. Returns the bytes of shared memory for the operands.
  int64_t choose_depth(ElementType type, const Dim& depth) {
    const auto bytes = [&](int64_t step) {
      return SharedMatrix::padded(type, step).bytes(tile_.rows) + SharedMatrix::padded(type, tile_.columns).bytes(step);
    };
    const auto fits = [&](int64_t step) {
      return 4 * step * tile_.rows <= step_bytes && step * tile_.columns * bit_width(weight_type_) / 8 <= step_bytes &&
             bytes(step) <= block_.shared_budget();
    };
    tile_.depth = tile_.slices * WarpTile::depth_step(type);
    while (tile_.depth < depth.range().max && fits(2 * tile_.depth)) tile_.depth *= 2;
    return bytes(tile_.depth);
  }

  void generate_tiled_product() {
    const ElementType type = multiplied_type();
    tile_ = choose_tile(form_, block_.shared_budget() > 32 << 10, block_.options().wanted_blocks);
    // Each tap is padded to whole vectors.
    const Dim tap_length = ceil_div(form_.depth, vector_lanes) * vector_lanes;
    const int64_t operand_bytes = choose_depth(type, form_.taps * tap_length);
    with_tile(most_threads, [&] {
      // The tensor cores' sums need the padding to be stored without conflicts.
      SharedMatrix staged{ElementType::f32, tile_.columns + (type == ElementType::f32 ? 0 : 8)};
      staged.start = block_.allocate_shared(std::max(operand_bytes, staged.bytes(tile_.slices * tile_.rows)));
      SharedMatrix left = SharedMatrix::padded(type, tile_.depth);
      SharedMatrix right = SharedMatrix::padded(type, tile_.columns);
      left.start = staged.start;
      right.start = offset(left.start, left.bytes(tile_.rows), Base::i8);

      const int64_t rows = std::min(tile_.rows, largest_warp_tile);
      const int64_t columns = std::min(tile_.columns, largest_warp_tile);
      const int64_t depth = tile_.depth / tile_.slices;
      const Values warp = block_.frame().unflatten(quotient(block_.thread(), warp_size),
                                                   Shape{tile_.slices, tile_.rows / rows, tile_.columns / columns});
      const Values corner{warp[0] * depth, warp[1] * rows, warp[2] * columns};
      const SharedMatrix own_left = left.from(corner[1], corner[0]);
      const SharedMatrix own_right = right.from(corner[0], corner[2]);
      WarpTile sums(block_, rows, columns, type);
      stream_operands(left, right, tap_length, [&] { sums.add_product(own_left, own_right, depth); });
      sums.store(staged.from(warp[0] * tile_.rows + corner[1], corner[2]));
      finish(staged);
    });
  }

  /// A vector on its way from a buffer to shared memory.
  struct Fetched {
    Value row;
    Value column;
    Value value;
  };

  /// This thread's vectors of a tile, whose rows the threads divide evenly.
  std::vector<Fetched> fetch(int64_t rows, int64_t columns, int64_t lanes,
                             const std::function<Value(const Value&, const Value&)>& load) {
    const int64_t across = columns / lanes;
    const Value column = remainder(block_.thread(), across) * lanes;
    const Value first_row = quotient(block_.thread(), across);
    std::vector<Fetched> fetched;
    for (int64_t row = 0; row < rows; row += most_threads / across) {
      const Value own = first_row + row;
      fetched.push_back({own, column, load(own, column)});
    }
    return fetched;
  }

  /// Each trip fetches the operands of a step into registers, and meanwhile multiplies those of the step before.
  void stream_operands(const SharedMatrix& left, const SharedMatrix& right, const Dim& tap_length,
                       const ThreadBlock::Body& multiply) {
    builder_.loop(0, block_.size(form_.taps * tap_length + tile_.depth), tile_.depth, [&](const Value& k) {
      const auto lefts = fetch(tile_.rows, tile_.depth, vector_lanes, [&](const Value& row, const Value& column) {
        return load_left(row, step_at(k + column, tap_length), vector_lanes);
      });
      const auto rights = fetch(tile_.depth, tile_.columns, weight_lanes_, [&](const Value& row, const Value& column) {
        return load_weights(step_at(k + row, tap_length), column);
      });
      builder_.when(0 < k, multiply);
      block_.sync();
      for (const Fetched& item : lefts)
        builder_.when(item.row < tile_.rows, [&] { left.store(block_, item.row, item.column, item.value); });
      for (const Fetched& item : rights) {
        builder_.when(item.row < tile_.depth, [&] {
          const Value value = right.element == weight_type_ ? item.value : widened(item.value);
          builder_.store(right.at(item.row, item.column), value);
        });
      }
      block_.sync();
    });
  }

  /// `staged` has the rows of each slice in turn.
  void finish(const SharedMatrix& staged) {
    const Expr sum =
        Expr::load(std::ssize(block_.node().operands()), ElementType::f32, Dim::index(Form::column, form_.columns));
    const Expr epilogue = transform(block_.bounded(form_.epilogue), [&](const Expr& part) {
      return part.kind() == Expr::Kind::accumulator ? std::optional(sum) : std::nullopt;
    });
    const bool wide = mod(form_.columns, vector_lanes) == 0 && tile_.rows * tile_.columns > most_threads;
    const int64_t lanes = wide ? vector_lanes : 1;
    block_.sync();
    block_.for_each_vector(
        tile_.rows, tile_.columns, lanes, [&](const Value& row_in_tile, const Value& column_in_tile) {
          const Variable total(builder_, {Base::f32, lanes}, 0);
          builder_.loop(tile_.slices, [&](const Value& slice) {
            const Value part =
                builder_.load({Base::f32, lanes}, staged.at(slice * tile_.rows + row_in_tile, column_in_tile));
            total.set(total.get() + part);
          });
          const Value row = first_row_ + row_in_tile;
          const Value column = first_column_ + column_in_tile;
          emitter_.with_indices(Form::row, {row}, [&] {
            block_.with_lanes(Form::column, column, lanes, form_.columns, row < block_.size(form_.rows), [&] {
              emitter_.define(sum, total.get());
              emitter_.store(block_.frame().result(), emitter_.emit(form_.result_start) + column, epilogue);
            });
          });
        });
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  Form form_;
  ElementType weight_type_;
  int64_t weight_lanes_;
  Expr left_;
  Tile tile_;
  // Of the block.
  Value first_row_;
  Value first_column_;
  Value weights_;
};

}  // namespace

void generate_contraction(ThreadBlock& block) { ContractionGenerator(block).generate(); }

}  // namespace onnxc::backends::gpu
