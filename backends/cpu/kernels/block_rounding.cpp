#include "backends/cpu/kernels/block_rounding.h"

#include <algorithm>

#include "compiler/ir/rounded_blocks.h"
#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using namespace ir::rounding;

/// The integers are in the low 16 bits.
Value rounded(const Value& elements, const Value& inverse) {
  return bitcast(mul_add(elements, inverse, rounder), Base::i32);
}

/// Lane k of the results, laid end to end, combines all lanes of vector k. Together they take far fewer steps than
/// each would alone.
Values fold_each(Values vectors, const std::function<Value(const Value&, const Value&)>& combine) {
  const int64_t lanes = vectors.front().lanes();
  for (int64_t width = lanes; width > 1; width /= 2) {
    Values halved;
    for (size_t k = 0; k < vectors.size(); k += 2) {
      const auto every_other = [&](int first) {
        std::vector<int> picks;
        for (int lane = 0; lane < lanes; ++lane) picks.push_back(2 * lane + first);
        return vectors[k].builder()->shuffle(vectors[k], vectors[std::min(k + 1, vectors.size() - 1)], picks);
      };
      const Value even = every_other(0);
      halved.push_back(combine(even, every_other(1)));
    }
    vectors = std::move(halved);
  }
  return vectors;
}

/// Goes over each block twice, with all rows at once.
class RowRounder {
 public:
  RowRounder(Builder& builder, int64_t lanes, int64_t height, const Rows& rows)
      : builder_(builder), vector_{Base::f32, lanes}, height_(height), rows_(rows) {}

  void generate() const {
    const Value length = rows_.taps * rows_.depth;
    const Variable place(builder_, {Base::i64}, 0);
    builder_.loop(0, length, rows_.block, [&](const Value& start) {
      const Value end = lesser(start + rows_.block, length);
      const Values inverses = measure(start, end, offset(rows_.units, place.get()));
      const Value words = offset(offset(rows_.words, place.get()), -start, Base::i16);
      place.set(place.get() + rows_.block_stride);
      for_each_vector(start, end, [&](int64_t row, const Value& at, const Value& elements) {
        builder_.store(offset(offset(words, rows_.pitch * row), at, Base::i16),
                       convert(rounded(elements, inverses[row]), Base::i16));
      });
    });
  }

 private:
  /// Stores the units of a block, and returns their inverses.
  [[nodiscard]] Values measure(const Value& start, const Value& end, const Value& units) const {
    std::vector<BlockSizes> sizes;
    while (std::ssize(sizes) < height_) sizes.emplace_back(builder_, vector_.lanes);
    for_each_vector(start, end, [&](int64_t row, const Value& /*at*/, const Value& x) { sizes[row].add(x); });
    Values largest;
    Values squares;
    for (const BlockSizes& size : sizes) {
      largest.push_back(size.largest());
      squares.push_back(size.squares());
    }
    largest = fold_each(largest, greater);
    squares = fold_each(squares, std::plus());
    Values inverses;
    for (size_t k = 0; k < largest.size(); ++k) {
      const Value unit = unit_of(largest[k], squares[k]);
      builder_.store(offset(units, std::ssize(inverses)), unit);
      const Value inverse = 1.0 / unit;
      for (int64_t lane = 0; lane < vector_.lanes && std::ssize(inverses) < height_; ++lane)
        inverses.push_back(builder_.as(extract(inverse, lane, 1), vector_));
    }
    return inverses;
  }

  /// Lanes past the end of a run hold zeros.
  void for_each_vector(const Value& start, const Value& end,
                       const std::function<void(int64_t row, const Value& at, const Value& elements)>& body) const {
    builder_.loop(quotient(start, rows_.depth), quotient(end - 1, rows_.depth) + 1, 1, [&](const Value& tap) {
      const Value origin = tap * rows_.depth;
      Values runs;
      for (int64_t row = 0; row < height_; ++row) {
        const Value entry = tap * rows_.table_stride + lesser(rows_.count - 1, row);
        const Value run = builder_.load({Base::pointer}, offset(rows_.row_table, entry, Base::pointer));
        runs.push_back(offset(run, rows_.first - origin));
      }
      const auto visit = [&](const Value& at, const Value& mask) {
        for (int64_t row = 0; row < height_; ++row) body(row, at, builder_.load(vector_, offset(runs[row], at), mask));
      };
      const Value from = greater(start, origin);
      const Value to = lesser(end, origin + rows_.depth);
      const Value rest = remainder(to - from, vector_.lanes);
      builder_.loop(from, to - rest, vector_.lanes, [&](const Value& at) { visit(at, {}); });
      builder_.when(0 < rest,
                    [&] { visit(to - rest, builder_.iota({Base::i32, vector_.lanes}) < convert(rest, Base::i32)); });
    });
  }

