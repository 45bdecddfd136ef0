#pragma once

#include "compiler/frontend/import/import.h"

namespace onnxc::frontend {

/// Exporters give one name to sizes that need not be equal. This translates a model with a size of its own for each
/// use of a name, for the runs in which they differ. The inputs of a numbered series, such as the caches of all layers,
/// still share theirs, so that the layers share their code.
///
/// Gives null if the graph cannot compute more than `tied`, its translation with one size for each name. `model` is
/// left as it was.
std::unique_ptr<ir::Module> import_untied(Model& model, const ImportOptions& options, const ir::Module& tied);

}  // namespace onnxc::frontend
