#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace onnxc::backends {

/// What an artifact for one architecture is linked from. It is all inside the compiler.
struct TargetFiles {
  std::string_view runtime;
  /// The part of the runtime that drives the machine's device, or that stands in for one.
  std::string_view device;
  std::array<std::string_view, 4> library_stubs;
  uint16_t elf_machine;
  uint32_t pointer_relocation;
  /// The largest that Linux uses there.
  int64_t page_bytes;
};

/// Throws UsageError if there is no runtime for the triple.
TargetFiles target_files(std::string_view triple, std::string_view device = {});

/// The text of backends/runtime/interface.h.
std::string_view interface_text();

}  // namespace onnxc::backends
