#pragma once

#include <map>

#include "compiler/ir/module.h"
#include "passes/prune/output_options.h"

namespace onnxc::passes {

/// Carries out --skip-padding and --last-position, as a choice and a slice at the end of a module. That prune-rows and
/// skip-padding then save the work is up to them.
class OutputTrimmer {
 public:
  /// Finds the outputs and the axes in `general`, so that all variants agree whatever sizes they add. Throws UserError
  /// for options that do not fit it. The last outputs are retained `states`, which are never masked.
  OutputTrimmer(const ir::Module& general, const OutputOptions& options, int64_t states);

  /// `module` is just imported from the same model.
  void apply(ir::Module& module) const;

 private:
  void find_masked_outputs(const ir::Module& general, const std::string& mask, int64_t states);

  size_t mask_ = 0;
  bool hides_where_set_ = false;
  std::vector<size_t> masked_outputs_;
  /// By output.
  std::map<size_t, int64_t> sequence_axes_;
};

}  // namespace onnxc::passes
