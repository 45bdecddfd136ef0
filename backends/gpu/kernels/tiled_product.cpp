// A GEMM in the manner of CUTLASS's multistage kernels. A block computes one tile of the result, and each of its warps
// a part of that, in registers. Shared memory holds a ring of stages, each with a step of the depth of both operands:
//
//   step t       is being multiplied
//   t + 1 ...    are on their way, by cp.async
//   t - 1        has been used, and its stage takes the next copy
//
// One barrier in each step both publishes a stage and frees another. The sums then go through shared memory, from where
// the epilogue takes them in whole vectors. With few tiles, several blocks split the depth of each: they leave their
// sums in scratch memory, and the last to finish adds those up, always in the same order.

#include <algorithm>

#include "backends/gpu/kernels/products.h"
#include "backends/gpu/kernels/tile_copy.h"
#include "backends/gpu/kernels/warp_tile.h"
#include "backends/kernel/elements.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using Form = kernel::ContractionForm;

/// They follow the indices of the form.
enum Index : int64_t { row_tile = Form::tap + 1, column_tile };

/// The sums of a warp: 128 registers of each thread, or half as many if operands pass through registers too.
constexpr int64_t largest_warp_area = int64_t{64} * 64;
/// One for each scheduler of a multiprocessor.
constexpr int64_t wanted_warps = 4;
/// With this much, two blocks share a multiprocessor of an A100.
constexpr int64_t wanted_shared_bytes = 72 << 10;
constexpr int64_t most_stages = 4;
/// Meeting the other blocks costs about as much as this many steps.
constexpr int64_t fewest_steps_in_split = 4;
/// The last block reads the sums of all.
constexpr int64_t most_splits = 8;
constexpr int64_t largest_split_area = int64_t{64} * 64;
/// The rows whose loads a thread of the epilogue starts before it waits for the first, if the formula is short.
constexpr int64_t epilogue_rows_at_once = 4;
constexpr int64_t largest_repeated_epilogue = 32;

class TiledProduct {
 public:
  TiledProduct(ThreadBlock& block, ContractionOperands operands, Tile tile)
      : block_(block),
        builder_(block.builder()),
        emitter_(block.emitter()),
        operands_(std::move(operands)),
        form_(operands_.form()),
        type_(operands_.multiplied_type()),
        tile_(tile),
        own_columns_(tile.columns / form_.matrices),
        grid_(grid_of(form_, tile)) {
    if (const auto& prologue = operands_.prologue())
      operands_.read_prologue_from(block.add_operand(staged_prologue(block, *prologue)));
    operands_.bound(block);
    choose_stages();
    choose_warps();
  }

  void generate() {
    const Dim splits = choose_splits();
    Shape grid = grid_;
    // Neighbouring blocks share the larger operand, which is then read from memory once.
    const bool rows_last = passes::typical(form_.rows) < passes::typical(form_.columns);
    if (rows_last) std::swap(grid[1], grid[2]);
    grid.push_back(splits);
    block_.set_grid(product(grid), tile_.rows * tile_.columns / (warp_.rows * warp_.columns) * warp_size);
    const Values index = block_.frame().unflatten(block_.block_index(), grid);
    const Values tile{index[rows_last ? 2 : 1], index[rows_last ? 1 : 2]};
    first_row_ = tile[0] * tile_.rows;
    first_column_ = tile[1] * own_columns_;
    const Values warp = block_.frame().unflatten(quotient(block_.thread(), warp_size),
                                                 Shape{tile_.rows / warp_.rows, tile_.columns / warp_.columns});
    warp_row_ = warp[0] * warp_.rows;
    warp_column_ = warp[1] * warp_.columns;
    lay_out_sums();
    first_step_ = index[3] * block_.size(ceil_div(steps(), splits));
    step_count_ = block_.size(ceil_div(steps(), splits));
    if (splits != 1) step_count_ = lesser(step_count_, block_.size(steps()) - first_step_);

    emitter_.with_indices(Form::batch, {index[0]}, [&] {
      WarpTile sums(block_, warp_.rows, warp_.columns, type_, true);
      emitter_.with_indices(row_tile, tile, [&] { multiply(sums); });
      block_.wait_for_copies(0);
      builder_.loop(0, tile_.rows, staged_rows_, [&](const Value& first) {
        block_.sync();
        const Value row = warp_row_ - first;
        builder_.when((0 <= row) & (row < staged_rows_), [&] { sums.store(staged_.from(row, warp_column_)); });
        block_.sync();
        builder_.when(add_splits(splits), [&] { store_rows(first_row_ + first); });
      });
    });
  }

