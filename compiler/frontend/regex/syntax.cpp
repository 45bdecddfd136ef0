#include "compiler/frontend/regex/syntax.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <string>

#include "compiler/frontend/unimplemented.h"
#include "compiler/support/error.h"

namespace onnxc::frontend::regex {
namespace {

using Kind = Pattern::Kind;

/// RE2's limit.
constexpr int most_repeats = 1000;
/// This much fits any thread's stack.
constexpr int deepest_nesting = 100;
constexpr char32_t last_ascii = 0x7F;

std::u32string decoded(std::string_view text) {
  std::u32string characters;
  for (size_t at = 0; at < text.size();) {
    const auto first = static_cast<uint8_t>(text[at++]);
    const int ones = std::countl_one(first);
    if (ones == 1 || ones > 4) fail("it is not valid UTF-8");
    char32_t code = first & (0x7FU >> ones);
    for (int k = 1; k < ones; ++k, ++at) {
      if (at == text.size() || std::countl_one(static_cast<uint8_t>(text[at])) != 1) fail("it is not valid UTF-8");
      code = code << 6 | (text[at] & 0x3FU);
    }
    if (code > last_character) fail("it is not valid UTF-8");
    characters += code;
  }
  return characters;
}

/// From the first and the last character of each range.
CharacterSet ranges(std::u32string_view ends) {
  CharacterSet set;
  for (size_t k = 0; k < ends.size(); k += 2) set.emplace_back(ends[k], ends[k + 1]);
  return set;
}

CharacterSet complement(CharacterSet set) {
  std::ranges::sort(set);
  CharacterSet others;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (next < first) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= last_character) others.emplace_back(next, last_character);
  return others;
}

CharacterSet in_either_case(const CharacterSet& set) {
  constexpr char32_t kelvin_sign = 0x212A;
  constexpr char32_t long_s = 0x17F;
  if (std::ranges::any_of(set, [](const auto& range) { return range.second > last_ascii; }))
    unimplemented("ignoring case is supported only for ASCII");
  CharacterSet wider = set;
  for (char32_t lower = 'a', upper = 'A'; lower <= 'z'; ++lower, ++upper) {
    if (!contains(set, lower) && !contains(set, upper)) continue;
    wider.insert(wider.end(), {{lower, lower}, {upper, upper}});
    if (lower == 'k') wider.emplace_back(kelvin_sign, kelvin_sign);
    if (lower == 's') wider.emplace_back(long_s, long_s);
  }
  return wider;
}

CharacterSet posix_class(std::u32string_view name) {
  using namespace std::string_view_literals;
  const std::map<std::u32string_view, std::u32string_view> classes{{U"alnum", U"09AZaz"},
                                                                   {U"alpha", U"AZaz"},
                                                                   {U"ascii", U"\0\x7F"sv},
                                                                   {U"blank", U"\t\t  "},
                                                                   {U"cntrl", U"\0\x1F\x7F\x7F"sv},
                                                                   {U"digit", U"09"},
                                                                   {U"graph", U"!~"},
                                                                   {U"lower", U"az"},
                                                                   {U"print", U" ~"},
                                                                   {U"punct", U"!/:@[`{~"},
                                                                   {U"space", U"\t\r  "},
                                                                   {U"upper", U"AZ"},
                                                                   {U"word", U"09AZ__az"},
                                                                   {U"xdigit", U"09AFaf"}};
  if (!classes.contains(name)) fail("it names a class of characters that does not exist");
  return ranges(classes.at(name));
}

/// A recursive descent. Each function takes what it reads off the front of the text.
class Parser {
 public:
  explicit Parser(std::u32string_view text) : rest_(text) {}

  Pattern whole() {
    Pattern pattern = choice(0);
    if (!rest_.empty()) fail("it closes a group that is not open");
    return pattern;
  }

 private:
  struct Flags {
    bool any_case = false;
    bool by_lines = false;
    bool dot_takes_newline = false;
  };

