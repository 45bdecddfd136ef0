#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/driver/compile.h"
#include "tools/tensor_io/value_files.h"
#include "tools/verify/compare.h"

namespace onnxc::driver {

struct Verification;

struct VerifyOptions {
  /// Nothing is written to the paths in here. `on_progress` is told of the stages after the compile too, each of which
  /// counts from 0 again.
  CompileOptions compile;
  /// If set, this library is checked in place of a new one. A mismatch then shows only in the outputs.
  std::string artifact;
  /// Whether the pins only size the seeded inputs, and leave the compiled shapes open.
  bool dynamic = false;
  /// Inputs that are not among these are made from the seed.
  InputFiles inputs;
  uint64_t seed = 0;
  /// A .npz file or a folder with some or all of the outputs. If empty, the reference interpreter gives them.
  std::string expected;
  Tolerance tolerance;
  /// The folder for the reduced model. If empty, named after the model, in the current folder.
  std::string reduced;
  /// 0: all that the process may use.
  int64_t threads = 0;
  /// Is given the inputs and the outputs of a mismatch before the search for its start, which can take much longer.
  std::function<void(const Verification&)> on_mismatch;
  /// Lets a caller check passes of its own.
  std::function<void(passes::Pipeline&)> edit_pipeline;
};

struct VerifiedValue {
  std::string name;
  /// "float32[2,19]".
  std::string type;
  /// Only for an output.
  Comparison comparison;
  /// For an output that was compared with the reference for rounded weights: the most that they change an element.
  std::optional<double> rounding_effect;
};

struct Mismatch {
  /// "find-repeats", the name of a pass, "code generation", or the options that it takes. Empty if the compiled model
  /// agrees with the interpreter, and only the expected outputs differ.
  std::string stage;
  /// The first ONNX node whose results differ, described; empty if that is not known.
  std::string node;
  std::string reduced_folder;
  int64_t reduced_nodes = 0;
};

struct Verification {
  std::vector<VerifiedValue> inputs;
  /// Those that were compared.
  std::vector<VerifiedValue> outputs;
  std::optional<Mismatch> mismatch;
};

/// Compiles, runs and compares. On a mismatch, finds where it starts and writes a reduced model that shows it.
/// Throws as compile() does, and UserError if the model rejects the inputs.
Verification verify(const VerifyOptions& options);

}  // namespace onnxc::driver
