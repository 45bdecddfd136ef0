#include "compiler/interpreter/contraction.h"

#include <algorithm>

#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/elementwise.h"
#include "compiler/interpreter/view.h"

// Each element of a product is the plain sum of its terms, in order. Only the order of the elements serves speed: they
// are computed a few columns at a time, so that the right operand is read from memory once.

namespace onnxc::interpreter {
namespace {

/// A cache line of f32, and few enough sums to stay in registers.
constexpr int64_t strip_columns = 16;

/// Reads the elements of a tensor as `T`. Floats are multiplied as double, and integers as uint64_t, which wraps.
template <class T>
class Widened {
 public:
  explicit Widened(const Tensor& tensor) : tensor_(tensor) {
    const ElementType common = is_float(tensor.type()) ? ElementType::f32 : ElementType::i32;
    if (bit_width(tensor.type()) < 32) {
      tensor_ = Tensor::uninitialized(common, tensor.shape());
      evaluate_map({ir::ScalarOp::cast, common}, std::array{View(tensor)}, tensor_);
    }
  }

  T operator[](int64_t position) const {
    const std::byte* elements = tensor_.bytes().data();
    if constexpr (std::is_same_v<T, double>) {
      return tensor_.type() == ElementType::f32 ? read<float>(elements, position) : read<double>(elements, position);
    } else {
      return tensor_.type() == ElementType::i32 ? read<int32_t>(elements, position) : tensor_.at(position).as_int();
    }
  }

  [[nodiscard]] std::vector<T> all() const {
    std::vector<T> values(tensor_.size());
    for (int64_t position = 0; position < tensor_.size(); ++position) values[position] = (*this)[position];
    return values;
  }

 private:
  Tensor tensor_;
};

Scalar narrowed(ElementType type, double value) { return Scalar::from_double(type, value); }
Scalar narrowed(ElementType type, uint64_t value) { return Scalar::from_int(type, static_cast<int64_t>(value)); }

struct MatrixSizes {
  int64_t rows, depth, columns;
};

template <class T>
using StripRow = std::array<T, strip_columns>;

template <class T>
StripRow<T> row_times_strip(const T* row, const std::vector<StripRow<T>>& strip) {
  StripRow<T> sums{};
  for (size_t k = 0; k < strip.size(); ++k) {
#pragma GCC unroll strip_columns
    for (int64_t j = 0; j < strip_columns; ++j) sums[j] += row[k] * strip[k][j];
  }
  return sums;
}

/// Writes the product to `result` from `position` on. `b` gives the right operand's element at a row and a column.
template <class T, class Right>
void multiply(const T* a, const Right& b, MatrixSizes sizes, Tensor& result, int64_t position) {
  std::vector<StripRow<T>> strip(sizes.depth);
  for (int64_t first = 0; first < sizes.columns; first += strip_columns) {
    const int64_t columns = std::min(strip_columns, sizes.columns - first);
    for (int64_t k = 0; k < sizes.depth; ++k) {
      for (int64_t j = 0; j < columns; ++j) strip[k][j] = b(k, first + j);
    }
    for (int64_t i = 0; i < sizes.rows; ++i) {
      const StripRow<T> sums = row_times_strip(a + i * sizes.depth, strip);
      for (int64_t j = 0; j < columns; ++j) {
        result.set(position + i * sizes.columns + first + j, narrowed(result.type(), sums[j]));
      }
    }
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
  const std::vector<T> left = Widened<T>(a).all();
  const Widened<T> right(b);
  const MatrixSizes sizes{a.shape().end()[-2], a.shape().back(), b.shape().back()};
  const auto multiply_at = [&](const Positions& at, int64_t rows) {
    const auto element = [&](int64_t k, int64_t j) { return right[at[2] + k * sizes.columns + j]; };
    multiply(left.data() + at[1], element, {rows, sizes.depth, sizes.columns}, result, at[0]);
  };
  if (b.shape().size() == 2) return multiply_at({}, result.size() / sizes.columns);
  const std::array views{corners(result, result), corners(a, result), corners(b, result)};
  for_each_position(joint_axes(views), {}, [&](const Positions& at) { multiply_at(at, sizes.rows); });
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
  const Widened<T> pixels(input);
  const std::vector<T> filters = Widened<T>(weights).all();
  const Sizes places = places_read(conv, pads, spatial(input), spatial(weights), spatial(result));
  const int64_t channels = weights.shape()[1];
  const int64_t channel_size = element_count(spatial(input));
  const int64_t taps = element_count(spatial(weights));
  const MatrixSizes sizes{weights.shape()[0] / conv.groups, channels * taps, element_count(spatial(result))};
  for (int64_t group = 0; group < input.shape()[0] * conv.groups; ++group) {
    const auto patch_element = [&](int64_t k, int64_t pixel) {
      const int64_t place = places[k % taps * sizes.columns + pixel];
      return place == in_padding ? T{0} : pixels[(group * channels + k / taps) * channel_size + place];
    };
    multiply(filters.data() + group % conv.groups * sizes.rows * sizes.depth, patch_element, sizes, result,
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
