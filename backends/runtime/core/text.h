#pragma once

#include "backends/runtime/interface.h"
#include "backends/runtime/platform/libc.h"

namespace onnxc::runtime {

/// A terminated text in a fixed buffer. What does not fit is dropped.
class Text {
 public:
  Text() { characters_[0] = '\0'; }

  [[gnu::format(printf, 2, 3)]] Text& add(const char* format, ...);
  Text& add_formatted(const char* format, va_list arguments);
  /// A caller's string in quotes, shortened, with all but printable ASCII escaped.
  Text& add_quoted(const char* text);
  /// "[2, 3]".
  Text& add_shape(const int64_t* sizes, size_t rank);

  [[nodiscard]] const char* c_str() const { return characters_; }

 private:
  char characters_[sizeof(onnxc_error)];
  size_t length_ = 0;
};

/// Writes the message, unless `error` is null, and returns `status`.
[[gnu::format(printf, 3, 4), gnu::cold]] onnxc_status fail(onnxc_error* error, onnxc_status status, const char* format,
                                                           ...);

}  // namespace onnxc::runtime
