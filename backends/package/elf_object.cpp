#include "backends/package/elf_object.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <unordered_map>

namespace onnxc::backends {
namespace {

enum Section : uint16_t { data_section = 1, symbol_section = 3, name_section = 4 };
constexpr uint32_t first_global_symbol = 1;

template <class T>
std::string_view bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

/// A relocatable file, built section by section.
class ObjectWriter {
 public:
  uint32_t add_name(const std::string& name) { return append_aligned(names_, {name.c_str(), name.size() + 1}, 1); }

  void add_section(const std::string& name, Elf64_Shdr header, std::string_view contents) {
    header.sh_name = add_name(name);
    place(header, contents);
  }

  /// The table of names follows the sections that were added. With `trailing_bytes`, the contents of the first section
  /// are that many bytes that the caller appends.
  std::string finish(uint16_t machine, std::optional<int64_t> trailing_bytes = {}) && {
    const uint32_t name = add_name(".strtab");
    // Without this note, a linker would make the stack executable.
    const uint32_t note = add_name(".note.GNU-stack");
    place({.sh_name = name, .sh_type = SHT_STRTAB}, names_);
    place({.sh_name = note, .sh_type = SHT_PROGBITS}, {});
    append_aligned(file_, {}, data_alignment);
    if (trailing_bytes) {
      sections_[data_section].sh_offset = file_.size() + bytes_of(sections_).size();
      sections_[data_section].sh_size = *trailing_bytes;
    }
    const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                            .e_type = ET_REL,
                            .e_machine = machine,
                            .e_version = EV_CURRENT,
                            .e_shoff = append_aligned(file_, bytes_of(sections_), alignof(Elf64_Shdr)),
                            .e_ehsize = sizeof(Elf64_Ehdr),
                            .e_shentsize = sizeof(Elf64_Shdr),
                            .e_shnum = static_cast<uint16_t>(sections_.size()),
                            .e_shstrndx = static_cast<uint16_t>(sections_.size() - 2)};
    std::memcpy(file_.data(), &header, sizeof header);
    return std::move(file_);
  }

 private:
  void place(Elf64_Shdr header, std::string_view contents) {
    header.sh_addralign = std::max<size_t>(header.sh_addralign, alignof(uint64_t));
    header.sh_offset = append_aligned(file_, contents, header.sh_addralign);
    header.sh_size = contents.size();
    sections_.push_back(header);
  }

  std::string file_ = std::string(sizeof(Elf64_Ehdr), '\0');
  std::string names_ = std::string(1, '\0');
  std::vector<Elf64_Shdr> sections_ = std::vector<Elf64_Shdr>(1);
};

}  // namespace

size_t append_aligned(std::string& to, std::string_view bytes, size_t alignment) {
  to.resize((to.size() + alignment - 1) / alignment * alignment);
  to += bytes;
  return to.size() - bytes.size();
}

std::string elf_data_object(std::string_view bytes, std::span<const DataPointer> pointers, const TargetFiles& target,
                            const std::string& symbol) {
  ObjectWriter writer;
  std::vector<Elf64_Sym> symbols(first_global_symbol);
  symbols.push_back(
      {writer.add_name(symbol), ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), STV_HIDDEN, data_section, 0, bytes.size()});
  std::unordered_map<std::string_view, size_t> numbers{{"", first_global_symbol}};
  std::vector<Elf64_Rela> relocations;
  for (const DataPointer& pointer : pointers) {
    const auto [number, is_new] = numbers.try_emplace(pointer.symbol, symbols.size());
    if (is_new)
      symbols.push_back(
          {writer.add_name(pointer.symbol), ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), STV_HIDDEN, SHN_UNDEF});
    relocations.push_back(
        {pointer.place, ELF64_R_INFO(number->second, target.pointer_relocation), static_cast<int64_t>(pointer.target)});
  }
  writer.add_section(".data.rel.ro",
                     {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_WRITE, .sh_addralign = data_alignment},
                     bytes);
  writer.add_section(
      ".rela.data.rel.ro",
      {.sh_type = SHT_RELA, .sh_link = symbol_section, .sh_info = data_section, .sh_entsize = sizeof(Elf64_Rela)},
      bytes_of(relocations));
  writer.add_section(
      ".symtab",
      {.sh_type = SHT_SYMTAB, .sh_link = name_section, .sh_info = first_global_symbol, .sh_entsize = sizeof(Elf64_Sym)},
      bytes_of(symbols));
  return std::move(writer).finish(target.elf_machine);
}

std::string head_of_blob_object(const TargetFiles& target, const std::string& symbol, int64_t bytes) {
  ObjectWriter writer;
  std::vector<Elf64_Sym> symbols(first_global_symbol);
  symbols.push_back({writer.add_name(symbol), ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), STV_HIDDEN, data_section, 0,
                     static_cast<uint64_t>(bytes)});
  // On x86-64, a large section goes where it does not push the program's code and data more than 2 GiB apart.
  constexpr uint64_t large_section = 0x10000000;
  const bool is_large = target.elf_machine == EM_X86_64;
  writer.add_section(
      is_large ? ".lrodata" : ".rodata",
      {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | (is_large ? large_section : 0), .sh_addralign = data_alignment},
      {});
  writer.add_section(".symtab",
                     {.sh_type = SHT_SYMTAB,
                      .sh_link = data_section + 2,
                      .sh_info = first_global_symbol,
                      .sh_entsize = sizeof(Elf64_Sym)},
                     bytes_of(symbols));
  return std::move(writer).finish(target.elf_machine, bytes);
}

}  // namespace onnxc::backends
