#pragma once

#include <optional>
#include <string>

#include "compiler/frontend/read/value_file.h"
#include "tools/driver/compile.h"

namespace onnxc::driver {

/// An element agrees if `|got - expected| <= absolute + relative * |expected|`, or if both are NaN or the same
/// infinity. Only `absolute` applies to integers.
struct Tolerance {
  /// By default 1e-3, or more for the types that are narrower than float32.
  std::optional<double> relative;
  /// By default, for floats, `relative` times the median magnitude of the expected elements that are not zero, and at
  /// least 1e-6: the rounding error of a sum goes with the size of its terms, however small the sum is.
  std::optional<double> absolute;
  /// Which of those magnitudes stands for the median, from 0 for the least to 1 for the largest.
  double quantile = 0.5;
  /// Is added to the default of `absolute`.
  double margin = 0;
};

/// `given`, with defaults that allow for the types in which the compiled model holds activations.
Tolerance suited_to(const CompileOptions& options, Tolerance given);

struct Comparison {
  /// How the tensors differ; empty if they agree.
  std::string difference;
  /// Among the elements that are finite in both.
  double largest_error = 0;
};

Comparison compare(const Tensor& got, const Tensor& expected, const Tolerance& tolerance);
/// Item by item.
Comparison compare(const frontend::StoredValue& got, const frontend::StoredValue& expected, const Tolerance& tolerance);

}  // namespace onnxc::driver
