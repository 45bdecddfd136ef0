// Tokenizer cuts strings by regular expressions, which become automata at compile time. All strings advance together,
// in time proportional to their length:
//
// 1. Each byte becomes a symbol of the automata.
// 2. A walk backwards finds where the longest match from each place ends. It keeps that for every state, since the end
//    for a state here is the end for its successor one place on.
// 3. A walk forwards takes the leftmost match, and goes on after it.
//
// What a separator takes becomes "no text", which the next pattern sees as the end of one text and the start of
// another. The last pattern takes the tokens. Tensors are [places, strings], with one place after the last byte.

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/frontend/ops/strings.h"
#include "compiler/frontend/ops/utf8.h"
#include "compiler/frontend/regex/automata.h"

namespace onnxc::frontend::ops {
namespace {

using regex::Automata;
constexpr ElementType integer = ElementType::i32;

Value table_of(ir::Function& function, Ints shape, const Ints& values) {
  return constant(function, Tensor::from_ints(integer, std::move(shape), values));
}

/// `rows` is [strings, width], in UTF-8.
Value symbols_of(Value rows, const Automata& automata) {
  ir::Function& function = rows.function();
  const Value table = table_of(function, {std::ssize(automata.symbols)}, automata.symbols);
  Formula formula(function, {rows.dim(1) + 1, rows.dim(0)});
  const Dim &place = formula.index(0), &row = formula.index(1);
  const Expr code = formula.read(decode_utf8(rows), {row, place});
  const Expr of_character = formula.read_at(table, {minimum(cast(code, ElementType::i64), table.dim(0) - 1)});
  const Expr symbol = select(less(code, like(code, 0)), like(code, Automata::trailing_byte), of_character);
  const Expr inside = less(place, formula.read(string_lengths(rows), {row, 0}));
  return formula.finish(select(inside && less(place, rows.dim(1)), symbol, like(code, Automata::no_text)));
}

/// Where the longest match from each place ends, or -1. `moves` and `starts` are the tables of one automaton.
Value longest_matches(Value symbols, Value moves, Value starts) {
  ir::Function& function = symbols.function();
  const Dim &places = symbols.dim(0), &count = symbols.dim(1);
  const Value none = filled(function, Scalar::from_int(integer, -1), {count, moves.dim(1)});
  const Values results = make_loop(int_scalar(function, places), {}, {none}, [&](const LoopBody& loop) {
    const Value text = loop.capture(symbols);
    const auto place_in = [&](Formula& formula) { return Expr(places - 1) - formula.read(loop.trip, {}); };
    Formula step(loop.function, none.shape());
    const Expr place = place_in(step);
    const Expr move = step.read_at(loop.capture(moves), {step.read_at(text, {place, step.index(0)}), step.index(1)});
    const Expr successor = Expr::apply(ScalarOp::shift_right, {move, like(move, 1)});
    const Expr later = step.read_at(loop.carried[0], {step.index(0), successor});
    const Expr accepts = equal(move && like(move, 1), like(move, 1));
    const Value ends = step.finish(maximum(later, select(accepts, cast(place, integer), like(move, -1))));

    Formula start(loop.function, {count});
    const Expr here = place_in(start);
    const Expr before =
        select(less(Dim(0), here), start.read_at(text, {here - 1, start.index(0)}), like(move, Automata::no_text));
    const Expr state = start.read_at(loop.capture(starts), {before});
    return LoopStep{{ends}, {start.finish(start.read_at(ends, {start.index(0), state}))}};
  });
  return reversed(results.back(), 0);
}

Value place_numbers(Value like) { return unsqueeze(cast(iota(like.function(), like.dim(0)), integer), 1); }

/// Leaves only the matches of at least `least` characters.
Value long_enough(Value ends, Value symbols, Value least) {
  const Value firsts = cast(is_above(symbols, Automata::trailing_byte), integer);
  const Value before = running(ReduceKind::sum, firsts, 0) - firsts;
  return select(is_at_most(least, gather_elements(before, maximum(ends, 0), 0) - before), ends, -1);
}

/// For each place, the end of the last match that was taken there or before it.
Value take_leftmost(Value ends, Value symbols) {
  ir::Function& function = ends.function();
  const Value candidates = select(is_above(symbols, Automata::trailing_byte), ends, -1);
  const Value none = zeros(function, integer, {ends.dim(1)});
  return make_loop(int_scalar(function, ends.dim(0)), {}, {none},
                   [&](const LoopBody& loop) {
                     const Value place = cast(loop.trip, integer);
                     const Value end = gather(loop.capture(candidates), loop.trip, 0);
                     const Value is_free = is_at_most(loop.carried[0], place);
                     const Value taken = select(both(is_free, is_below(place, end)), end, loop.carried[0]);
                     return LoopStep{{taken}, {taken}};
                   })
      .back();
}

/// What take_leftmost() gives for the last pattern.
Value find_tokens(Value rows, const Automata& automata, int64_t least_characters) {
  ir::Function& function = rows.function();
  const Value moves = table_of(function, {automata.patterns, automata.symbol_count, automata.states}, automata.moves);
  const Value starts = table_of(function, {automata.patterns, automata.symbol_count}, automata.starts);
  // A separator may be of any length.
  const Value least = table_of(function, {automata.patterns},
                               replacing(Ints(automata.patterns), automata.patterns - 1, least_characters));
  const Value text = symbols_of(rows, automata);
  const Values initial = {text, zeros(function, integer, text.shape())};
  return make_loop(int_scalar(function, automata.patterns), {}, initial, [&](const LoopBody& loop) {
    const auto own = [&](Value table) { return gather(loop.capture(table), loop.trip, 0); };
    const Value symbols = loop.carried[0];
    const Value own_moves = own(moves);
    Value ends = longest_matches(symbols, own_moves, own(starts));
    if (least_characters > 1) ends = long_enough(ends, symbols, own(least));
    const Value taken = take_leftmost(ends, symbols);
    return LoopStep{{select(is_at_most(taken, place_numbers(taken)), symbols, Automata::no_text), taken}};
  })[1];
}

/// [strings, tokens, width].
Value collect_tokens(const Op& op, Value rows, Value taken) {
  constexpr double start_of_text = 2;
  constexpr double end_of_text = 3;
  ir::Function& function = op.function();
  const Dim& count = rows.dim(0);
  const Value places = place_numbers(taken);
  const Value earlier = pad(taken, Shape{1, 0}, Shape{-1, 0}, Scalar::from_int(integer, 0));
  const Value begins = is_below(earlier, taken);
  const Value numbers = running(ReduceKind::sum, cast(begins, ElementType::i64), 0);
  const Value totals = pick(numbers, 0, numbers.dim(0) - 1);
  const Dim most = size_in(maximum(reduce(ReduceKind::max, totals, {0}), 0), "tokens");
  // Tokens are numbered from 1, and the other places all go to number 0.
  const Value positions = select(begins, numbers, 0) + iota(function, count) * int_scalar(function, most + 1);
  const Value starts =
      scatter(zeros(function, integer, {count, most + 1}), positions, broadcast_to(places, taken.shape()));
  const Value longest = cast(reduce(ReduceKind::max, taken - places, {0, 1}), ElementType::i64);
  const Value filler = flattened(string_list(function, {op.required<std::string>("pad_value")}));
  const int64_t marks = op.required<int64_t>("mark") != 0 ? 1 : 0;
  const Dim width = size_in(maximum(longest, int_scalar(function, max(filler.dim(0), marks))), "token_width");

  Formula formula(function, {count, most + 2 * marks * min(most, 1), width});
  const Dim &row = formula.index(0), &within = formula.index(2);
  const Dim number = formula.index(1) + 1 - marks;
  const Expr total = formula.read(totals, {row});
  const Expr start = cast(formula.read(starts, {row, number}), ElementType::i64);
  const Expr end = cast(formula.read_at(taken, {start, row}), ElementType::i64);
  const Expr nothing = Expr::constant(rows.element(), 0);
  const Expr of_token = select(less(start + within, end), formula.read_at(rows, {row, start + within}), nothing);
  Expr byte = select(less_equal(number, total), of_token, read_or_zero(formula, filler, {within}));
  if (marks == 0) return formula.finish(byte);
  const auto mark = [&](double code) { return select(less(within, Dim(1)), like(nothing, code), nothing); };
  byte = select(equal(number, total + Dim(1)), mark(end_of_text), byte);
  return formula.finish(select(less(number, Dim(1)), mark(start_of_text), byte));
}

/// The separators, and then the pattern of a token.
std::vector<std::string> patterns_of(const Op& op) {
  const std::string any_character = "(?s).";
  const auto* separators = op.find<std::vector<std::string>>("separators");
  const auto* token = op.find<std::string>("tokenexp");
  if ((separators == nullptr) == (token == nullptr))
    fail("one of the attributes \"separators\" and \"tokenexp\" is needed");
  if (token != nullptr) return {*token == "." ? any_character : *token};
  if (*separators == std::vector<std::string>{""}) return {any_character};
  std::vector<std::string> patterns = *separators;
  patterns.push_back(any_character + "+");
  return patterns;
}

Item tokenizer(Op& op) {
  const Value bytes = string_input(op, 0);
  if (bytes.rank() != 2 && bytes.rank() != 3) fail("the strings must have the shape [C] or [N, C]");
  const int64_t least_characters = op.required<int64_t>("mincharnum");
  if (least_characters < 1 || least_characters > INT32_MAX) fail("attribute \"mincharnum\" is out of range");
  require_at_most(op.function(), bytes.dim(-1), INT32_MAX, "a string is too long");
  const Automata automata = regex::make_automata(patterns_of(op));
  for (int64_t pattern = 0; pattern + 1 < automata.patterns; ++pattern) {
    if (automata.matches_nothing(pattern)) unimplemented("separator {} can match an empty string", pattern);
  }
  const Value rows = regroup(bytes, {product(string_shape(bytes)), bytes.dim(-1)});
  const Value tokens = collect_tokens(op, rows, find_tokens(rows, automata, least_characters));
  return as_strings(regroup(tokens, joined(string_shape(bytes), axes_of(tokens.shape(), 1))));
}

}  // namespace

void add_tokenizer(Table& table) {
  table.add("Tokenizer", microsoft, tokenizer).except("classes of Unicode such as \\pL, separators that can be empty");
}

}  // namespace onnxc::frontend::ops
