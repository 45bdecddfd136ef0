#include "tools/tensor_io/value_views.h"

namespace onnxc::driver {
namespace {

using Kind = StoredValue::Kind;

StoredValue copy_of(const onnxc_value& value) {
  if (value.kind == ONNXC_TENSOR) return {.tensor = backends::to_tensor(value)};
  StoredValue sequence{Kind::sequence};
  for (const onnxc_value& item : std::span(value.items, value.item_count)) sequence.items.push_back(copy_of(item));
  return sequence;
}

}  // namespace

InputViews::InputViews(const std::vector<StoredValue>& values) {
  for (const StoredValue& value : values) values_.push_back(view_of(value));
}

onnxc_value InputViews::view_of(const StoredValue& value) {
  if (value.kind == Kind::optional) return value.items.empty() ? onnxc_absent(nullptr) : view_of(value.items.front());
  if (value.kind == Kind::sequence) {
    std::vector<onnxc_value>& items = items_.emplace_back();
    for (const StoredValue& item : value.items) items.push_back(view_of(item));
    return onnxc_sequence(nullptr, items.data(), items.size());
  }
  const Tensor& tensor = tensors_.emplace_back(value.tensor.aligned());
  onnxc_value view = backends::as_input(tensor);
  if (tensor.type() != ElementType::string) return view;
  std::vector<onnxc_string>& strings = strings_.emplace_back();
  for (const std::string& text : tensor.strings()) strings.push_back({text.data(), text.size()});
  view.data = strings.data();
  return view;
}

std::vector<StoredValue> run_once(backends::ArtifactSession& session, const std::vector<StoredValue>& inputs) {
  const onnxc_model_info& model = session.artifact().info();
  std::vector<onnxc_value> outputs(model.output_count, onnxc_output(nullptr, nullptr, 0));
  session.run(InputViews(inputs).values(), outputs);
  std::vector<StoredValue> results;
  for (const onnxc_value& output : outputs) {
    const bool optional = model.outputs[results.size()]->optional != 0;
    StoredValue& result = results.emplace_back(optional ? StoredValue{Kind::optional} : copy_of(output));
    if (optional && output.kind != ONNXC_ABSENT) result.items.push_back(copy_of(output));
  }
  return results;
}

Kind stored_kind(const onnxc_value_info& info) {
  return info.optional != 0 ? Kind::optional : info.kind == ONNXC_TENSOR ? Kind::tensor : Kind::sequence;
}

}  // namespace onnxc::driver
