#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The framing of WebAssembly's binary format.

namespace onnxc::backends::wasm {

/// With the version.
inline constexpr std::string_view magic{"\0asm\1\0\0\0", 8};

enum class SectionId : uint8_t { custom = 0, imports = 2, code = 10, data = 11 };

/// Takes things from the front of some bytes. Throws UserError if they end early.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t bytes);
  uint8_t byte() { return take(1).front(); }
  /// In LEB128. It also serves for signed numbers that are not negative.
  uint64_t number();
  /// Bytes that follow their count.
  std::string_view sized() { return take(number()); }

 private:
  std::string_view rest_;
};

struct Section {
  SectionId id = SectionId::custom;
  /// Of a custom section.
  std::string_view name;
  std::string_view contents;
  /// With its id, size and name.
  std::string_view whole;
};

std::vector<Section> sections_of(std::string_view module);

/// In LEB128, padded to five bytes, so that what follows it does not move with its value.
std::string padded_number(uint64_t number);
/// All that comes before the `bytes` of contents of a custom section.
std::string custom_section_head(std::string_view name, uint64_t bytes);

}  // namespace onnxc::backends::wasm
