#include <array>
#include <clocale>
#include <cwctype>
#include <memory>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/strings.h"

namespace onnxc::frontend::ops {
namespace {

constexpr ElementType byte = ElementType::u8;
constexpr ElementType integer = ElementType::i64;

Item string_concat(Op& op) {
  const Value a = string_input(op, 0);
  const Value b = string_input(op, 1);
  const Shape shape = broadcast_shapes(op.function(), string_shape(a), string_shape(b));
  const Value front = broadcast_to(a, joined(shape, {a.dim(-1)}));
  const Value back = broadcast_to(b, joined(shape, {b.dim(-1)}));
  Formula formula(op.function(), joined(shape, {a.dim(-1) + b.dim(-1)}));
  const Expr length = formula.read_broadcast(string_lengths(front));
  const auto byte_at = [&](Value bytes, const Expr& place) {
    return read_or_zero(formula, bytes, replacing(as_exprs(formula.index()), bytes.rank() - 1, place));
  };
  const Expr place = formula.index(-1);
  return as_strings(formula.finish(select(less(place, length), byte_at(front, place), byte_at(back, place - length))));
}

/// Whether `text` starts at each byte of each row.
Value starts_here(Value rows, const std::string& text) {
  const Value wanted = flattened(string_list(rows.function(), {text}));
  Formula formula(rows.function(), rows.shape());
  return formula.finish(Expr::reduce(ReduceKind::min, wanted.dim(0), [&](const Dim& k) {
    return equal(read_or_zero(formula, rows, {formula.index(0), formula.index(1) + k}), formula.read(wanted, {k}));
  }));
}

Value is_white_space(Value bytes) {
  return either(is_same(bytes, scalar_like(bytes, ' ')), both(is_above(bytes, '\t' - 1), is_below(bytes, '\r' + 1)));
}

/// Walks along all rows at once. Gives the number of pieces in each row, and for each byte, [width, rows], its piece
/// and its place in it, which is negative for a byte that is in none.
Values find_pieces(Value rows, const std::string& delimiter, double most_splits) {
  ir::Function& function = rows.function();
  const Value marks = delimiter.empty() ? is_white_space(rows) : starts_here(rows, delimiter);
  const Value lengths = flattened(string_lengths(rows));
  const Value none = zeros(function, integer, {rows.dim(0)});
  const Values initial = {delimiter.empty() ? none : none + 1, none - 1};
  const Values results = make_loop(int_scalar(function, rows.dim(1)), {}, initial, [&](const LoopBody& loop) {
    const Value count = loop.carried[0];
    const Value before = loop.carried[1];
    const Value inside = is_below(loop.trip, loop.capture(lengths));
    const Value marked = gather(loop.capture(marks), loop.trip, 1);
    const Value may_split = is_below(count, most_splits + 1);
    Value place;
    Value starts;
    if (delimiter.empty()) {
      place = select(both(marked, either(may_split, is_below(before, 0))), scalar_like(before, -1), before + 1);
      starts = is_same(place, scalar_like(place, 0));
    } else {
      // The place counts up through the delimiter, and reaches 0 just after it.
      starts = both(both(marked, may_split), is_above(before, -2));
      place = select(starts, scalar_like(before, -static_cast<double>(delimiter.size())), before + 1);
    }
    const Value pieces = count + cast(both(starts, inside), integer);
    return LoopStep{{pieces, place}, {pieces - 1, select(inside, place, -1)}, {}};
  });
  return {results[0], results[2], results[3]};
}

Items string_split(Op& op) {
  const Value bytes = string_input(op, 0);
  const Dim count = product(string_shape(bytes));
  const Dim& width = bytes.dim(-1);
  const Value rows = regroup(bytes, {count, width});
  const auto* delimiter = op.find<std::string>("delimiter");
  const int64_t most_splits = op.attribute("maxsplit", -1);
  const Values found =
      find_pieces(rows, delimiter != nullptr ? *delimiter : "",
                  static_cast<double>(most_splits < 0 ? largest_dimension : std::min(most_splits, largest_dimension)));
  const Dim pieces = to_dim(maximum(reduce(ReduceKind::max, found[0], {0}), 0), "pieces");
  const Dim total = count * pieces * width;
  const Value piece = iota(op.function(), count) * size_as(found[1], pieces) + found[1];
  // Bytes that are in no piece go to one more place, which is then cut off.
  const Value positions =
      select(is_below(found[2], 0), size_as(piece, total), piece * size_as(piece, width) + found[2]);
  const Value flat =
      op.function().make(Scatter{}, {zeros(op.function(), byte, {total + 1}), positions, swap_axes(rows, 0, 1)});
  return {as_strings(regroup(slice(flat, 0, 0, total), joined(string_shape(bytes), {pieces, width}))),
          regroup(found[0], string_shape(bytes))};
}

/// For each character of up to three bytes, its other case if that has as many bytes.
Value case_table(ir::Function& function, bool upper) {
  const std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> unicode(
      newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr), freelocale);
  if (unicode == nullptr) fail("changing case needs the locale C.UTF-8, which this machine lacks");
  const auto length = [](wint_t code) { return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4; };
  Ints codes;
  for (wint_t code = 0; code < 0x10000; ++code) {
    const wint_t other = upper ? towupper_l(code, unicode.get()) : towlower_l(code, unicode.get());
    codes.push_back(length(other) == length(code) ? other : code);
  }
  return constant(function, Tensor::from_ints(ElementType::u16, {std::ssize(codes)}, codes));
}

/// `rows` is [strings, width], in UTF-8.
Value change_case(Value rows, bool upper) {
  const Value table = case_table(rows.function(), upper);
  Formula formula(rows.function(), rows.shape());
  const auto byte_at = [&](int64_t distance) {
    return cast(read_or_zero(formula, rows, {formula.index(0), formula.index(1) + distance}), ElementType::i32);
  };
  const auto bits = [](const Expr& x, int shift, int mask) {
    return Expr::apply(ScalarOp::shift_right, {x, like(x, shift)}) && like(x, mask);
  };
  // By length: the fixed bits of the first byte, and how many of its bits belong to the character.
  constexpr std::array<std::pair<int, int>, 3> leads{{{0x00, 7}, {0xC0, 5}, {0xE0, 4}}};
  Expr result = byte_at(0);
  for (int last = 0; last < 3; ++last) {
    const auto [mark, lead_bits] = leads.at(last);
    for (int own = 0; own <= last; ++own) {
      Expr code = bits(byte_at(-own), 0, (1 << lead_bits) - 1);
      for (int k = 1; k <= last; ++k) code = code * 64 + bits(byte_at(k - own), 0, 63);
      const Expr other = cast(formula.read_at(table, {code}), ElementType::i32);
      const Expr changed =
          own == 0 ? bits(other, 6 * last, (1 << lead_bits) - 1) + mark : bits(other, 6 * (last - own), 63) + 0x80;
      result = select(equal(bits(byte_at(-own), lead_bits, 0xFF), like(result, mark >> lead_bits)), changed, result);
    }
  }
  return formula.finish(cast(result, byte));
}

Value without_stop_words(Value rows, const std::vector<std::string>& words, bool case_sensitive) {
  const auto comparable = [&](Value bytes) { return case_sensitive ? bytes : change_case(bytes, false); };
  const Value matches = same_strings(unsqueeze(comparable(rows), 1), comparable(string_list(rows.function(), words)));
  const Value dropped = cast(flattened(reduce(ReduceKind::max, matches, {1})), integer);
  const Dim kept = to_dim(reduce(ReduceKind::sum, 1 - dropped, {0}), "words");
  return gather(rows, slice(rows.function().make(Sort{}, {dropped}), 0, 0, kept), 0);
}

Item string_normalizer(Op& op) {
  const Value bytes = string_input(op, 0);
  if (bytes.rank() != 2 && bytes.rank() != 3) fail("the strings must have the shape [C] or [1, C]");
  Value rows = reshape(bytes, {bytes.dim(-2), bytes.dim(-1)});
  const auto* words = op.find<std::vector<std::string>>("stopwords");
  if (words != nullptr && !words->empty()) rows = without_stop_words(rows, *words, op.flag("is_case_sensitive"));
  const std::string_view action = op.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") rows = change_case(rows, action == "UPPER");
  // No strings at all become one empty string.
  rows = pad(rows, Shape{0, 0}, Shape{max(rows.dim(0), 1) - rows.dim(0), 0}, Scalar::from_int(byte, 0));
  return as_strings(bytes.rank() == 3 ? unsqueeze(rows, 0) : rows);
}

}  // namespace

void add_strings(Table& table) {
  table.add("StringConcat", since(20), string_concat);
  table.add("StringSplit", since(20), string_split).except("white space beyond ASCII");
  table.add("StringNormalizer", since(10), string_normalizer)
      .except("rules of a locale, and case changes that change a character's length");
  add_string_views(table);
}

}  // namespace onnxc::frontend::ops
