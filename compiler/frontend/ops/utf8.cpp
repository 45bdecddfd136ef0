#include "compiler/frontend/ops/utf8.h"

#include <array>

#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

constexpr ElementType integer = ElementType::i32;
/// Each byte after the first is 10xxxxxx.
constexpr int trailing_bits = 6;
constexpr int trailing_mark = 0x80;
constexpr int trailing_mask = (1 << trailing_bits) - 1;
/// By the number of trailing bytes: the fixed bits of the first byte, and the least code point that needs so many.
constexpr std::array<int, 4> first_marks{0, 0xC0, 0xE0, 0xF0};
constexpr std::array<int, 4> least_codes{0, 0x80, 0x800, 0x10000};

Expr number(int value) { return Expr::constant(integer, value); }

/// The entry of `list` for the number of trailing bytes of a character.
Expr by_length(const Expr& code, const std::array<int, 4>& list) {
  Expr entry = number(list[0]);
  for (size_t k = 1; k < list.size(); ++k)
    entry = select(less(code, number(least_codes.at(k))), entry, number(list.at(k)));
  return entry;
}

Expr trailing_count(const Expr& code) { return by_length(code, {0, 1, 2, 3}); }

}  // namespace

Value decode_utf8(Value rows) {
  Formula formula(rows.function(), rows.shape());
  const auto byte_at = [&](int64_t distance) {
    return cast(read_or_zero(formula, rows, {formula.index(0), formula.index(1) + distance}), integer);
  };
  const auto trails = [](const Expr& byte) { return equal(byte && number(~trailing_mask), number(trailing_mark)); };
  const Expr first = byte_at(0);
  Expr code = first;
  Expr bits = first;
  Expr valid = truth(true);
  Expr is_expected = truth(false);
  for (int k = 1; k < std::ssize(first_marks); ++k) {
    const Expr is_shorter = less(first, number(first_marks.at(k)));
    bits = bits * (1 << trailing_bits) + (byte_at(k) && number(trailing_mask));
    code = select(is_shorter, code, bits && number((1 << (trailing_bits * (k + 1) - k)) - 1));
    valid = valid && (is_shorter || trails(byte_at(k)));
    is_expected = is_expected || less_equal(number(first_marks.at(k)), byte_at(-k));
  }
  return formula.finish(Expr::checked(valid && equal(trails(first), is_expected),
                                      select(trails(first), number(-1), code), "a string is not valid UTF-8"));
}

Value encode_utf8(Value codes) {
  ir::Function& function = codes.function();
  const Dim& count = codes.dim(0);
  Formula measuring(function, codes.shape());
  const Expr own = measuring.read(codes, measuring.index());
  const Value sizes =
      measuring.finish(cast(select(less(own, number(0)), number(0), trailing_count(own) + 1), ElementType::i64));
  const Value ends = running(ReduceKind::sum, sizes, 1);
  // The zeros that pad a string need no room.
  const Value is_text = is_above(codes, 0);
  const Dim width = size_in(maximum(reduce(ReduceKind::max, select(is_text, ends, 0), {0, 1}), 0), "width");
  const Value row_starts = unsqueeze(iota(function, count), 1) * int_scalar(function, width + 1);
  const Value positions = row_starts + select(is_text, ends - sizes, int_scalar(function, width));
  const Value spread = scatter(zeros(function, integer, {count, width + 1}), positions, codes);

  Formula formula(function, {count, width});
  Expr byte = number(0);
  for (int k = 0; k < std::ssize(first_marks); ++k) {
    const Expr code = read_or_zero(formula, spread, {formula.index(0), formula.index(1) - k});
    const Expr left = trailing_count(code) - k;
    const Expr bits = Expr::apply(ScalarOp::shift_right, {code, left * trailing_bits});
    const Expr part = k == 0 ? bits + by_length(code, first_marks) : (bits && number(trailing_mask)) + trailing_mark;
    byte = select(less(left, number(0)), byte, part);
  }
  return formula.finish(cast(byte, ElementType::u8));
}

}  // namespace onnxc::frontend::ops