 private:
  [[nodiscard]] int64_t lanes() const { return lanes_in_chunk(type_); }
  [[nodiscard]] Dim steps() const { return ceil_div(operands_.pieces(lanes()), chunks_); }
  [[nodiscard]] int64_t stage_bytes() const { return (tile_.rows + tile_.columns) * chunks_ * chunk_bytes; }

  /// Row `row` of the tile of the left operand, or else of that of a right one.
  [[nodiscard]] TileCopy::Formula formula(std::optional<int64_t> matrix) const {
    return [this, matrix](const Dim& row, const Dim& chunk, const Dim& lane) {
      const ContractionOperands::Place place{lanes(), Dim::index(TileCopy::step_index, steps()), chunks_, chunk, lane};
      const Dim line = matrix ? Dim::index(column_tile, grid_[2]) * own_columns_ + row
                              : Dim::index(row_tile, grid_[1]) * tile_.rows + row;
      const Expr element = matrix ? operands_.right(*matrix, line, place) : operands_.left(line, place);
      const Expr exists = ir::less(line, matrix ? form_.columns : form_.rows) &&
                          ir::less(place.step * chunks_ + chunk, operands_.pieces(lanes()));
      return select(exists, element, Expr::constant(element.type(), 0));
    };
  }

  void choose_stages() {
    const KernelOptions& options = block_.options();
    is_asynchronous_ = TileCopy::is_asynchronous(options, type_, chunks_, formula(std::nullopt)) &&
                       !operands_.format() && TileCopy::is_asynchronous(options, type_, chunks_, formula(0));
    // Long steps have fewer barriers, and short ones need fewer registers and less code.
    const bool is_small = tile_.rows + tile_.columns <= (is_asynchronous_ && type_ != ElementType::f32 ? 192 : 128);
    if (is_small && operands_.pieces(lanes()).range().max > chunks_) chunks_ *= 2;
    if (!options.copies_asynchronously()) return;
    const bool is_alone = tile_.rows * tile_.columns > wanted_warps * largest_warp_area;
    stages_ = std::clamp<int64_t>((is_alone ? options.shared_budget() : wanted_shared_bytes) / stage_bytes(), 2,
                                  std::clamp<int64_t>(steps().range().max, 2, most_stages));
  }

  void choose_warps() {
    const int64_t most_area = largest_warp_area / (is_asynchronous_ && type_ != ElementType::f32 ? 1 : 2);
    const int64_t area = std::min(most_area, tile_.rows * tile_.columns / wanted_warps);
    warp_ = tile_;
    while (warp_.rows * warp_.columns > std::max<int64_t>(area, int64_t{16} * 16))
      (warp_.rows >= warp_.columns ? warp_.rows : warp_.columns) /= 2;
  }

  /// Enough to give each multiprocessor a block.
  [[nodiscard]] Dim choose_splits() const {
    if (!block_.options().blocks_can_meet() || tile_.rows * tile_.columns > largest_split_area) return 1;
    const auto multiprocessors = static_cast<int64_t>(1.5 * block_.options().wanted_blocks);
    const Dim most = min(floor_div(steps(), fewest_steps_in_split), most_splits);
    return max(min(floor_div(multiprocessors, max(product(grid_), 1)), most), 1);
  }

  /// The sums take the place of the stages, in as many rounds as they need.
  void lay_out_sums() {
    // The padding lets a warp store its sums without conflicts.
    staged_ = {operands_.sum_type(), tile_.columns + 8};
    const int64_t room =
        std::min(std::max(stages_ * stage_bytes(), wanted_shared_bytes), block_.options().shared_budget());
    staged_rows_ = tile_.rows;
    while (staged_.bytes(staged_rows_) > room && staged_rows_ > warp_.rows) staged_rows_ /= 2;
    staged_.start = block_.allocate_shared(std::max(stages_ * stage_bytes(), staged_.bytes(staged_rows_)));
  }

