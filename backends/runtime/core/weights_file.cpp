#include "backends/runtime/core/weights_file.h"

#include "backends/runtime/core/text.h"
#include "backends/runtime/platform/libc.h"

namespace onnxc::runtime {

/// Elf64_Phdr, and below it the start of dl_phdr_info.
struct Segment {
  uint32_t type;
  uint32_t flags;
  uint64_t offset;
  uint64_t address;
  uint64_t physical_address;
  uint64_t file_bytes;
  uint64_t memory_bytes;
  uint64_t alignment;
};

struct LoadedObject {
  uintptr_t base;
  const char* path;
  const Segment* segments;
  uint16_t segment_count;
};

/// Unlike dladdr, it has always been in libc.so.6.
extern "C" int dl_iterate_phdr(int (*visit)(LoadedObject* object, size_t bytes, void* data), void* data);

namespace {

constexpr size_t longest_path = 4096;
constexpr int protect_read = 1;
constexpr int map_private = 2;
constexpr int seek_from_end = 2;

onnxc_status refuse(const char* path, const char* cause, onnxc_error* error) {
  // The cause must fit into the message, and the end of a path says the most.
  constexpr size_t longest_shown = 600;
  const size_t skipped = strlen(path) - min(strlen(path), longest_shown);
  return fail(error, ONNXC_BAD_WEIGHTS, "%s%s: %s", skipped > 0 ? "..." : "", path + skipped, cause);
}

/// Replaces an address in `found` by the path of the library that holds it, which is empty for the program itself.
int find_holder(LoadedObject* object, size_t /*bytes*/, void* found) {
  const char*& address = *static_cast<const char**>(found);
  constexpr uint32_t loaded_segment = 1;
  for (const Segment& segment : Table<Segment>{object->segments, object->segment_count}) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - object->base - segment.address;
    if (segment.type != loaded_segment || offset >= segment.memory_bytes) continue;
    address = object->path;
    return 1;
  }
  return 0;
}

/// The file that holds `library`, or "" if that is not known. Steps that lead nowhere, "//" and "/./", are left out.
void find_own_path(const Library& library, char (&path)[longest_path]) {
  char program[longest_path] = {};
  const char* next = reinterpret_cast<const char*>(&library);
  if (dl_iterate_phdr(find_holder, static_cast<void*>(&next)) == 0 || *next == '\0') {
    readlink("/proc/self/exe", program, sizeof program - 1);
    next = program;
  }
  size_t length = 0;
  for (; *next != '\0' && length + 1 < longest_path; ++next) {
    const bool after_slash = length > 0 && path[length - 1] == '/';
    if (!after_slash || (*next != '/' && (*next != '.' || next[1] != '/'))) path[length++] = *next;
  }
  path[length] = '\0';
}

/// Puts `ending` in the place of all from `position` on.
bool replace_end(char (&path)[longest_path], size_t position, const char* ending) {
  if (position + strlen(ending) >= longest_path) return false;
  memcpy(path + position, ending, strlen(ending) + 1);
  return true;
}

}  // namespace

WeightsFile::~WeightsFile() {
  if (mapping_ != nullptr) munmap(mapping_, bytes_);
}

onnxc_status WeightsFile::open(const Library& library, const char* path, onnxc_error* error) {
  if (path != nullptr) return map(library.weights_header, path, error);
  char beside[longest_path];
  find_own_path(library, beside);
  const char* slash = strrchr(beside, '/');
  const size_t name = slash == nullptr ? 0 : slash + 1 - beside;
  // A library and its weights may have been renamed together.
  if (const char* dot = strrchr(beside + name, '.'); dot != nullptr && replace_end(beside, dot - beside, ".weights")) {
    if (map(library.weights_header, beside, nullptr) == ONNXC_OK) return ONNXC_OK;
  }
  if (!replace_end(beside, name, library.weights_file)) return refuse(beside, "the path is too long", error);
  return map(library.weights_header, beside, error);
}

onnxc_status WeightsFile::map(const WeightsHeader& expected, const char* path, onnxc_error* error) {
  const int descriptor = runtime::open(path, open_read_only_close_on_exec);
  if (descriptor < 0) {
    return refuse(path, Text().add("cannot open the model's weights: %s", strerror(*__errno_location())).c_str(),
                  error);
  }
  const onnxc_status status = map(expected, descriptor, path, error);
  close(descriptor);
  return status;
}

onnxc_status WeightsFile::map(const WeightsHeader& expected, int descriptor, const char* path, onnxc_error* error) {
  WeightsHeader header{};
  const long header_bytes = read(descriptor, &header, sizeof header);
  if (header_bytes < 0 || memcmp(header.magic, expected.magic, min<size_t>(header_bytes, sizeof header.magic)) != 0) {
    return refuse(path, "this is not a file of weights that onnx-compile wrote", error);
  }
  if (header_bytes == sizeof header && memcmp(&header, &expected, sizeof header) != 0) {
    return refuse(path, "these weights belong to another library; keep the two files of one compile together", error);
  }
  const size_t bytes = expected.offset + expected.bytes;
  if (const long size = lseek(descriptor, 0, seek_from_end); size < static_cast<long>(bytes)) {
    return refuse(path, Text().add("the file is cut off: it has %ld of %zu bytes", size, bytes).c_str(), error);
  }
  void* mapping = mmap(nullptr, bytes, protect_read, map_private, descriptor, 0);
  if (reinterpret_cast<intptr_t>(mapping) == -1) {
    return refuse(path, Text().add("cannot map the weights: %s", strerror(*__errno_location())).c_str(), error);
  }
  mapping_ = static_cast<char*>(mapping);
  offset_ = expected.offset;
  bytes_ = bytes;
  return ONNXC_OK;
}

}  // namespace onnxc::runtime
