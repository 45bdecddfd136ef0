#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onnxc::backends {

/// Runs LLD in this process on the contents of `inputs`, which are objects and shared libraries. Gives the
/// contents of its output. LLD needs files, which go to `last_resort_folder` if there is no temporary folder.
/// Links take turns with each other, and with code generation.
std::string link_elf(std::span<const std::string_view> inputs, std::string_view script,
                     std::span<const std::string> flags, const std::string& last_resort_folder);

/// The same for a WebAssembly module.
std::string link_wasm(std::span<const std::string_view> inputs, std::span<const std::string> flags,
                      const std::string& last_resort_folder);

struct LinkedDll {
  std::string image;
  std::string import_library;
};

/// The same for a DLL that will be called `file_name`. Inputs are objects and archives.
LinkedDll link_dll(std::span<const std::string_view> inputs, const std::string& file_name,
                   std::span<const std::string> flags, const std::string& last_resort_folder);

/// A copy of an object in which each first name has become the second.
std::string rename_symbols(std::string_view object, std::span<const std::pair<std::string, std::string>> names);

/// A copy of an object in which all that it defines is local, but for the symbols in `kept`.
std::string localize_symbols(std::string_view object, std::span<const std::string> kept);

}  // namespace onnxc::backends
