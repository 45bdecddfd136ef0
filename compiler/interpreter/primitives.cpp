#include "compiler/interpreter/primitives.h"

#include <algorithm>
#include <array>

#include "compiler/interpreter/algorithms.h"
#include "compiler/interpreter/compute.h"
#include "compiler/interpreter/contraction.h"
#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/elementwise.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/interpreter/low_precision.h"
#include "compiler/interpreter/normalize.h"
#include "compiler/interpreter/resample.h"
#include "compiler/interpreter/round_blocks.h"
#include "compiler/interpreter/scalar_math.h"
#include "compiler/ir/decompose.h"
#include "compiler/ir/rounded_blocks.h"
#include "compiler/support/error.h"

namespace onnxc::interpreter {
namespace {

int64_t size_after(const Sizes& shape, int64_t axis) { return element_count(std::span(shape).subspan(axis + 1)); }

struct Evaluator {
  std::span<const View> operands;
  ElementType element;
  Sizes shape;
  const Symbols& symbols;
  const BufferPool& pool;

  [[nodiscard]] Tensor dense(size_t k) const { return to_tensor(operands[k], pool); }
  [[nodiscard]] Tensor new_result() const { return pool.uninitialized(element, shape); }
  [[nodiscard]] std::vector<Tensor> dense_operands() const {
    std::vector<Tensor> tensors;
    for (const View& operand : operands) tensors.push_back(to_tensor(operand, pool));
    return tensors;
  }

  [[nodiscard]] Tensor computed(const ir::Expr& formula, const Shape& over) const {
    Tensor result = pool.uninitialized(formula.type(), symbols.values_of(over));
    evaluate_formula(formula, dense_operands(), symbols, result);
    return result;
  }
  template <class Fill>
  [[nodiscard]] Tensor filled_by(const Fill& fill) const {
    Tensor result = new_result();
    fill(result);
    return result;
  }

  View operator()(const ir::Dims& op) const { return Tensor::from_ints(element, shape, symbols.values_of(op.values)); }
  View operator()(const ir::Transpose& op) const { return operands[0].transposed(op.order); }
  View operator()(const ir::Broadcast& /*op*/) const { return operands[0].broadcast(shape); }
  View operator()(const ir::Concat& op) const { return concat(operands, op.axis, shape, pool); }
  View operator()(const ir::Pack& /*op*/) const { return pack(operands[0], shape, pool); }

  View operator()(const ir::Resample& op) const {
    Tensor result = new_result();
    evaluate_resample(op, dense_operands(), result);
    return result;
  }

  View operator()(const ir::SplitBytes& /*op*/) const {
    const auto bytes = std::make_shared<const Tensor>(dense(0));
    return Tensor(element, shape, bytes->bytes(), bytes);
  }

  View operator()(const ir::Narrow& op) const {
    if (operands[0].type() != ElementType::f32) return decomposed(op);
    Tensor result = new_result();
    narrow(dense(0), result);
    return result;
  }

  View operator()(const ir::Quantize& op) const {
    return shape.empty() ? decomposed(op) : quantize(op, operands, pool);
  }

  View operator()(const ir::FitScales& op) const {
    Tensor result = new_result();
    fit_scales(op, dense(0), result);
    return result;
  }

  View operator()(const ir::Dequantize& op) const {
    return shape.empty() ? decomposed(op) : dequantize(op, operands, pool);
  }

  View operator()(const ir::Center& /*op*/) const {
    Tensor result = new_result();
    center(operands, result, pool);
    return result;
  }

  View operator()(const ir::Normalize& op) const {
    if (bit_width(element) < 32) return decomposed(op);
    Tensor result = new_result();
    evaluate_normalize(op, dense(0), result);
    return result;
  }

  View operator()(const ir::PackBlocks& op) const {
    Tensor result = new_result();
    is_rounded(op.format) ? round_blocks(op.format, dense(0), result) : pack_blocks(op.format, operands, result, pool);
    return result;
  }

  View operator()(const ir::Reshape& /*op*/) const {
    if (std::optional<View> view = operands[0].reshaped(shape)) return *view;
    return dense(0).reshaped(shape);
  }

