#include "compiler/ir/packing.h"

#include "compiler/ir/rounded_blocks.h"
#include "compiler/support/narrow_float.h"

namespace onnxc::ir {
namespace {

using enum ElementType;

constexpr int64_t word_bits = 32;
constexpr int64_t byte_bits = 8;
constexpr int64_t word_bytes = word_bits / byte_bits;

ElementType bits_of(ElementType type) { return bit_width(type) == 32 ? u32 : bit_width(type) == 16 ? u16 : u8; }

Expr divided(const Expr& a, int64_t b) {
  return a.kind() == Expr::Kind::dim ? Expr(floor_div(a.dim(), b)) : b == 1 ? a : a / Expr(Dim(b));
}

Expr modulo(const Expr& a, int64_t b) {
  return a.kind() == Expr::Kind::dim || b == 1 ? Expr(b == 1 ? Dim(0) : mod(a.dim(), b))
                                               : Expr::apply(ScalarOp::rem, {a, Expr(Dim(b))});
}

/// Field `place` of those of `width` bits in `word`, in its low bits.
Expr field_of(const Expr& word, const Expr& place, int64_t width) {
  if (width == word_bits) return word;
  return Expr::apply(ScalarOp::shift_right, {word, cast(place * Expr(Dim(width)), u32)}) &&
         Expr::constant(u32, (1 << width) - 1);
}

Expr word_of(int64_t width, const std::function<Expr(int64_t place)>& field) {
  Expr word = field(0);
  for (int64_t place = 1; place < word_bits / width; ++place) {
    word = word || Expr::apply(ScalarOp::shift_left, {field(place), Expr::constant(u32, place * width)});
  }
  return word;
}

/// The row whose bits are field `place` of word `word` in a plane with so many bits for each.
Dim row_in_plane(const Dim& word, int64_t place, int64_t width) {
  const int64_t in_byte = byte_bits / width;
  return word * (word_bits / width) + (place % in_byte * word_bytes + place / in_byte);
}

/// The reverse: the field of `row` in its word.
Dim place_in_plane(const Dim& row, int64_t width) {
  const int64_t in_byte = byte_bits / width;
  return mod(row, word_bytes) * in_byte + mod(floor_div(row, word_bytes), in_byte);
}

}  // namespace

double largest_finite(ElementType type) { return decode_narrow_float(type, narrow_float_format(type).largest()); }

double lowest_value(const Quantize& op) {
  return op.bits != 0 ? -(1 << (op.bits - 1)) : Scalar::lowest(op.element).as_double();
}

double highest_value(const Quantize& op) {
  return op.bits != 0 ? (1 << (op.bits - 1)) - 1 : Scalar::highest(op.element).as_double();
}

bool can_contract(ElementType left, ElementType right) {
  if (left == f32) return right == f32 || is_half(right);
  if (is_half(left)) return right == left;
  return left == i16 ? right == i8 || right == i16 : (left == u8 || left == i8) && right == i8;
}

Expr level_at(const std::vector<double>& levels, const Expr& code) {
  const Expr bits = cast(code, u32);
  std::vector<Expr> entries;
  for (const double level : levels) entries.push_back(Expr::constant(f32, level));
  // Each bit of the code halves the candidates.
  for (double bit = 1; entries.size() > 1; bit *= 2) {
    const Expr is_clear = equal(bits && Expr::constant(u32, bit), Expr::constant(u32, 0));
    for (size_t k = 0; k < entries.size() / 2; ++k) entries[k] = select(is_clear, entries[2 * k], entries[2 * k + 1]);
    entries.resize(entries.size() / 2);
  }
  return entries.front();
}

bool is_valid(const BlockFormat& format) {
  if (is_rounded(format)) {
    return format.panel > 0 && format.block > 0 && format.block <= rounding::longest_block && format.block % 2 == 0 &&
           format.scale == f32 && !format.zero_point && format.levels.empty();
  }
  if (!format.levels.empty() && (format.levels.size() != level_count || format.bits != 4 || format.zero_point))
    return false;
  const auto is_real = [](ElementType type) { return type == f32 || is_half(type); };
  const bool has_layout = format.bits == 2 || format.bits == 4 || format.bits == 8 || is_split(format.bits);
  return format.panel > 0 && format.panel % 4 == 0 && has_layout && format.block > 0 &&
         format.block % rows_in_group(format.bits) == 0 && is_real(format.scale) &&
         (!format.zero_point || is_real(*format.zero_point) || format.zero_point == u8);
}

RecordLayout layout_of(const BlockFormat& format) {
  const auto words = [&](int64_t bits_in_column) { return format.panel * bits_in_column / word_bits; };
  const int64_t zero_points = words(bit_width(format.scale));
  const int64_t values = zero_points + (format.zero_point ? words(bit_width(*format.zero_point)) : 0);
  const int64_t high_plane = values + words(format.block * (is_split(format.bits) ? low_plane_bits : format.bits));
  return {zero_points, values, high_plane, values + words(format.block * format.bits)};
}

Type blocks_type(const BlockFormat& format, const Dim& depth, const Dim& columns) {
  return {u32, {ceil_div(columns, format.panel), ceil_div(depth, format.block), layout_of(format).words}};
}

Expr block_word(Formula& formula, const BlockFormat& format, const Values& operands) {
  const RecordLayout layout = layout_of(format);
  const Dim first_column = formula.index(0) * format.panel;
  const Dim &block = formula.index(1), &place = formula.index(2);
  const auto padded = [&](Value matrix, const Dim& row, const Dim& column, const Expr& bits) {
    return select(in_bounds(row, matrix.dim(0)) && in_bounds(column, matrix.dim(1)), bits, Expr::constant(u32, 0));
  };
  const auto parameters = [&](Value matrix, int64_t start) {
    const int64_t width = bit_width(matrix.element());
    return word_of(width, [&](int64_t k) {
      const Dim column = first_column + (place - start) * (word_bits / width) + k;
      const Expr bits =
          Expr::apply(ScalarOp::bitcast, {formula.read(matrix, {block, column})}, bits_of(matrix.element()));
      return padded(matrix, block, column, cast(bits, u32));
    });
  };
  const Value values = operands[0];
  const bool split = is_split(format.bits);
  const auto plane = [&](int64_t start, int64_t width, int64_t lowest_bit) {
    const Dim number = floor_div(place - start, format.panel);
    const Dim column = first_column + mod(place - start, format.panel);
    const Expr middle = Expr::constant(u32, is_signed_integer(values.element()) ? 1 << (format.bits - 1) : 0);
    return word_of(width, [&](int64_t k) {
      const Dim row =
          block * format.block + (split ? row_in_plane(number, k, width) : number * (word_bits / width) + k);
      const Expr code = padded(values, row, column, cast(formula.read(values, {row, column}), u32) + middle);
      if (!split) return code;
      return Expr::apply(ScalarOp::shift_right, {code, Expr::constant(u32, lowest_bit)}) &&
             Expr::constant(u32, (1 << width) - 1);
    });
  };
  const Expr word = split ? select(less(place, Dim(layout.high_plane)), plane(layout.values, low_plane_bits, 0),
                                   plane(layout.high_plane, format.bits - low_plane_bits, low_plane_bits))
                          : plane(layout.values, format.bits, 0);
  const Expr rest = format.zero_point
                        ? select(less(place, Dim(layout.values)), parameters(operands[2], layout.zero_points), word)
                        : word;
  return select(less(place, Dim(layout.zero_points)), parameters(operands[1], 0), rest);
}

Expr block_element(const BlockFormat& format, const Dim& depth, const std::function<Expr(const Expr&)>& read,
                   const Dim& row, const Expr& column) {
  const RecordLayout layout = layout_of(format);
  const Expr panel = divided(column, format.panel) * Expr(ceil_div(depth, format.block) * layout.words);
  const Dim record = floor_div(row, format.block) * layout.words;
  const Expr lane = modulo(column, format.panel);
  const auto parameter = [&](ElementType type, int64_t start) {
    const int64_t count = word_bits / bit_width(type);
    const Expr bits =
        field_of(read(panel + divided(lane, count) + Expr(record + start)), modulo(lane, count), bit_width(type));
    return cast(Expr::apply(ScalarOp::bitcast, {cast(bits, bits_of(type))}, type), f32);
  };
  const bool split = is_split(format.bits);
  const auto field = [&](int64_t start, int64_t width) {
    const int64_t count = word_bits / width;
    const Expr word =
        read(panel + lane + Expr(record + start + floor_div(mod(row, format.block), count) * format.panel));
    return field_of(word, split ? place_in_plane(row, width) : mod(row, count), width);
  };
  Expr code = field(layout.values, split ? low_plane_bits : format.bits);
  if (split) {
    const Expr high = field(layout.high_plane, format.bits - low_plane_bits);
    code = code || Expr::apply(ScalarOp::shift_left, {high, Expr::constant(u32, low_plane_bits)});
  }
  if (!format.levels.empty()) return level_at(format.levels, code) * parameter(format.scale, 0);
  if (is_rounded(format))
    return cast(Expr::apply(ScalarOp::bitcast, {cast(code, u16)}, i16), f32) * parameter(format.scale, 0);
  const Expr value = cast(cast(code, i32), f32);
  const Expr zero = format.zero_point ? parameter(*format.zero_point, layout.zero_points)
                                      : Expr::constant(f32, 1 << (format.bits - 1));
  return (value - zero) * parameter(format.scale, 0);
}

}  // namespace onnxc::ir
