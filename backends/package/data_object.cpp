#include "backends/package/data_object.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <optional>

namespace onnxc::backends {
namespace {

enum Section : uint16_t { data_section = 1, symbol_section = 3, name_section = 4 };
constexpr uint32_t first_global_symbol = 1;
/// The most that anything in an object needs.
constexpr size_t widest_alignment = 64;

size_t append_aligned(std::string& to, std::string_view bytes, size_t alignment) {
  to.resize((to.size() + alignment - 1) / alignment * alignment);
  to += bytes;
  return to.size() - bytes.size();
}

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
    append_aligned(file_, {}, widest_alignment);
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

size_t DataObject::add_bytes(std::string_view bytes, size_t alignment) {
  return append_aligned(data_, bytes, alignment);
}

size_t DataObject::add_text(const std::string& text) {
  const auto [entry, is_new] = texts_.try_emplace(text);
  if (is_new) entry->second = add_bytes({text.c_str(), text.size() + 1}, 1);
  return entry->second;
}

void DataObject::set_table(size_t place, size_t start, size_t count) {
  set_pointer(place, start);
  set_integer(place + sizeof(void*), count);
}

void DataObject::set_texts(size_t place, const std::vector<std::string>& texts) {
  const size_t start = set_table(place, std::vector<const char*>(texts.size()));
  for (size_t k = 0; k < texts.size(); ++k) set_text(start + k * sizeof(char*), texts[k]);
}

void DataObject::set_integer(size_t place, uint64_t value) { std::memcpy(&data_[place], &value, sizeof value); }

void DataObject::set_pointer_to_symbol(size_t place, const std::string& symbol) {
  const auto [entry, is_new] = symbol_numbers_.try_emplace(symbol, symbols_.size() + 1);
  if (is_new) symbols_.push_back(symbol);
  pointers_.push_back({place, 0, entry->second});
}

std::string DataObject::finish(const TargetFiles& target, const std::string& symbol) const {
  ObjectWriter writer;
  std::vector<Elf64_Sym> symbols(first_global_symbol);
  symbols.push_back(
      {writer.add_name(symbol), ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), STV_HIDDEN, data_section, 0, data_.size()});
  for (const std::string& name : symbols_) {
    symbols.push_back({writer.add_name(name), ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), STV_HIDDEN, SHN_UNDEF});
  }
  std::vector<Elf64_Rela> relocations;
  for (const Pointer& pointer : pointers_) {
    relocations.push_back({pointer.place, ELF64_R_INFO(first_global_symbol + pointer.symbol, target.pointer_relocation),
                           static_cast<int64_t>(pointer.target)});
  }
  writer.add_section(".data.rel.ro",
                     {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_WRITE, .sh_addralign = widest_alignment},
                     data_);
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
  writer.add_section(is_large ? ".lrodata" : ".rodata",
                     {.sh_type = SHT_PROGBITS,
                      .sh_flags = SHF_ALLOC | (is_large ? large_section : 0),
                      .sh_addralign = widest_alignment},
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
