#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace onnxc::ir {

/// Reads the tokens of the IR's text. The end of a line is a token, except inside round or square brackets and after
/// `,`, `;` or `|`. Throws UserError for a token that is not the one asked for.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  [[nodiscard]] int64_t line() const;
  /// The first character of the next token, or 0 at the end.
  char peek();
  bool accept(char token);
  void expect(char token);
  bool accept_word(std::string_view wanted);
  /// Skips blank lines, and returns whether anything is left.
  bool next_line();
  void end_line();

  /// Letters, digits and underscores; empty if there are none.
  std::string_view peek_word();
  std::string_view word();
  /// A number of any kind, as it is spelled.
  std::string_view number();
  int64_t integer();
  std::string quoted();

  /// Items up to `close`, with commas between them.
  template <class ReadItem>
  void list_until(char close, const ReadItem& read_item) {
    if (accept(close)) return;
    do {
      read_item();
    } while (accept(','));
    expect(close);
  }

  [[noreturn]] void expected(std::string_view what);

 private:
  std::string_view take(size_t length);

  std::string_view text_;
  size_t position_ = 0;
  int open_brackets_ = 0;
  bool continued_ = false;
};

}  // namespace onnxc::ir
