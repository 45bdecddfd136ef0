#include "backends/cpu/kernels/direct_parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "compiler/ir/direct_operands.h"

namespace onnxc::backends::cpu {

using namespace kernel;
using ir::Expr;

namespace {

int64_t vector_lanes(int64_t register_lanes, int64_t longest_vector) {
  const auto wanted = static_cast<uint64_t>(std::clamp<int64_t>(longest_vector, 2, register_lanes));
  return static_cast<int64_t>(std::bit_ceil(wanted));
}

}  // namespace

DirectParts::DirectParts(Frame& frame, const CpuTarget& target, Microkernels& microkernels, int64_t longest_vector)
    : frame_(frame),
      builder_(frame.builder()),
      target_(target),
      microkernel_(target.microkernel_for(frame.node().operand(0).element())),
      lanes_(vector_lanes(microkernel_.columns_in(target.lanes), longest_vector)),
      vector_{microkernel_.sum_base(), lanes_},
      emitter_(frame, lanes_),
      microkernels_(microkernels) {}

void DirectParts::for_each_vector(const IndexRange& range, int64_t widest, const std::function<void(Value)>& body) {
  const std::optional<int64_t> known = range.count.known();
  const Dim extent = known ? Dim(*known) : Dim::symbol("count");
  emitter_.for_each_vector(range.index, range.first, range.count, extent, widest,
                           [&](const Value& first) { body(first - range.first); });
}

Value DirectParts::whole_register(const Expr& element) {
  const Value value = builder_.as(emitter_.emit(element), vector_);
  const Value active = emitter_.lanes() == 1 ? builder_.iota({Base::i32, lanes_}) < 1 : emitter_.mask();
  return active ? select(active, value, 0) : value;
}

void DirectParts::copy_row(const Expr& element, const IndexRange& columns, const Value& to, const ColumnPlace& place) {
  emitter_.hoist(element);
  for_each_vector(columns, lanes_,
                  [&](const Value& column) { builder_.store(at(to, place(column)), whole_register(element)); });
}

void DirectParts::copy_block(const Expr& element, const IndexRange& rows, const Dim& most_rows,
                             const IndexRange& columns, const Value& to, const Value& row_stride,
                             const ColumnPlace& place) {
  builder_.when(0 < lesser(rows.count, columns.count), [&] {
    if (!lies_across(element, rows.index, columns.index)) {
      return builder_.loop(rows.count, [&](const Value& row) {
        emitter_.with_indices(rows.index, {rows.first + row},
                              [&] { copy_row(element, columns, at(to, row * row_stride), place); });
      });
    }
    const Value length = size(padded(most_rows));
    const Value strip = scratch(lanes_ * padded(most_rows));
    builder_.loop(0, columns.count, lanes_, [&](const Value& first) {
      builder_.loop(lanes_, [&](const Value& lane) {
        emitter_.with_indices(columns.index, {columns.first + lesser(first + lane, columns.count - 1)},
                              [&] { copy_row(element, rows, at(strip, lane * length), std::identity()); });
      });
      transpose_strip(strip, length, rows.count, at(to, place(first)), row_stride);
    });
  });
}

void DirectParts::transpose_strip(const Value& from, const Value& from_stride, const Value& count, const Value& to,
                                  const Value& to_stride) {
  const auto body = [&](Builder& builder, const Values& p) {
    builder.loop(0, p[2], lanes_, [&](const Value& first) {
      Values square;
      for (Value row = at(p[0], first); std::ssize(square) < lanes_; row = at(row, p[1]))
        square.push_back(builder.load(vector_, row));
      Value target = at(p[3], first * p[4]);
      for (const Value& row : transposed(square)) {
        builder.store(target, row);
        target = at(target, p[4]);
      }
    });
  };
  microkernels_.call(builder_, fmt::format("transpose_{}_{}", lanes_, short_name(microkernel_.sum)),
                     {from, from_stride, count, to, to_stride}, body);
}

void DirectParts::multiply(const RowTiles& tiles, const Value& height, int64_t panel, const Value& columns,
                           const TileProduct& product, const ColumnPlace& place) {
  const Value end = quotient(columns + (lanes_ - 1), lanes_) * lanes_;
  Value done = 0;
  for (int64_t width = panel;; width = padded(width / 2).value()) {
    const Value whole = end - remainder(end - done, width);
    builder_.loop(done, whole, width, [&](const Value& column) {
      TileProduct part = product;
      part.weights = at(product.weights, place(column));
      part.sums = at(product.sums, column);
      microkernels_.call(builder_, microkernel_, tiles, height, width, part);
    });
    if (width == lanes_) return;
    done = whole;
  }
}

Value DirectParts::multiply_into_result(const RowTiles& tiles, const Value& height, int64_t panel, const Value& columns,
                                        TileProduct product, const Value& start, const Dim& stride,
                                        const ColumnPlace& place) {
  const Value whole = columns - remainder(columns, panel);
  const Value weights = product.weights;
  product.sums_stride = size(stride);
  builder_.loop(0, whole, panel, [&](const Value& column) {
    product.weights = at(weights, place(column));
    product.sums = at(frame_.result(), start + column);
    microkernels_.call(builder_, microkernel_, tiles, height, panel, product);
  });
  return whole;
}

void DirectParts::finish_row(const Expr& epilogue, const Dim& start, const IndexRange& columns, const Dim& extent,
                             const Value& sums) {
  const Expr sum = Expr::load(emitter_.set_extra_operand(at(sums, -columns.first)), microkernel_.sum,
                              Dim::index(columns.index, extent));
  const Expr element = transform(epilogue, [&](const Expr& part) {
    return part.kind() == Expr::Kind::accumulator ? std::optional(sum) : std::nullopt;
  });
  const Value first = emitter_.emit(start) + columns.first;
  emitter_.hoist(element);
  for_each_vector(columns, lanes_,
                  [&](const Value& column) { emitter_.store(frame_.result(), first + column, element); });
}

}  // namespace onnxc::backends::cpu