  /// The rows of the left operand for a step, followed by those of the right ones.
  [[nodiscard]] SharedMatrix stage(const Value& step) const {
    return SharedMatrix::swizzled(type_, chunks_)
        .placed_at(offset(staged_.start, remainder(step, stages_) * stage_bytes(), Base::i8));
  }

  void start_copies(const Value& step) {
    const SharedMatrix target = stage(step);
    for (int64_t k = 0; k < std::ssize(copies_); ++k) {
      const Value memory = target.from(k == 0 ? 0 : tile_.rows + (k - 1) * own_columns_).start;
      copies_[k].start(first_step_ + step, step < step_count_, memory);
    }
    block_.commit_copies();
  }

  void finish_copies() {
    for (TileCopy& copy : copies_) copy.finish();
  }

  /// Until the oldest step that is under way has arrived for all threads.
  void wait_for_stage() {
    block_.wait_for_copies(stages_ - 2);
    block_.sync();
  }

  void multiply(WarpTile& sums) {
    const SharedMatrix layout = SharedMatrix::swizzled(type_, chunks_);
    copies_.emplace_back(block_, layout, tile_.rows, chunks_, formula(std::nullopt));
    for (int64_t matrix = 0; matrix < form_.matrices; ++matrix)
      copies_.emplace_back(block_, layout, own_columns_, chunks_, formula(matrix), operands_.format().has_value());
    builder_.loop(stages_ - 1, [&](const Value& step) {
      start_copies(step);
      finish_copies();
    });
    if (type_ != ElementType::f32) return multiply_on_tensor_cores(sums);
    builder_.loop(step_count_, [&](const Value& step) {
      wait_for_stage();
      start_copies(step + (stages_ - 1));
      const SharedMatrix current = stage(step);
      const SharedMatrix left = current.from(warp_row_);
      sums.add_product(left, current.from(warp_column_ + tile_.rows), chunks_ * lanes());
      finish_copies();
    });
  }

  /// The fragments of each multiplication are read during the one before, also across the barrier.
  void multiply_on_tensor_cores(WarpTile& sums) {
    const int64_t left_count = warp_.rows / 16;
    const auto read_fragments = [&](const Value& step, int64_t part) {
      const SharedMatrix current = stage(step);
      Values all = sums.left_fragments(current.from(warp_row_), part);
      std::ranges::copy(sums.right_fragments(current.from(warp_column_ + tile_.rows), part), std::back_inserter(all));
      return all;
    };
    wait_for_stage();
    std::vector<Variable> carried;
    for (const Value& fragment : read_fragments(0, 0)) carried.emplace_back(builder_, fragment.type(), fragment);
    builder_.loop(step_count_, [&](const Value& step) {
      Values fragments;
      for (const Variable& fragment : carried) fragments.push_back(fragment.get());
      const int64_t parts = chunks_ * lanes() / WarpTile::depth_step(type_);
      for (int64_t part = 1; part <= parts; ++part) {
        if (part == parts) {
          finish_copies();
          wait_for_stage();
        }
        Values next = read_fragments(step + part / parts, part % parts);
        if (part == 1) start_copies(step + (stages_ - 1));
        sums.add_product({fragments.begin(), fragments.begin() + left_count},
                         {fragments.begin() + left_count, fragments.end()});
        fragments = std::move(next);
      }
      for (size_t k = 0; k < carried.size(); ++k) carried[k].set(fragments[k]);
    });
  }

