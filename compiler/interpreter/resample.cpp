#include "compiler/interpreter/resample.h"

#include <utility>
#include <vector>

#include "compiler/ir/sampling.h"
#include "compiler/support/error.h"

namespace onnxc::interpreter {

void evaluate_resample(const ir::Resample& op, std::span<const Tensor> operands, Tensor& result) {
  if (result.size() == 0) return;
  std::vector<int64_t> shape = operands[0].shape();
  std::vector<double> values = operands[0].to_doubles();
  for (size_t k = op.axes.size(); k-- > 0;) {
    const int64_t axis = op.axes[k];
    const std::vector<int64_t> positions = operands[positions_operand(op, k)].to_ints();
    const std::vector<double> weights = operands[weights_operand(op, k)].to_doubles();
    const int64_t to = result.shape()[axis];
    const int64_t from = std::exchange(shape[axis], to);
    const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
    // Only -0 leaves every first term as it is.
    std::vector<double> sums(element_count(shape), positions.empty() ? 0.0 : -0.0);
    for (int64_t outer = 0; outer < element_count(std::span(shape).first(axis)); ++outer) {
      for (int64_t entry = 0; entry < std::ssize(positions); ++entry) {
        if (positions[entry] < 0 || positions[entry] >= from) fail("the position of a tap is out of range");
        const int64_t source = (outer * from + positions[entry]) * inner;
        const int64_t target = (outer * to + entry % to) * inner;
        for (int64_t at = 0; at < inner; ++at) sums[target + at] += weights[entry] * values[source + at];
      }
    }
    values = std::move(sums);
  }
  for (int64_t at = 0; at < result.size(); ++at) result.set(at, Scalar::from_double(result.type(), values[at]));
}

}  // namespace onnxc::interpreter