  View operator()(const ir::Slice& op) const {
    if (element_count(shape) == 0) return new_result();
    View view = operands[0];
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      view = view.sliced(axis, symbols.value_of(op.starts[axis]), shape[axis], symbols.value_of(op.steps[axis]));
    }
    return view;
  }

  View operator()(const ir::Map& op) const {
    Tensor result = new_result();
    evaluate_map(op, operands, result);
    return result;
  }

  View operator()(const ir::Gather& op) const {
    Tensor result = new_result();
    if (result.size() == 0) return result;
    const Tensor data = dense(0);
    const int64_t extent = data.shape()[op.axis];
    const int64_t inner = size_after(data.shape(), op.axis);
    const Sizes indices = dense(1).to_ints();
    for (int64_t outer = 0, position = 0; position < result.size(); ++outer) {
      for (const int64_t index : indices) {
        if (index < -extent || index >= extent) fail("index {} is out of range for a size of {}", index, extent);
        const int64_t start = (outer * extent + (index < 0 ? index + extent : index)) * inner;
        copy_elements(data, start, inner, result, position);
        position += inner;
      }
    }
    return result;
  }

  View operator()(const ir::Scatter& op) const {
    Tensor result = new_result();
    std::ranges::copy(dense(0).bytes(), result.mutable_bytes().begin());
    const Tensor updates = op.update.empty() ? dense(2) : computed(op.update, op.shape);
    int64_t k = 0;
    for (const int64_t position : (op.position.empty() ? dense(1) : computed(op.position, op.shape)).to_ints()) {
      const Scalar update = updates.at(k++);
      if (position < 0) continue;
      const std::array pair{result.at(position), update};
      result.set(position, op.combine ? apply_op(combiner_of(*op.combine), pair) : pair[1]);
    }
    return result;
  }

  View operator()(const ir::Reduce& op) const {
    Tensor result = new_result();
    if (find_extremes(op, operands[0], result, pool) || sum_integers(op, operands[0], result, pool)) return result;
    std::vector totals(result.size(), Accumulator(op.kind, element));
    const std::array views{View(result).broadcast(operands[0].shape), operands[0]};
    for_each_position(joint_axes(views), offsets_of(views),
                      [&](const Positions& at) { totals[at[0]].add(operands[0].base.at(at[1])); });
    for (int64_t i = 0; i < result.size(); ++i) result.set(i, totals[i].total());
    return result;
  }

  View operator()(const ir::Scan& op) const {
    Tensor result = new_result();
    const Tensor data = dense(0);
    const int64_t inner = size_after(shape, op.axis);
    for (int64_t start = 0; start < result.size(); start += shape[op.axis] * inner) {
      std::vector totals(inner, Accumulator(op.kind, element));
      for (int64_t i = 0; i < shape[op.axis] * inner; ++i) {
        const int64_t position = start + (op.reverse ? shape[op.axis] * inner - 1 - i : i);
        Accumulator& total = totals[i % inner];
        if (op.exclusive) result.set(position, total.total());
        total.add(data.at(position));
        if (!op.exclusive) result.set(position, total.total());
      }
    }
    return result;
  }

  View operator()(const ir::Sort& op) const {
    return (*this)(ir::TopK{std::ssize(shape) - 1, shape.back(), op.descending});
  }

  View operator()(const ir::TopK& op) const {
    return filled_by([&](Tensor& result) { evaluate_top_k(op, dense(0), result); });
  }

  View operator()(const ir::ArgReduce& op) const {
    return filled_by([&](Tensor& result) { evaluate_arg_reduce(op, dense(0), result); });
  }

  View operator()(const ir::TruePositions& /*op*/) const {
    return filled_by([&](Tensor& result) { evaluate_true_positions(dense(0), result); });
  }

  View operator()(const ir::SuppressBoxes& /*op*/) const {
    return filled_by([&](Tensor& result) { evaluate_suppression(dense_operands(), result); });
  }

  View operator()(const ir::Fourier& op) const { return transformed(op, dense(0)); }
  View operator()(const ir::Fft& op) const { return transformed(op, computed(op.signal, op.shape)); }

