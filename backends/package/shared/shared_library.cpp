#include "backends/package/shared/shared_library.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "backends/llvm/link.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

/// Calls `edit` on each of `count` headers from `offset` on.
template <class Header, class Edit>
void edit_headers(std::string& image, size_t offset, size_t count, const Edit& edit) {
  ONNXC_ASSERT(offset + count * sizeof(Header) <= image.size());
  for (size_t k = 0; k < count; ++k, offset += sizeof(Header)) {
    Header header;
    std::memcpy(&header, &image[offset], sizeof header);
    edit(header);
    std::memcpy(&image[offset], &header, sizeof header);
  }
}

}  // namespace

SharedLibrary::SharedLibrary(const TargetFiles& target, std::string name, int64_t weight_bytes)
    : target_(target),
      name_(std::move(name)),
      weight_bytes_(std::max<int64_t>(weight_bytes, 1)),
      alignment_(weights_alignment(target, weight_bytes)),
      code_offset_(alignment_ + (weight_bytes_ + target.page_bytes - 1) / target.page_bytes * target.page_bytes) {}

std::string SharedLibrary::linker_script() const {
  // The note is the sizes of its owner and of its contents, its type, "onnxc", and the format.
  return fmt::format(R"(
PHDRS {{
  weights PT_LOAD FILEHDR PHDRS FLAGS(4);
  constants PT_LOAD FLAGS(4);
  code PT_LOAD FLAGS(5);
  data PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC FLAGS(6);
  relro 0x6474e552 FLAGS(4);
  frames PT_GNU_EH_FRAME FLAGS(4);
  note PT_NOTE FLAGS(4);
  stack PT_GNU_STACK FLAGS(6);
}}
SECTIONS {{
  . = SIZEOF_HEADERS;
  .note.onnxc (TYPE=SHT_NOTE) : ALIGN(4) {{ LONG(6) LONG(4) LONG(0x4f43) QUAD(0x63786e6e6f) LONG({format}) }} :weights :note
  .onnxc.weights {weights} : ALIGN(64) {{ HIDDEN("{symbol}" = .); BYTE(0) }} :weights
  .dynsym {code} : {{ *(.dynsym) }} :constants
  .gnu.version : {{ *(.gnu.version) }}
  .gnu.version_r : {{ *(.gnu.version_r) }}
  .gnu.hash : {{ *(.gnu.hash) }}
  .dynstr : {{ *(.dynstr) }}
  .rela.dyn : {{ *(.rela.dyn) }}
  .rela.plt : {{ *(.rela.plt) }}
  .rodata : {{ *(.rodata .rodata.*) }}
  .eh_frame_hdr : {{ *(.eh_frame_hdr) }} :constants :frames
  .eh_frame : {{ *(.eh_frame) }} :constants
  .text ALIGN({page}) : {{ *(.text .text.*) }} :code
  .plt : {{ *(.plt) }}
  .data.rel.ro ALIGN({page}) : {{ *(.data.rel.ro .data.rel.ro.*) }} :data :relro
  .dynamic : {{ *(.dynamic) }} :data :relro :dynamic
  .got : {{ *(.got) }} :data :relro
  .got.plt : {{ *(.got.plt) . = ALIGN({page}); }}
}}
)",
                     fmt::arg("format", artifact_format), fmt::arg("weights", weights_offset()),
                     fmt::arg("symbol", weights_symbol(name_)), fmt::arg("code", code_offset_),
                     fmt::arg("page", target_.page_bytes));
}

std::string SharedLibrary::link(std::span<const std::string> objects, const std::string& folder) const {
  const std::string runtime = named_runtime(target_, name_);
  std::vector<std::string_view> inputs{runtime, target_.device};
  inputs.insert(inputs.end(), objects.begin(), objects.end());
  inputs.insert(inputs.end(), target_.library_stubs.begin(), target_.library_stubs.end());
  std::vector<std::string> flags{"-shared",          "--as-needed", "-Bsymbolic",   "--eh-frame-hdr",
                                 "--hash-style=gnu", "-znow",       "-znoexecstack"};
#ifndef ONNXC_SANITIZERS  // An instrumented runtime finds the sanitizer's functions in the program that loads it.
  flags.emplace_back("--no-undefined");
#endif
  return link_elf(inputs, linker_script(), flags, folder);
}

LibraryFile::Linked SharedLibrary::write(Output& file, std::span<const std::string> objects,
                                         const std::string& folder) {
  std::string image = link(objects, folder);
  // The linker put the placeholder at its address, and the code on the page after it.
  const uint64_t placeholder = weights_offset();
  const uint64_t linked_code = placeholder + target_.page_bytes;
  const uint64_t shift = code_offset_ - linked_code;
  Elf64_Ehdr elf{};
  edit_headers<Elf64_Ehdr>(image, 0, 1, [&](Elf64_Ehdr& header) {
    elf = header;
    header.e_shoff += shift;
  });
  edit_headers<Elf64_Phdr>(image, elf.e_phoff, elf.e_phnum, [&](Elf64_Phdr& segment) {
    if (segment.p_offset >= linked_code) segment.p_offset += shift;
    if (segment.p_type != PT_LOAD) return;
    ONNXC_ASSERT(segment.p_offset == segment.p_vaddr);
    if (segment.p_offset != 0) return;
    segment.p_filesz = segment.p_memsz = placeholder + weight_bytes_;
    segment.p_align = alignment_;
  });
  edit_headers<Elf64_Shdr>(image, elf.e_shoff, elf.e_shnum, [&](Elf64_Shdr& section) {
    if (section.sh_offset == placeholder) section.sh_size = weight_bytes_;
    if (section.sh_offset >= linked_code) section.sh_offset += shift;
  });
  const auto bytes = std::as_bytes(std::span(image));
  file.write_at(0, bytes.first(target_.page_bytes));
  file.write_at(code_offset_, bytes.subspan(linked_code));
  return {static_cast<int64_t>(image.size() + shift), static_cast<int64_t>(image.size() - linked_code)};
}

}  // namespace onnxc::backends
