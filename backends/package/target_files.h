#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "backends/llvm/object_format.h"

namespace onnxc::backends {

/// What an artifact for one target is linked from. It is all inside the compiler.
struct TargetFiles {
  ObjectFormat format = ObjectFormat::elf;
  /// To which weights are aligned in a file. For Linux, it is the largest page that the architecture has.
  int64_t page_bytes = 0;
  std::string_view runtime;

  // The rest is for ELF alone.

  /// The part of the runtime that drives the machine's device, or that stands in for one.
  std::string_view device;
  std::array<std::string_view, 4> library_stubs;
  uint16_t elf_machine = 0;
  uint32_t pointer_relocation = 0;
};

/// `triple` is that of a Machine.
TargetFiles target_files(const std::string& triple, std::string_view device = {});

/// The text of backends/runtime/interface.h.
std::string_view interface_text();
/// The scripts in backends/package/web/loader, joined into one module, and its types.
std::string loader_text();
std::string_view loader_types_text();

}  // namespace onnxc::backends
