#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace onnxc {

/// `text` in double quotes, with quotes, backslashes, control characters and invalid UTF-8 escaped as \", \\ and \xHH.
/// Names from a model go through this before they reach a message or the IR's text.
std::string quote(std::string_view text);

/// "1 node", "2 nodes".
std::string counted(int64_t count, std::string_view noun);

/// "812 B", "3.4 MB".
std::string human_bytes(int64_t bytes);

/// The texts of `items`, with `separator` between them.
template <class Items, class ToText>
std::string join(const Items& items, std::string_view separator, const ToText& to_text) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += to_text(item);
    first = false;
  }
  return text;
}

}  // namespace onnxc
