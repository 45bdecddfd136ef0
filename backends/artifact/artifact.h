#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/artifact/code_store.h"
#include "backends/backend.h"

namespace onnxc::backends {

struct ArtifactOptions {
  /// Of the shared library. The header goes to header_path(path).
  std::string path;
  /// The prefix of the C symbols; default_prefix(path) if empty. UsageError if it is not an identifier.
  std::string name;
  int jobs = 1;
  /// Added to the properties in onnxc_model_info, such as {"compiler", "0.1.0"}.
  std::vector<std::pair<std::string, std::string>> properties;
  /// If set, is told on the calling thread of each stage that starts: "plan", "emit", "link".
  std::function<void(std::string_view stage)> on_stage;
};

struct FunctionFacts {
  std::string name;
  /// The nodes that name it as their callee, branch or body.
  int64_t call_sites = 0;
  int64_t launches = 0;
};

struct StageTime {
  std::string name;
  double seconds = 0;
};

struct ArtifactFacts {
  std::string name;
  std::string header_path;
  std::vector<KernelInfo> kernels;
  /// Callees first, and the entry last.
  std::vector<FunctionFacts> functions;
  /// In one run, counting both branches of an If and one trip of a Loop.
  int64_t launches = 0;
  /// Nothing if it depends on the shapes of the inputs.
  std::optional<int64_t> arena_bytes;
  int64_t weight_bytes = 0;
  /// Kernels, runtime and tables.
  int64_t code_bytes = 0;
  int64_t file_bytes = 0;
  /// "plan", "emit", "weights" and "link". With several jobs, "emit" and "weights" overlap.
  std::vector<StageTime> stages;
};

/// Writes the library and its header. `module` has been through `backend.pipeline()`. If anything fails, the files that
/// were at those paths stay.
ArtifactFacts write_artifact(const ir::Module& module, Backend& backend, const ArtifactOptions& options);

/// The kernels of such a module as LLVM IR or assembly. Writes nothing.
std::string kernel_text(const ir::Module& module, Backend& backend, CodeForm form, const ArtifactOptions& options);

/// "out/model.so" gives "out/model.h".
std::string header_path(std::string_view library_path);
/// The stem as a C identifier: "out/3d-net.v2.so" gives "model_3d_net_v2".
std::string default_prefix(std::string_view library_path);
/// Throws UsageError unless `name` can be the prefix of C symbols.
void check_prefix(std::string_view name);

}  // namespace onnxc::backends
