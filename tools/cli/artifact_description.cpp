#include "tools/cli/artifact_description.h"

#include <ar.h>
#include <elf.h>

#include <charconv>
#include <cstring>
#include <map>
#include <optional>

#include "backends/runtime/interface.h"
#include "compiler/support/element_type.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"

namespace onnxc::driver {
namespace {

[[noreturn]] void damaged() { fail("the library is cut off or damaged"); }

std::string_view text_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

template <class T>
T read_at(std::string_view bytes, uint64_t place) {
  if (place > bytes.size() || bytes.size() - place < sizeof(T)) damaged();
  T value;
  std::memcpy(&value, &bytes[place], sizeof value);
  return value;
}

/// A shared library or an object, in which pointers can be followed. Places are offsets in the file; in our libraries
/// they equal the addresses.
class Image {
 public:
  explicit Image(std::string_view bytes) : bytes_(bytes), header_(at<Elf64_Ehdr>(0)) {
    if (header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_ident[EI_DATA] != ELFDATA2LSB) return;
    for (uint16_t index = 0; index < header_.e_shnum; ++index) {
      if (section(index).sh_type == SHT_RELA) add_pointers(section(index));
    }
  }

  /// The onnxc_model_info is what points at a list of properties that starts with "format".
  [[nodiscard]] std::optional<ArtifactDescription> describe() const {
    for (const auto& [place, target] : pointers_) {
      const auto key = pointers_.find(target);
      if (key == pointers_.end() || key->second > bytes_.size()) continue;
      if (!bytes_.substr(key->second).starts_with({"format", sizeof "format"})) continue;
      const uint64_t info = place - offsetof(onnxc_model_info, properties);
      if (pointers_.contains(info + offsetof(onnxc_model_info, name)) && !pointers_.contains(info))
        return model_at(info);
    }
    return std::nullopt;
  }

 private:
  template <class T>
  [[nodiscard]] T at(uint64_t place) const {
    return read_at<T>(bytes_, place);
  }

  [[nodiscard]] Elf64_Shdr section(uint64_t index) const {
    return at<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr));
  }

  void add_pointers(const Elf64_Shdr& relocations) {
    for (uint64_t offset = 0; offset < relocations.sh_size; offset += sizeof(Elf64_Rela)) {
      const auto relocation = at<Elf64_Rela>(relocations.sh_offset + offset);
      const uint64_t symbol_index = ELF64_R_SYM(relocation.r_info);
      if (header_.e_type != ET_REL) {
        if (symbol_index == 0) pointers_[relocation.r_offset] = relocation.r_addend;
        continue;
      }
      const auto symbol = at<Elf64_Sym>(section(relocations.sh_link).sh_offset + symbol_index * sizeof(Elf64_Sym));
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= header_.e_shnum) continue;
      pointers_[section(relocations.sh_info).sh_offset + relocation.r_offset] =
          section(symbol.st_shndx).sh_offset + symbol.st_value + relocation.r_addend;
    }
  }

  [[nodiscard]] uint64_t follow(uint64_t place) const {
    const auto found = pointers_.find(place);
    if (found == pointers_.end()) damaged();
    return found->second;
  }

  /// The text that the pointer at `place` points to.
  [[nodiscard]] std::string text(uint64_t place) const {
    const uint64_t start = follow(place);
    const size_t end = bytes_.find('\0', start);
    if (end == std::string_view::npos) damaged();
    return std::string(bytes_.substr(start, end - start));
  }

  [[nodiscard]] ValueDescription value_at(uint64_t place) const {
    const auto info = at<onnxc_value_info>(place);
    const std::optional<ElementType> type = element_type_from_onnx(info.type);
    ValueDescription value{.name = text(place + offsetof(onnxc_value_info, name)),
                           .kind = info.kind == ONNXC_TENSOR ? "tensor"
                                   : info.kind == ONNXC_MAPS ? "maps"
                                   : info.kind == ONNXC_MAP  ? "map"
                                                             : "sequence",
                           .type = type ? std::string(long_name(*type)) : fmt::format("type {}", info.type),
                           .optional = info.optional != 0};
    for (size_t axis = 0; axis < info.rank; ++axis) {
      const auto size = at<int64_t>(follow(place + offsetof(onnxc_value_info, shape)) + axis * sizeof(int64_t));
      value.shape.emplace_back(size);
      if (size != ONNXC_UNKNOWN) continue;
      value.shape.back() = text(follow(place + offsetof(onnxc_value_info, dimension_names)) + axis * sizeof(char*));
    }
    return value;
  }

  /// The count is at `place`, and the pointer to the list comes next.
  [[nodiscard]] std::vector<ValueDescription> values_at(uint64_t place) const {
    std::vector<ValueDescription> values;
    for (size_t k = 0; k < at<size_t>(place); ++k) {
      values.push_back(value_at(follow(follow(place + sizeof(size_t)) + k * sizeof(char*))));
    }
    return values;
  }

  [[nodiscard]] ArtifactDescription model_at(uint64_t place) const {
    ArtifactDescription model{.name = text(place + offsetof(onnxc_model_info, name)),
                              .kind = header_.e_type == ET_REL ? "static" : "shared",
                              .inputs = values_at(place + offsetof(onnxc_model_info, input_count)),
                              .outputs = values_at(place + offsetof(onnxc_model_info, output_count))};
    if (at<size_t>(place) > offsetof(onnxc_model_info, states)) {
      model.states = values_at(place + offsetof(onnxc_model_info, state_count));
    }
    for (size_t k = 0; k < at<size_t>(place + offsetof(onnxc_model_info, property_count)); ++k) {
      const uint64_t property = follow(place + offsetof(onnxc_model_info, properties)) + k * sizeof(onnxc_property);
      model.properties.emplace_back(text(property), text(property + offsetof(onnxc_property, value)));
    }
    return model;
  }

  std::string_view bytes_;
  Elf64_Ehdr header_;
  std::map<uint64_t, uint64_t> pointers_;
};

/// The members of an archive, or else the whole file.
std::vector<std::string_view> members_of(std::string_view file) {
  if (!file.starts_with(ARMAG)) return {file};
  std::vector<std::string_view> members;
  for (size_t place = SARMAG; place < file.size();) {
    const auto header = read_at<ar_hdr>(file, place);
    place += sizeof header;
    size_t size = 0;
    const auto parsed = std::from_chars(std::begin(header.ar_size), std::end(header.ar_size), size);
    if (parsed.ec != std::errc() || size > file.size() - place) damaged();
    members.push_back(file.substr(place, size));
    place += size + size % 2;
  }
  return members;
}

}  // namespace

bool is_library(const std::string& path) {
  const MappedFile file(path);
  return text_of(file).starts_with(ELFMAG) || text_of(file).starts_with(ARMAG);
}

ArtifactDescription describe_artifact(const std::string& path) {
  const MappedFile file(path);
  for (const std::string_view member : members_of(text_of(file))) {
    if (!member.starts_with(ELFMAG)) continue;
    std::optional<ArtifactDescription> found = Image(member).describe();
    if (!found) continue;
    found->file_bytes = std::ssize(file.bytes());
    return std::move(*found);
  }
  fail("not a library that onnx-compile wrote");
}

}  // namespace onnxc::driver
