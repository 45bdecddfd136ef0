#include "backends/cpu/kernels/rounded_products.h"

#include "backends/cpu/kernels/block_rounding.h"
#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr int64_t line_words = 16;
/// In a slot, from row to row. As a constant it lets one register address all rows. It has room for the longest block
/// and the overhang of a vector, and its odd number of lines keeps the rows from falling into the same cache sets.
constexpr int64_t row_pitch = 5 * line_words;

/// A register tile that meets one block of one or more panels.
struct BlockTile {
  Builder& builder;
  const Microkernel& microkernel;
  int64_t lanes;
  int64_t rows;
  int64_t panel;

  /// The sums of each row, panel and vector of columns, times the units of the weights. The rows' units come last, as
  /// a product of both units could underflow.
  [[nodiscard]] Values sums(const Value& block, const Value& steps, const Values& records,
                            const std::function<void()>& prefetch = {}) const {
    std::vector<Variable> totals;
    while (std::ssize(totals) < rows * std::ssize(records) * panel / lanes)
      totals.emplace_back(builder, Type{Base::i32, lanes}, 0);
    const auto add_step = [&](const Value& k) {
      const Values right = vectors_at(records, (k + 1) * panel, Base::i32);
      auto total = totals.begin();
      for (int64_t row = 0; row < rows; ++row) {
        const Value word = builder.load({Base::i32}, offset(offset(block, k), line_words + row * row_pitch));
        const Value left = builder.as(word, right.front().type());
        for (const Value& factor : right) {
          // Left to itself, LLVM moves the loads of several steps ahead of the products, and spills them.
          total->set(unary(Op::opaque, microkernel.multiply(total->get(), left, factor)));
          ++total;
        }
      }
    };
    const Value unrolled = steps - remainder(steps, Microkernels::unroll);
    builder.loop(0, unrolled, Microkernels::unroll, [&](const Value& k) {
      for (int64_t step = 0; step < Microkernels::unroll; ++step) {
        if (prefetch) prefetch();
        add_step(k + step);
      }
    });
    builder.loop(unrolled, steps, 1, add_step);
    const Values units = vectors_at(records, 0, Base::f32);
    Values scaled;
    for (const Variable& total : totals)
      scaled.push_back(convert(total.get(), Base::f32) * units[scaled.size() % units.size()]);
    return scaled;
  }

  [[nodiscard]] Values vectors_at(const Values& records, const Value& first, Base base) const {
    Values vectors;
    for (const Value& record : records) {
      for (int64_t column = 0; column < panel; column += lanes)
        vectors.push_back(builder.load({base, lanes}, offset(offset(record, first), column)));
    }
    return vectors;
  }

  /// Stores `sums` times the units of their rows, added to what is there if `accumulate` holds.
  void store(const Values& sums, const Value& units, const Value& accumulate, const Value& to) const {
    const auto store_all = [&](bool adds) {
      const int64_t vectors = std::ssize(sums) / rows;
      for (int64_t row = 0; row < rows; ++row) {
        const Value unit = builder.as(builder.load({Base::f32}, offset(units, row)), sums.front().type());
        for (int64_t k = row * vectors; k < (row + 1) * vectors; ++k) {
          const Value place = offset(to, k * lanes);
          builder.store(place, adds ? mul_add(sums[k], unit, builder.load(unit.type(), place)) : sums[k] * unit);
        }
      }
    };
    builder.when(accumulate, [&] { store_all(true); }, [&] { store_all(false); });
  }
};

/// The parameters of the routine for a tile.
struct TileCall {
  Value slot;
  Value block_words;
  Value steps;
  Value blocks;
  Value weights;
  Value sums;
  Value accumulate;
  Value prefetch;
  Value prefetch_step;

  std::vector<Value*> members() {
    return {&slot, &block_words, &steps, &blocks, &weights, &sums, &accumulate, &prefetch, &prefetch_step};
  }
};

void generate_tile(const BlockTile& tile, const TileCall& call) {
  Builder& builder = tile.builder;
  const Variable ahead(builder, {Base::pointer}, call.prefetch);
  const Value ahead_step = quotient(call.prefetch_step + (Microkernels::unroll - 1), Microkernels::unroll);
  const auto prefetch = [&] {
    builder.prefetch(ahead.get());
    ahead.set(offset(ahead.get(), ahead_step, Base::i8));
  };
  builder.loop(call.blocks, [&](const Value& block) {
    const Value record = offset(call.weights, block * (call.steps + 1) * tile.panel);
    const Value left = offset(call.slot, block * call.block_words);
    tile.store(tile.sums(left, call.steps, {record}, prefetch), left, 0 < block + call.accumulate, call.sums);
  });
}

}  // namespace

