#include "compiler/ir/infer.h"

#include <algorithm>

#include "compiler/ir/decision_trees.h"
#include "compiler/ir/fit_scales.h"
#include "compiler/ir/function.h"
#include "compiler/ir/infer_lowered.h"
#include "compiler/ir/operand_checks.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/sampling.h"
#include "compiler/support/error.h"

namespace onnxc::ir {
namespace {

using namespace inference;

bool provably_different(const Dim& a, const Dim& b) {
  return a.range().max < b.range().min || b.range().max < a.range().min;
}

class Inference : OperandChecks {
 public:
  using OperandChecks::OperandChecks;

  Type operator()(const Parameter& op) const { return op.type; }
  Type operator()(const Constant& op) const { return {op.tensor.type(), to_shape(op.tensor.shape())}; }

  Type operator()(const RunKey& /*op*/) const { return {ElementType::u64, {2}}; }

  Type operator()(const Dims& op) const {
    expect(element_count(op.shape) == std::ssize(op.values), "the values do not fill the shape");
    return {op.element, to_shape(op.shape)};
  }

  Type operator()(const Map& op) const {
    std::vector<ElementType> elements;
    Shape shape;
    for (const Type* type : operands_) {
      elements.push_back(type->element);
      shape = common_shape(shape, type->shape);
    }
    return {result_type(op.op, elements, op.target), shape};
  }

  Type operator()(const Reshape& op) const {
    if (provably_different(only().element_count(), product(op.shape))) {
      fail("cannot reshape {} to {}", to_string(only().shape), to_string(op.shape));
    }
    return {only().element, op.shape};
  }

  Type operator()(const Transpose& op) const {
    expect_permutation(op.order, only().rank());
    return {only().element, permuted(only().shape, op.order)};
  }

  Type operator()(const Slice& op) const {
    const size_t rank = only().shape.size();
    expect(op.starts.size() == rank && op.steps.size() == rank && op.shape.size() == rank,
           "a slice needs a start, a step and a size for each of {} axes", rank);
    return {only().element, op.shape};
  }

  Type operator()(const Broadcast& op) const {
    const Shape& from = only().shape;
    const auto may_fit = [](const Dim& a, const Dim& b) {
      return !provably_different(a, 1) || !provably_different(a, b);
    };
    if (from.size() > op.shape.size() || !std::ranges::equal(from, std::span(op.shape).last(from.size()), may_fit)) {
      fail("cannot broadcast {} to {}", to_string(from), to_string(op.shape));
    }
    return {only().element, op.shape};
  }

  Type operator()(const Pad& op) const {
    expect(operands_.size() == 2, "expected data and a fill");
    expect_scalar(at(1), at(0).element);
    Type result = at(0);
    expect(std::ssize(op.before) == result.rank() && std::ssize(op.after) == result.rank(),
           "the pads must cover {} axes", result.rank());
    for (int64_t axis = 0; axis < result.rank(); ++axis)
      result.shape[axis] = result.shape[axis] + op.before[axis] + op.after[axis];
    return result;
  }

  Type operator()(const Concat& op) const {
    Type result = at(0);
    expect_axis(op.axis);
    for (const Type* part : operands_.subspan(1)) {
      Type expected = at(0);
      if (part->rank() == expected.rank()) expected.shape[op.axis] = part->shape[op.axis];
      if (*part != expected) fail("cannot join {} and {} along axis {}", at(0).to_string(), part->to_string(), op.axis);
      result.shape[op.axis] = result.shape[op.axis] + part->shape[op.axis];
    }
    return result;
  }

  Type operator()(const Gather& op) const {
    expect_count(2);
    expect_axis(op.axis);
    expect(is_integer(at(1).element), "indices must be integers, not {}", long_name(at(1).element));
    Type result = at(0);
    result.shape.insert(result.shape.erase(result.shape.begin() + op.axis), at(1).shape.begin(), at(1).shape.end());
    return result;
  }

  Type operator()(const Scatter& op) const {
    if (op.position.empty()) {
      expect_count(3);
      expect(at(1) == Type{ElementType::i64, at(2).shape}, "positions must be int64 and shaped as the updates");
      expect_same_element(0, 2);
    } else {
      expect_formula(op.position, op.shape);
      expect_formula(op.update, op.shape);
      expect(op.position.type() == ElementType::i64 && op.update.type() == at(0).element,
             "positions must be int64, and updates of the type of the data");
    }
    if (op.combine) expect_reducible(*op.combine);
    return at(0);
  }

  Type operator()(const Reduce& op) const {
    Type result = only();
    expect_reducible(op.kind);
    expect(std::ranges::adjacent_find(op.axes, std::greater_equal()) == op.axes.end(), "the axes must ascend");
    for (const int64_t axis : op.axes) {
      expect_axis(axis);
      result.shape[axis] = 1;
    }
    return result;
  }

  Type operator()(const Scan& op) const {
    expect_axis(op.axis);
    expect_reducible(op.kind);
    return only();
  }

  Type operator()(const Sort& /*op*/) const {
    expect_axis(0);
    expect_reducible(ReduceKind::sum);
    return {ElementType::i64, only().shape};
  }

