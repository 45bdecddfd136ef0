#include "backends/runtime/core/weights_file.h"

#include "backends/runtime/core/text.h"

namespace onnxc::runtime {
namespace {

onnxc_status refuse(const char* path, const char* cause, onnxc_error* error) {
  // The cause must fit into the message, and the end of a path says the most.
  constexpr size_t longest_shown = 600;
  const size_t skipped = strlen(path) - min(strlen(path), longest_shown);
  return fail(error, ONNXC_BAD_WEIGHTS, "%s%s: %s", skipped > 0 ? "..." : "", path + skipped, cause);
}

/// Puts `ending` in the place of all from `position` on.
bool replace_end(char (&path)[longest_path], size_t position, const char* ending) {
  if (position + strlen(ending) >= longest_path) return false;
  memcpy(path + position, ending, strlen(ending) + 1);
  return true;
}

onnxc_status check(const Pages& file, const WeightsHeader& expected, const char* path, onnxc_error* error) {
  const auto starts_alike = [&](int64_t bytes) {
    return file.bytes == 0 || memcmp(file.start, &expected, min(file.bytes, bytes)) == 0;
  };
  if (!starts_alike(sizeof expected.magic))
    return refuse(path, "this is not a file of weights that onnx-compile wrote", error);
  if (file.bytes >= int64_t{sizeof expected} && !starts_alike(sizeof expected))
    return refuse(path, "these weights belong to another library; keep the two files of one compile together", error);
  const auto bytes = static_cast<int64_t>(expected.offset + expected.bytes);
  if (file.bytes >= bytes) return ONNXC_OK;
  return refuse(path, Text().add("the file is cut off: it has %ld of %ld bytes", file.bytes, bytes).c_str(), error);
}

}  // namespace

void WeightsFile::close() {
  if (file_.start != nullptr) unmap_file(file_);
  file_ = {};
}

onnxc_status WeightsFile::open(const Library& library, const char* path, onnxc_error* error) {
  if (path != nullptr) return map(library.weights_header, path, error);
  char beside[longest_path];
  find_own_path(beside);
  const char* slash = strrchr(beside, path_separator);
  const size_t name = slash == nullptr ? 0 : slash + 1 - beside;
  // A library and its weights may have been renamed together.
  if (const char* dot = strrchr(beside + name, '.'); dot != nullptr && replace_end(beside, dot - beside, ".weights")) {
    if (map(library.weights_header, beside, nullptr) == ONNXC_OK) return ONNXC_OK;
  }
  if (!replace_end(beside, name, library.weights_file)) return refuse(beside, "the path is too long", error);
  return map(library.weights_header, beside, error);
}

onnxc_status WeightsFile::map(const WeightsHeader& expected, const char* path, onnxc_error* error) {
  close();
  offset_ = expected.offset;
  Text cause;
  if (!map_file(path, file_, cause.add("cannot open the model's weights: "))) return refuse(path, cause.c_str(), error);
  return check(file_, expected, path, error);
}

}  // namespace onnxc::runtime
