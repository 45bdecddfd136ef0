#pragma once

#include <cstdint>

// The parts of a 64-bit PE file that are edited or inspected here.

namespace onnxc::backends::pe {

/// Where the file says at which offset its Header is.
inline constexpr uint64_t place_of_header_offset = 0x3c;
inline constexpr uint32_t signature = 'P' | 'E' << 8;
inline constexpr uint16_t x86_64 = 0x8664;

struct Directory {
  uint32_t address;
  uint32_t bytes;
};

/// The signature, the COFF header and the optional header. The Sections follow.
struct Header {
  uint32_t signature;
  uint16_t machine;
  uint16_t section_count;
  uint32_t before_sizes[5];
  uint32_t code_bytes;
  uint32_t data_bytes;
  uint32_t before_base[3];
  uint64_t image_base;
  uint32_t before_image_bytes[6];
  uint32_t image_bytes;
  uint32_t before_directories[13];
  Directory first_directories[5];
  Directory base_relocations;
  Directory last_directories[10];
};
static_assert(sizeof(Header) == 264);

struct Section {
  char name[8];
  uint32_t memory_bytes;
  uint32_t address;
  uint32_t file_bytes;
  uint32_t offset;
  uint32_t of_objects[3];
  uint32_t flags;
};
inline constexpr uint32_t section_is_discardable = 0x02000000;

}  // namespace onnxc::backends::pe
