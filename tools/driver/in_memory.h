#pragma once

#include <memory>
#include <string>

#include "backends/package/sink.h"
#include "tools/driver/compile.h"
#include "tools/driver/model_source.h"

/// The compiler without files: a source gives a lowered program, which goes to a sink. Errors are those of compile().
///
/// `options.model` is only the model's name here, for messages and for the default of `options.output`. If it is empty,
/// that name is the file's path, or "model". `options.report` and `options.dump_folder` still name files.
namespace onnxc::driver {

class Compilation;

/// A model that has been through all passes, and has no machine code yet.
class LoweredProgram {
 public:
  LoweredProgram(ModelSource source, CompileOptions options);
  LoweredProgram(LoweredProgram&&) noexcept;
  LoweredProgram& operator=(LoweredProgram&&) noexcept;
  ~LoweredProgram();

  /// What is known so far: the blocks, passes and warnings.
  [[nodiscard]] const Report& report() const;
  /// Generates code, evaluates the weights and links. The report's `outputs` are the paths that the sink was given.
  Report write(backends::Sink& sink) &&;

 private:
  std::unique_ptr<Compilation> compilation_;
};

/// The contents of the files that compile() would write.
struct CompiledModel {
  /// Or the text, if `options.emit` asks for that.
  std::string library;
  /// In C, or for WebAssembly in TypeScript.
  std::string header;
  /// Empty if they are embedded.
  std::string weights;
  Report report;
  /// The import library for Windows, or the loader for WebAssembly.
  std::string binding;
};

CompiledModel compile_in_memory(ModelSource source, const CompileOptions& options = {});

}  // namespace onnxc::driver
