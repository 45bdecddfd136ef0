#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/tensor_io/value_views.h"

/// The inputs and outputs of a compiled model as files: a .npz file, or a folder in ONNX's test layout.
namespace onnxc::driver {

struct InputFiles {
  /// A .npz file or a folder; none if empty.
  std::string bundle;
  /// "NAME=FILE", where the file is .npy or .pb. These go before what the bundle has.
  std::vector<std::string> assignments;
};

struct GivenInputs {
  /// In the model's order.
  std::vector<std::optional<StoredValue>> values;
  /// The files that they came from.
  std::vector<std::string> paths;
};

/// Throws UserError for a file that cannot be read, and for a value that the model has no input for.
GivenInputs read_inputs(const onnxc_model_info& model, const InputFiles& files);

/// The same for outputs, from a .npz file or a folder of output_K.pb files.
GivenInputs read_outputs(const onnxc_model_info& model, const std::string& bundle);

/// Throws UserError that lists the inputs that were not given.
std::vector<StoredValue> require_all(const onnxc_model_info& model, const GivenInputs& inputs);

/// The files that write_outputs() writes.
std::vector<std::string> output_paths(const onnxc_model_info& model, const std::string& destination);

/// Writes all of the outputs or none. `destination` is a .npz file, or else a folder, which is made if need be.
void write_outputs(const onnxc_model_info& model, const std::vector<StoredValue>& outputs,
                   const std::string& destination);

/// "float32[1,3,224,224]", "sequence of 3".
std::string describe_type(const StoredValue& value);

}  // namespace onnxc::driver
