#include "backends/cpu/kernels/microkernel.h"

#include "backends/cpu/kernels/square_tile.h"
#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr Type pointer{Base::pointer};

/// The members in the order of the parameters.
std::vector<Value*> members_of(TileProduct& p, bool has_step_table) {
  if (has_step_table) {
    return {&p.row_table, &p.weights, &p.sums, &p.depth, &p.first, &p.step_table, &p.sums_stride, &p.accumulate};
  }
  return {&p.row_table,    &p.weights,     &p.sums,       &p.depth,    &p.first,        &p.taps,
          &p.table_stride, &p.sums_stride, &p.accumulate, &p.prefetch, &p.prefetch_step};
}

void generate_tile(Builder& builder, const Microkernel& microkernel, const TileProduct& product, int64_t rows,
                   int64_t panel, int64_t lanes) {
  const Base base = microkernel.sum_base();
  const RegisterTile tile(builder, microkernel, rows, panel, lanes);
  const auto for_each_sum = [&](const std::function<void(const Variable&, const Value&)>& body) {
    Value place = product.sums;
    for (int64_t row = 0; row < rows; ++row, place = offset(place, product.sums_stride, base)) {
      for (int64_t column = 0; column < panel; column += lanes)
        body(tile.sum(row, column), offset(place, column, base));
    }
  };
  tile.add(product);
  // Earlier slices are added last, so that a long sum is blocked.
  builder.when(not_equal(product.accumulate, 0), [&] {
    for_each_sum([&](const Variable& sum, const Value& place) {
      const Value earlier = builder.load({base, lanes}, place);
      sum.set(sum.get() + earlier);
    });
  });
  for_each_sum([&](const Variable& sum, const Value& place) { builder.store(place, sum.get()); });
}

}  // namespace

RegisterTile::RegisterTile(Builder& builder, const Microkernel& microkernel, int64_t rows, int64_t panel, int64_t lanes)
    : builder_(builder), microkernel_(microkernel), rows_(rows), panel_(panel), vector_{microkernel.sum_base(), lanes} {
  for (int64_t k = 0; k < rows * panel / lanes; ++k) sums_.emplace_back(builder, vector_, 0);
}

void RegisterTile::add(const TileProduct& product) const {
  if (microkernel_.multiplies_squares) return add_by_squares(builder_, microkernel_, product, rows_, sums_);
  const Variable weights(builder_, pointer, product.weights);
  const Variable ahead(builder_, pointer, product.prefetch ? product.prefetch : product.weights);
  const Value ahead_step = quotient(product.prefetch_step + (Microkernels::unroll - 1), Microkernels::unroll);
  // Very few tiles must each fetch several lines for a step. They take the loop that is not unrolled, since one more
  // branch in the other costs large products 4%.
  const int64_t lines = product.prefetch ? (panel_ * bytes_of(vector_.base) + cache_line - 1) / cache_line : 0;
  const Value whole = product.depth - remainder(product.depth, microkernel_.steps_at_once);
  const Value unrolled = lines > 1 ? select(cache_line < ahead_step, 0, whole) : whole;
  const auto next_weights = [&](const Value& k) {
    const Value start = weights.get();
    if (product.step_table)
      return offset(start, builder_.load({Base::i64}, offset(product.step_table, k, Base::i64)), vector_.base);
    weights.set(offset(start, panel_, vector_.base));
    return start;
  };
  builder_.loop(product.taps, [&](const Value& tap) {
    Values rows;
    for (int64_t row = 0; row < rows_; ++row) {
      const Value entry = offset(product.row_table, tap * product.table_stride + row, Base::pointer);
      rows.push_back(offset(builder_.load(pointer, entry), product.first, vector_.base));
    }
    builder_.loop(0, unrolled, microkernel_.steps_at_once, [&](const Value& k) {
      for (int64_t step = 0; step < microkernel_.steps_at_once; ++step) {
        // One at each step, so that even a few tiles fetch all of the next weights.
        if (product.prefetch) builder_.prefetch(ahead.get());
        ahead.set(offset(ahead.get(), ahead_step, Base::i8));
        add_step(rows, k + step, next_weights(k + step));
      }
    });
    builder_.loop(unrolled, product.depth, 1, [&](const Value& k) {
      for (int64_t line = 0; lines > 1 && line < lines; ++line)
        builder_.prefetch(offset(ahead.get(), line * cache_line, Base::i8));
      if (lines > 1) ahead.set(offset(ahead.get(), ahead_step, Base::i8));
      add_step(rows, k, next_weights(k));
    });
  });
}

void RegisterTile::add_step(const Values& rows, const Value& k, const Value& weights) const {
  Values right;
  for (int64_t column = 0; column < panel_; column += vector_.lanes) {
    right.push_back(builder_.load(vector_, offset(weights, column, vector_.base)));
  }
  auto sum = sums_.begin();
  for (const Value& row : rows) {
    const Value left = builder_.as(builder_.load({vector_.base}, offset(row, k, vector_.base)), vector_);
    for (const Value& factor : right) {
      sum->set(microkernel_.multiply(sum->get(), left, factor));
      ++sum;
    }
  }
}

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

void RowTiles::for_each_height(Builder& builder, const Value& height, const std::function<void(int64_t)>& body) const {
  const std::function<void(size_t)> from = [&](size_t k) {
    builder.when(
        k + 1 == heights_.size() ? Value(1) : equal(height, heights_[k]), [&] { body(heights_[k]); },
        [&] { from(k + 1); });
  };
  from(0);
}

void Microkernels::call(Builder& builder, const Microkernel& microkernel, const RowTiles& tiles, const Value& height,
                        int64_t panel, TileProduct product) {
  const bool has_step_table = static_cast<bool>(product.step_table);
  Values arguments;
  for (const Value* member : members_of(product, has_step_table)) arguments.push_back(*member);
  tiles.for_each_height(builder, height, [&](int64_t rows) {
    const std::string kind =
        microkernel.left == ElementType::f32 ? "" : fmt::format("_{}", short_name(microkernel.left));
    call(builder, fmt::format("tile_{}x{}{}{}", rows, panel, kind, has_step_table ? "_indirect" : ""), arguments,
         [&](Builder& inner, const Values& parameters) {
           TileProduct given;
           auto parameter = parameters.begin();
           for (Value* member : members_of(given, has_step_table)) *member = *parameter++;
           generate_tile(inner, microkernel, given, rows, panel, microkernel.columns_in(lanes_));
         });
  });
}

void Microkernels::call(Builder& builder, const std::string& name, const Values& arguments, const Body& body) {
  builder.call(Op::call, name, {}, arguments);
  if (routines_.contains(name)) return;
  std::vector<Type> types;
  for (const Value& argument : arguments) types.push_back(argument.type());
  Builder inner(types, {});
  Values parameters;
  while (parameters.size() < types.size())
    parameters.push_back(inner.parameter(static_cast<int32_t>(parameters.size())));
  body(inner, parameters);
  inner.leave();
  routines_.emplace(name, inner.finish(name));
}

std::vector<Routine> Microkernels::routines() const {
  std::vector<Routine> routines;
  for (const auto& [name, routine] : routines_) routines.push_back(routine);
  return routines;
}

}  // namespace onnxc::backends::cpu
