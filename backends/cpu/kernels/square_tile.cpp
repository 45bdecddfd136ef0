#include "backends/cpu/kernels/square_tile.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr Type pointer{Base::pointer};
constexpr Type words{Base::i32, 4};

class SquareTile {
 public:
  SquareTile(Builder& builder, const Microkernel& microkernel, int64_t rows, int64_t vectors)
      : builder_(builder), microkernel_(microkernel), rows_(rows), vectors_(vectors) {
    for (int64_t k = 0; k < (rows + 1) / 2 * 2 * vectors; ++k) squares_.emplace_back(builder, words, 0);
  }

  void add(const TileProduct& product) const {
    const Variable ahead(builder_, pointer, product.prefetch ? product.prefetch : product.weights);
    const Value ahead_step = quotient(product.prefetch_step, Microkernels::unroll / 2);
    const Value paired = product.depth - remainder(product.depth, 2);
    builder_.loop(product.taps, [&](const Value& tap) {
      Values rows;
      for (int64_t row = 0; row < rows_; ++row) {
        const Value entry = offset(product.row_table, tap * product.table_stride + row, Base::pointer);
        rows.push_back(offset(builder_.load(pointer, entry), product.first));
      }
      const auto add_from = [&](const Value& k, int64_t steps) {
        add_steps(rows, k, offset(product.weights, (tap * product.depth + k) * panel()), steps);
      };
      // A pair of steps takes all 32 registers, so the loop is not unrolled further.
      builder_.loop(0, paired, 2, [&](const Value& k) {
        if (product.prefetch) builder_.prefetch(ahead.get());
        ahead.set(offset(ahead.get(), ahead_step, Base::i8));
        add_from(k, 2);
      });
      builder_.when(paired < product.depth, [&] { add_from(paired, 1); });
    });
  }

  [[nodiscard]] Value sums(int64_t row, int64_t vector) const {
    const int first = row % 2 == 0 ? 0 : 2;
    return builder_.shuffle(square(row / 2, 2 * vector).get(), square(row / 2, 2 * vector + 1).get(),
                            {first, first + 1, first + 4, first + 5});
  }

 private:
  [[nodiscard]] int64_t panel() const { return vectors_ * words.lanes; }
  [[nodiscard]] const Variable& square(int64_t row_pair, int64_t column_pair) const {
    return squares_[row_pair * 2 * vectors_ + column_pair];
  }

  /// Takes two steps, or one beside zeros. An odd last row is paired with itself.
  void add_steps(const Values& rows, const Value& k, const Value& weights, int64_t steps) const {
    const auto of_row = [&](int64_t row) {
      return builder_.as(builder_.load({words.base, steps}, offset(rows[std::min(row, rows_ - 1)], k)),
                         {words.base, 2});
    };
    Values left;
    for (int64_t row = 0; row < rows_; row += 2) {
      const Value upper = of_row(row);
      left.push_back(builder_.shuffle(upper, of_row(row + 1), {0, 1, 2, 3}));
    }
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const Value place = offset(weights, vector * words.lanes);
      const Value first = builder_.load(words, place);
      const Value second = steps == 2 ? builder_.load(words, offset(place, panel())) : builder_.as(0, words);
      for (const int column : {0, 2}) {
        const Value right = builder_.shuffle(first, second, {column, column + 4, column + 1, column + 5});
        for (int64_t pair = 0; pair < std::ssize(left); ++pair) {
          const Variable& sum = square(pair, 2 * vector + column / 2);
          sum.set(microkernel_.multiply(sum.get(), left[pair], right));
        }
      }
    }
  }

  Builder& builder_;
  const Microkernel& microkernel_;
  int64_t rows_;
  int64_t vectors_;
  std::vector<Variable> squares_;
};

}  // namespace

void add_by_squares(Builder& builder, const Microkernel& microkernel, const TileProduct& product, int64_t rows,
                    std::span<const Variable> sums) {
  ONNXC_ASSERT(!product.step_table);
  const int64_t vectors = std::ssize(sums) / rows;
  const SquareTile tile(builder, microkernel, rows, vectors);
  tile.add(product);
  for (int64_t k = 0; k < std::ssize(sums); ++k) {
    const Value more = tile.sums(k / vectors, k % vectors);
    sums[k].set(sums[k].get() + more);
  }
}

}  // namespace onnxc::backends::cpu
