#include "compiler/interpreter/algorithms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "compiler/interpreter/scalar_math.h"
#include "compiler/support/error.h"

namespace onnxc::interpreter {
namespace {

using Box = std::array<float, 4>;

Scalar index_value(int64_t index) { return Scalar::from_int(ElementType::i64, index); }
bool is_nan(Scalar a) { return std::isnan(a.as_double()); }
bool is_less(Scalar a, Scalar b) { return apply_op(ir::ScalarOp::less, std::array{a, b}).bits() != 0; }

/// The order of the `length` elements that lie `stride` apart.
std::vector<int64_t> sorted_line(const Tensor& data, int64_t start, int64_t length, int64_t stride, bool descending) {
  std::vector<int64_t> order(length);
  std::iota(order.begin(), order.end(), 0);
  const auto goes_before = [&](int64_t i, int64_t j) {
    const Scalar a = data.at(start + (descending ? j : i) * stride);
    const Scalar b = data.at(start + (descending ? i : j) * stride);
    return is_nan(b) ? !is_nan(a) : is_less(a, b);
  };
  std::ranges::sort(order, [&](int64_t i, int64_t j) { return i < j ? !goes_before(j, i) : goes_before(i, j); });
  return order;
}

float area_of(const Box& box) { return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F); }

float intersection_over_union(const Box& a, const Box& b) {
  const float shared =
      area_of({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared / (area_of(a) + area_of(b) - shared);
}

}  // namespace

void evaluate_top_k(const ir::TopK& op, const Tensor& data, Tensor& result) {
  const int64_t length = data.shape()[op.axis];
  const int64_t count = result.shape()[op.axis];
  const int64_t inner = element_count(std::span(data.shape()).subspan(op.axis + 1));
  for (int64_t line = 0; line * count < result.size(); ++line) {
    const int64_t outer = line / inner;
    const int64_t column = line % inner;
    const std::vector<int64_t> order = sorted_line(data, outer * length * inner + column, length, inner, op.descending);
    for (int64_t k = 0; k < count; ++k) result.set((outer * count + k) * inner + column, index_value(order.at(k)));
  }
}

void evaluate_arg_reduce(const ir::ArgReduce& op, const Tensor& data, Tensor& result) {
  const int64_t length = data.shape()[op.axis];
  const int64_t inner = element_count(std::span(data.shape()).subspan(op.axis + 1));
  const auto beats = [&](Scalar a, Scalar b) {
    return is_nan(a) ? !is_nan(b) : op.kind == ir::ReduceKind::min ? is_less(a, b) : is_less(b, a);
  };
  for (int64_t k = 0; k < result.size(); ++k) {
    const auto at = [&](int64_t index) { return data.at((k / inner * length + index) * inner + k % inner); };
    int64_t best = 0;
    for (int64_t index = 1; index < length; ++index) {
      if (op.last ? !beats(at(best), at(index)) : beats(at(index), at(best))) best = index;
    }
    result.set(k, index_value(best));
  }
}

void evaluate_true_positions(const Tensor& mask, Tensor& result) {
  std::vector<int64_t> positions;
  for (int64_t k = 0; k < mask.size(); ++k) {
    if (mask.at(k).bits() != 0) positions.push_back(k);
  }
  if (std::ssize(positions) != result.size()) bug("a mask holds {} times, not {}", positions.size(), result.size());
  for (int64_t k = 0; k < result.size(); ++k) result.set(k, index_value(positions[k]));
}

void evaluate_suppression(std::span<const Tensor> operands, Tensor& result) {
  const Tensor& scores = operands[1];
  const int64_t boxes = scores.shape()[2];
  const int64_t limit = result.shape()[2];
  for (int64_t row = 0; row * limit < result.size(); ++row) {
    std::vector<Box> taken;
    for (int64_t k = 0; k < limit; ++k) result.set(row * limit + k, index_value(-1));
    for (const int64_t number : sorted_line(scores, row * boxes, boxes, 1, true)) {
      if (std::ssize(taken) == limit) break;
      const Scalar score = scores.at(row * boxes + number);
      if (operands.size() > 3 ? !is_less(operands[3].at(0), score) : is_nan(score)) continue;
      Box box;
      int64_t place = (row / scores.shape()[1] * boxes + number) * 4;
      for (float& coordinate : box) coordinate = static_cast<float>(operands[0].at(place++).as_double());
      const auto overlaps = [&](const Box& other) {
        return intersection_over_union(box, other) > operands[2].at(0).as_double();
      };
      if (std::ranges::any_of(taken, overlaps)) continue;
      result.set(row * limit + std::ssize(taken), index_value(number));
      taken.push_back(box);
    }
  }
}

void evaluate_fourier(int64_t length, bool inverse, bool onesided, const Tensor& signal, Tensor& result) {
  using Complex = std::complex<double>;
  const auto n = static_cast<double>(length);
  std::vector<Complex> roots(length);
  for (int64_t k = 0; k < length; ++k)
    roots[k] = std::polar(inverse ? 1 / n : 1, (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(k) / n);
  const bool to_real = inverse && onesided;
  const int64_t parts = signal.shape()[2];
  std::vector<Complex> samples(std::min({signal.shape()[1], length, to_real ? length / 2 + 1 : length}));
  for (int64_t line = 0, place = 0; place < result.size(); ++line) {
    for (int64_t j = 0; j < std::ssize(samples); ++j) {
      const auto part = [&](int64_t k) {
        return k < parts ? signal.at((line * signal.shape()[1] + j) * parts + k).as_double() : 0;
      };
      // Half a spectrum also stands for its mirror image.
      samples[j] = Complex(part(0), part(1)) * (to_real && j != 0 && 2 * j != length ? 2.0 : 1.0);
    }
    for (int64_t bin = 0; bin < result.shape()[1]; ++bin) {
      Complex sum;
      int64_t turn = 0;
      for (const Complex& sample : samples) {
        sum += sample * roots[turn];
        turn += turn + bin < length ? bin : bin - length;
      }
      result.set(place++, Scalar::from_double(result.type(), sum.real()));
      if (!to_real) result.set(place++, Scalar::from_double(result.type(), sum.imag()));
    }
  }
}

}  // namespace onnxc::interpreter
