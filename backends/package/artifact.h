#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "backends/package/code_store.h"
#include "backends/package/sink.h"
#include "backends/program/variant.h"

namespace onnxc::backends {

/// The lowered modules of a model for one kind of CPU, and the back end that lowered them.
struct Flavor {
  Backend* backend = nullptr;
  /// Specializations, and last the one that takes every shape.
  std::vector<Variant> variants;
  /// The init operations, which take nothing.
  std::optional<Variant> loader;
  /// For inputs whose dimensions of one name differ.
  std::optional<Variant> untied;
};

struct ArtifactOptions {
  /// Of the library. The header goes to header_path(path).
  std::string path;
  /// The prefix of the C symbols; default_prefix(path) if empty. UsageError if it is not an identifier.
  std::string name;
  /// An archive for the linker, in place of a shared library.
  bool is_static = false;
  /// Whether the weights go to weights_path(path). If it is not set, they do above 1 GiB.
  std::optional<bool> external_weights;
  /// If set, is given that path before a file is made there, and may throw.
  std::function<void(const std::string&)> before_weights_file;
  CodeStore* code_store = nullptr;
  int jobs = 1;
  /// Added to the properties in onnxc_model_info, such as {"compiler", "0.1.0"}.
  std::vector<std::pair<std::string, std::string>> properties;
  /// If set, gives more of them, and is called as late as can be.
  std::function<std::vector<std::pair<std::string, std::string>>()> late_properties;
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
  /// Empty if the weights are embedded.
  std::string weights_path;
  /// In the order in which the artifact tries them. What follows is of the first, and of its general variant.
  std::vector<Machine> cpus;
  std::vector<std::string> specializations;
  std::vector<std::string> states;
  /// Empty without a device.
  std::vector<Placement> placements;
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
  bool code_was_cached = false;
  std::vector<std::string> warnings;
};

/// Writes the library, its header and any file of weights. If anything fails, the files that were at those paths stay.
/// The artifact takes the first of `flavors` that the CPU can run.
ArtifactFacts write_artifact(std::span<const Flavor> flavors, const ArtifactOptions& options, Sink& sink);
/// To files.
ArtifactFacts write_artifact(std::span<const Flavor> flavors, const ArtifactOptions& options);
/// For one module that has been through `backend.pipeline()`.
ArtifactFacts write_artifact(const ir::Module& module, Backend& backend, const ArtifactOptions& options);

/// The kernels as LLVM IR, assembly or the device's source. Writes nothing.
std::string kernel_text(const Flavor& flavor, CodeForm form, const ArtifactOptions& options);

/// "out/model.so" gives "out/model.weights".
std::string weights_path(std::string_view library_path);
/// "out/model.so" gives "out/model.h".
std::string header_path(std::string_view library_path);
/// The stem as a C identifier: "out/3d-net.v2.so" gives "model_3d_net_v2".
std::string default_prefix(std::string_view library_path);
/// Throws UsageError unless `name` can be the prefix of C symbols.
void check_prefix(std::string_view name);

}  // namespace onnxc::backends