  bool accept(std::u32string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t take() {
    if (rest_.empty()) fail("it ends within a group, a class or an escape");
    const char32_t character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  /// Up to `most` digits, if there are any.
  std::optional<int64_t> number(size_t base, int most) {
    constexpr std::u32string_view digits = U"0123456789abcdef";
    std::optional<int64_t> value;
    for (; most > 0 && !rest_.empty(); --most) {
      const char32_t next = rest_.front();
      const size_t digit = digits.find(next >= 'A' && next <= 'F' ? next - 'A' + 'a' : next);
      if (digit >= base) break;
      value = static_cast<int64_t>(value.value_or(0) * base + digit);
      take();
    }
    return value;
  }

  Pattern choice(int depth) {
    if (depth > deepest_nesting) fail("its groups are nested more than {} deep", deepest_nesting);
    Pattern result{Kind::choice, {}, {sequence(depth)}};
    while (accept(U"|")) result.parts.push_back(sequence(depth));
    return result;
  }

  Pattern sequence(int depth) {
    Pattern result;
    // The parts up to the last repeat, which cannot take another.
    size_t repeated = 0;
    while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
      const std::optional<Pattern> counts = repeat();
      if (counts && result.parts.size() == repeated) fail("it has a repeat with nothing before it to repeat");
      if (counts) {
        repeated = result.parts.size();
        accept(U"?");
        result.parts.back() = {Kind::repeat, {}, {result.parts.back()}, counts->least, counts->most};
      } else if (accept(U"\\Q")) {
        while (!rest_.empty() && !accept(U"\\E")) result.parts.push_back(literal(take()));
      } else if (!accept(U"(")) {
        result.parts.push_back(atom());
      } else if (std::optional<Pattern> inner = group(depth)) {
        result.parts.push_back(std::move(*inner));
      }
    }
    return result;
  }

  /// Without its part. A brace that starts no counts is a plain character.
  std::optional<Pattern> repeat() {
    constexpr int most_digits = 9;
    if (accept(U"*")) return Pattern{.least = 0, .most = Pattern::unlimited};
    if (accept(U"+")) return Pattern{.least = 1, .most = Pattern::unlimited};
    if (accept(U"?")) return Pattern{.least = 0, .most = 1};
    const std::u32string_view before = rest_;
    const std::optional<int64_t> least = accept(U"{") ? number(10, most_digits) : std::nullopt;
    const std::optional<int64_t> most = least && accept(U",") ? number(10, most_digits) : least;
    if (!least || !accept(U"}")) {
      rest_ = before;
      return std::nullopt;
    }
    if (most.value_or(*least) > most_repeats || most.value_or(*least) < *least)
      fail("the counts of a repeat must rise, and be at most {}", most_repeats);
    return Pattern{.least = static_cast<int>(*least), .most = static_cast<int>(most.value_or(Pattern::unlimited))};
  }

  /// After the opening bracket. Nothing for one that only sets flags, which then hold to the end of the outer group.
  std::optional<Pattern> group(int depth) {
    const Flags outer = flags_;
    if (rest_.starts_with(U"?<=") || rest_.starts_with(U"?<!")) fail("RE2's syntax has no look-behind");
    if (accept(U"?P<") || accept(U"?<")) {
      rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
      take();
    } else if (accept(U"?") && read_flags() == ')') {
      return std::nullopt;
    }
    Pattern inner = choice(depth + 1);
    take();
    flags_ = outer;
    return inner;
  }

  /// Gives the character that ends them.
  char32_t read_flags() {
    for (bool value = true;;) {
      const char32_t letter = take();
      if (letter == ')' || letter == ':') return letter;
      if (std::u32string_view(U"imsU-").find(letter) == std::u32string_view::npos)
        fail("RE2's syntax has only the flags i, m, s and U after \"(?\"");
      if (letter == '-') value = false;
      if (letter == 'i') flags_.any_case = value;
      if (letter == 'm') flags_.by_lines = value;
      if (letter == 's') flags_.dot_takes_newline = value;
    }
  }

  Pattern atom() {
    if (accept(U"^")) return {flags_.by_lines ? Kind::line_start : Kind::text_start};
    if (accept(U"$")) return {flags_.by_lines ? Kind::line_end : Kind::text_end};
    if (accept(U"\\A")) return {Kind::text_start};
    if (accept(U"\\z")) return {Kind::text_end};
    if (accept(U"\\b")) return {Kind::word_boundary};
    if (accept(U"\\B")) return {Kind::no_word_boundary};
    if (accept(U".")) return {Kind::characters, complement(ranges(flags_.dot_takes_newline ? U"" : U"\n\n"))};
    if (accept(U"[")) return {Kind::characters, bracketed()};
    if (std::optional<CharacterSet> set = perl_class()) return {Kind::characters, std::move(*set)};
    return literal(character());
  }

  [[nodiscard]] CharacterSet with_flags(const CharacterSet& set, bool negated = false) const {
    const CharacterSet named = flags_.any_case ? in_either_case(set) : set;
    return negated ? complement(named) : named;
  }

  [[nodiscard]] Pattern literal(char32_t code) const { return {Kind::characters, with_flags({{code, code}})}; }

  std::optional<CharacterSet> perl_class() {
    if (accept(U"\\p") || accept(U"\\P") || accept(U"\\C")) unimplemented("\\p, \\P and \\C are not supported");
    const bool negated = rest_.size() > 1 && rest_[1] < 'a';
    if (accept(U"\\d") || accept(U"\\D")) return with_flags(ranges(U"09"), negated);
    if (accept(U"\\s") || accept(U"\\S")) return with_flags(ranges(U"\t\n\f\r  "), negated);
    if (accept(U"\\w") || accept(U"\\W")) return with_flags(word_characters(), negated);
    return std::nullopt;
  }

  /// After the opening bracket.
  CharacterSet bracketed() {
    const bool negated = accept(U"^");
    CharacterSet set;
    // A bracket that comes first closes nothing.
    for (bool first = true; first || !accept(U"]"); first = false) {
      const CharacterSet more = class_member();
      set.insert(set.end(), more.begin(), more.end());
    }
    return negated ? complement(set) : set;
  }

  CharacterSet class_member() {
    if (std::optional<CharacterSet> set = perl_class()) return *set;
    if (rest_.find(U":]", 2) != std::u32string_view::npos && accept(U"[:")) {
      const bool negated = accept(U"^");
      const std::u32string_view name = rest_.substr(0, rest_.find(U":]"));
      rest_.remove_prefix(name.size() + 2);
      return with_flags(posix_class(name), negated);
    }
    const char32_t first = character();
    const char32_t last = !rest_.starts_with(U"-]") && accept(U"-") ? character() : first;
    if (last < first) fail("it has a range of characters that runs backwards");
    return with_flags({{first, last}});
  }

  /// One character, as it is or by an escape.
  char32_t character() {
    constexpr std::u32string_view letters = U"afnrtv";
    constexpr std::u32string_view controls = U"\a\f\n\r\t\v";
    if (!accept(U"\\")) return take();
    if (accept(U"x")) return hexadecimal();
    const size_t before = rest_.size();
    if (const std::optional<int64_t> code = number(8, 3)) {
      if (*code != 0 && rest_.size() + 1 == before) fail("RE2's syntax has no back-references");
      return *code;
    }
    const char32_t letter = take();
    if (const size_t place = letters.find(letter); place < letters.size()) return controls[place];
    if (letter > last_ascii || contains(posix_class(U"alnum"), letter))
      fail("it has an escape that RE2's syntax lacks");
    return letter;
  }

  char32_t hexadecimal() {
    const size_t before = rest_.size();
    const bool braced = accept(U"{");
    const std::optional<int64_t> code = number(16, braced ? 8 : 2);
    if (!code || *code > last_character || (braced ? !accept(U"}") : rest_.size() + 2 != before))
      fail("\\x needs two hexadecimal digits, or a code point in braces");
    return *code;
  }

  std::u32string_view rest_;
  Flags flags_;
};

}  // namespace

bool contains(const CharacterSet& set, char32_t character) {
  return std::ranges::any_of(set,
                             [&](const auto& range) { return range.first <= character && character <= range.second; });
}

CharacterSet word_characters() { return posix_class(U"word"); }

Pattern parse(std::string_view text) { return Parser(decoded(text)).whole(); }

}  // namespace onnxc::frontend::regex
