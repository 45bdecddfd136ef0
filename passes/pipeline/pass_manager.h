#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/pipeline/pass.h"

namespace onnxc::passes {

struct PassOptions {
  /// Names of passes to skip.
  std::vector<std::string> disabled;
  /// If not empty, a folder that is made and gets the IR before the first pass and after each that changed it, as
  /// 00-input.ir, 01-simplify.ir and so on.
  std::string dump_folder;
  /// Whether to verify the module after each pass that changed it, rather than only after the last.
  bool verify = true;
  /// Is called before each pass, with its position among the `total` that run.
  std::function<void(const std::string& name, int position, int total)> on_start;
};

struct PassRecord {
  std::string name;
  double seconds = 0;
  bool changed = false;
  /// In all functions, without constants.
  int64_t nodes_before = 0;
  int64_t nodes_after = 0;
};

/// Throws UsageError if one of the names is not in the pipeline or is that of a required pass.
void check_disabled_passes(const Pipeline& pipeline, const std::vector<std::string>& disabled);

/// Checks the disabled names, runs the passes in order, and returns a record of each that ran.
/// Verifies what each stage leaves. An error gains the name of the pass.
std::vector<PassRecord> run_pipeline(const Pipeline& pipeline, ir::Module& module, const PassOptions& options = {});

}  // namespace onnxc::passes
