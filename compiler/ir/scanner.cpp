#include "compiler/ir/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::ir {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

}  // namespace

int64_t Scanner::line() const { return std::ranges::count(text_.substr(0, position_), '\n') + 1; }

char Scanner::peek() {
  while (position_ < text_.size()) {
    const char next = text_[position_];
    if (text_.substr(position_, 2) == "//") {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (next == ' ' || next == '\t' || next == '\r' || (next == '\n' && (open_brackets_ > 0 || continued_))) {
      ++position_;
    } else {
      return next;
    }
  }
  return 0;
}

std::string_view Scanner::take(size_t length) {
  const std::string_view token = text_.substr(position_, length);
  position_ += token.size();
  continued_ = token == "," || token == ";" || token == "|";
  return token;
}

bool Scanner::accept(char token) {
  if (peek() != token) return false;
  take(1);
  if (token == '(' || token == '[') ++open_brackets_;
  if (token == ')' || token == ']') --open_brackets_;
  return true;
}

void Scanner::expect(char token) {
  if (!accept(token)) expected(quote({&token, 1}));
}

bool Scanner::accept_word(std::string_view wanted) { return peek_word() == wanted && !take(wanted.size()).empty(); }

bool Scanner::next_line() {
  while (peek() == '\n') take(1);
  return position_ < text_.size();
}

void Scanner::end_line() {
  if (peek() != '\n' && peek() != '}' && position_ < text_.size()) expected("the end of the line");
}

std::string_view Scanner::peek_word() {
  peek();
  const std::string_view rest = text_.substr(position_);
  return {rest.begin(), std::ranges::find_if_not(rest, is_word_character)};
}

std::string_view Scanner::word() {
  const size_t length = peek_word().size();
  if (length == 0) expected("a name");
  return take(length);
}

std::string_view Scanner::number() {
  peek();
  const std::string_view rest = text_.substr(position_);
  const auto in_number = [](char c) { return is_word_character(c) || c == '.' || c == '-' || c == '+'; };
  const auto length = static_cast<size_t>(std::ranges::find_if_not(rest, in_number) - rest.begin());
  if (length == 0) expected("a number");
  return take(length);
}

int64_t Scanner::integer() {
  peek();
  int64_t value = 0;
  const char* start = text_.data() + position_;
  const auto [end, error] = std::from_chars(start, text_.data() + text_.size(), value);
  if (error != std::errc()) expected("an integer");
  take(end - start);
  return value;
}

std::string Scanner::quoted() {
  expect('"');
  std::string text;
  for (std::string_view next = take(1); next != "\""; next = take(1)) {
    const bool escaped = next == "\\";
    if (escaped) next = take(1);
    if (next.empty() || next == "\n") fail("a string has no closing quote");
    if (!escaped || next != "x") {
      text += next;
      continue;
    }
    const std::string_view digits = take(2);
    uint8_t code = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr != digits.data() + 2) {
      fail("\\x needs two hexadecimal digits");
    }
    text += static_cast<char>(code);
  }
  return text;
}

void Scanner::expected(std::string_view what) {
  constexpr size_t longest_excerpt = 24;
  peek();
  const std::string_view rest = text_.substr(position_, longest_excerpt);
  const std::string_view excerpt = rest.substr(0, rest.find('\n'));
  fail("expected {}, not {}", what, excerpt.empty() ? "the end of the line" : quote(excerpt));
}

}  // namespace onnxc::ir
