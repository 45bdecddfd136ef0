#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/package/artifact.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "passes/pipeline/pass_manager.h"

namespace onnxc::driver {

/// What one compile found, made and took.
struct Report {
  std::string model;
  /// Of the main graph, as the file has it.
  int64_t nodes = 0;
  /// The model and its data files.
  std::vector<std::string> sources;
  /// The files that were written.
  std::vector<std::string> outputs;
  /// The emitted text, if the output is "-".
  std::string text;
  std::string target;
  backends::Machine machine;
  std::vector<frontend::Block> blocks;
  /// Absent if text was emitted.
  std::optional<backends::ArtifactFacts> artifact;
  std::vector<backends::StageTime> stages;
  std::vector<passes::PassRecord> passes;
  std::vector<std::string> warnings;
  double seconds = 0;
  /// Like `passes`, of the code for any shape on the first CPU.
  std::vector<ir::Remark> remarks;
};

/// "applied", "missed".
inline std::string_view to_string(ir::Remark::Kind kind) {
  return kind == ir::Remark::Kind::applied ? "applied" : "missed";
}

/// The format that docs/commands.md describes. Keys may be added to it, but never removed or given a new meaning.
std::string to_json(const Report& report);
/// Reads them back from that.
std::vector<ir::Remark> remarks_in(const std::string& json);

}  // namespace onnxc::driver
