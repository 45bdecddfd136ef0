#include "backends/package/file_names.h"

#include <array>

#include "backends/llvm/object_format.h"

namespace onnxc::backends {
namespace {

struct Extensions {
  std::string_view library;
  std::string_view declarations;
  std::string_view binding;
};

Extensions extensions_for(const std::string& triple) {
  constexpr auto by_format =
      std::to_array<Extensions>({{".so", ".h", ""}, {".dll", ".h", ".lib"}, {".wasm", ".d.mts", ".mjs"}});
  return by_format.at(static_cast<size_t>(object_format_of(triple)));
}

}  // namespace

std::string_view library_extension(const std::string& triple) { return extensions_for(triple).library; }

std::string declarations_path(std::string_view library_path, const std::string& triple) {
  return std::string(without_extension(library_path)).append(extensions_for(triple).declarations);
}

std::string binding_path(std::string_view library_path, const std::string& triple) {
  const std::string_view extension = extensions_for(triple).binding;
  return extension.empty() ? "" : std::string(without_extension(library_path)).append(extension);
}

std::vector<std::string> companion_paths(std::string_view library_path, const std::string& triple) {
  std::vector paths{binding_path(library_path, triple), declarations_path(library_path, triple)};
  std::erase(paths, "");
  return paths;
}

std::string_view file_name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view without_extension(std::string_view path) {
  const std::string_view name = file_name_of(path);
  const size_t dot = name.rfind('.');
  return dot == std::string_view::npos || dot == 0 ? path : path.substr(0, path.size() - name.size() + dot);
}

}  // namespace onnxc::backends
