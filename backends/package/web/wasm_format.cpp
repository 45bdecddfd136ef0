#include "backends/package/web/wasm_format.h"

#include "compiler/support/error.h"

namespace onnxc::backends::wasm {
namespace {

constexpr int bits_in_byte = 7;
constexpr uint8_t more_follow = 1 << bits_in_byte;
/// Those that a 32-bit number can take.
constexpr int most_bytes = 5;

[[noreturn]] void damaged() { fail("the module is cut off or damaged"); }

}  // namespace

std::string_view Reader::take(uint64_t bytes) {
  if (bytes > rest_.size()) damaged();
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(bytes);
  return taken;
}

uint64_t Reader::number() {
  uint64_t value = 0;
  for (int k = 0; k < most_bytes; ++k) {
    const uint8_t next = byte();
    value |= static_cast<uint64_t>(next % more_follow) << k * bits_in_byte;
    if (next < more_follow) return value;
  }
  damaged();
}

std::vector<Section> sections_of(std::string_view module) {
  std::vector<Section> sections;
  Reader reader(module);
  reader.take(magic.size());
  while (!reader.rest().empty()) {
    const char* start = reader.rest().data();
    const SectionId id{reader.byte()};
    Reader contents(reader.sized());
    const std::string_view name = id == SectionId::custom ? contents.sized() : "";
    sections.push_back({id, name, contents.rest(), {start, reader.rest().data()}});
  }
  return sections;
}

std::string padded_number(uint64_t number) {
  ONNXC_ASSERT(number <= UINT32_MAX);
  std::string bytes;
  for (int k = 1; k <= most_bytes; ++k, number >>= bits_in_byte)
    bytes += static_cast<char>(number % more_follow + (k < most_bytes ? more_follow : 0));
  return bytes;
}

std::string custom_section_head(std::string_view name, uint64_t bytes) {
  const std::string named = padded_number(name.size()).append(name);
  return static_cast<char>(SectionId::custom) + padded_number(named.size() + bytes) + named;
}

}  // namespace onnxc::backends::wasm
