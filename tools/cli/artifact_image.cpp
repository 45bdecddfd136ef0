#include "tools/cli/artifact_image.h"

#include <ar.h>
#include <elf.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "backends/package/web/wasm_format.h"
#include "backends/package/windows/pe_format.h"
#include "compiler/support/error.h"

namespace onnxc::driver {
namespace {

namespace pe = backends::pe;
namespace wasm = backends::wasm;

constexpr std::string_view dll_magic = "MZ";

/// In our shared libraries, offsets equal addresses.
Image read_elf(std::string_view bytes) {
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  Image image{header.e_type == ET_REL ? "static" : "shared", bytes};
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) return image;
  const auto section = [&](uint64_t index) {
    return read_at<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  for (uint16_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr relocations = section(index);
    for (uint64_t offset = 0; relocations.sh_type == SHT_RELA && offset < relocations.sh_size;
         offset += sizeof(Elf64_Rela)) {
      const auto relocation = read_at<Elf64_Rela>(bytes, relocations.sh_offset + offset);
      const uint64_t symbol_index = ELF64_R_SYM(relocation.r_info);
      if (header.e_type != ET_REL) {
        if (symbol_index == 0) image.pointers[relocation.r_offset] = relocation.r_addend;
        continue;
      }
      const auto symbol =
          read_at<Elf64_Sym>(bytes, section(relocations.sh_link).sh_offset + symbol_index * sizeof(Elf64_Sym));
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= header.e_shnum) continue;
      image.pointers[section(relocations.sh_info).sh_offset + relocation.r_offset] =
          section(symbol.st_shndx).sh_offset + symbol.st_value + relocation.r_addend;
    }
  }
  return image;
}

std::vector<Image> read_archive(std::string_view file) {
  std::vector<Image> images;
  for (size_t place = SARMAG; place < file.size();) {
    const auto header = read_at<ar_hdr>(file, place);
    place += sizeof header;
    size_t size = 0;
    const auto parsed = std::from_chars(std::begin(header.ar_size), std::end(header.ar_size), size);
    if (parsed.ec != std::errc() || size > file.size() - place) refuse_damaged_library();
    if (file.substr(place, size).starts_with(ELFMAG)) images.push_back(read_elf(file.substr(place, size)));
    place += size + size % 2;
  }
  return images;
}

Image read_dll(std::string_view bytes) {
  Image image{"shared", bytes};
  const uint64_t header_place = read_at<uint32_t>(bytes, pe::place_of_header_offset);
  const auto header = read_at<pe::Header>(bytes, header_place);
  if (header.signature != pe::signature || header.machine != pe::x86_64) return image;
  std::vector<pe::Section> sections;
  for (uint64_t k = 0; k < header.section_count; ++k) {
    const auto section = read_at<pe::Section>(bytes, header_place + sizeof header + k * sizeof(pe::Section));
    if (uint64_t{section.offset} + section.file_bytes > bytes.size()) refuse_damaged_library();
    sections.push_back(section);
  }
  const auto offset_of = [&](uint64_t address) -> std::optional<uint64_t> {
    const auto holds = [&](const pe::Section& section) { return address - section.address < section.file_bytes; };
    const auto section = std::ranges::find_if(sections, holds);
    return section == sections.end() ? std::nullopt : std::optional(address - section->address + section->offset);
  };
  // Each block is the address of a page and its own size, and then for each pointer a kind and an offset in the page.
  constexpr int offset_bits = 12;
  constexpr int whole_pointer = 10;
  const uint64_t start = offset_of(header.base_relocations.address).value_or(bytes.size());
  for (uint64_t place = start; place < start + header.base_relocations.bytes;) {
    const auto block = read_at<pe::Directory>(bytes, place);
    const uint64_t end = place + block.bytes;
    for (place += sizeof block; place < end; place += sizeof(uint16_t)) {
      const auto entry = read_at<uint16_t>(bytes, place);
      const std::optional<uint64_t> pointer = offset_of(block.address + entry % (1 << offset_bits));
      if (entry >> offset_bits != whole_pointer || !pointer) continue;
      if (const auto target = offset_of(read_at<uint64_t>(bytes, pointer.value()) - header.image_base))
        image.pointers[pointer.value()] = target.value();
    }
  }
  return image;
}

/// A module does not say where its pointers are, so each word that could be one is taken for one.
std::vector<Image> read_module(std::string_view file) {
  const std::vector<wasm::Section> sections = wasm::sections_of(file);
  const auto data = std::ranges::find(sections, wasm::SectionId::data, &wasm::Section::id);
  if (data == sections.end() || sections.front().name != "onnxc") return {};
  // The first segment holds the constants. Its kind and an i32.const come before its address, and an `end` after it.
  wasm::Reader reader(data->contents);
  reader.number();
  reader.take(2);
  const uint64_t address = reader.number();
  reader.take(1);
  Image image{.kind = "shared", .bytes = reader.sized(), .has_narrow_pointers = true};
  for (uint64_t place = 0; place + sizeof(uint32_t) <= image.bytes.size(); place += sizeof(uint32_t)) {
    const uint64_t target = read_at<uint32_t>(image.bytes, place) - address;
    if (target < image.bytes.size()) image.pointers[place] = target;
  }
  return {std::move(image)};
}

}  // namespace

void refuse_damaged_library() { fail("the library is cut off or damaged"); }

bool has_library_magic(std::string_view file) {
  return file.starts_with(ELFMAG) || file.starts_with(ARMAG) || file.starts_with(dll_magic) ||
         file.starts_with(wasm::magic);
}

std::vector<Image> images_in(std::string_view file) {
  if (file.starts_with(ELFMAG)) return {read_elf(file)};
  if (file.starts_with(ARMAG)) return read_archive(file);
  if (file.starts_with(dll_magic)) return {read_dll(file)};
  return file.starts_with(wasm::magic) ? read_module(file) : std::vector<Image>();
}

}  // namespace onnxc::driver
