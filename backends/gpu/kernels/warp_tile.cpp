#include "backends/gpu/kernels/warp_tile.h"

#include "backends/kernel/elements.h"
#include "compiler/support/error.h"

// The tensor cores' layouts are those of mma.m16n8k16 and ldmatrix in the PTX ISA. A fragment is made of 8 by 8
// matrices, in each of which lane l holds elements 2 * (l % 4) and the next of row l / 4, as one i32:
//
//   left, 16 by 16:  top left, bottom left, top right, bottom right
//   right, 16 by 8:  the transposes of its top and its bottom
//   sums, 16 by 8:   top and bottom, as two f32 each
//
// For mma.m16n8k32 on i8, each i32 holds four elements instead, and all else is the same.

namespace onnxc::backends::gpu {
namespace {

/// Without tensor cores, the lanes of a warp stand in this many rows and columns.
constexpr int64_t lane_rows = 4;
constexpr int64_t lane_columns = 8;

Value pair_of(const Value& low, const Value& high) {
  const Value upper = convert_unsigned(high, Base::i32) << 16;
  return convert_unsigned(low, Base::i32) | upper;
}

}  // namespace

Value packed_pair(ThreadBlock& block, ElementType element, const Value& pair) {
  if (block.options().dialect == Dialect::cuda)
    return block.call(fmt::format("pack_{}", short_name(element)), {Base::i32}, {pair});
  const Value bits = encode(element, pair);
  return pair_of(extract(bits, 0, 1), extract(bits, 1, 1));
}

WarpTile::WarpTile(ThreadBlock& block, int64_t rows, int64_t columns, ElementType element, bool transposed)
    : block_(block),
      rows_(rows),
      columns_(columns),
      element_(element),
      sum_base_(is_float(element) ? Base::f32 : Base::i32),
      transposed_(transposed),
      lane_(remainder(block.thread(), warp_size)) {
  // Runs of one keep the lanes that read a transposed operand in neighbouring rows, and so in different banks.
  const bool narrow = element != ElementType::f32;
  const int64_t across = narrow ? 4 : lane_columns;
  const int64_t length = narrow ? 2 : transposed ? 1 : columns / lane_columns;
  runs_in_row_ = columns / (across * length);
  const Value first_row = quotient(lane_, across);
  const Value first_column = remainder(lane_, across) * length;
  for (int64_t row = 0; row < rows; row += warp_size / across) {
    for (int64_t column = 0; column < columns; column += across * length)
      runs_.push_back({first_row + row, first_column + column, {block.builder(), {sum_base_, length}, 0}});
  }
}

void WarpTile::add_product(const SharedMatrix& left, const SharedMatrix& right, int64_t depth) {
  block_.builder().loop(depth / depth_step(element_), [&](const Value& step) {
    if (element_ == ElementType::f32) return step_with_multipliers(left, right, step);
    const Values lefts = left_fragments(left, step);
    add_product(lefts, right_fragments(right, step));
  });
}

void WarpTile::store(const SharedMatrix& target) const {
  for (const Run& run : runs_) block_.builder().store(target.at(run.row, run.column), run.sums.get());
}

void WarpTile::clear() const {
  for (const Run& run : runs_) run.sums.set(0);
}

void WarpTile::step_with_multipliers(const SharedMatrix& left, const SharedMatrix& right, const Value& step) {
  kernel::Builder& builder = block_.builder();
  const kernel::Type vector{Base::f32, vector_lanes};
  std::vector<Values> factors(runs_in_row_);
  for (int64_t j = 0; j < runs_in_row_; ++j) {
    const Value& column = runs_[j].column;
    const Value along_depth = transposed_ ? builder.load(vector, right.chunk_at(column, step)) : Value();
    for (int64_t k = 0; k < vector_lanes; ++k) {
      factors[j].push_back(
          transposed_ ? extract(along_depth, k, 1)
                      : builder.load({Base::f32, columns_ / lane_columns}, right.at(step * vector_lanes + k, column)));
    }
  }
  for (int64_t i = 0; i < rows_ / lane_rows; ++i) {
    const Value row = builder.load(vector, left.chunk_at(runs_[i * runs_in_row_].row, step));
    for (int64_t j = 0; j < runs_in_row_; ++j) {
      const Variable& sums = runs_[i * runs_in_row_ + j].sums;
      Value sum = sums.get();
      for (int64_t k = 0; k < vector_lanes; ++k) sum = mul_add(extract(row, k, 1), factors[j][k], sum);
      sums.set(sum);
    }
  }
}

// The fragment's own place comes last in each address, where it becomes an immediate offset.
Values WarpTile::left_fragments(const SharedMatrix& left, const Value& step) {
  Values fragments;
  for (int64_t first = 0; first < rows_; first += 16) {
    const auto down_then_across = [&](const Value& lane) {
      const Value row = remainder(lane, 16);
      return left.placed_at(left.chunk_at(row, step * 2 + quotient(lane, 16))).at(first, 0);
    };
    fragments.push_back(load_matrices(down_then_across, false));
  }
  return fragments;
}

Values WarpTile::right_fragments(const SharedMatrix& right, const Value& step) {
  Values fragments;
  for (int64_t first = 0; first < columns_; first += 16) {
    const auto across_then_down = [&](const Value& lane) {
      const Value lower = quotient(lane, 16) * 8;
      const Value row = lower + remainder(lane, 8);
      return right.placed_at(right.chunk_at(row, step * 2 + remainder(quotient(lane, 8), 2))).at(first, 0);
    };
    const auto down_then_across = [&](const Value& lane) {
      const Value row = remainder(lane, 16);
      return right.from(row, quotient(lane, 16) * 8).at(step * 16, first);
    };
    fragments.push_back(transposed_ ? load_matrices(across_then_down, false) : load_matrices(down_then_across, true));
  }
  return fragments;
}

// Four matrices. Lane 8 * m + r gives the address of row r of matrix m.
Value WarpTile::load_matrices(const std::function<Value(const Value&)>& row_address, bool transposed) {
  if (block_.options().dialect == Dialect::cuda) {
    return block_.call(transposed ? "load_matrices_transposed" : "load_matrices", {Base::i32, 4}, {row_address(lane_)});
  }
  const Value row = quotient(lane_, 4);
  const Value column = remainder(lane_, 4) * 2;
  Values pairs;
  for (int64_t matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](const Value& at) {
      const Value start = row_address((transposed ? at : row) + 8 * matrix);
      return block_.builder().load({Base::i16}, offset(start, transposed ? row : at, Base::i16));
    };
    const Value low = element(column);
    pairs.push_back(pair_of(low, element(column + 1)));
  }
  return joined(pairs);
}

