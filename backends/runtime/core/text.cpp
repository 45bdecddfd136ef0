#include "backends/runtime/core/text.h"

namespace onnxc::runtime {

Text& Text::add(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  add_formatted(format, arguments);
  va_end(arguments);
  return *this;
}

Text& Text::add_formatted(const char* format, va_list arguments) {
  length_ += max(0, vsnprintf(characters_ + length_, sizeof characters_ - length_, format, arguments));
  if (length_ < sizeof characters_ - 1) return *this;
  // A full buffer may end inside a UTF-8 sequence.
  length_ = sizeof characters_ - 1;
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

onnxc_status fail(onnxc_error* error, onnxc_status status, const char* format, ...) {
  if (error == nullptr) return status;
  Text text;
  va_list arguments;
  va_start(arguments, format);
  text.add_formatted(format, arguments);
  va_end(arguments);
  memcpy(error->message, text.c_str(), strlen(text.c_str()) + 1);
  return status;
}

}  // namespace onnxc::runtime