  Type operator()(const TopK& op) const {
    expect_axis(op.axis);
    Type result = (*this)(Sort{});
    result.shape[op.axis] = op.count;
    return result;
  }

  Type operator()(const ArgReduce& op) const {
    expect(op.kind == ReduceKind::min || op.kind == ReduceKind::max, "only a minimum or a maximum has an index");
    return {ElementType::i64, (*this)(Reduce{op.kind, {op.axis}}).shape};
  }

  Type operator()(const TruePositions& op) const {
    expect(only().element == ElementType::boolean && only().rank() == 1, "the mask must be a boolean vector");
    return {ElementType::i64, {op.count}};
  }

  Type operator()(const SuppressBoxes& op) const {
    const Shape& scores = at(1).shape;
    const Type number{ElementType::f32, {}};
    expect(scores.size() == 3 && at(1).element == ElementType::f32, "scores must be float32 of rank 3");
    expect(at(0) == Type{ElementType::f32, {scores[0], scores[2], 4}}, "the boxes must fit the scores");
    expect(at(2) == number && operands_.size() <= 4 && *operands_.back() == number,
           "the thresholds must be float32 scalars");
    return {ElementType::i64, {scores[0], scores[1], op.limit}};
  }

  Type operator()(const Fourier& op) const {
    Type result = only();
    expect(result.rank() == 3 && (result.element == ElementType::f32 || result.element == ElementType::f64),
           "a signal must be float32 or float64 of rank 3");
    result.shape[1] = op.onesided && !op.inverse ? floor_div(op.length, 2) + 1 : op.length;
    result.shape[2] = op.onesided && op.inverse ? 1 : 2;
    return result;
  }

  Type operator()(const Fft& op) const {
    expect_formula(op.signal, op.shape);
    const Type signal{op.signal.type(), op.shape};
    const Type* const operand = &signal;
    return Inference(std::span(&operand, 1))(Fourier{op.length, op.inverse, op.onesided});
  }

  Type operator()(const MatMul& /*op*/) const {
    expect_count(2);
    expect_same_element(0, 1);
    expect_reducible(ReduceKind::sum);
    expect(at(1).rank() >= 2, "a matrix needs two axes");
    return {at(0).element, product_shape(at(0).shape, batch_of(at(1)), at(1).shape.end()[-2], at(1).shape.back())};
  }

  Type operator()(const Conv& op) const {
    expect_count(2);
    expect_same_element(0, 1);
    return {at(0).element, conv_shape(op, at(0).shape, at(1).shape)};
  }

  Type operator()(const Compute& op) const {
    expect_formula(op.element, op.shape);
    return {op.element.type(), op.shape};
  }

  std::vector<Type> operator()(const Call& op) const {
    expect_arguments(*op.callee, 0);
    std::vector<Type> types;
    for (const Value result : op.callee->results()) types.push_back(result.type());
    return types;
  }

  std::vector<Type> operator()(const If& op) const {
    expect_scalar(at(0), ElementType::boolean);
    for (const Function* branch : {op.then_branch, op.else_branch}) {
      expect_arguments(*branch, 1);
      expect(branch->results().size() == op.results.size(), "the branches differ in their number of results");
      for (size_t k = 0; k < op.results.size(); ++k) expect_fits(branch->results()[k].type(), op.results[k], op.binds);
    }
    return op.results;
  }

  std::vector<Type> operator()(const Loop& op) const {
    const Values &parameters = op.body->parameters(), &results = op.body->results();
    expect(op.carried >= 0 && op.carried < std::ssize(parameters) && op.carried < std::ssize(results),
           "the body does not carry {} values", op.carried);
    expect_count(parameters.size() + 1);
    expect_scalar(at(0), ElementType::i64);
    expect_scalar(at(1), ElementType::boolean);
    expect_scalar(parameters[0].type(), ElementType::i64);
    expect_scalar(results[0].type(), ElementType::boolean);
    for (size_t k = 1; k < parameters.size(); ++k) expect_fits(at(k + 1), parameters[k].type(), op.binds);
    std::vector<Type> types;
    for (int64_t k = 1; k < std::ssize(results); ++k) {
      Type& type = types.emplace_back(k <= op.carried ? parameters[k].type() : results[k].type());
      expect_fits(results[k].type(), type, op.binds);
      if (k > op.carried) type.shape.insert(type.shape.begin(), op.trips);
    }
    return types;
  }

  std::vector<Type> operator()(const Bind& op) const {
    expect(is_symbol(op.symbol), "only symbols are bound");
    expect(only().element == ElementType::i64 && only().element_count() == 1, "a size must be one int64");
    return {};
  }

  std::vector<Type> operator()(const Check& /*op*/) const {
    expect_count(0);
    return {};
  }

  Type operator()(const Softmax& op) const { return float_rows(op.axis); }
  Type operator()(const Resample& op) const { return type_of(op, operands_); }
  Type operator()(const SamplePoints& op) const { return type_of(op, operands_); }
  Type operator()(const DecisionTrees& op) const { return trees::type_of(op, operands_); }
  Type operator()(const Normalize& op) const { return float_rows(op.first_axis); }

