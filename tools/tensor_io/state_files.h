#pragma once

#include <string>

#include "tools/tensor_io/value_files.h"

namespace onnxc::driver {

/// A model whose inputs and outputs are both the artifact's retained state, for the functions on files and inputs.
/// Throws UserError if it has none.
onnxc_model_info state_interface(const backends::LoadedArtifact& artifact);

/// Replaces the tensors that are given, and leaves the others.
void set_state(backends::ArtifactSession& session, const std::vector<std::optional<StoredValue>>& given);

/// `destination` is as for write_outputs().
void save_state(backends::ArtifactSession& session, const std::string& destination);

}  // namespace onnxc::driver
