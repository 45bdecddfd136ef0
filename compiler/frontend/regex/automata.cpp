#include "compiler/frontend/regex/automata.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/frontend/regex/syntax.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

// Thompson's construction, and then the subset construction. Whether an assertion such as \b holds depends on the
// characters on both sides. So a state of the DFA remembers the kind of the last one, and the edges that take no
// character are followed only once the next is known.

namespace onnxc::frontend::regex {
namespace {

using Kind = Pattern::Kind;

/// These bound the time of the construction. A run also takes a step for each state at each byte.
constexpr size_t most_nodes = 20'000;
constexpr size_t most_states = 2'000;
constexpr size_t most_ranges = 2'000;

/// What assertions tell apart.
enum class Neighbor : uint8_t { other, word, newline, no_text };

bool holds(Kind assertion, Neighbor before, Neighbor after) {
  const auto ends_line = [](Neighbor side) { return side == Neighbor::newline || side == Neighbor::no_text; };
  if (assertion == Kind::text_start) return before == Neighbor::no_text;
  if (assertion == Kind::text_end) return after == Neighbor::no_text;
  if (assertion == Kind::line_start) return ends_line(before);
  if (assertion == Kind::line_end) return ends_line(after);
  return ((before == Neighbor::word) != (after == Neighbor::word)) == (assertion == Kind::word_boundary);
}

/// Node 0 accepts. It refers to the character sets of its pattern.
struct Nfa {
  struct Node {
    /// Characters, a choice or an assertion.
    Kind kind = Kind::choice;
    std::vector<size_t> next;
    const CharacterSet* characters = nullptr;
  };

  explicit Nfa(const Pattern& pattern) : nodes(1), start(add(pattern, 0)) {}

  size_t add_node(Node node) {
    if (nodes.size() == most_nodes) fail("it is too long, with its repeats written out");
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }

  size_t add_repeat(const Pattern& repeat, size_t after) {
    const Pattern& part = repeat.parts.front();
    size_t first = after;
    if (repeat.most == Pattern::unlimited) {
      first = add_node({Kind::choice, {after}});
      const size_t again = add(part, first);
      nodes[first].next.push_back(again);
    }
    for (int k = repeat.least; k < repeat.most; ++k) first = add_node({Kind::choice, {add(part, first), after}});
    for (int k = 0; k < repeat.least; ++k) first = add(part, first);
    return add_node({Kind::choice, {first}});
  }

  /// The node from which `pattern` leads to the node `after`.
  size_t add(const Pattern& pattern, size_t after) {
    if (pattern.kind == Kind::repeat) return add_repeat(pattern, after);
    if (pattern.kind == Kind::sequence) {
      for (size_t k = pattern.parts.size(); k > 0; --k) after = add(pattern.parts[k - 1], after);
      return after;
    }
    if (pattern.kind != Kind::choice) return add_node({pattern.kind, {after}, &pattern.characters});
    Node node;
    for (const Pattern& part : pattern.parts) node.next.push_back(add(part, after));
    return add_node(std::move(node));
  }

  /// With all the nodes that they lead to between two such characters.
  [[nodiscard]] std::set<size_t> closure(std::set<size_t> reached, Neighbor before, Neighbor after) const {
    std::vector<size_t> pending(reached.begin(), reached.end());
    while (!pending.empty()) {
      const Node& node = nodes[pending.back()];
      pending.pop_back();
      if (node.kind == Kind::characters || (node.kind != Kind::choice && !holds(node.kind, before, after))) continue;
      for (const size_t next : node.next) {
        if (reached.insert(next).second) pending.push_back(next);
      }
    }
    return reached;
  }

  [[nodiscard]] bool has_assertions() const {
    return std::ranges::any_of(
        nodes, [](const Node& node) { return node.kind != Kind::characters && node.kind != Kind::choice; });
  }

  std::vector<Node> nodes;
  size_t start;
};

void collect_sets(const Pattern& pattern, std::set<CharacterSet>& sets) {
  sets.insert(pattern.characters);
  for (const Pattern& part : pattern.parts) collect_sets(part, sets);
}

struct Alphabet {
  explicit Alphabet(const std::vector<Pattern>& patterns) {
    std::set<CharacterSet> sets{word_characters(), {{'\n', '\n'}}};
    for (const Pattern& pattern : patterns) collect_sets(pattern, sets);
    std::set<char32_t> edges{0};
    for (const CharacterSet& set : sets) {
      for (const auto& [first, last] : set) edges.insert({first, last + 1});
    }
    edges.erase(last_character + 1);
    if (edges.size() > most_ranges) fail("the patterns name more than {} ranges of characters", most_ranges);
    std::map<std::vector<bool>, int64_t> by_membership;
    for (const char32_t edge : edges) {
      std::vector<bool> membership;
      for (const CharacterSet& set : sets) membership.push_back(contains(set, edge));
      const auto [entry, added] = by_membership.try_emplace(membership, std::ssize(examples));
      if (added) {
        examples.push_back(edge);
        kinds.push_back(edge == '\n'                        ? Neighbor::newline
                        : contains(word_characters(), edge) ? Neighbor::word
                                                            : Neighbor::other);
      }
      symbols.resize(edge, symbols.empty() ? 0 : symbols.back());
      symbols.push_back(entry->second);
    }
  }

