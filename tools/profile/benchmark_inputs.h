#pragma once

#include <string>
#include <vector>

#include "tools/driver/pins.h"
#include "tools/tensor_io/value_files.h"

namespace onnxc::driver {

struct BenchmarkInput {
  std::string name;
  StoredValue value;
  bool generated = false;
};

/// The given inputs, and generated ones for the rest: seeded floats between 0 and 1, and ones of other types, which
/// suit token ids and masks alike. An open dimension takes its size from a pin or a given input, and is 1 otherwise.
/// Throws UserError for a pin that does not fit the model.
std::vector<BenchmarkInput> complete_inputs(const onnxc_model_info& model, const GivenInputs& given, const Pins& pins);

}  // namespace onnxc::driver
