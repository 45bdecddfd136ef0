#include "backends/runtime/core/text.h"

namespace onnxc::runtime {

void Text::put(char character) {
  if (length_ < sizeof characters_ - 1) characters_[length_++] = character;
}

void Text::put_number(uint64_t number, unsigned base, int width) {
  if (number >= base || width > 1) put_number(number / base, base, width - 1);
  put("0123456789abcdef"[number % base]);
}

void Text::put_argument(const FormatArgument& argument, char conversion, int width) {
  if (argument.text != nullptr && conversion != 'p') {
    for (const char* next = argument.text; *next != '\0'; ++next) put(*next);
  } else if (conversion == 'c') {
    put(static_cast<char>(argument.bits));
  } else if (conversion == 'p') {
    add("0x%x", argument.bits | reinterpret_cast<uintptr_t>(argument.text));
  } else {
    if (argument.is_negative) put('-');
    put_number(argument.is_negative ? -argument.bits : argument.bits, conversion == 'x' ? 16 : 10, width);
  }
}

Text& Text::add_formatted(const char* format, const FormatArgument* arguments, size_t count) {
  for (size_t used = 0; *format != '\0'; ++format) {
    if (*format != '%' || format[1] == '\0' || *++format == '%') {
      put(*format);
      continue;
    }
    int width = 0;
    for (; *format >= '0' && *format <= '9'; ++format) width = 10 * width + (*format - '0');
    while (*format == 'l' || *format == 'z') ++format;
    if (*format == '\0' || used == count) break;
    put_argument(arguments[used++], *format, width);
  }
  if (length_ < sizeof characters_ - 1) {
    characters_[length_] = '\0';
    return *this;
  }
  // A full buffer may end inside a UTF-8 sequence.
  size_t end = length_;
  while (end > 0 && static_cast<unsigned char>(characters_[end - 1]) >= 0x80) --end;
  characters_[end] = '\0';
  return *this;
}

Text& Text::add_quoted(const char* text) {
  constexpr size_t longest = 200;
  add("\"");
  for (size_t k = 0; k < longest && text[k] != '\0'; ++k) {
    const auto byte = static_cast<unsigned char>(text[k]);
    if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\') {
      add("\\x%02x", byte);
    } else {
      add("%c", byte);
    }
  }
  return add("\"");
}

Text& Text::add_shape(const int64_t* sizes, size_t rank) {
  constexpr size_t most_shown = 32;
  add("[");
  for (size_t axis = 0; axis < min(rank, most_shown); ++axis) add("%s%ld", axis == 0 ? "" : ", ", sizes[axis]);
  return add("%s]", rank > most_shown ? ", ..." : "");
}

void write_error(onnxc_error* error, const char* format, const FormatArgument* arguments, size_t count) {
  if (error == nullptr) return;
  Text text;
  text.add_formatted(format, arguments, count);
  memcpy(error->message, text.c_str(), strlen(text.c_str()) + 1);
}

}  // namespace onnxc::runtime