  /// As in Automata.
  std::vector<int64_t> symbols;
  /// By symbol. The first two are no characters.
  std::vector<char32_t> examples{0, 0};
  std::vector<Neighbor> kinds{Neighbor::no_text, Neighbor::other};
};

/// Its tables are by symbol, and then by state.
class Dfa {
 public:
  Dfa(const Nfa& nfa, const Alphabet& alphabet) : moves(alphabet.kinds.size()), remembers_(nfa.has_assertions()) {
    state_for({}, Neighbor::other);
    for (const Neighbor kind : alphabet.kinds) starts.push_back(state_for({nfa.start}, kind));
    for (size_t state = 0; state < states_.size(); ++state) {  // NOLINT(modernize-loop-convert): the list grows.
      const auto& [nodes, before] = *states_[state];
      std::map<Neighbor, std::set<size_t>> closures;
      for (int64_t symbol = 0; symbol < std::ssize(moves); ++symbol) {
        const Neighbor after = alphabet.kinds[symbol];
        if (!closures.contains(after)) closures[after] = nfa.closure(nodes, before, after);
        std::set<size_t> next;
        for (const size_t number : closures[after]) {
          const Nfa::Node& node = nfa.nodes[number];
          if (symbol > Automata::trailing_byte && node.kind == Kind::characters &&
              contains(*node.characters, alphabet.examples[symbol])) {
            next.insert(node.next.front());
          }
        }
        moves[symbol].push_back(symbol == Automata::trailing_byte
                                    ? 2 * static_cast<int64_t>(state)
                                    : 2 * state_for(next, after) + (closures[after].contains(0) ? 1 : 0));
      }
    }
  }

  std::vector<int64_t> starts;
  std::vector<std::vector<int64_t>> moves;

 private:
  using State = std::pair<std::set<size_t>, Neighbor>;

  int64_t state_for(const std::set<size_t>& nodes, Neighbor before) {
    const State state{nodes, remembers_ && !nodes.empty() ? before : Neighbor::other};
    const auto [entry, added] = numbers_.try_emplace(state, std::ssize(states_));
    if (added) states_.push_back(&entry->first);
    if (states_.size() > most_states) fail("it needs more than the limit of {} states", most_states);
    return entry->second;
  }

  bool remembers_;
  std::map<State, int64_t> numbers_;
  std::vector<const State*> states_;
};

template <class Work>
auto about_pattern(const std::string& text, const Work& work) {
  return with_context([&] { return "the regular expression " + quote(text); }, work);
}

}  // namespace

bool Automata::matches_nothing(int64_t pattern) const {
  for (int64_t before = 0; before < symbol_count; ++before) {
    for (int64_t after = 0; after < symbol_count; ++after) {
      if (moves[(pattern * symbol_count + after) * states + starts[pattern * symbol_count + before]] % 2 == 1)
        return true;
    }
  }
  return false;
}

Automata make_automata(const std::vector<std::string>& patterns) {
  std::vector<Pattern> trees;
  for (const std::string& text : patterns) trees.push_back(about_pattern(text, [&] { return parse(text); }));
  const Alphabet alphabet(trees);
  Automata automata{std::ssize(patterns), std::ssize(alphabet.kinds), 0, alphabet.symbols};
  std::vector<std::vector<int64_t>> rows;
  for (size_t k = 0; k < trees.size(); ++k) {
    about_pattern(patterns[k], [&] {
      const Nfa nfa(trees[k]);
      const Dfa dfa(nfa, alphabet);
      automata.starts.insert(automata.starts.end(), dfa.starts.begin(), dfa.starts.end());
      rows.insert(rows.end(), dfa.moves.begin(), dfa.moves.end());
    });
    automata.states = std::max(automata.states, std::ssize(rows.back()));
  }
  for (std::vector<int64_t>& row : rows) {
    row.resize(automata.states);
    automata.moves.insert(automata.moves.end(), row.begin(), row.end());
  }
  return automata;
}

}  // namespace onnxc::frontend::regex
