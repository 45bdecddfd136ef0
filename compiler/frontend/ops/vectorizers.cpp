// The operators that turn words or named features into a row with a column for each entry of a vocabulary.

#include <algorithm>
#include <map>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/key_lookup.h"
#include "compiler/frontend/ops/strings.h"

namespace onnxc::frontend::ops {
namespace {

using Strings = std::vector<std::string>;

/// A list of words and a tensor of them, with each word replaced by its first position in the list, or else by -1.
struct NumberedWords {
  Ints listed;
  Value given;
};

template <class Word>
Ints first_positions(const std::vector<Word>& words) {
  std::map<Word, int64_t> firsts;
  Ints positions;
  for (const Word& word : words) positions.push_back(firsts.try_emplace(word, std::ssize(positions)).first->second);
  return positions;
}

/// The list is one of two attributes, as the type of `words` says.
NumberedWords number_words(const Op& op, const Item& words, std::string_view of_strings, std::string_view of_integers) {
  if (words.kind == Item::Kind::strings) {
    const Strings& list = op.required<Strings>(of_strings);
    return {first_positions(list), find_strings(words.values.front(), list)};
  }
  require_integer(words.tensor(), "words that are not strings");
  const Ints& list = op.required<Ints>(of_integers);
  return {first_positions(list), find_integers(cast(words.tensor(), ElementType::i64), list)};
}

/// The n-grams of one length n, and the beginnings of that length of longer ones: a level of a trie.
struct Level {
  /// The number of a node, from that of its parent and its last word.
  int64_t node_for(int64_t parent, int64_t word, int64_t words) {
    const auto [entry, added] = nodes.try_emplace(parent * words + word, std::ssize(keys));
    if (added) {
      keys.push_back(entry->first);
      grams.push_back(-1);
    }
    return entry->second;
  }

  std::map<int64_t, int64_t> nodes;
  Ints keys;
  /// For each node, its number among the n-grams of the pool, or -1 if it is not counted.
  Ints grams;
};

std::vector<Level> trie_of(const Op& op, const Ints& pool, int64_t gram_count) {
  const int64_t shortest = op.required<int64_t>("min_gram_length");
  const int64_t longest = op.required<int64_t>("max_gram_length");
  Ints starts = op.required<Ints>("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (!std::ranges::is_sorted(starts) || starts.front() < 0) fail("attribute \"ngram_counts\" does not fit the pool");
  std::vector<Level> levels;
  int64_t gram = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    for (int64_t start = starts[n - 1]; start + n <= starts[n]; start += n, ++gram) {
      if (n < shortest || n > longest) continue;
      levels.resize(n);
      int64_t node = 0;
      for (int64_t k = 0; k < n; ++k) node = levels[k].node_for(node, pool[start + k], std::ssize(pool));
      if (levels.back().grams[node] >= 0) fail("the pool holds one of its {}-grams twice", n);
      levels.back().grams[node] = gram;
    }
  }
  if (gram != gram_count) fail("there must be an index for each n-gram ({} and {})", gram_count, gram);
  return levels;
}

/// [rows, gaps, length]: the word that comes `steps` after each place, in steps of one more than the gap.
Value words_after(Value rows, const Dim& gaps, int64_t steps) {
  Formula formula(rows.function(), {rows.dim(0), gaps, rows.dim(1)});
  const Dim place = formula.index(2) + steps * (formula.index(1) + 1);
  return formula.finish(select(less(place, rows.dim(1)), formula.read(rows, {formula.index(0), place}), Dim(-1)));
}

/// What each n-gram of the pool adds to its column, or in the mode IDF, sets it to.
std::vector<float> weights_of(const Op& op, std::string_view mode, size_t gram_count) {
  const std::vector<float> given = op.floats("weights");
  if (!given.empty() && given.size() != gram_count) fail("attribute \"weights\" must have a value for each n-gram");
  return mode == "TF" || given.empty() ? std::vector<float>(gram_count, 1) : given;
}

/// [rows, width]. Walks down the trie from every place at once.
Value count_grams(const Op& op, Value rows, const Ints& pool) {
  ir::Function& function = op.function();
  const Ints& columns = op.required<Ints>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0) fail("attribute \"ngram_indexes\" must list positions");
  const std::string_view mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  const Value weights = float_list(function, weights_of(op, mode, columns.size()));
  const int64_t most_skipped = std::clamp<int64_t>(op.required<int64_t>("max_skip_count"), 0, largest_dimension);
  const Dim gaps = min(most_skipped, rows.dim(1)) + 1;
  const Dim width = Dim(std::ranges::max(columns)) + 1;
  const Dim total = rows.dim(0) * width;
  const Value row_starts = regroup(iota(function, rows.dim(0)) * int_scalar(function, width), {rows.dim(0), 1, 1});
  // What is no n-gram goes to one more place, which is then cut off.
  Value y = zeros(function, ElementType::f32, {total + 1});
  Value nodes = int_scalar(function, 0);
  int64_t steps = 0;
  for (Level& level : trie_of(op, pool, std::ssize(columns))) {
    const Value words = words_after(rows, steps == 0 ? 1 : gaps, steps);
    ++steps;
    // A parent of -1 gives a negative key.
    nodes =
        find_integers(select(is_above(words, -1), nodes * static_cast<double>(pool.size()) + words, -1), level.keys);
    if (std::ranges::max(level.grams) < 0) continue;
    level.grams.push_back(-1);
    const Value grams = gather(int_list(function, level.grams), nodes, 0);
    const Value found = row_starts + gather(int_list(function, columns), grams, 0);
    const Value positions = select(is_below(grams, 0), int_scalar(function, total), found);
    y = scatter(y, positions, gather(weights, grams, 0), mode == "IDF" ? std::nullopt : std::optional(ReduceKind::sum));
  }
  return regroup(slice(y, 0, 0, total), {rows.dim(0), width});
}

