// Debian has no static fmt. This file is compiled with fmt as headers only and without inlining, so it holds a copy of
// each function that the other files expect of the library. One that it lacked would fail the link.
#include <fmt/format.h>

namespace onnxc {

std::string instantiate_fmt(std::FILE* file, fmt::string_view format, fmt::format_args arguments) {
  fmt::vprint(format, arguments);
  fmt::vprint(file, format, arguments);
  return fmt::vformat(format, arguments);
}

}  // namespace onnxc
