#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace onnxc::frontend::regex {

/// Ranges of code points, each from its first to its last.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;
inline constexpr char32_t last_character = 0x10FFFF;

bool contains(const CharacterSet& set, char32_t character);
/// Those of \w, between which and others \b holds.
CharacterSet word_characters();

/// A regular expression as a tree.
struct Pattern {
  enum class Kind : uint8_t {
    characters,
    sequence,
    choice,
    repeat,
    text_start,
    text_end,
    line_start,
    line_end,
    word_boundary,
    no_word_boundary,
  };
  static constexpr int unlimited = -1;

  Kind kind = Kind::sequence;
  CharacterSet characters;
  std::vector<Pattern> parts;
  /// How often a repeat takes its one part.
  int least = 0;
  int most = 0;
};

/// Reads RE2's syntax, in UTF-8. Groups capture nothing, and there is no difference between greedy and lazy repeats, as
/// suits a search for the longest match. Throws UserError.
Pattern parse(std::string_view text);

}  // namespace onnxc::frontend::regex