Value tf_idf_vectorizer(Op& op) {
  const NumberedWords words = number_words(op, op.item(0), "pool_strings", "pool_int64s");
  const int64_t rank = words.given.rank();
  if (rank > 2) fail("the words must have rank 1 or 2, but have rank {}", rank);
  if (rank == 2) return count_grams(op, words.given, words.listed);
  return flattened(count_grams(op, unsqueeze(flattened(words.given), 0), words.listed));
}

Item dict_vectorizer(Op& op) {
  ir::Function& function = op.function();
  const Item map = op.item(0);
  if (map.kind != Item::Kind::map) fail("input 0 must be a map, but is {}", map.describe());
  const auto part = [&](size_t k) { return map.values[k].rank() == 2 ? as_strings(map.values[k]) : map.values[k]; };
  const NumberedWords keys = number_words(op, part(0), "string_vocabulary", "int64_vocabulary");
  const Value values = map.values[1];
  const Dim columns = std::ssize(keys.listed);
  // Unknown keys go to one more column, and missing ones take one more value, which is zero or empty.
  const Value places = select(is_below(keys.given, 0), int_scalar(function, columns), keys.given);
  const Value missing = broadcast_to(int_scalar(function, values.dim(0)), {columns + 1});
  const Value entries = scatter(missing, places, iota(function, values.dim(0)));
  const Value padded = concat({values, zeros(function, values.element(), replacing(values.shape(), 0, 1))}, 0);
  const Value row = unsqueeze(gather(padded, gather(entries, int_list(function, keys.listed), 0), 0), 0);
  return values.rank() == 2 ? as_strings(row) : row;
}

}  // namespace

void add_vectorizers(Table& table) {
  table.add("TfIdfVectorizer", since(9), tf_idf_vectorizer);
  table.add("DictVectorizer", since(1, ml_domain), dict_vectorizer);
}

}  // namespace onnxc::frontend::ops
