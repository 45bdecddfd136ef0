#include "backends/gpu/kernels/warp_tile.h"

#include "backends/kernel/elements.h"
#include "compiler/support/error.h"

// The tensor cores' layouts are those of mma.m16n8k16 and ldmatrix in the PTX ISA. A fragment is made of 8 by 8
// matrices, in each of which lane l holds elements 2 * (l % 4) and the next of row l / 4, as one i32:
//
//   left, 16 by 16:  top left, bottom left, top right, bottom right
//   right, 16 by 8:  the transposes of its top and its bottom
//   sums, 16 by 8:   top and bottom, as two f32 each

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

Value SharedMatrix::at(const Value& row, const Value& column) const {
  return offset(start, row * stride + column, kernel::storage_base(element));
}

void SharedMatrix::store(ThreadBlock& block, const Value& row, const Value& column, const Value& values) const {
  if (element == ElementType::f32) return block.builder().store(at(row, column), values);
  if (block.options().dialect == Dialect::opencl) {
    const Value bits = encode(element, values);
    return block.builder().store(at(row, column), bits);
  }
  Values pairs;
  for (int64_t lane = 0; lane < values.lanes(); lane += 2)
    pairs.push_back(block.call(fmt::format("pack_{}", short_name(element)), {Base::i32}, {extract(values, lane, 2)}));
  const Value words = joined(pairs);
  block.builder().store(at(row, column), words);
}

FetchedTile::FetchedTile(ThreadBlock& block, int64_t rows, int64_t columns, int64_t lanes,
                         const std::function<Value(const Value&, const Value&)>& load)
    : block_(block), rows_(rows) {
  const int64_t threads = block.shape().threads;
  const int64_t across = columns / lanes;
  const Values own = block.frame().unflatten(block.thread(), Shape{threads, across});
  const Value own_column = own[1] * lanes;
  for (int64_t first = 0; first < rows * across; first += threads) {
    // If the threads cover whole rows, each stays in its column, and what depends only on that is computed once.
    if (threads % across == 0) {
      parts_.push_back({own[0] + first / across, own_column});
    } else {
      const Values at = block.frame().unflatten(block.thread() + first, Shape{rows, across});
      parts_.push_back({at[0], at[1] * lanes});
    }
    parts_.back().vector = load(parts_.back().row, parts_.back().column);
  }
}

void FetchedTile::for_each(const Visitor& visitor) const {
  for (const Part& part : parts_)
    block_.builder().when(part.row < rows_, [&] { visitor(part.row, part.column, part.vector); });
}

void FetchedTile::store(const SharedMatrix& target) const {
  for_each(
      [&](const Value& row, const Value& column, const Value& vector) { target.store(block_, row, column, vector); });
}

Value widen_pairs(ThreadBlock& block, ElementType element, const Value& pairs) {
  Values values;
  for (int64_t lane = 0; lane < 2 * pairs.lanes(); ++lane) {
    const Value bits = convert(extract(pairs, lane / 2, 1) >> lane % 2 * 16, Base::i16);
    values.push_back(element == ElementType::f16 ? block.call("widen_f16", {Base::f32}, {bits})
                                                 : decode(element, bits));
  }
  return joined(values);
}

WarpTile::WarpTile(ThreadBlock& block, int64_t rows, int64_t columns, ElementType element, bool transposed)
    : block_(block),
      rows_(rows),
      columns_(columns),
      element_(element),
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
      runs_.push_back({first_row + row, first_column + column, {block.builder(), {Base::f32, length}, 0}});
  }
}

void WarpTile::add_product(const SharedMatrix& left, const SharedMatrix& right, int64_t depth) {
  block_.builder().loop(0, depth, depth_step(element_), [&](const Value& k) {
    element_ == ElementType::f32 ? step_with_multipliers(left, right, k) : step_with_tensor_cores(left, right, k);
  });
}

void WarpTile::store(const SharedMatrix& target) const {
  for (const Run& run : runs_) target.store(block_, run.row, run.column, run.sums.get());
}

void WarpTile::step_with_multipliers(const SharedMatrix& left, const SharedMatrix& right, const Value& k) {
  kernel::Builder& builder = block_.builder();
  const kernel::Type vector{Base::f32, vector_lanes};
  std::vector<Values> factors(runs_in_row_);
  for (int64_t j = 0; j < runs_in_row_; ++j) {
    const Value& column = runs_[j].column;
    const Value along_depth = transposed_ ? builder.load(vector, right.at(column, k)) : Value();
    for (int64_t step = 0; step < vector_lanes; ++step) {
      factors[j].push_back(transposed_
                               ? extract(along_depth, step, 1)
                               : builder.load({Base::f32, columns_ / lane_columns}, right.at(k + step, column)));
    }
  }
  for (int64_t i = 0; i < rows_ / lane_rows; ++i) {
    const Value row = builder.load(vector, left.at(runs_[i * runs_in_row_].row, k));
    for (int64_t j = 0; j < runs_in_row_; ++j) {
      const Variable& sums = runs_[i * runs_in_row_ + j].sums;
      Value sum = sums.get();
      for (int64_t step = 0; step < vector_lanes; ++step) sum = mul_add(extract(row, step, 1), factors[j][step], sum);
      sums.set(sum);
    }
  }
}

void WarpTile::step_with_tensor_cores(const SharedMatrix& left, const SharedMatrix& right, const Value& k) {
  const auto down_then_across = [](const SharedMatrix& square) {
    return [square](const Value& lane) {
      const Value row = remainder(lane, 16);
      return square.at(row, quotient(lane, 16) * 8);
    };
  };
  const auto across_then_down = [](const SharedMatrix& square) {
    return [square](const Value& lane) {
      const Value lower = quotient(lane, 16) * 8;
      const Value row = lower + remainder(lane, 8);
      return square.at(row, remainder(quotient(lane, 8), 2) * 8);
    };
  };
  Values left_fragments;
  for (int64_t row = 0; row < rows_; row += 16)
    left_fragments.push_back(load_matrices(down_then_across(left.from(row, k)), false));
  Values right_fragments;
  for (int64_t column = 0; column < columns_; column += 16) {
    const Value both = transposed_ ? load_matrices(across_then_down(right.from(column, k)), false)
                                   : load_matrices(down_then_across(right.from(k, column)), true);
    right_fragments.insert(right_fragments.end(), {extract(both, 0, 2), extract(both, 2, 2)});
  }
  if (block_.options().dialect == Dialect::cuda) return multiply_fragments(left_fragments, right_fragments);
  emulate_fragments(left_fragments, right_fragments);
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

void WarpTile::multiply_fragments(const Values& left, const Values& right) {
  for (int64_t i = 0; i < std::ssize(left); ++i) {
    for (int64_t j = 0; j < runs_in_row_; ++j) {
      const Variable& top = runs_[2 * i * runs_in_row_ + j].sums;
      const Variable& bottom = runs_[(2 * i + 1) * runs_in_row_ + j].sums;
      const Value sums = block_.call(fmt::format("mma_{}", short_name(element_)), {Base::f32, 4},
                                     {left[i], right[j], top.get(), bottom.get()});
      top.set(extract(sums, 0, 2));
      bottom.set(extract(sums, 2, 2));
    }
  }
}

// The same as multiply_fragments(). Each thread reads the other lanes' registers out of shared memory.
void WarpTile::emulate_fragments(const Values& left, const Values& right) {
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
      return widen_pairs(block_, element_, builder.load({Base::i32}, place(first_lane + remainder(pair, 4), k)));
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
