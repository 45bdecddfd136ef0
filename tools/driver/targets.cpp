#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/llvm/object_format.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "passes/precision/precision.h"
#include "tools/driver/compile.h"

namespace onnxc::driver {
namespace {

using BackendPointer = std::unique_ptr<backends::Backend>;

std::vector<std::string> cpu_names(const std::string& list) {
  std::vector<std::string> names;
  for (size_t start = 0; start <= list.size(); start += names.back().size() + 1) {
    names.push_back(list.substr(start, list.find(',', start) - start));
    if (names.back().empty()) throw UsageError(fmt::format("the list of CPUs {} has an empty name", quote(list)));
  }
  return names;
}

void refuse_what_only_linux_has(const CompileOptions& options) {
  const backends::ObjectFormat format = backends::object_format_of(options.triple);
  if (format == backends::ObjectFormat::elf) return;
  const bool is_wasm = format == backends::ObjectFormat::wasm;
  const auto refuse = [&](const std::string& flag, const char* hint) {
    throw UsageError(fmt::format("{} is not supported for {}", flag, is_wasm ? "WebAssembly" : "Windows"), hint);
  };
  if (options.target != "cpu" && std::ranges::count(backend_names, options.target) > 0)
    refuse("--target " + options.target, "an artifact for a GPU runs only on Linux");
  if (is_wasm && options.state.paged) refuse("--paged-state", "use --retain-state, with a session for each sequence");
  if (options.emit == Emit::archive)
    refuse("--emit static", is_wasm ? "leave it out, to get a module and its loader" : "leave it out, to get a DLL");
}

/// An engine is not known in advance, so a module has code for both kinds.
std::string cpus_of(const CompileOptions& options) {
  const bool is_wasm = backends::object_format_of(options.triple) == backends::ObjectFormat::wasm;
  return is_wasm && options.cpu == "native" && options.emit == Emit::shared
             ? fmt::format("{},{}", backends::wasm_relaxed_simd, backends::wasm_simd)
             : options.cpu;
}

std::vector<BackendPointer> make_cpu_backends(const CompileOptions& options) {
  if (!options.backend_options.empty()) {
    throw UsageError(fmt::format("the back end cpu has no option {}", quote(options.backend_options.begin()->first)),
                     "it has none; --mcpu and --mtriple choose the machine");
  }
  if (options.device_id != 0) throw UsageError("the back end cpu has only the device 0");
  if (options.emit == Emit::source) {
    throw UsageError("--emit source is for the kernels of a GPU", "use --emit llvm or --emit asm for a CPU");
  }
  std::vector<BackendPointer> all;
  for (const std::string& cpu : cpu_names(cpus_of(options))) {
    backends::cpu::CpuTarget target = backends::cpu::describe_cpu(options.triple, cpu);
    target.prefer_size = options.prefer_size;
    target.precision = {options.precision.compute, passes::keeps_precision(options.precision)};
    BackendPointer backend = backends::cpu::make_cpu_backend(target);
    // An artifact tells CPUs apart by their features alone.
    const auto same = [&](const BackendPointer& other) {
      return other->machine().features == backend->machine().features;
    };
    if (std::ranges::any_of(all, same)) continue;
    const auto needs_less = [&](const BackendPointer& other) {
      return other->machine().features.size() < backend->machine().features.size();
    };
    const auto place = std::ranges::find_if(all, needs_less);
    all.insert(place, std::move(backend));
  }
  return all;
}

}  // namespace

std::vector<BackendPointer> make_backends(const CompileOptions& options) {
  refuse_what_only_linux_has(options);
  if (options.target == "cpu") return make_cpu_backends(options);
  if (std::ranges::count(backend_names, options.target) == 0) {
    throw UsageError(fmt::format("there is no target {}", quote(options.target)),
                     fmt::format("the targets are: {}", fmt::join(backend_names, ", ")));
  }
  if (options.precision.compute == ElementType::i16)
    throw UsageError("--precision int16 is for CPUs", "on a GPU, --precision fp16 is as accurate");
  if (cpu_names(options.cpu).size() > 1)
    throw UsageError("an artifact for a GPU has code for one kind of CPU", "give --mcpu the oldest");
  std::vector<BackendPointer> one;
  one.push_back(backends::gpu::make_gpu_backend({options.target, options.device_id, options.backend_options,
                                                 options.fallback, options.precision, options.triple, options.cpu}));
  return one;
}

BackendPointer make_backend(const CompileOptions& options) { return std::move(make_backends(options).front()); }

passes::Pipeline make_pipeline(const backends::Backend& backend, const CompileOptions& options,
                               const std::function<void(const std::string&)>& warn) {
  return backend.pipeline(passes::precision_passes(options.precision, warn));
}

}  // namespace onnxc::driver
