#include "compiler/interpreter/contraction.h"

#include <algorithm>

#include "compiler/interpreter/view.h"

namespace onnxc::interpreter {
namespace {

/// Floats are multiplied as double, and integers as uint64_t, which wraps.
template <class T>
std::vector<T> widened(const Tensor& tensor) {
  if constexpr (std::is_same_v<T, double>) {
    return tensor.to_doubles();
  } else {
    const std::vector<int64_t> values = tensor.to_ints();
    return {values.begin(), values.end()};
  }
}

Scalar narrowed(ElementType type, double value) { return Scalar::from_double(type, value); }
Scalar narrowed(ElementType type, uint64_t value) { return Scalar::from_int(type, static_cast<int64_t>(value)); }

struct MatrixSizes {
  int64_t rows, depth, columns;
};

/// Writes the product to `result` from `position` on.
template <class T>
void multiply(const T* a, const T* b, MatrixSizes sizes, Tensor& result, int64_t position) {
  std::vector<T> sums(sizes.columns);
  for (int64_t i = 0; i < sizes.rows; ++i) {
    std::ranges::fill(sums, 0);
    for (int64_t k = 0; k < sizes.depth; ++k) {
      const T factor = a[i * sizes.depth + k];
      for (int64_t j = 0; j < sizes.columns; ++j) sums[j] += factor * b[k * sizes.columns + j];
    }
    for (const T sum : sums) result.set(position++, narrowed(result.type(), sum));
  }
}

/// The first element of each matrix in `tensor`, for each matrix of `result`.
View corners(const Tensor& tensor, const Tensor& result) {
  View view(tensor);
  view.shape.resize(view.shape.size() - 2);
  view.strides.resize(view.shape.size());
  return view.broadcast({result.shape().begin(), result.shape().end() - 2});
}

template <class T>
void matmul(const Tensor& a, const Tensor& b, Tensor& result) {
  const std::vector<T> left = widened<T>(a);
  const std::vector<T> right = widened<T>(b);
  const MatrixSizes sizes{a.shape().end()[-2], a.shape().back(), b.shape().back()};
  const std::array views{corners(result, result), corners(a, result), corners(b, result)};
  for_each_position(joint_axes(views), {}, [&](const Positions& at) {
    multiply(left.data() + at[1], right.data() + at[2], sizes, result, at[0]);
  });
}

constexpr int64_t in_padding = -1;

/// For each place in the kernel, and within that each place in the output: the place in one channel of the input.
Sizes places_read(const ir::Conv& conv, const Sizes& pads, std::span<const int64_t> input,
                  std::span<const int64_t> kernel, std::span<const int64_t> output) {
  Sizes places;
  for (int64_t tap = 0, taps = element_count(kernel); tap < taps; ++tap) {
    for (int64_t pixel = 0, pixels = element_count(output); pixel < pixels; ++pixel) {
      int64_t place = 0;
      int64_t stride = 1;
      int64_t tap_rest = tap;
      int64_t pixel_rest = pixel;
      for (size_t axis = input.size(); axis-- > 0 && place != in_padding;) {
        const int64_t coordinate = pixel_rest % output[axis] * conv.strides[axis] +
                                   tap_rest % kernel[axis] * conv.dilations[axis] - pads[axis];
        place = coordinate < 0 || coordinate >= input[axis] ? in_padding : place + coordinate * stride;
        stride *= input[axis];
        tap_rest /= kernel[axis];
        pixel_rest /= output[axis];
      }
      places.push_back(place);
    }
  }
  return places;
}

template <class T>
void convolve(const ir::Conv& conv, const Sizes& pads, const Tensor& input, const Tensor& weights, Tensor& result) {
  const auto spatial = [](const Tensor& tensor) { return std::span(tensor.shape()).subspan(2); };
  const std::vector<T> pixels = widened<T>(input);
  const std::vector<T> filters = widened<T>(weights);
  const Sizes places = places_read(conv, pads, spatial(input), spatial(weights), spatial(result));
  const int64_t channels = weights.shape()[1];
  const int64_t channel_size = element_count(spatial(input));
  const MatrixSizes sizes{weights.shape()[0] / conv.groups, channels * element_count(spatial(weights)),
                          element_count(spatial(result))};
  std::vector<T> patches;
  for (int64_t group = 0; group < input.shape()[0] * conv.groups; ++group) {
    patches.clear();
    for (int64_t channel = group * channels; channel < (group + 1) * channels; ++channel) {
      for (const int64_t place : places) {
        patches.push_back(place == in_padding ? 0 : pixels[channel * channel_size + place]);
      }
    }
    multiply(filters.data() + group % conv.groups * sizes.rows * sizes.depth, patches.data(), sizes, result,
             group * sizes.rows * sizes.columns);
  }
}

}  // namespace

void evaluate_matmul(const Tensor& a, const Tensor& b, Tensor& result) {
  if (result.size() == 0) return;
  (is_float(a.type()) ? matmul<double> : matmul<uint64_t>)(a, b, result);
}

void evaluate_conv(const ir::Conv& conv, const Symbols& symbols, const Tensor& input, const Tensor& weights,
                   Tensor& result) {
  if (result.size() == 0) return;
  const auto typed = is_float(input.type()) ? convolve<double> : convolve<uint64_t>;
  typed(conv, symbols.values_of(conv.pads_before), input, weights, result);
}

}  // namespace onnxc::interpreter