  Builder& builder_;
  Type vector_;
  int64_t height_;
  const Rows& rows_;
};

std::vector<Value*> members_of(Rows& r) {
  return {&r.row_table, &r.table_stride, &r.first, &r.taps,  &r.depth,       &r.count,
          &r.block,     &r.words,        &r.pitch, &r.units, &r.block_stride};
}

void for_each_pair(Builder& builder, const Columns& columns, Type vector,
                   const std::function<void(const Value& pair, const Value& low, const Value& high)>& body) {
  const auto row = [&](const Value& k) { return builder.load(vector, offset(columns.start, k * columns.pitch)); };
  const Value pairs = quotient(columns.count, 2);
  builder.loop(pairs, [&](const Value& pair) {
    const Value low = row(pair * 2);
    body(pair, low, row(pair * 2 + 1));
  });
  builder.when(pairs * 2 < columns.count, [&] {
    const Value low = row(pairs * 2);
    body(pairs, low, builder.as(0, vector));
  });
}

}  // namespace

BlockSizes::BlockSizes(Builder& builder, int64_t lanes)
    : largest_(builder, {Base::f32, lanes}, least_largest), squares_(builder, {Base::f32, lanes}, 0) {}

void BlockSizes::add(const Value& elements) const {
  // This maximum passes over a NaN, which reaches the unit through the squares.
  const Value size = unary(Op::abs, elements);
  largest_.set(greater(size, largest_.get()));
  squares_.set(mul_add(elements, elements, squares_.get()));
}

Value unit_of(const Value& largest, const Value& squares) {
  const Value measured = unary(Op::sqrt, squares + squares_padding) * unit_per_norm;
  const Value for_norm = lesser(largest * most_unit_per_largest, measured);
  return greater(largest * unit_per_largest, for_norm);
}

void round_columns_to(Builder& builder, const Columns& columns, const Value& unit) {
  const Value inverse = 1.0 / unit;
  for_each_pair(builder, columns, unit.type(), [&](const Value& pair, const Value& low, const Value& high) {
    const Value field = rounded(low, inverse) & 0xFFFF;
    const Value word = field | (rounded(high, inverse) << bits);
    builder.store(offset(columns.start, pair * columns.pitch), word);
  });
}

void round_columns(Builder& builder, Microkernels& microkernels, int64_t lanes, const Columns& columns,
                   const Value& units) {
  microkernels.call(builder, "round_columns", {columns.start, columns.pitch, columns.count, units},
                    [lanes](Builder& inner, const Values& given) {
                      const Columns blocks{given[0], given[1], given[2]};
                      // Two sums halve the wait for each other.
                      const BlockSizes even(inner, lanes);
                      const BlockSizes odd(inner, lanes);
                      for_each_pair(inner, blocks, {Base::f32, lanes},
                                    [&](const Value& /*pair*/, const Value& low, const Value& high) {
                                      even.add(low);
                                      odd.add(high);
                                    });
                      const Value unit =
                          unit_of(greater(even.largest(), odd.largest()), even.squares() + odd.squares());
                      inner.store(given[3], unit);
                      round_columns_to(inner, blocks, unit);
                    });
}

void round_rows(Builder& builder, Microkernels& microkernels, int64_t lanes, int64_t height, Rows rows) {
  Values arguments;
  for (const Value* member : members_of(rows)) arguments.push_back(*member);
  microkernels.call(builder, fmt::format("round_rows_{}", height), arguments,
                    [&](Builder& inner, const Values& parameters) {
                      Rows given;
                      auto parameter = parameters.begin();
                      for (Value* member : members_of(given)) *member = *parameter++;
                      RowRounder(inner, lanes, height, given).generate();
                    });
}

}  // namespace onnxc::backends::cpu