RoundedProducts::RoundedProducts(Builder& builder, const ContractionForm& form, const ir::BlockFormat& format,
                                 const CpuTarget& target, Microkernels& microkernels, int64_t height)
    : builder_(builder),
      form_(form),
      microkernel_(target.microkernel_for(ElementType::i16)),
      microkernels_(microkernels),
      lanes_(target.lanes),
      height_(height),
      steps_(format.block / 2),
      blocks_(ceil_div(form.taps * form.depth, format.block).value()),
      block_words_(line_words + height * row_pitch) {
  ONNXC_ASSERT(steps_ + lanes_ / 2 <= row_pitch && height <= line_words);
}

ContractionForm RoundedProducts::in_blocks() const {
  ContractionForm form = form_;
  form.taps = blocks_;
  form.depth = steps_;
  form.adjacent_batches = false;
  return form;
}

// What pads the last block is left as it is, since it meets zeros.
void RoundedProducts::round(const Value& row_table, const Value& table_stride, const Value& first, const Value& count,
                            const Value& slot) const {
  round_rows(builder_, microkernels_, lanes_, height_,
             {.row_table = row_table,
              .table_stride = table_stride,
              .first = first,
              .taps = form_.taps,
              .depth = form_.depth.value(),
              .count = count,
              .block = 2 * steps_,
              .words = offset(slot, line_words),
              .pitch = row_pitch,
              .units = slot,
              .block_stride = block_words_});
}

void RoundedProducts::multiply(const RowTiles& tiles, const Value& height, const Value& slot,
                               const TileProduct& product) const {
  TileCall call{.slot = offset(slot, product.first * block_words_),
                .block_words = block_words_,
                .steps = steps_,
                .blocks = product.taps,
                .weights = product.weights,
                .sums = product.sums,
                .accumulate = product.accumulate,
                .prefetch = product.prefetch,
                .prefetch_step = product.prefetch_step};
  Values arguments;
  for (const Value* member : call.members()) arguments.push_back(*member);
  tiles.for_each_height(builder_, height, [&](int64_t rows) {
    microkernels_.call(builder_, fmt::format("tile_{}x{}_rounded", rows, form_.panel), arguments,
                       [&](Builder& inner, const Values& parameters) {
                         TileCall given;
                         auto parameter = parameters.begin();
                         for (Value* member : given.members()) *member = *parameter++;
                         generate_tile({inner, microkernel_, lanes_, rows, form_.panel}, given);
                       });
  });
}

Values RoundedProducts::multiply_in_registers(int64_t rows, const Value& slot, const Value& weights) const {
  ONNXC_ASSERT(blocks_ == 1);
  Values sums = BlockTile{builder_, microkernel_, lanes_, rows, form_.panel}.sums(slot, steps_, {weights});
  const int64_t vectors = form_.panel / lanes_;
  for (int64_t row = 0; row < rows; ++row) {
    const Value unit = builder_.load({Base::f32}, offset(slot, row));
    for (Value& sum : std::span(sums).subspan(row * vectors, vectors)) sum = sum * unit;
  }
  return sums;
}

int64_t RoundedProducts::row_words() const { return slot_words() + line_words; }

void RoundedProducts::round_row(const Value& row, const Value& slot) const {
  const Value table = offset(slot, slot_words());
  builder_.store(table, row);
  round(table, 0, 0, 1, slot);
}

void RoundedProducts::multiply_row(const Value& slot, const Values& panels, const Value& sums) const {
  Values arguments{slot, block_words_, steps_, blocks_, sums};
  arguments.insert(arguments.end(), panels.begin(), panels.end());
  microkernels_.call(builder_, fmt::format("rows_1x{}_rounded_{}", panels.size(), form_.panel), arguments,
                     [&](Builder& inner, const Values& given) {
                       const BlockTile tile{inner, microkernel_, lanes_, 1, form_.panel};
                       const Value& steps = given[2];
                       inner.loop(given[3], [&](const Value& block) {
                         Values records(given.end() - std::ssize(panels), given.end());
                         for (Value& record : records) record = offset(record, block * (steps + 1) * form_.panel);
                         const Value left = offset(given[0], block * given[1]);
                         tile.store(tile.sums(left, steps, records), left, 0 < block, given[4]);
                       });
                     });
}

}  // namespace onnxc::backends::cpu
