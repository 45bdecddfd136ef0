#include "passes/prune/token_tables.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/module.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// Cost models take it to be all the tokens, so that they choose as they would for the padded batch.
Dim bind_count(Value lengths, const Dim& all) {
  const bool is_estimated = low_estimate(all) == typical(all);
  const Dim count = lengths.function().module().add_symbol(
      "tokens", {all.range().min > 0 ? 1 : 0, std::min(all.range().max, largest_dimension)},
      is_estimated ? std::optional(static_cast<int64_t>(std::min<double>(typical(all), largest_dimension)))
                   : std::nullopt);
  lengths.function().make_results(Bind{count}, {reduce(ReduceKind::sum, lengths, {0})});
  return count;
}

Value sums_before(Value counts) { return counts.function().make(Scan{.exclusive = true}, {counts}); }

}  // namespace

std::vector<Value*> TokenTables::values() {
  std::vector<Value*> all{&lengths};
  for (RowChoice* choice :
       {&padded_to_packed, &packed_to_padded, &padded_to_aligned, &packed_to_aligned, &aligned_to_packed}) {
    for (Value& table : choice->tables) all.push_back(&table);
    all.push_back(&choice->filled);
  }
  std::erase_if(all, [](const Value* value) { return !*value; });
  return all;
}

TokenTables make_token_tables(Value kept) {
  Function& function = kept.function();
  const Shape& padded = kept.shape();
  const Value ones = cast(kept, ElementType::i64);
  const Value lengths = reshaped(reduce(ReduceKind::sum, ones, {1}), {padded[0]});
  const Value starts = sums_before(lengths);
  const Shape packed{1, bind_count(lengths, product(padded))};
  const Value places = function.make(TruePositions{packed[1]}, {reshaped(kept, {product(padded)})});
  const Value length = dims(function, {padded[1]}, {});
  const Value sequences = places / length;
  const Value positions = places - sequences * length;

  Formula slot(function, {packed[1]});
  const Value slots = slot.finish(Expr(slot.index(0)) - slot.read_flat(starts, slot.read(sequences, slot.index())));
  Formula token(function, padded);
  const Value tokens = token.finish(select(less(token.index(1), token.read(lengths, {token.index(0)})),
                                           token.read(starts, {token.index(0)}) + token.index(1), Dim(0)));
  Formula position(function, padded);
  const Value aligned_positions =
      position.finish(position.read_flat(positions, position.read(tokens, position.index())));

  // Rows have no index for the only sequence.
  const auto choice = [&](const Shape& from, const Shape& to, Value sequence_table, Value position_table) {
    const ptrdiff_t first = padded[0] == 1 ? 1 : 0;
    RowChoice result{{from.begin() + first, from.end()}, {to.begin() + first, to.end()}};
    if (first == 0) result.tables.push_back(sequence_table ? reshaped(sequence_table, result.to) : Value());
    result.tables.push_back(reshaped(position_table, result.to));
    return result;
  };
  TokenTables tables{.padded_to_packed = choice(padded, packed, sequences, positions),
                     .packed_to_padded = choice(packed, padded, {}, sums_before(reshaped(ones, {product(padded)}))),
                     .padded_to_aligned = choice(padded, padded, {}, aligned_positions),
                     .packed_to_aligned = choice(packed, padded, {}, tokens),
                     .aligned_to_packed = choice(padded, packed, sequences, slots),
                     .lengths = lengths};
  tables.packed_to_padded.filled = reshaped(kept, tables.packed_to_padded.to);
  return tables;
}

}  // namespace onnxc::passes
