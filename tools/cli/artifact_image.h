#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string_view>
#include <vector>

namespace onnxc::driver {

[[noreturn]] void refuse_damaged_library();

template <class T>
T read_at(std::string_view bytes, uint64_t place) {
  if (place > bytes.size() || bytes.size() - place < sizeof(T)) refuse_damaged_library();
  T value;
  std::memcpy(&value, &bytes[place], sizeof value);
  return value;
}

/// A part of a library that may hold its tables, in which pointers can be followed.
struct Image {
  /// "shared" or "static".
  std::string_view kind;
  std::string_view bytes;
  /// From the place of each pointer to that of its target. Both are offsets in `bytes`.
  std::map<uint64_t, uint64_t> pointers;
  bool has_narrow_pointers = false;
};

/// Whether the file starts as an ELF library, an archive, a DLL or a WebAssembly module does.
bool has_library_magic(std::string_view file);

/// Throws UserError if the file is damaged.
std::vector<Image> images_in(std::string_view file);

}  // namespace onnxc::driver
