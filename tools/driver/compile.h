#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tools/driver/pins.h"
#include "tools/driver/report.h"

/// The compiler as a library. It keeps no global state and prints nothing.
namespace onnxc::driver {

enum class Emit : uint8_t { shared, ir, llvm, assembly };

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
  std::string cpu = "native";
  Pins pins;
  bool outline = true;
  std::vector<std::string> disabled_passes;
  /// Where to write the IR after each pass, and the report as JSON; nowhere if empty.
  std::string dump_folder;
  std::string report;
  /// 0: one for each available CPU.
  int jobs = 0;
  /// Is told on the calling thread of each stage that starts.
  std::function<void(const Progress&)> on_progress;
};

/// Throws UsageError for a target or CPU that does not exist.
std::unique_ptr<backends::Backend> make_backend(const CompileOptions& options);

/// Throws UsageError for options that are wrong, and UserError for a model or file at fault. Files that were at the
/// outputs' paths then stay as they were.
Report compile(const CompileOptions& options);

}  // namespace onnxc::driver
