#include "tools/verify/model_adapter.h"

#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

/// Leaves a value of any other type than `from` as it is.
StoredValue converted(const StoredValue& value, onnxc_type from, onnxc_type to) {
  const Tensor& tensor = value.tensor;
  if (from == to || static_cast<onnxc_type>(tensor.type()) != from) return value;
  const auto type = static_cast<ElementType>(to);
  Tensor result = Tensor::zeros(type, tensor.shape());
  for (int64_t k = 0; k < tensor.size(); ++k) result.set(k, Scalar::from_double(type, tensor.at(k).as_double()));
  return {.tensor = result};
}

size_t index_of(std::span<const onnxc_value_info* const> values, const std::string& name) {
  return std::ranges::find_if(values, [&](const auto* value) { return value->name == name; }) - values.begin();
}

}  // namespace

ModelAdapter::ModelAdapter(const backends::LoadedArtifact& artifact, const ir::Module& model,
                           const std::vector<frontend::StatePair>& pairs, int64_t threads)
    : session_(artifact, threads) {
  const onnxc_model_info& info = artifact.info();
  for (const Port& port : input_ports(model)) {
    inputs_.push_back(link(port, {info.inputs, info.input_count}, port.name, listed_inputs_));
  }
  for (const Port& port : output_ports(model)) {
    const auto pair = std::ranges::find(pairs, port.name, &frontend::StatePair::output);
    const std::string state_name = pair == pairs.end() ? "" : pair->input;
    outputs_.push_back(link(port, {info.outputs, info.output_count}, state_name, listed_outputs_));
    if (outputs_.back().to == Link::To::nothing) fail("the artifact has no output {}", quote(port.name));
  }
  info_ = {.input_count = inputs_.size(),
           .inputs = listed_inputs_.data(),
           .output_count = outputs_.size(),
           .outputs = listed_outputs_.data()};
}

ModelAdapter::Link ModelAdapter::link(const Port& port, std::span<const onnxc_value_info* const> ports,
                                      const std::string& state_name, std::vector<const onnxc_value_info*>& listed) {
  const backends::LoadedArtifact& artifact = session_.artifact();
  const std::span states(artifact.state_count() > 0 ? artifact.info().states : nullptr, artifact.state_count());
  onnxc_value_info& value = values_.emplace_back();
  Link found;
  if (const size_t index = index_of(ports, port.name); index < ports.size()) {
    found = {Link::To::port, index};
    value = *ports[index];
  } else if (const size_t state = index_of(states, state_name); state < states.size()) {
    found = {Link::To::state, state};
    value = *states[state];
  }
  found.artifact_type = value.type;
  if (port.plain) value.type = static_cast<onnxc_type>(port.bundle.type.element);
  found.model_type = value.type;
  value.name = names_.emplace_back(port.name).c_str();
  listed.push_back(&value);
  return found;
}

void ModelAdapter::adapt_inputs(std::vector<std::optional<StoredValue>>& values) const {
  for (size_t k = 0; k < inputs_.size(); ++k) {
    const Link& input = inputs_[k];
    if (values[k]) {
      values[k] = converted(*values[k], input.artifact_type, input.model_type);
    } else if (input.to == Link::To::nothing && input.model_type == ONNXC_BOOL) {
      // A merged decoder's use_cache_branch. The state that is set before the run is a cache.
      values[k] = {.tensor = Tensor::filled(Scalar::from_int(ElementType::boolean, 1), {1})};
    }
  }
}

void ModelAdapter::adapt_outputs(std::vector<std::optional<StoredValue>>& values) const {
  for (size_t k = 0; k < outputs_.size(); ++k) {
    if (values[k]) values[k] = converted(*values[k], outputs_[k].artifact_type, outputs_[k].model_type);
  }
}

void ModelAdapter::note_placeholders(const std::vector<std::optional<StoredValue>>& expected) {
  for (size_t k = 0; k < outputs_.size(); ++k) {
    if (outputs_[k].to == Link::To::state && expected[k] && expected[k]->tensor.size() == 0)
      placeholders_[k] = *expected[k];
  }
}

std::vector<StoredValue> ModelAdapter::run(const std::vector<StoredValue>& inputs) {
  std::vector<StoredValue> fed(session_.artifact().info().input_count);
  // State that is no input of the model keeps the value that the init operations gave it.
  std::vector<Tensor> states = session_.get_state();
  for (size_t k = 0; k < inputs_.size(); ++k) {
    const auto [to, index, model_type, artifact_type] = inputs_[k];
    if (to == Link::To::port) fed[index] = converted(inputs[k], model_type, artifact_type);
    if (to == Link::To::state) states[index] = converted(inputs[k], model_type, artifact_type).tensor;
  }
  session_.set_state(states);
  session_.set_seed(reference_seed);
  const std::vector<StoredValue> returned = run_once(session_, fed);
  const std::vector<Tensor> next_states = session_.get_state();
  std::vector<StoredValue> outputs;
  for (const auto& [to, index, model_type, artifact_type] : outputs_) {
    const StoredValue value = to == Link::To::port ? returned[index] : StoredValue{.tensor = next_states[index]};
    const auto placeholder = placeholders_.find(outputs.size());
    const bool is_kept = placeholder != placeholders_.end() && next_states[index] == states[index];
    outputs.push_back(is_kept ? placeholder->second : converted(value, artifact_type, model_type));
  }
  return outputs;
}

}  // namespace onnxc::driver
