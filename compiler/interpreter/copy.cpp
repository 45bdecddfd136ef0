#include "compiler/interpreter/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "compiler/symbolic/shape.h"

namespace onnxc::interpreter {
namespace {

/// A tile's side covers a cache line of 4-byte elements, and its lines fit in L1 together.
constexpr int64_t tile = 16;

/// A grid of equal runs of bytes. Columns are nearest in the target, and rows in the source. Steps are in bytes.
struct Plane {
  int64_t run;
  int64_t rows, target_row_step, source_row_step;
  int64_t columns, target_column_step, source_column_step;
};

void transpose_four_by_four(std::byte* target, int64_t target_step, const std::byte* source, int64_t source_step) {
  using Quad = uint32_t __attribute__((vector_size(16)));
  const auto load = [&](int64_t k) {
    Quad quad;
    std::memcpy(&quad, source + k * source_step, sizeof quad);
    return quad;
  };
  const auto store = [&](int64_t k, Quad quad) { std::memcpy(target + k * target_step, &quad, sizeof quad); };
  const Quad low01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
  const Quad low23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
  const Quad high01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
  const Quad high23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
  store(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
  store(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
  store(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
  store(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
}

/// `Run` is the length of a run, or 0 for any.
template <int64_t Run>
void copy_tile(const Plane plane, std::byte* target, const std::byte* source, int64_t rows, int64_t columns) {
  const bool by_quads = Run == 4 && plane.source_row_step == 4 && plane.target_column_step == 4;
  const int64_t quad_rows = by_quads ? rows / 4 * 4 : 0;
  const int64_t quad_columns = by_quads ? columns / 4 * 4 : 0;
  const auto to = [&](int64_t r, int64_t c) {
    return target + r * plane.target_row_step + c * plane.target_column_step;
  };
  const auto from = [&](int64_t r, int64_t c) {
    return source + r * plane.source_row_step + c * plane.source_column_step;
  };
  for (int64_t c = 0; c < quad_columns; c += 4) {
    for (int64_t r = 0; r < quad_rows; r += 4) {
      transpose_four_by_four(to(r, c), plane.target_row_step, from(r, c), plane.source_column_step);
    }
  }
  for (int64_t r = quad_columns == columns ? quad_rows : 0; r < rows; ++r) {
    for (int64_t c = r < quad_rows ? quad_columns : 0; c < columns; ++c) {
      std::memcpy(to(r, c), from(r, c), Run == 0 ? plane.run : Run);
    }
  }
}

template <int64_t Run>
void copy_plane(const Plane& plane, std::byte* target, const std::byte* source) {
  for (int64_t c = 0; c < plane.columns; c += tile) {
    for (int64_t r = 0; r < plane.rows; r += tile) {
      copy_tile<Run>(plane, target + r * plane.target_row_step + c * plane.target_column_step,
                     source + r * plane.source_row_step + c * plane.source_column_step, std::min(tile, plane.rows - r),
                     std::min(tile, plane.columns - c));
    }
  }
}

/// Removes and returns the loop with the smallest steps through one of the views.
JointAxis take_nearest(std::vector<JointAxis>& axes, size_t view) {
  if (axes.empty()) return {};
  const auto nearest =
      std::ranges::min_element(axes, {}, [&](const JointAxis& axis) { return std::abs(axis.strides.at(view)); });
  const JointAxis taken = *nearest;
  axes.erase(nearest);
  return taken;
}

/// The target's base must be writable.
void copy(const View& source, const View& target) {
  if (source.size() == 0) return;
  const std::array views{target, source};
  std::vector<JointAxis> axes = joint_axes(views);
  Tensor written = target.base;
  const int64_t width = bit_width(source.type()) / 8;
  if (width == 0) {
    return for_each_position(axes, offsets_of(views),
                             [&](const Positions& at) { written.set(at[0], source.base.at(at[1])); });
  }
  int64_t run = width;
  if (axes.back().strides[0] == 1 && axes.back().strides[1] == 1) {
    run *= axes.back().size;
    axes.pop_back();
  }
  const JointAxis columns = take_nearest(axes, 0);
  const JointAxis rows = take_nearest(axes, 1);
  const Plane plane{.run = run,
                    .rows = rows.size,
                    .target_row_step = rows.strides[0] * width,
                    .source_row_step = rows.strides[1] * width,
                    .columns = columns.size,
                    .target_column_step = columns.strides[0] * width,
                    .source_column_step = columns.strides[1] * width};
  const auto kernel = run == 4 ? copy_plane<4> : run == 2 ? copy_plane<2> : run == 1 ? copy_plane<1> : copy_plane<0>;
  for_each_position(axes, offsets_of(views), [&](const Positions& at) {
    kernel(plane, written.mutable_bytes().data() + at[0] * width, source.base.bytes().data() + at[1] * width);
  });
}

/// Whether the elements are narrower than a byte, and enough of their base to pay for spreading all of it.
bool moves_as_bytes(const View& view) { return bit_width(view.type()) < 8 && view.size() >= view.base.size() / 16; }

template <int64_t Bits>
void spread_fields(const uint8_t* __restrict from, uint8_t* __restrict to, int64_t count) {
  constexpr int64_t fields = 8 / Bits;
  const auto field = [&](int64_t byte, int64_t k) { return (from[byte] >> (k * Bits)) & ((1 << Bits) - 1); };
  for (int64_t byte = 0; byte < count / fields; ++byte) {
    for (int64_t k = 0; k < fields; ++k) to[byte * fields + k] = field(byte, k);
  }
  for (int64_t k = 0; k < count % fields; ++k) to[count / fields * fields + k] = field(count / fields, k);
}

template <int64_t Bits>
void join_fields(const uint8_t* __restrict from, uint8_t* __restrict to, int64_t count) {
  constexpr int64_t fields = 8 / Bits;
  const auto joined = [&](int64_t byte, int64_t used) {
    uint8_t bits = 0;
    for (int64_t k = 0; k < used; ++k) bits |= (from[byte * fields + k] & ((1 << Bits) - 1)) << (k * Bits);
    return bits;
  };
  for (int64_t byte = 0; byte < count / fields; ++byte) to[byte] = joined(byte, fields);
  if (count % fields != 0) to[count / fields] = joined(count / fields, count % fields);
}

}  // namespace

View one_in_each_byte(View view, const BufferPool& pool) {
  const int bits = bit_width(view.type());
  if (bits == 8) return view;
  Tensor bytes = pool.uninitialized(ElementType::u8, view.base.shape());
  (bits == 4 ? spread_fields<4> : spread_fields<2>)(elements_of<uint8_t>(view.base), place_in<uint8_t>(bytes),
                                                    bytes.size());
  view.base = bytes;
  return view;
}

Tensor from_low_bits(const Tensor& bytes, ElementType type, const BufferPool& pool) {
  Tensor result = pool.uninitialized(type, bytes.shape());
  (bit_width(type) == 4 ? join_fields<4> : join_fields<2>)(elements_of<uint8_t>(bytes), place_in<uint8_t>(result),
                                                           bytes.size());
  return result;
}

Tensor to_tensor(const View& view, const BufferPool& pool) {
  if (view.is_whole()) return view.base.reshaped(view.shape);
  if (moves_as_bytes(view)) return from_low_bits(to_tensor(one_in_each_byte(view, pool), pool), view.type(), pool);
  Tensor result = pool.uninitialized(view.type(), view.shape);
  copy(view, result);
  return result;
}

void copy_elements(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to) {
  const int64_t bits = bit_width(source.type());
  if (((from | count | to) * bits) % 8 != 0) {
    for (int64_t i = 0; i < count; ++i) target.set(to + i, source.at(from + i));
  } else {
    std::memcpy(target.mutable_bytes().data() + to * bits / 8, source.bytes().data() + from * bits / 8,
                count * bits / 8);
  }
}

Tensor concat(std::span<const View> parts, int64_t axis, const Sizes& shape, const BufferPool& pool) {
  if (std::ranges::all_of(parts, moves_as_bytes)) {
    std::vector<View> spread;
    for (const View& part : parts) spread.push_back(one_in_each_byte(part, pool));
    return from_low_bits(concat(spread, axis, shape, pool), parts[0].type(), pool);
  }
  Tensor result = pool.uninitialized(parts[0].type(), shape);
  int64_t start = 0;
  for (const View& part : parts) {
    copy(part, View(result).sliced(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
  return result;
}

Tensor pack(const View& matrices, const Sizes& shape, const BufferPool& pool) {
  Tensor result = pool.uninitialized(matrices.type(), shape);
  const int64_t last = std::ssize(matrices.shape) - 1;
  const int64_t panel = shape.back();
  Sizes order = identity_permutation(last + 2);
  std::swap(order[last - 1], order[last]);
  const View panels = View(result).transposed(order);  // [batch..., K, panels, panel]

  const auto copy_panels = [&](int64_t first, int64_t count, int64_t columns) {
    const View target = panels.sliced(last, first, count).sliced(last + 1, 0, columns);
    copy(*matrices.sliced(last, first * panel, count * columns).reshaped(target.shape), target);
  };
  const int64_t full = matrices.shape[last] / panel;
  const int64_t rest = matrices.shape[last] % panel;
  copy_panels(0, full, panel);
  if (rest == 0) return result;
  copy_panels(full, 1, rest);
  const View padding = panels.sliced(last, full, 1).sliced(last + 1, rest, panel - rest);
  copy(View(Tensor::zeros(matrices.type(), {})).broadcast(padding.shape), padding);
  return result;
}

}  // namespace onnxc::interpreter
