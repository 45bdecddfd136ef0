#pragma once

#include <initializer_list>
#include <string_view>

#include "passes/pipeline/pass.h"

namespace onnxc::passes {

/// A stretch of a pipeline, and what it promises to the next. The promise holds whichever passes are disabled.
struct Stage {
  std::string_view name;
  /// Whether an operation may be left, after the stage, in a function that runs with the model.
  bool (*is_legal)(const ir::Operation&);
  /// Whether a new node whose operands are all known is folded as it is made.
  bool folds = true;
};

// In the order in which they run.

/// Appends to state become writes into a buffer.
extern const Stage state_stage;
/// Canonical forms, and small functions inlined.
extern const Stage simplify_stage;
/// Spelled-out patterns become composites.
extern const Stage raise_stage;
/// Weights get the precision that the options ask for.
extern const Stage precision_stage;
/// The target chooses algorithms, packing and layouts, and weight work moves into the initializer.
extern const Stage lower_stage;
/// Whatever has no kernel of its own becomes a formula. From here on, a formula over symbols must not fold into Dims.
extern const Stage formulas_stage;
/// Nodes merge into fewer kernels.
extern const Stage fuse_stage;
/// Scatters into state are marked as in place, which no pass may follow.
extern const Stage in_place_stage;

struct StagedPasses {
  const Stage& stage;
  Pipeline passes;
};

/// The passes of all the stages in one list. Each runs under its stage's rule for folding, whoever calls it.
Pipeline in_stages(std::initializer_list<StagedPasses> stages);

/// Throws InternalError for a node that must not be left after the stage.
void verify_stage(const Stage& stage, const ir::Module& module);

}  // namespace onnxc::passes
