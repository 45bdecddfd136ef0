#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "tools/verify/reference.h"

namespace onnxc::driver {

/// A model, and a value for each of its fed inputs.
struct Example {
  frontend::Model model;
  std::vector<StoredValue> inputs;
};

/// The outputs that the reference interpreter gives on the model as imported.
std::vector<StoredValue> interpret(const Example& example);

/// The example with these values as its outputs, and only what they need.
Example with_outputs(Example example, const std::vector<std::string>& names);

/// The name of an output that comes out wrong, if any does.
using FaultTest = std::function<std::optional<std::string>(const Example&)>;

struct Reduction {
  /// The node of the main graph that turns results that agree into results that do not, described.
  std::string node;
  /// A part of the graph that ends there and still has the fault, fed with what the reference computed before it.
  Example example;
};

/// Requires that `example` has the fault. Only the values that cross a cut are made outputs, since exposing every value
/// would keep the passes from doing what they did to the whole graph.
Reduction reduce(Example example, const FaultTest& fault);

/// Writes `folder`/model.onnx, and the inputs and `outputs` in `folder`/test_data_set_0. Replaces no file among
/// `protected_paths`.
void write_example(Example example, const std::vector<StoredValue>& outputs, const std::string& folder,
                   const std::vector<std::string>& protected_paths);

}  // namespace onnxc::driver
