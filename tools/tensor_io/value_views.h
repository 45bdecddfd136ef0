#pragma once

#include <deque>
#include <span>
#include <vector>

#include "backends/package/loaded_artifact.h"
#include "compiler/frontend/read/value_file.h"

namespace onnxc::driver {

using frontend::StoredValue;

/// Values as the inputs of the C interface.
class InputViews {
 public:
  explicit InputViews(const std::vector<StoredValue>& values);
  InputViews(const InputViews&) = delete;
  InputViews& operator=(const InputViews&) = delete;

  [[nodiscard]] std::span<const onnxc_value> values() const { return values_; }

 private:
  onnxc_value view_of(const StoredValue& value);

  std::deque<Tensor> tensors_;
  std::deque<std::vector<onnxc_string>> strings_;
  std::deque<std::vector<onnxc_value>> items_;
  std::vector<onnxc_value> values_;
};

/// Inputs and outputs are in the model's order. Maps come as a sequence of two tensors: the keys and the values.
std::vector<StoredValue> run_once(backends::ArtifactSession& session, const std::vector<StoredValue>& inputs);

/// Which message a .pb file for this input or output holds.
StoredValue::Kind stored_kind(const onnxc_value_info& info);

}  // namespace onnxc::driver
