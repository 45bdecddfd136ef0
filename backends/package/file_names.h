#pragma once

#include <string>
#include <string_view>
#include <vector>

// The names of an artifact's files, which follow from that of its library. A triple may have any spelling.

namespace onnxc::backends {

/// ".so", ".dll" or ".wasm".
std::string_view library_extension(const std::string& triple);
/// "out/model.h", or for WebAssembly "out/model.d.mts".
std::string declarations_path(std::string_view library_path, const std::string& triple);
/// What joins a program to the library: "out/model.lib" for Windows, and "out/model.mjs" for WebAssembly. Else empty.
std::string binding_path(std::string_view library_path, const std::string& triple);
/// Those of the two that the target has.
std::vector<std::string> companion_paths(std::string_view library_path, const std::string& triple);

/// "out/model.so" gives "model.so", and "out/model".
std::string_view file_name_of(std::string_view path);
std::string_view without_extension(std::string_view path);

}  // namespace onnxc::backends