  [[nodiscard]] Tensor transformed(const auto& op, const Tensor& signal) const {
    const int64_t length = symbols.value_of(op.length);
    return filled_by([&](Tensor& result) { evaluate_fourier(length, op.inverse, op.onesided, signal, result); });
  }

  View operator()(const ir::MatMul& /*op*/) const {
    Tensor result = new_result();
    evaluate_matmul(dense(0), dense(1), result);
    return result;
  }

  View operator()(const ir::Conv& op) const {
    Tensor result = new_result();
    evaluate_conv(op, symbols, dense(0), dense(1), result);
    return result;
  }

  View operator()(const ir::Compute& op) const {
    Tensor result = new_result();
    evaluate_formula(op.element, dense_operands(), symbols, result);
    return result;
  }

  /// Composites and lowered forms mean what they decompose to.
  [[nodiscard]] View decomposed(const ir::Operation& operation) const {
    if (element_count(shape) == 0) return new_result();
    ir::Module scratch;
    ir::Function& function = scratch.add_function(name_of(operation));
    for (const View& operand : operands) function.add_parameter({operand.type(), to_shape(operand.shape)});
    const ir::Operation concrete = substitute(operation, [&](const Atom& atom) {
      return atom.kind == Atom::Kind::symbol ? std::optional<Dim>(symbols.value_of(atom)) : std::nullopt;
    });
    const std::optional<ir::Value> result = decompose(function, concrete, function.parameters());
    if (!result) bug("the interpreter cannot evaluate {}", name_of(operation));
    function.set_results({*result});
    return run(function, dense_operands())[0];
  }

  [[nodiscard]] View evaluate(const ir::Operation& operation) const {
    const auto dispatch = [&]<class Op>(const Op& op) {
      if constexpr (std::is_invocable_v<const Evaluator&, const Op&>) {
        return (*this)(op);
      } else {
        return decomposed(operation);
      }
    };
    return std::visit(dispatch, operation);
  }
};

/// Strings are only moved, so numbers can stand in for them.
View evaluate_with_strings(const ir::Operation& operation, Evaluator evaluator) {
  std::vector<std::string> texts;
  std::unordered_map<std::string, int64_t> numbers;
  std::vector<View> operands(evaluator.operands.begin(), evaluator.operands.end());
  for (View& operand : operands) {
    if (operand.type() != ElementType::string) continue;
    Sizes numbered;
    for (const std::string& text : operand.base.strings()) {
      const auto [entry, is_new] = numbers.emplace(text, std::ssize(texts));
      if (is_new) texts.push_back(text);
      numbered.push_back(entry->second);
    }
    operand.base = Tensor::from_ints(ElementType::i64, operand.base.shape(), numbered);
  }
  evaluator.operands = operands;
  if (evaluator.element != ElementType::string) return evaluator.evaluate(operation);
  evaluator.element = ElementType::i64;
  std::vector<std::string> result;
  for (const int64_t number : to_tensor(evaluator.evaluate(operation), evaluator.pool).to_ints()) {
    result.push_back(texts.at(number));
  }
  return Tensor::from_strings(evaluator.shape, std::move(result));
}

}  // namespace

View evaluate_operation(const ir::Operation& operation, std::span<const View> operands, const ir::Type& result,
                        const Symbols& symbols, const BufferPool& pool) {
  if (const auto* constant = std::get_if<ir::Constant>(&operation)) return constant->tensor;
  const Evaluator evaluator{operands, result.element, symbols.values_of(result.shape), symbols, pool};
  const bool has_strings =
      result.element == ElementType::string || std::ranges::count(operands, ElementType::string, &View::type) > 0;
  return has_strings ? evaluate_with_strings(operation, evaluator) : evaluator.evaluate(operation);
}

Tensor evaluate_static(const ir::Operation& operation, std::span<const Tensor> operands, const ir::Type& result) {
  const BufferPool pool;
  const std::vector<View> views(operands.begin(), operands.end());
  return to_tensor(evaluate_operation(operation, views, result, Symbols(), pool), pool);
}

}  // namespace onnxc::interpreter
