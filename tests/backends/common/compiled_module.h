#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/package/artifact.h"
#include "backends/package/loaded_artifact.h"
#include "compiler/support/temporary_folder.h"

namespace onnxc::test {

/// A module compiled for the CPU into a temporary folder, as NAME.so and NAME.h.
class CompiledModule {
 public:
  /// Runs the back end's pipeline on `module`, which changes it. Inputs and outputs without names are given some.
  explicit CompiledModule(ir::Module& module, const std::string& cpu = "native", const std::string& name = "model");
  /// With any back end.
  CompiledModule(ir::Module& module, backends::Backend& backend, const std::string& name = "model");

  [[nodiscard]] const std::string& folder() const { return folder_.path(); }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const backends::ArtifactFacts& facts() const { return facts_; }

  [[nodiscard]] backends::ArtifactSession session(int threads = 2) const;
  /// In a new session. A failed run throws UserError.
  [[nodiscard]] std::vector<Tensor> run(const std::vector<Tensor>& inputs, int threads = 2) const;

 private:
  TemporaryFolder folder_;
  std::string path_;
  backends::ArtifactFacts facts_;
};

}  // namespace onnxc::test
