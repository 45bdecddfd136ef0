#include "backends/gpu/cuda/nvrtc.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <memory>

#include "backends/gpu/open_api.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends::gpu {
namespace {

constexpr const char* override_variable = "ONNX_COMPILE_NVRTC";
constexpr std::array library_names{"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
/// From here on NVRTC starts the driver to look in its cache, unless it is told not to.
constexpr int first_version_with_cache = 1209;

using Paths = std::vector<std::string>;

Paths paths_in(const char* variable) {
  const char* value = std::getenv(variable);
  Paths paths;
  for (std::string_view rest = value == nullptr ? "" : value; !rest.empty();) {
    const std::string_view path = rest.substr(0, rest.find(':'));
    if (!path.empty()) paths.emplace_back(path);
    rest.remove_prefix(std::min(rest.size(), path.size() + 1));
  }
  return paths;
}

Paths matching(const std::string& pattern) {
  glob_t found{};
  Paths paths;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of a tilde is, which is not asked for.
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Patterns of folders, the most specific first.
Paths likely_folders() {
  Paths folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    for (const std::string& root : paths_in(variable)) folders.insert(folders.end(), {root + "/lib64", root + "/lib"});
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  std::array<char, PATH_MAX> program{};
  Paths prefixes;
  if (readlink("/proc/self/exe", program.data(), program.size() - 1) > 0) {
    prefixes.push_back(folder_of(program.data()) + "..");
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const std::string& root : paths_in(variable)) prefixes.push_back(root);
  }
  for (const std::string& programs : paths_in("PATH")) {
    if (programs.starts_with('/')) prefixes.push_back(programs + "/..");
  }
  for (const std::string& home : paths_in("HOME")) prefixes.push_back(home + "/.local");
  for (const std::string& prefix : prefixes) {
    folders.insert(folders.end(), {prefix + "/lib/python3*/*-packages/nvidia/*/lib", prefix + "/lib"});
  }
  for (const std::string& packages : paths_in("PYTHONPATH")) folders.push_back(packages + "/nvidia/*/lib");
  return folders;
}

std::optional<Nvrtc::Api> open_file(const std::string& path) {
  std::optional<Nvrtc::Api> api = open_api<Nvrtc::Api>(path);
  if (!api || folder_of(path).empty()) return api;
  // NVRTC asks for its other half by name, which the loader finds only if it is in its path or already there.
  for (const std::string& half : matching(folder_of(path) + "libnvrtc-builtins.so.*")) {
    if (void* library = dlopen(half.c_str(), RTLD_LAZY | RTLD_NODELETE)) dlclose(library);
  }
  return api;
}

std::optional<Nvrtc::Api> search() {
  if (const char* path = std::getenv(override_variable); path != nullptr && *path != '\0') return open_file(path);
  for (const char* name : library_names) {
    if (auto api = open_file(name)) return api;
  }
  for (const std::string& folder : likely_folders()) {
    for (const char* name : library_names) {
      for (const std::string& path : matching(folder + "/" + name)) {
        if (auto api = open_file(path)) return api;
      }
    }
  }
  return std::nullopt;
}

/// From lines such as "Registers are spilled to local memory in function 'name', 8 bytes spill stores".
std::vector<std::string> spilling_kernels(const std::string& log) {
  constexpr std::string_view marker = "spilled to local memory in function '";
  std::vector<std::string> names;
  for (size_t at = log.find(marker); at != std::string::npos; at = log.find(marker, at)) {
    at += marker.size();
    names.push_back(log.substr(at, log.find('\'', at) - at));
  }
  return names;
}

}  // namespace

std::optional<Nvrtc> Nvrtc::find() {
  const std::optional<Api> api = search();
  return api ? std::optional(Nvrtc(*api)) : std::nullopt;
}

Nvrtc Nvrtc::require() {
  if (const std::optional<Nvrtc> found = find()) return *found;
  const char* path = std::getenv(override_variable);
  throw UserError(path != nullptr && *path != '\0'
                      ? fmt::format("{} is {}, which is not NVRTC", override_variable, quote(path))
                      : "--target cuda needs NVRTC, NVIDIA's compiler library, and it was not found",
                  fmt::format("run `pip install nvidia-cuda-nvrtc-cu12`, or install the CUDA toolkit, or set {} to the "
                              "path of libnvrtc.so",
                              override_variable));
}

int Nvrtc::version() const {
  int major = 0;
  int minor = 0;
  api_.nvrtcVersion(&major, &minor);
  return 100 * major + minor;
}

void Nvrtc::check_architecture(int architecture) const {
  int count = 0;
  api_.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  api_.nvrtcGetSupportedArchs(known.data());
  if (std::ranges::find(known, architecture) != known.end()) return;
  throw UsageError(fmt::format("NVRTC {}.{} does not know sm_{}", version() / 100, version() % 100, architecture),
                   "it knows: " + join(known, ", ", [](int number) { return fmt::format("sm_{}", number); }));
}

Nvrtc::Output Nvrtc::compile(const std::string& source, int architecture) const {
  return compile_for(source, fmt::format("sm_{}", architecture));
}

std::string Nvrtc::ptx_of(const std::string& source, int architecture) const {
  return compile_for(source, fmt::format("compute_{}", architecture)).ptx;
}

Nvrtc::Output Nvrtc::compile_for(const std::string& source, const std::string& architecture) const {
  Api::Program program = nullptr;
  if (api_.nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr) != 0) {
    fail("NVRTC cannot start");
  }
  const std::unique_ptr<Api::Program, decltype(api_.nvrtcDestroyProgram)> owner(&program, api_.nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    if (get_size(program, &size) != 0) fail("NVRTC gave no result");
    std::string bytes(size, '\0');
    if (size > 0 && get(program, bytes.data()) != 0) fail("NVRTC gave no result");
    return bytes;
  };
  const std::string target = "--gpu-architecture=" + architecture;
  // The kernels say where they want a fused multiply-add.
  std::vector<const char*> options{target.c_str(), "--std=c++17", "--fmad=false", "--ptxas-options=--warn-on-spills"};
  if (version() >= first_version_with_cache) options.push_back("--no-cache");
  const int status = api_.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  // Texts come with their terminators.
  const std::string log = fetch(api_.nvrtcGetProgramLogSize, api_.nvrtcGetProgramLog).c_str();
  constexpr int compilation_error = 6;
  if (status == compilation_error) bug("NVRTC refused the kernels for {}:\n{}", architecture, log);
  if (status != 0) fail("NVRTC failed with error {}: {}", status, log);
  return {fetch(api_.nvrtcGetCUBINSize, api_.nvrtcGetCUBIN), fetch(api_.nvrtcGetPTXSize, api_.nvrtcGetPTX).c_str(),
          spilling_kernels(log)};
}

}  // namespace onnxc::backends::gpu
