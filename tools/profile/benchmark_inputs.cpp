#include "tools/profile/benchmark_inputs.h"

#include <algorithm>
#include <set>

#include "compiler/support/error.h"
#include "compiler/support/hash.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

using Inputs = std::span<const onnxc_value_info* const>;
using Sizes = std::map<std::string, int64_t>;

template <class Value>
void check_names(const std::map<std::string, Value>& pins, const std::set<std::string>& known, std::string_view what) {
  for (const auto& [name, value] : pins) {
    if (known.contains(name)) continue;
    fail("the model has no {} {}; it has {}", what, quote(name), known.empty() ? "none" : join(known, ", ", quote));
  }
}

void check_pins(Inputs inputs, const Pins& pins) {
  std::set<std::string> input_names;
  std::set<std::string> dimension_names;
  for (const onnxc_value_info* input : inputs) {
    input_names.insert(input->name);
    for (size_t axis = 0; axis < input->rank; ++axis) {
      if (input->shape[axis] == ONNXC_UNKNOWN) dimension_names.insert(input->dimension_names[axis]);
    }
  }
  check_names(pins.shapes, input_names, "input");
  check_names(pins.dims, dimension_names, "open dimension");
}

/// A shape that does not fit is left for the run to refuse.
void bind_dimensions(const onnxc_value_info& input, const std::vector<int64_t>& shape, Sizes& sizes) {
  for (size_t axis = 0; axis < std::min(input.rank, shape.size()); ++axis) {
    if (input.shape[axis] != ONNXC_UNKNOWN) continue;
    const auto& [name, size] = *sizes.emplace(input.dimension_names[axis], shape[axis]).first;
    if (size != shape[axis]) fail("dimension {} is given as both {} and {}", quote(name), size, shape[axis]);
  }
}

std::vector<int64_t> shape_of(const onnxc_value_info& input, const Pins& pins, const Sizes& sizes) {
  if (const auto pinned = pins.shapes.find(input.name); pinned != pins.shapes.end()) return pinned->second;
  std::vector<int64_t> shape(input.shape, input.shape + input.rank);
  for (size_t axis = 0; axis < input.rank; ++axis) {
    if (shape[axis] != ONNXC_UNKNOWN) continue;
    const auto bound = sizes.find(input.dimension_names[axis]);
    shape[axis] = bound == sizes.end() ? 1 : bound->second;
  }
  return shape;
}

Tensor generate(const onnxc_value_info& input, std::vector<int64_t> shape) {
  const std::optional<ElementType> type = element_type_from_onnx(input.type);
  if (!type) fail("input {} has a type that this version does not know", quote(input.name));
  if (type == ElementType::string) return Tensor::zeros(*type, std::move(shape));
  if (!is_float(*type)) return Tensor::filled(Scalar::from_int(*type, 1), std::move(shape));
  Tensor tensor = Tensor::zeros(*type, std::move(shape));
  const uint64_t seed = hash_text(input.name);
  for (int64_t index = 0; index < tensor.size(); ++index) {
    tensor.set(index, Scalar::from_double(*type, 0x1p-64 * static_cast<double>(hash_combine(seed, index))));
  }
  return tensor;
}

}  // namespace

std::vector<BenchmarkInput> complete_inputs(const onnxc_model_info& model, const GivenInputs& given, const Pins& pins) {
  const Inputs declared(model.inputs, model.input_count);
  check_pins(declared, pins);
  Sizes sizes = pins.dims;
  for (size_t index = 0; index < declared.size(); ++index) {
    const onnxc_value_info& input = *declared[index];
    if (pins.shapes.contains(input.name)) bind_dimensions(input, pins.shapes.at(input.name), sizes);
    if (given.values[index] && input.optional == 0) bind_dimensions(input, given.values[index]->tensor.shape(), sizes);
  }
  std::vector<BenchmarkInput> inputs;
  for (size_t index = 0; index < declared.size(); ++index) {
    const onnxc_value_info& input = *declared[index];
    const std::optional<StoredValue>& value = given.values[index];
    if (!value && input.kind != ONNXC_TENSOR)
      fail("input {} is a sequence or a map, which must be given in a .pb file", quote(input.name));
    inputs.push_back(
        {input.name, value ? *value : StoredValue{.tensor = generate(input, shape_of(input, pins, sizes))}, !value});
  }
  return inputs;
}

}  // namespace onnxc::driver
