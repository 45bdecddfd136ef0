#include "tools/tensor_io/state_files.h"

#include "compiler/support/error.h"

namespace onnxc::driver {

onnxc_model_info state_interface(const backends::LoadedArtifact& artifact) {
  const size_t count = artifact.state_count();
  if (count == 0) throw UserError("the model retains no state", "compile it with --retain-state or --state");
  const onnxc_value_info* const* states = artifact.info().states;
  return {.input_count = count, .inputs = states, .output_count = count, .outputs = states};
}

void set_state(backends::ArtifactSession& session, const std::vector<std::optional<StoredValue>>& given) {
  std::vector<Tensor> states = session.get_state();
  for (size_t k = 0; k < states.size(); ++k) {
    if (given.at(k)) states[k] = given[k]->tensor;
  }
  session.set_state(states);
}

void save_state(backends::ArtifactSession& session, const std::string& destination) {
  std::vector<StoredValue> states;
  for (Tensor& tensor : session.get_state()) states.push_back({.tensor = std::move(tensor)});
  write_outputs(state_interface(session.artifact()), states, destination);
}

}  // namespace onnxc::driver
