// Pack and Unpack. A row of codes becomes a row of groups, each a number whose digits are some codes. The bits of the
// groups, lowest first, are then cut into words.

#include <bit>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

constexpr int64_t code_bits = 8;

struct Grouping {
  explicit Grouping(const Op& op) {
    const auto* bits = op.find<int64_t>("bits");
    if (bits != nullptr && (op.find<int64_t>("radix") != nullptr || op.find<int64_t>("group_size") != nullptr))
      fail("attribute \"bits\" excludes \"radix\" and \"group_size\"");
    if (bits != nullptr && (*bits < 1 || *bits > code_bits))
      fail("attribute \"bits\" must be from 1 to 8, but is {}", *bits);
    radix = bits != nullptr ? int64_t{1} << *bits : op.required<int64_t>("radix");
    size = bits != nullptr ? 1 : op.required<int64_t>("group_size");
    if (radix < 2 || radix > (1 << code_bits) || size < 1)
      fail("attribute \"radix\" must be from 2 to 256, and \"group_size\" positive");
    int64_t power = 1;
    for (int64_t digit = 0; digit < size; ++digit) {
      powers.push_back(power);
      if (__builtin_mul_overflow(power, radix, &power)) fail("a group must fit in 63 bits");
    }
    width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(power - 1)));
  }

  int64_t radix = 0;
  /// Codes in a group, and the worth of each.
  int64_t size = 0;
  Ints powers;
  /// Bits of a group.
  int64_t width = 0;
};

int64_t word_bits(ElementType type) {
  if (type != ElementType::u8 && type != ElementType::u32)
    fail("packed words must be uint8 or uint32, not {}", long_name(type));
  return bit_width(type);
}

/// Takes the numbers along an axis as a stream of `from` bits each, and cuts that into `count` numbers of `to` bits.
Value recut(Value x, int64_t axis, int64_t from, int64_t to, const Dim& count) {
  Formula formula(x.function(), replacing(x.shape(), axis, count));
  return formula.finish(Expr::reduce(ReduceKind::sum, to, [&](const Dim& place) {
    const Dim position = formula.index(axis) * to + place;
    const Index source = replacing(formula.index(), axis, floor_div(position, from));
    const Expr number = cast(read_or_zero(formula, x, as_exprs(source)), ElementType::i64);
    const Expr bit = Expr::apply(ScalarOp::shift_right, {number, mod(position, from)}) && like(number, 1);
    return Expr::apply(ScalarOp::shift_left, {bit, place});
  }));
}

Value pack(Op& op) {
  const Value codes = op.input(0);
  require_integer(codes, "the codes");
  const int64_t axis = op.axis(codes.rank(), -1);
  const Grouping grouping(op);
  const Value powers = int_list(op.function(), grouping.powers);
  const Dim count = ceil_div(codes.dim(axis), grouping.size);
  Formula formula(op.function(), replacing(codes.shape(), axis, count));
  const Value groups = formula.finish(Expr::reduce(ReduceKind::sum, grouping.size, [&](const Dim& digit) {
    const Index source = replacing(formula.index(), axis, formula.index(axis) * grouping.size + digit);
    const Expr code = cast(read_or_zero(formula, codes, as_exprs(source)), ElementType::i64);
    return code * formula.read(powers, {digit});
  }));
  const ElementType type = op.element_type("output_type", ElementType::u8);
  const int64_t bits = word_bits(type);
  return cast(recut(groups, axis, grouping.width, bits, ceil_div(count * grouping.width, bits)), type);
}

Value unpack(Op& op) {
  const Value words = op.input(0);
  const int64_t axis = op.axis(words.rank(), -1);
  const Grouping grouping(op);
  const int64_t bits = word_bits(words.element());
  const Dim codes = size_in(op.input(1), "count");
  const Dim count = ceil_div(codes, grouping.size);
  require_equal(op.function(), words.dim(axis), ceil_div(count * grouping.width, bits),
                "the number of words does not fit the count");
  const Value groups = recut(words, axis, bits, grouping.width, count);
  const Value powers = int_list(op.function(), grouping.powers);
  Formula formula(op.function(), replacing(words.shape(), axis, codes));
  const Dim& place = formula.index(axis);
  const Expr group = formula.read(groups, replacing(formula.index(), axis, floor_div(place, grouping.size)));
  const Expr upper_digits = group / formula.read(powers, {mod(place, grouping.size)});
  return formula.finish(cast(Expr::apply(ScalarOp::rem, {upper_digits, Dim(grouping.radix)}), ElementType::u8));
}

}  // namespace

void add_bit_packing(Table& table) {
  table.add("Pack", since(29), pack);
  table.add("Unpack", since(29), unpack).shaped_by({1});
}

}  // namespace onnxc::frontend::ops
