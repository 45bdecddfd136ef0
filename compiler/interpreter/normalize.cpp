#include "compiler/interpreter/normalize.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

namespace onnxc::interpreter {
namespace {

template <class Float>
void normalize_rows(const ir::Normalize& op, const Tensor& x, Tensor& result) {
  std::vector<Float> row(element_count(std::span(x.shape()).subspan(op.first_axis)));
  const auto count = static_cast<Float>(row.size());
  const size_t row_bytes = row.size() * sizeof(Float);
  for (size_t start = 0; start < x.bytes().size(); start += row_bytes) {
    std::memcpy(row.data(), x.bytes().data() + start, row_bytes);
    const Float mean = op.centered ? static_cast<Float>(std::accumulate(row.begin(), row.end(), 0.0)) / count : 0;
    for (Float& value : row) value -= mean;
    const auto squares = static_cast<Float>(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    const Float factor = 1 / std::sqrt(squares / count + static_cast<Float>(op.epsilon));
    for (Float& value : row) value *= factor;
    std::memcpy(result.mutable_bytes().data() + start, row.data(), row_bytes);
  }
}

}  // namespace

void evaluate_normalize(const ir::Normalize& op, const Tensor& x, Tensor& result) {
  x.type() == ElementType::f32 ? normalize_rows<float>(op, x, result) : normalize_rows<double>(op, x, result);
}

}  // namespace onnxc::interpreter
