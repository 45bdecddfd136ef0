#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "passes/precision/precision_options.h"
#include "passes/prune/output_options.h"
#include "tools/driver/pins.h"
#include "tools/driver/report.h"

/// The compiler as a library. It prints nothing, and threads may compile at once. in_memory.h compiles without files.
namespace onnxc::driver {

inline constexpr std::array<std::string_view, 3> backend_names{"cpu", "cuda", "opencl"};

enum class Emit : uint8_t { shared, ir, llvm, assembly, archive, source };

/// `automatic` embeds up to 1 GiB.
enum class Weights : uint8_t { automatic, embedded, external };

/// Code for some sizes of the model's named dimensions.
struct Specialization {
  /// May be empty.
  std::string name;
  std::map<std::string, int64_t> dims;
};

struct StateOptions {
  /// Pairs inputs and outputs by their names.
  bool by_convention = false;
  /// An input, and the output that is its next value.
  std::vector<std::pair<std::string, std::string>> pairs;
  /// The positions that growing state can hold; 0 for the default.
  int64_t capacity = 0;
  /// Keeps a KV cache in pages, for sequences of their own lengths. Without `pairs`, it pairs by names.
  bool paged = false;
  /// The positions in a page; 0 for the default.
  int64_t page_size = 0;
  /// f16 or bf16 stores each state of wider floats in that type.
  ElementType precision = ElementType::f32;
};

struct Progress {
  /// "read", "import", a pass's name, "link" and so on.
  std::string_view stage;
  /// The stages that came before, and all that there are.
  int done = 0;
  int total = 0;
};

struct CompileOptions {
  std::string model;
  /// If empty, named after the model, in the current folder. For "-", text is returned in the report and not written.
  std::string output;
  Emit emit = Emit::shared;
  /// The prefix of the C symbols; named after the output if empty.
  std::string name;
  std::string target = "cpu";
  int64_t device_id = 0;
  std::map<std::string, std::string> backend_options;
  /// Whether tensor work that the device cannot do may go to the CPU.
  bool fallback = true;
  /// Empty for this machine's.
  std::string triple;
  /// Several, divided by commas, give an artifact that chooses at load.
  std::string cpu = "native";
  Pins pins;
  std::vector<Specialization> specializations;
  StateOptions state;
  /// The ONNX nodes that run once, at load.
  std::vector<std::string> init_ops;
  passes::PrecisionOptions precision;
  Weights weights = Weights::automatic;
  /// If set, machine code is looked for and kept there.
  backends::CodeStore* code_store = nullptr;
  /// For the artifact to carry, beside those that describe its target and options. A "source_hash" spares hashing the
  /// model.
  std::vector<std::pair<std::string, std::string>> properties;
  bool outline = true;
  std::vector<std::string> disabled_passes;
  /// Where to write the IR after each pass, and the report as JSON; nowhere if empty.
  std::string dump_folder;
  std::string report;
  /// 0: one for each available CPU.
  int jobs = 0;
  /// Is told on the calling thread of each stage that starts.
  std::function<void(const Progress&)> on_progress;
  /// Leaves out the optimizations that make weights larger.
  bool prefer_size = false;
  passes::OutputOptions outputs;
};

/// `options.output`, or its default.
std::string output_path(const CompileOptions& options);

/// One for each CPU, those that need the most first. Throws UsageError for a target, a CPU or an option of the back end
/// that does not exist.
std::vector<std::unique_ptr<backends::Backend>> make_backends(const CompileOptions& options);
/// The first of those.
std::unique_ptr<backends::Backend> make_backend(const CompileOptions& options);

/// The back end's passes, with those that the options add.
passes::Pipeline make_pipeline(
    const backends::Backend& backend, const CompileOptions& options,
    const std::function<void(const std::string&)>& warn = [](const std::string&) {});

/// Throws UsageError for options that are wrong, and UserError for a model or file at fault. Files that were at the
/// outputs' paths then stay as they were.
Report compile(const CompileOptions& options);

}  // namespace onnxc::driver
