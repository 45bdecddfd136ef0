#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnxc::frontend::regex {

/// A DFA for each of several regular expressions, as tables over one set of symbols. Each byte of a text in UTF-8 is a
/// symbol. That of a character's first byte stands for all the characters that no pattern tells apart.
struct Automata {
  /// The symbol before and after a text, and that of the later bytes of a character.
  static constexpr int64_t no_text = 0;
  static constexpr int64_t trailing_byte = 1;

  /// Whether a pattern can match without taking a character.
  [[nodiscard]] bool matches_nothing(int64_t pattern) const;

  int64_t patterns = 0;
  int64_t symbol_count = 0;
  int64_t states = 0;
  /// By code point. The last entry holds for all higher ones.
  std::vector<int64_t> symbols;
  /// [patterns, symbols]: the state in which a match starts after a symbol.
  std::vector<int64_t> starts;
  /// [patterns, symbols, states]: twice the next state, plus 1 if a match ends just before the symbol. No match comes
  /// of state 0.
  std::vector<int64_t> moves;
};

/// Throws UserError that names the pattern.
Automata make_automata(const std::vector<std::string>& patterns);

}  // namespace onnxc::frontend::regex
