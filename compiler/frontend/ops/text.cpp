#include <clocale>
#include <cwctype>
#include <memory>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/strings.h"
#include "compiler/frontend/ops/utf8.h"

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

/// The other case of each character up to U+FFFF, or only of ASCII.
Value case_table(ir::Function& function, bool upper, bool ascii) {
  const std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> locale(
      newlocale(LC_CTYPE_MASK, ascii ? "C" : "C.UTF-8", nullptr), freelocale);
  if (locale == nullptr) fail("changing case needs the locale C.UTF-8, which this machine lacks");
  Ints codes;
  for (wint_t code = 0; code < (ascii ? 0x80 : 0x10000); ++code)
    codes.push_back(upper ? towupper_l(code, locale.get()) : towlower_l(code, locale.get()));
  return constant(function, Tensor::from_ints(ElementType::u16, {std::ssize(codes)}, codes));
}

/// `rows` is [strings, width], in UTF-8.
Value change_case(Value rows, bool upper, bool ascii) {
  const Value table = case_table(rows.function(), upper, ascii);
  // The bytes of other characters are beyond the table of ASCII, and so need no decoding.
  const Value codes = ascii ? rows : decode_utf8(rows);
  Formula formula(rows.function(), rows.shape());
  const Expr code = formula.read(codes, formula.index());
  const Expr other = cast(formula.read_at(table, {code}), code.type());
  const Value changed = formula.finish(select(in_bounds(cast(code, integer), table.dim(0)), other, code));
  return ascii ? changed : encode_utf8(changed);
}

Value without_stop_words(Value rows, const std::vector<std::string>& words, bool case_sensitive, bool ascii) {
  const auto comparable = [&](Value bytes) { return case_sensitive ? bytes : change_case(bytes, false, ascii); };
  const Value listed = comparable(string_list(rows.function(), words));
  const Value texts = comparable(rows);
  // A string may be a whole document, of which only the start need meet each word.
  const Value same_start = same_strings(unsqueeze(with_width(texts, listed.dim(1)), 1), listed);
  const Value matches = both(same_start, is_at_most(string_lengths(texts), int_scalar(rows.function(), listed.dim(1))));
  const Value dropped = cast(flattened(reduce(ReduceKind::max, matches, {1})), integer);
  const Dim kept = to_dim(reduce(ReduceKind::sum, 1 - dropped, {0}), "words");
  return gather(rows, slice(rows.function().make(Sort{}, {dropped}), 0, 0, kept), 0);
}

Item string_normalizer(Op& op) {
  const Value bytes = string_input(op, 0);
  if (bytes.rank() != 2 && bytes.rank() != 3) fail("the strings must have the shape [C] or [1, C]");
  Value rows = reshape(bytes, {bytes.dim(-2), bytes.dim(-1)});
  const auto* locale = op.find<std::string>("locale");
  const bool ascii = locale != nullptr && (*locale == "C" || *locale == "POSIX");
  const bool case_sensitive = op.flag("is_case_sensitive");
  const auto* words = op.find<std::vector<std::string>>("stopwords");
  if (words != nullptr && !words->empty()) rows = without_stop_words(rows, *words, case_sensitive, ascii);
  const std::string_view action = op.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") rows = change_case(rows, action == "UPPER", ascii);
  // No strings at all become one empty string.
  rows = pad(rows, Shape{0, 0}, Shape{max(rows.dim(0), 1) - rows.dim(0), 0}, Scalar::from_int(byte, 0));
  return as_strings(bytes.rank() == 3 ? unsqueeze(rows, 0) : rows);
}

}  // namespace

void add_strings(Table& table) {
  table.add("StringConcat", since(20), string_concat);
  table.add("StringSplit", since(20), string_split).except("white space beyond ASCII");
  table.add("StringNormalizer", since(10), string_normalizer)
      .except("rules of a locale, and case changes beyond U+FFFF");
  add_string_views(table);
}

}  // namespace onnxc::frontend::ops
