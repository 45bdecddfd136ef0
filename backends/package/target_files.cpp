#include "backends/package/target_files.h"

#include <elf.h>

#include "compiler/support/error.h"

// Defines the function `name`, which gives the contents that the file at `path` had when the compiler was built.
#define ONNXC_EMBED(name, path)                                                                      \
  asm(".pushsection .rodata\n.balign 16\nonnxc_" #name "_start:\n.incbin \"" path "\"\nonnxc_" #name \
      "_end:\n.popsection");                                                                         \
  extern "C" [[gnu::visibility("hidden")]] const char onnxc_##name##_start[], onnxc_##name##_end[];  \
  static std::string_view name() { return {onnxc_##name##_start, onnxc_##name##_end}; }

#define ONNXC_EMBED_TARGET(architecture)                                                         \
  ONNXC_EMBED(architecture##_runtime, ONNXC_RUNTIME_FOLDER "/" #architecture "/runtime.o")       \
  ONNXC_EMBED(architecture##_libc, ONNXC_RUNTIME_FOLDER "/" #architecture "/libc.so.6")          \
  ONNXC_EMBED(architecture##_libm, ONNXC_RUNTIME_FOLDER "/" #architecture "/libm.so.6")          \
  ONNXC_EMBED(architecture##_threads, ONNXC_RUNTIME_FOLDER "/" #architecture "/libpthread.so.0") \
  ONNXC_EMBED(architecture##_libdl, ONNXC_RUNTIME_FOLDER "/" #architecture "/libdl.so.2")        \
  ONNXC_EMBED(architecture##_none, ONNXC_RUNTIME_FOLDER "/" #architecture "/none.o")             \
  ONNXC_EMBED(architecture##_cuda, ONNXC_RUNTIME_FOLDER "/" #architecture "/cuda.o")             \
  ONNXC_EMBED(architecture##_opencl, ONNXC_RUNTIME_FOLDER "/" #architecture "/opencl.o")         \
  static std::string_view architecture##_device(std::string_view name) {                         \
    if (name.empty()) return architecture##_none();                                              \
    return name == "cuda" ? architecture##_cuda() : architecture##_opencl();                     \
  }

ONNXC_EMBED_TARGET(x86_64)
ONNXC_EMBED_TARGET(aarch64)
ONNXC_EMBED(windows_runtime, ONNXC_RUNTIME_FOLDER "/windows/runtime.lib")
ONNXC_EMBED(wasm32_runtime, ONNXC_RUNTIME_FOLDER "/wasm32/runtime.o")
ONNXC_EMBED(interface_header, ONNXC_BACKENDS_FOLDER "/runtime/interface.h")
ONNXC_EMBED(loader_tensors, ONNXC_BACKENDS_FOLDER "/package/web/loader/tensors.js")
ONNXC_EMBED(loader_files, ONNXC_BACKENDS_FOLDER "/package/web/loader/files.js")
ONNXC_EMBED(loader_engine, ONNXC_BACKENDS_FOLDER "/package/web/loader/engine.js")
ONNXC_EMBED(loader_session, ONNXC_BACKENDS_FOLDER "/package/web/loader/session.js")
ONNXC_EMBED(loader_types, ONNXC_BACKENDS_FOLDER "/package/web/loader/types.d.mts")

namespace onnxc::backends {

TargetFiles target_files(const std::string& triple, std::string_view device) {
  const ObjectFormat format = object_format_of(triple);
  if (format == ObjectFormat::coff) return {format, 4096, windows_runtime()};
  // Nothing is mapped there, so a cache line will do.
  if (format == ObjectFormat::wasm) return {format, 64, wasm32_runtime()};
  if (triple.starts_with("x86_64-")) {
    return {format,
            4096,
            x86_64_runtime(),
            x86_64_device(device),
            {x86_64_libc(), x86_64_libm(), x86_64_threads(), x86_64_libdl()},
            EM_X86_64,
            R_X86_64_64};
  }
  ONNXC_ASSERT(triple.starts_with("aarch64-"));
  return {format,
          65536,
          aarch64_runtime(),
          aarch64_device(device),
          {aarch64_libc(), aarch64_libm(), aarch64_threads(), aarch64_libdl()},
          EM_AARCH64,
          R_AARCH64_ABS64};
}

std::string_view interface_text() { return interface_header(); }
std::string loader_text() {
  return fmt::format("{}\n{}\n{}\n{}", loader_tensors(), loader_files(), loader_engine(), loader_session());
}
std::string_view loader_types_text() { return loader_types(); }

}  // namespace onnxc::backends
