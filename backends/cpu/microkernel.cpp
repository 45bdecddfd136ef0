#include "backends/cpu/microkernel.h"

#include <array>

#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr Type pointer{Base::pointer};
constexpr Type integer{Base::i64};

/// The members in the order of the parameters.
auto members_of(auto& p) {
  return std::array{&p.row_table,    &p.weights,     &p.sums,       &p.depth,    &p.first,        &p.taps,
                    &p.table_stride, &p.sums_stride, &p.accumulate, &p.prefetch, &p.prefetch_step};
}

class TileGenerator {
 public:
  TileGenerator(int64_t rows, int64_t panel, int64_t lanes)
      : rows_(rows),
        panel_(panel),
        vector_{Base::f32, lanes},
        builder_({pointer, pointer, pointer, integer, integer, integer, integer, integer, integer, pointer, integer},
                 {}) {
    int32_t position = 0;
    for (Value* member : members_of(product_)) *member = builder_.parameter(position++);
    for (int64_t k = 0; k < rows * panel / lanes; ++k) sums_.emplace_back(builder_, vector_, 0);
  }

  Routine generate(const std::string& name) {
    builder_.when(not_equal(product_.accumulate, 0), [&] {
      for_each_sum([&](const Variable& sum, const Value& place) { sum.set(builder_.load(vector_, place)); });
    });
    const Variable weights(builder_, pointer, product_.weights);
    const Variable ahead(builder_, pointer, product_.prefetch);
    const Value unrolled = product_.depth - remainder(product_.depth, Microkernels::unroll);
    builder_.loop(product_.taps, [&](const Value& tap) {
      Values rows;
      for (int64_t row = 0; row < rows_; ++row) {
        const Value entry = offset(product_.row_table, tap * product_.table_stride + row, Base::pointer);
        rows.push_back(offset(builder_.load(pointer, entry), product_.first));
      }
      builder_.loop(0, unrolled, Microkernels::unroll, [&](const Value& k) {
        builder_.prefetch(ahead.get());
        ahead.set(offset(ahead.get(), product_.prefetch_step, Base::i8));
        for (int64_t step = 0; step < Microkernels::unroll; ++step) add_products(rows, k + step, weights);
      });
      builder_.loop(unrolled, product_.depth, 1, [&](const Value& k) { add_products(rows, k, weights); });
    });
    for_each_sum([&](const Variable& sum, const Value& place) { builder_.store(place, sum.get()); });
    builder_.leave();
    return builder_.finish(name);
  }

 private:
  [[nodiscard]] int64_t vectors() const { return panel_ / vector_.lanes; }

  void for_each_sum(const std::function<void(const Variable&, const Value&)>& body) {
    Value row = product_.sums;
    for (int64_t k = 0; k < std::ssize(sums_); ++k) {
      if (k > 0 && k % vectors() == 0) row = offset(row, product_.sums_stride);
      body(sums_[k], offset(row, k % vectors() * vector_.lanes));
    }
  }

  void add_products(const Values& rows, const Value& k, const Variable& weights) {
    Values right;
    for (int64_t column = 0; column < panel_; column += vector_.lanes) {
      right.push_back(builder_.load(vector_, offset(weights.get(), column)));
    }
    weights.set(offset(weights.get(), panel_));
    auto sum = sums_.begin();
    for (const Value& row : rows) {
      const Value left = builder_.as(builder_.load({Base::f32}, offset(row, k)), vector_);
      for (const Value& factor : right) {
        sum->set(mul_add(left, factor, sum->get()));
        ++sum;
      }
    }
  }

  int64_t rows_;
  int64_t panel_;
  Type vector_;
  Builder builder_;
  TileProduct product_;
  std::vector<Variable> sums_;
};

}  // namespace

RowTiles::RowTiles(const Dim& rows, int64_t most_rows)
    : count_(ceil_div(rows, most_rows)), short_height_(floor_div(rows, count_)), tall_count_(mod(rows, count_)) {
  if (rows.is_constant()) {
    if (tall_count_ != 0) heights_.push_back(short_height_.value() + 1);
    heights_.push_back(std::max<int64_t>(short_height_.value(), 1));
    return;
  }
  for (int64_t height = most_rows; height > 0; --height) heights_.push_back(height);
}

Value RowTiles::first_row(Frame& frame, const Value& tile) const {
  const Value shorts = tile * frame.size(short_height_);
  return tall_count_ == 0 ? shorts : shorts + lesser(tile, frame.size(tall_count_));
}

Value RowTiles::height(Frame& frame, const Value& tile) const {
  const Value shorter = frame.size(short_height_);
  return tall_count_ == 0 ? shorter : select(tile < frame.size(tall_count_), shorter + 1, shorter);
}

void Microkernels::call(Builder& builder, const RowTiles& tiles, const Value& height, int64_t panel,
                        const TileProduct& product) {
  Values arguments;
  for (const Value* member : members_of(product)) arguments.push_back(*member);
  const std::function<void(size_t)> dispatch = [&](size_t k) {
    const int64_t rows = tiles.heights()[k];
    const auto call_this = [&] {
      const std::string name = fmt::format("tile_{}x{}", rows, panel);
      shapes_[name] = {rows, panel};
      builder.call(Op::call, name, {}, arguments);
    };
    builder.when(k + 1 == tiles.heights().size() ? Value(1) : equal(height, rows), call_this, [&] { dispatch(k + 1); });
  };
  dispatch(0);
}

std::vector<Routine> Microkernels::routines() const {
  std::vector<Routine> routines;
  for (const auto& [name, shape] : shapes_)
    routines.push_back(TileGenerator(shape.first, shape.second, lanes_).generate(name));
  return routines;
}

}  // namespace onnxc::backends::cpu