void WarpTile::add_product(const Values& left, const Values& right) {
  Values halves;
  for (const Value& both : right) halves.insert(halves.end(), {extract(both, 0, 2), extract(both, 2, 2)});
  if (block_.options().dialect != Dialect::cuda) return emulate_product(left, halves);
  for (int64_t i = 0; i < std::ssize(left); ++i) {
    for (int64_t j = 0; j < runs_in_row_; ++j) {
      const Variable& top = runs_[2 * i * runs_in_row_ + j].sums;
      const Variable& bottom = runs_[(2 * i + 1) * runs_in_row_ + j].sums;
      const Value sums = block_.call(fmt::format("mma_{}", short_name(element_)), {sum_base_, 4},
                                     {left[i], halves[j], top.get(), bottom.get()});
      top.set(extract(sums, 0, 2));
      bottom.set(extract(sums, 2, 2));
    }
  }
}

// Each thread reads the other lanes' registers out of shared memory.
void WarpTile::emulate_product(const Values& left, const Values& right) {
  kernel::Builder& builder = block_.builder();
  const int64_t right_start = 4 * std::ssize(left);
  const int64_t registers = right_start + 2 * std::ssize(right);
  const Value space = block_.exchange_space(4 * registers * block_.shape().threads);
  const Value warp = offset(space, (block_.thread() - lane_) * registers, Base::i32);
  const auto place = [&](const Value& lane, const Value& k) { return offset(warp, lane * registers + k, Base::i32); };
  for (int64_t i = 0; i < std::ssize(left); ++i) builder.store(place(lane_, 4 * i), left[i]);
  for (int64_t j = 0; j < std::ssize(right); ++j) builder.store(place(lane_, right_start + 2 * j), right[j]);
  block_.sync();
  builder.loop(8, [&](const Value& pair) {
    const Value half = quotient(pair, 4);
    const auto read = [&](const Value& row, const Value& k) {
      const Value first_lane = row * 4;
      const Value word = builder.load({Base::i32}, place(first_lane + remainder(pair, 4), k));
      return convert(decode(element_, split_words(word, kernel::storage_base(element_))), sum_base_);
    };
    Values columns;
    for (int64_t k = 0; k < 2 * runs_in_row_; ++k) {
      const Value column = remainder(lane_, 4) * 2 + k % 2;
      columns.push_back(read(column, half + (right_start + k / 2 * 2)));
    }
    for (int64_t i = 0; i < rows_ / 8; ++i) {
      const Value k = half * 2 + (i / 2 * 4 + i % 2);
      const Value row = read(quotient(lane_, 4), k);
      for (int64_t j = 0; j < runs_in_row_; ++j) {
        const Variable& sums = runs_[i * runs_in_row_ + j].sums;
        const Value products =
            joined({fold_lanes(row * columns[2 * j], std::plus()), fold_lanes(row * columns[2 * j + 1], std::plus())});
        sums.set(sums.get() + products);
      }
    }
  });
  block_.sync();
}

}  // namespace onnxc::backends::gpu
