#include "tools/verify/compare.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/tensor_io/value_files.h"

namespace onnxc::driver {
namespace {

constexpr double least_default_absolute = 1e-6;

double default_relative(ElementType type) {
  if (bit_width(type) >= 32) return 1e-3;
  if (type == ElementType::f16) return 1e-2;
  return type == ElementType::bf16 ? 5e-2 : 0.25;
}

double magnitude_at(double quantile, const Tensor& tensor) {
  std::vector<double> magnitudes = tensor.to_doubles();
  std::erase_if(magnitudes, [](double value) { return value == 0 || !std::isfinite(value); });
  if (magnitudes.empty()) return 0;
  const auto middle = magnitudes.begin() + static_cast<int64_t>(quantile * static_cast<double>(magnitudes.size() - 1));
  std::ranges::nth_element(magnitudes, middle, {}, [](double value) { return std::abs(value); });
  return std::abs(*middle);
}

/// The exact distance, where doubles could not tell large integers apart.
double distance(Scalar left, Scalar right) {
  if (is_float(left.type())) return std::abs(left.as_double() - right.as_double());
  const bool less = is_signed_integer(left.type()) ? left.as_int() < right.as_int() : left.bits() < right.bits();
  const uint64_t difference = static_cast<uint64_t>(left.as_int()) - static_cast<uint64_t>(right.as_int());
  return static_cast<double>(less ? -difference : difference);
}

std::string element_text(const Tensor& tensor, int64_t index) {
  if (tensor.type() == ElementType::string) return quote(tensor.strings()[index]);
  const Scalar value = tensor.at(index);
  if (is_float(value.type())) return fmt::format("{:.8g}", value.as_double());
  return is_signed_integer(value.type()) ? std::to_string(value.as_int()) : std::to_string(value.bits());
}

std::string position_text(int64_t index, std::vector<int64_t> shape) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) index /= std::exchange(*size, index % *size);
  return join(shape, ",", [](int64_t place) { return std::to_string(place); });
}

template <class Agrees>
std::string describe_differences(const Tensor& got, const Tensor& expected, const Agrees& agrees) {
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t index = 0; index < got.size(); ++index) {
    if (!agrees(index) && wrong++ == 0) first = index;
  }
  if (wrong == 0) return {};
  return fmt::format("differs in {} of {}; [{}] is {}, expected {}", wrong, counted(got.size(), "element"),
                     position_text(first, got.shape()), element_text(got, first), element_text(expected, first));
}

}  // namespace

Tolerance suited_to(const CompileOptions& options, Tolerance given) {
  const passes::PrecisionOptions& precision = options.precision;
  // Most CPUs narrow only the weights, and tensor cores both operands. Blocks of int16 are as accurate as float16.
  const ElementType on_cpu = precision.compute == ElementType::i16 ? ElementType::f16 : ElementType::f32;
  double relative = default_relative(options.target == "cpu" ? on_cpu : precision.compute);
  for (const auto& [name, type] : precision.io) relative = std::max(relative, default_relative(type));
  const bool narrows = relative != default_relative(ElementType::f32);
  const bool rounds_weights =
      precision.weight_bits != 0 || !precision.node_bits.empty() || precision.compute != ElementType::f32;
  if (!narrows && !(rounds_weights && given.relative)) return given;
  // Rounded operands disturb all elements alike, by an amount that goes with the large ones.
  return {given.relative.value_or(relative), given.absolute, 0.99};
}

Comparison compare(const Tensor& got, const Tensor& expected, const Tolerance& tolerance) {
  const ElementType type = expected.type();
  if (got.type() != type || got.shape() != expected.shape()) {
    return {fmt::format("is {}, expected {}", describe_type({.tensor = got}), describe_type({.tensor = expected}))};
  }
  if (type == ElementType::string) {
    return {describe_differences(got, expected, [&](int64_t k) { return got.strings()[k] == expected.strings()[k]; })};
  }
  const double relative = is_float(type) ? tolerance.relative.value_or(default_relative(type)) : 0;
  double absolute = tolerance.absolute.value_or(0);
  if (is_float(type) && !tolerance.absolute) {
    absolute =
        std::max(least_default_absolute, relative * magnitude_at(tolerance.quantile, expected)) + tolerance.margin;
  }
  Comparison comparison;
  comparison.difference = describe_differences(got, expected, [&](int64_t index) {
    const double ours = got.at(index).as_double();
    const double theirs = expected.at(index).as_double();
    if (!std::isfinite(ours) || !std::isfinite(theirs)) return std::isnan(ours) ? std::isnan(theirs) : ours == theirs;
    const double error = distance(got.at(index), expected.at(index));
    comparison.largest_error = std::max(comparison.largest_error, error);
    return error <= absolute + relative * std::abs(theirs);
  });
  return comparison;
}

Comparison compare(const StoredValue& got, const StoredValue& expected, const Tolerance& tolerance) {
  if (got.kind != expected.kind || got.items.size() != expected.items.size()) {
    return {fmt::format("is {}, expected {}", describe_type(got), describe_type(expected))};
  }
  if (got.kind == StoredValue::Kind::tensor) return compare(got.tensor, expected.tensor, tolerance);
  Comparison whole;
  for (size_t k = 0; k < got.items.size(); ++k) {
    const Comparison item = compare(got.items[k], expected.items[k], tolerance);
    whole.largest_error = std::max(whole.largest_error, item.largest_error);
    if (whole.difference.empty() && !item.difference.empty())
      whole.difference = fmt::format("item {} {}", k, item.difference);
  }
  return whole;
}

}  // namespace onnxc::driver
