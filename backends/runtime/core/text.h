#pragma once

#include "backends/runtime/interface.h"
#include "backends/runtime/platform/libc.h"

namespace onnxc::runtime {

/// A value for a format. It carries its own type, so a format means the same on every target, whatever a long is.
struct FormatArgument {
  FormatArgument() = default;
  FormatArgument(const char* text) : text(text) {}
  FormatArgument(const void* address) : bits(reinterpret_cast<uintptr_t>(address)) {}
  template <class Integer>
    requires requires(Integer number) { number % 2; }
  FormatArgument(Integer number) : bits(number), is_negative(number < Integer{}) {}

  const char* text = nullptr;
  uint64_t bits = 0;
  bool is_negative = false;
};

/// A terminated text in a fixed buffer. What does not fit is dropped.
class Text {
 public:
  Text() { characters_[0] = '\0'; }

  /// As printf, with the conversions s, c, d, u, x and p. A width pads with zeros, and lengths such as l are ignored.
  template <class... Arguments>
  Text& add(const char* format, const Arguments&... arguments) {
    const FormatArgument all[] = {arguments..., {}};
    return add_formatted(format, all, sizeof...(arguments));
  }
  Text& add_formatted(const char* format, const FormatArgument* arguments, size_t count);
  /// A caller's string in quotes, shortened, with all but printable ASCII escaped.
  Text& add_quoted(const char* text);
  /// "[2, 3]".
  Text& add_shape(const int64_t* sizes, size_t rank);

  [[nodiscard]] const char* c_str() const { return characters_; }

 private:
  void put(char character);
  void put_number(uint64_t number, unsigned base, int width);
  void put_argument(const FormatArgument& argument, char conversion, int width);

  char characters_[sizeof(onnxc_error)];
  size_t length_ = 0;
};

[[gnu::cold]] void write_error(onnxc_error* error, const char* format, const FormatArgument* arguments, size_t count);

/// Writes the message, unless `error` is null, and returns `status`. The format is that of Text::add.
template <class... Arguments>
[[gnu::cold, gnu::noinline]] onnxc_status fail(onnxc_error* error, onnxc_status status, const char* format,
                                               Arguments... arguments) {
  const FormatArgument all[] = {arguments..., {}};
  write_error(error, format, all, sizeof...(arguments));
  return status;
}

}  // namespace onnxc::runtime
