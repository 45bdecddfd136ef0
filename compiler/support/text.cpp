#include "compiler/support/text.h"

#include <fmt/core.h>

#include <array>
#include <bit>

namespace onnxc {
namespace {

/// The length of the printable UTF-8 character that `text` starts with, or 0.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  // U+0080 to U+009F are control characters too.
  constexpr std::array<uint32_t, 5> smallest{0, 0, 0xA0, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= smallest.at(length) && code <= 0x10FFFF && !surrogate ? length : 0;
}

}  // namespace

std::string quote(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (text.front() == '"' || text.front() == '\\') result += '\\';
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    result += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result + '"';
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string human_bytes(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes);
  for (const char prefix : std::string_view("kMGTP")) {
    amount /= 1000;
    if (amount < 1000) return fmt::format("{:.1f} {}B", amount, prefix);
  }
  return fmt::format("{:.1f} EB", amount / 1000);
}

}  // namespace onnxc