  /// Whether this block is to store the tile. The staged sums are then those of all splits.
  Value add_splits(const Dim& splits) {
    if (splits == 1) return 1;
    const int64_t area = tile_.rows * tile_.columns;
    const int64_t step = block_.shape().threads * vector_lanes;
    const kernel::Type vector{kernel::storage_base(staged_.element), vector_lanes};
    const Value count = block_.size(splits);
    const Value all = block_.frame().scratch(product(grid_) * splits * is_less(1, splits) * area);
    const Value tile = quotient(block_.block_index(), count);
    const Value own = block_.thread() * vector_lanes;
    const auto in_shared_memory = [&](int64_t first) {
      const Values at = block_.frame().unflatten(own + first, Shape{tile_.rows, tile_.columns});
      return staged_.at(at[0], at[1]);
    };
    const Variable stores(builder_, {Base::i1}, 1);
    builder_.when(1 < count, [&] {
      const Value part = offset(all, block_.block_index() * area + own);
      for (int64_t first = 0; first < area; first += step)
        builder_.store(offset(part, first), builder_.load(vector, in_shared_memory(first)));
      const Value is_last = block_.arrives_last(tile, count);
      stores.set(is_last);
      builder_.when(is_last, [&] {
        std::vector<Variable> totals;
        for (int64_t first = 0; first < area; first += step) totals.emplace_back(builder_, vector, 0);
        builder_.loop(count, [&](const Value& split) {
          const Value other = offset(all, (tile * count + split) * area + own);
          for (int64_t k = 0; k < std::ssize(totals); ++k) {
            const Value term = builder_.load(vector, offset(other, k * step));
            totals[k].set(totals[k].get() + term);
          }
        });
        for (int64_t k = 0; k < std::ssize(totals); ++k) builder_.store(in_shared_memory(k * step), totals[k].get());
        block_.sync();
      });
    });
    return stores.get();
  }

  /// The epilogue of the staged rows. A thread stays in its columns, so it reads a bias only once.
  void store_rows(const Value& first_row) {
    const Expr epilogue = operands_.epilogue();
    const int64_t threads = block_.shape().threads;
    const int64_t widest = bit_width(epilogue.type()) <= 16 ? 2 * vector_lanes : vector_lanes;
    const int64_t lanes = power_of_two_in(form_.columns, std::min(widest, staged_rows_ * own_columns_ / threads));
    const int64_t across = own_columns_ / lanes;
    const int64_t down = threads / across;
    std::vector<EarlyLoads> loads{{block_, {epilogue}, index_bit(Form::row), Form::column, lanes}};
    if (!loads.front().empty() && passes::formula_size(epilogue) <= largest_repeated_epilogue) {
      while (std::ssize(loads) < std::min(epilogue_rows_at_once, staged_rows_ / down))
        loads.emplace_back(block_, std::vector{epilogue}, index_bit(Form::row), Form::column, lanes);
    }
    const Value column = remainder(block_.thread(), across) * lanes;
    const Value in_result = first_column_ + column;
    const auto with_row = [&](const Value& row, const ThreadBlock::Body& body) {
      const Value at = first_row + row;
      builder_.when(at < block_.size(form_.rows), [&] { emitter_.with_indices(Form::row, {at}, body); });
    };
    block_.with_lanes(Form::column, in_result, lanes, form_.columns, 1, [&] {
      emitter_.hoist(epilogue);
      builder_.loop(0, staged_rows_, down * std::ssize(loads), [&](const Value& first) {
        const Value own = first + quotient(block_.thread(), across);
        for (int64_t k = 0; k < std::ssize(loads); ++k) with_row(own + k * down, [&] { loads[k].start(); });
        for (int64_t k = 0; k < std::ssize(loads); ++k) {
          const Value row = own + k * down;
          with_row(row, [&] {
            loads[k].finish();
            for (int64_t matrix = 0; matrix < form_.matrices; ++matrix) {
              const Value sums = staged_.at(row, column + matrix * own_columns_);
              emitter_.define(operands_.sum(matrix),
                              builder_.load({kernel::storage_base(staged_.element), lanes}, sums));
            }
            emitter_.store(block_.frame().result(), emitter_.emit(form_.result_start) + in_result, epilogue);
          });
        }
      });
    });
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  ContractionOperands operands_;
  const Form& form_;
  ElementType type_;
  Tile tile_;
  /// The columns of the result that a tile gives.
  int64_t own_columns_;
  Shape grid_;
  /// Of a row in a stage.
  int64_t chunks_ = 4;
  int64_t stages_ = 2;
  bool is_asynchronous_ = false;
  Tile warp_;
  SharedMatrix staged_;
  int64_t staged_rows_ = 0;
  /// The left operand, and each right one.
  std::vector<TileCopy> copies_;
  Value first_row_;
  Value first_column_;
  Value warp_row_;
  Value warp_column_;
  Value first_step_;
  Value step_count_;
};

}  // namespace

void generate_tiled_product(ThreadBlock& block, ContractionOperands operands, Tile tile) {
  TiledProduct(block, std::move(operands), tile).generate();
}

}  // namespace onnxc::backends::gpu