  Type operator()(const Attention& /*op*/) const {
    expect(operands_.size() >= 3 && operands_.size() <= 5, "attention takes 3 to 5 operands");
    for (const size_t k : {1, 2}) expect_same_element(0, k);
    if (operands_.size() > 3 && at(3).element != summed_as(at(0).element)) expect_same_element(0, 3);
    expect(operands_.size() < 5 || at(4).element == ElementType::boolean, "a mask must be boolean");
    const Type &query = at(0), &key = at(1), &value = at(2);
    const bool fits = is_float(query.element) && query.rank() >= 2 && key.rank() == query.rank() &&
                      value.rank() == query.rank() && std::ranges::equal(batch_of(query), batch_of(key)) &&
                      std::ranges::equal(batch_of(key, 1), batch_of(value, 1)) &&
                      query.shape.back() == key.shape.back();
    if (!fits) fail("attention cannot take {}, {} and {}", query.to_string(), key.to_string(), value.to_string());
    Type result = query;
    result.shape.back() = key.shape.end()[-2];
    for (size_t k = 3; k < operands_.size(); ++k) {
      if (broadcasts_statically(at(k).shape, result.shape)) continue;
      fail("the {} {} does not broadcast to {}", k == 3 ? "bias" : "mask", to_string(at(k).shape),
           to_string(result.shape));
    }
    result.shape.back() = value.shape.back();
    return result;
  }

  Type operator()(const Narrow& op) const {
    expect(is_float(only().element) && is_half(op.element), "only floats are narrowed, to float16 or bfloat16");
    return {op.element, only().shape};
  }

  Type operator()(const SplitBytes& op) const {
    expect_axis(0);
    expect(only().element == ElementType::u8 && is_integer(op.element) && bit_width(op.element) < 8,
           "only uint8 is split, into narrower integers");
    Shape shape = only().shape;
    shape.back() = shape.back() * (8 / bit_width(op.element));
    return {op.element, shape};
  }

  Type operator()(const Dequantize& op) const {
    expect_blocks(op.axis, op.block, at(0).element);
    expect(op.levels.empty() ||
               (op.levels.size() == level_count && at(0).element == ElementType::u4 && operands_.size() == 2),
           "a codebook has an entry for each value of uint4, and no zero points");
    expect_bits(op.bits, at(0).element);
    return {ElementType::f32, at(0).shape};
  }

  Type operator()(const Quantize& op) const {
    expect_blocks(op.axis, op.block, op.element);
    expect(at(0).element == ElementType::f32 && is_integer(op.element), "only float32 is quantized, to integers");
    expect(operands_.size() == 2 || at(2).element == op.element, "the zero points must have the type of the result");
    expect_bits(op.bits, op.element);
    return {op.element, at(0).shape};
  }

  Type operator()(const FitScales& op) const {
    expect_axis(op.axis);
    expect(only().element == ElementType::f32 && (op.bits == 4 || op.bits == 8 || is_split(op.bits)),
           "scales are fitted to float32, for 4, 5, 6 or 8 bits");
    expect(op.block > 0 && op.block <= scale_search::longest_block, "the block is empty or too long");
    Shape shape = only().shape;
    shape[op.axis] = ceil_div(shape[op.axis], op.block);
    return {ElementType::bf16, shape};
  }

  Type operator()(const Center& /*op*/) const {
    expect(operands_.size() <= 2 && is_integer(at(0).element) && bit_width(at(0).element) == 8 &&
               operands_.back()->element == at(0).element,
           "expected bytes, and perhaps zero points of their type");
    expect_parameters(at(0).shape);
    return {ElementType::i32, at(0).shape};
  }

 private:
  void expect_bits(int64_t bits, ElementType values) const {
    expect(bits == 0 || (is_split(bits) && values == ElementType::i8 && operands_.size() == 2),
           "only int8 without zero points may have fewer bits, 5 or 6");
  }
};

std::vector<Type> as_list(Type type) { return {std::move(type)}; }
std::vector<Type> as_list(std::vector<Type> types) { return types; }

}  // namespace

std::vector<Type> infer_types(const Operation& operation, std::span<const Type* const> operands) {
  const auto infer = [&]<class Op>(const Op& op) {
    if constexpr (std::invocable<Inference, Op>) {
      return as_list(Inference(operands)(op));
    } else {
      return as_list(infer_lowered_type(operation, operands));
    }
  };
  std::vector<Type> types = std::visit(infer, operation);
  for (const Type& type : types) {
    expect(type.rank() <= largest_rank, "the rank {} is over the limit of {}", type.rank(), largest_rank);
    if (std::ranges::any_of(type.shape, [](const Dim& dim) { return dim.range().max < 0; })) {
      fail("the shape {} has a negative dimension", to_string(type.shape));
    }
  }
  return types;
}

Dim window_count(const Dim& padded_size, const Dim& kernel, int64_t stride, int64_t dilation) {
  return floor_div(padded_size - ((kernel - 1) * dilation + 1), stride) + 1;
}

}  // namespace onnxc::ir
