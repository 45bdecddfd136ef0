#include "tests/common/tensors.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "compiler/ir/parse.h"
#include "compiler/support/error.h"

namespace onnxc::test {
namespace {

std::string type_text(const Tensor& tensor) { return ir::Type{tensor.type(), to_shape(tensor.shape())}.to_string(); }

bool is_close(Scalar actual, Scalar expected, Tolerance tolerance) {
  if (!is_float(actual.type())) return actual == expected;
  const double got = actual.as_double();
  const double wanted = expected.as_double();
  if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
  return std::abs(got - wanted) <= tolerance.absolute + tolerance.relative * std::abs(wanted);
}

}  // namespace

Tensor random_tensor(ElementType type, std::vector<int64_t> shape, uint64_t seed) {
  // The standard fixes what the engine gives, but not what its distributions do.
  std::mt19937_64 engine(seed);
  if (type == ElementType::string) {
    std::vector<std::string> texts(element_count(shape));
    for (std::string& text : texts) text.assign(engine() % 4, 'a');
    return Tensor::from_strings(std::move(shape), std::move(texts));
  }
  Tensor result = Tensor::zeros(type, std::move(shape));
  for (int64_t i = 0; i < result.size(); ++i) {
    const uint64_t bits = engine();
    const uint64_t choices = type == ElementType::boolean ? 2 : 4;
    const double real = std::ldexp(static_cast<double>(bits), -63) - 1;
    result.set(i, is_float(type) ? Scalar::from_double(type, real) : Scalar::from_bits(type, bits % choices));
  }
  return result;
}

std::vector<Tensor> random_inputs(const ir::Module& module, SymbolSizes sizes, uint64_t seed) {
  int64_t next_size = 2;
  const auto value_of = [&](const Atom& symbol) {
    if (!sizes.contains(symbol.name)) sizes[symbol.name] = std::clamp(next_size++, symbol.range.min, symbol.range.max);
    return sizes.at(symbol.name);
  };
  std::vector<Tensor> inputs;
  for (const ir::Value input : std::span(module.entry->parameters()).first(module.input_names.size())) {
    std::vector<int64_t> shape;
    for (const Dim& dim : input.shape()) shape.push_back(evaluate(dim, value_of));
    inputs.push_back(random_tensor(input.element(), shape, (seed << 16) + inputs.size()));
  }
  return inputs;
}

Tensor tensor(std::string_view text) {
  return ir::parse(fmt::format("func @f() {{ return {} }}", text))->entry->results()[0].as<ir::Constant>()->tensor;
}

testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "got " << type_text(actual) << ", expected " << type_text(expected);
  }
  if (actual.type() == ElementType::string) return testing::AssertionResult(actual == expected) << "the strings differ";
  for (int64_t i = 0; i < actual.size(); ++i) {
    if (is_close(actual.at(i), expected.at(i), tolerance)) continue;
    return testing::AssertionFailure() << fmt::format("element {} of {} is {}, expected {}", i, type_text(actual),
                                                      actual.at(i).as_double(), expected.at(i).as_double());
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult all_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                   Tolerance tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << "got " << actual.size() << " tensors, expected " << expected.size();
  }
  for (size_t k = 0; k < actual.size(); ++k) {
    if (auto result = all_close(actual[k], expected[k], tolerance); !result) return result << " in tensor " << k;
  }
  return testing::AssertionSuccess();
}

}  // namespace onnxc::test
