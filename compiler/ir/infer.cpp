#include "compiler/ir/infer.h"

#include <algorithm>

#include "compiler/ir/conv_weights.h"
#include "compiler/ir/decision_trees.h"
#include "compiler/ir/function.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"
#include "compiler/ir/sampling.h"
#include "compiler/support/error.h"

namespace onnxc::ir {
namespace {

template <class... Args>
void expect(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

bool provably_different(const Dim& a, const Dim& b) {
  return a.range().max < b.range().min || b.range().max < a.range().min;
}

/// Whether `from` broadcasts to `to` with nothing left to settle at run time.
bool broadcasts_statically(std::span<const Dim> from, std::span<const Dim> to) {
  return from.size() <= to.size() &&
         std::ranges::equal(from, to.last(from.size()), [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
}

Shape common_shape(std::span<const Dim> a, std::span<const Dim> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape result(a.begin(), a.end());
  for (size_t k = 1; k <= b.size(); ++k) {
    if (a[a.size() - k] == 1) result[a.size() - k] = b[b.size() - k];
  }
  if (!broadcasts_statically(b, result)) fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
  return result;
}

std::span<const Dim> batch_of(const Type& type, size_t inner = 2) {
  return std::span(type.shape).first(type.shape.size() - inner);
}

bool is_symbol(const Dim& dim) { return dim.as_atom() != nullptr && dim.as_atom()->kind == Atom::Kind::symbol; }

void expect_permutation(const Ints& order, int64_t rank) {
  expect(std::ranges::is_permutation(order, identity_permutation(rank)), "the order is not a permutation of {} axes",
         rank);
}

class Inference {
 public:
  explicit Inference(std::span<const Type* const> operands) : operands_(operands) {}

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
    return {ElementType::f32, at(0).shape};
  }

  Type operator()(const Quantize& op) const {
    expect_blocks(op.axis, op.block, op.element);
    expect(at(0).element == ElementType::f32 && is_integer(op.element), "only float32 is quantized, to integers");
    expect(operands_.size() == 2 || at(2).element == op.element, "the zero points must have the type of the result");
    return {op.element, at(0).shape};
  }

  Type operator()(const Center& /*op*/) const {
    expect(operands_.size() <= 2 && is_integer(at(0).element) && bit_width(at(0).element) == 8 &&
               operands_.back()->element == at(0).element,
           "expected bytes, and perhaps zero points of their type");
    expect_parameters(at(0).shape);
    return {ElementType::i32, at(0).shape};
  }

  Type operator()(const PackBlocks& op) const {
    const BlockFormat& format = op.format;
    expect_format(format);
    if (is_rounded(format)) {
      Shape shape = only().shape;
      expect(at(0).element == ElementType::f32 && shape.size() >= 3 && shape.back() == format.panel,
             "only panels of float32 are rounded");
      shape.end()[-2] = ceil_div(shape.end()[-2], format.block);
      shape.back() = layout_of(format).words;
      return {ElementType::u32, shape};
    }
    expect_blocks(0, format.block, at(0).element);
    const auto zero_point = operands_.size() == 3 ? std::optional(at(2).element) : std::nullopt;
    expect(at(0).rank() == 2 && is_integer(at(0).element) && operands_.back()->shape == at(1).shape &&
               at(1).shape == Shape{ceil_div(at(0).shape[0], format.block), at(0).shape[1]} &&
               bit_width(at(0).element) == format.bits && at(1).element == format.scale &&
               zero_point == format.zero_point && (!zero_point || is_unsigned_integer(at(0).element)),
           "the operands do not fit the format");
    return blocks_type(format, at(0).shape[0], at(0).shape[1]);
  }

  Type operator()(const Pack& op) const {
    expect(only().rank() >= 2 && op.panel > 0, "only matrices are packed");
    Type result = only();
    result.shape.back() = op.panel;
    result.shape.insert(result.shape.end() - 2, ceil_div(only().shape.back(), op.panel));
    return result;
  }

  Type operator()(const PackedMatMul& op) const {
    const Shape& left = left_shape(op);
    expect(!op.paired || at(2) == at(1), "the matrices of a pair differ in type");
    const int64_t matrices = op.paired ? 2 : 1;
    Type right = at(1);
    if (!op.choice.empty()) {
      expect(left.size() == 3 && right.rank() == 4 && op.choice.type() == ElementType::i64,
             "a choice takes one matrix of a stack for each batch");
      expect_formula(op.choice, {left[0]});
      right.shape.erase(right.shape.begin());
    }
    if (op.format) {
      expect_format(*op.format);
      expect(at(0).element == ElementType::f32 && !left.empty() && right.rank() >= 3,
             "the operands do not fit the format");
      const std::span<const Dim> batch = batch_of(right, is_rounded(*op.format) ? 3 : right.rank());
      Type expected = blocks_type(*op.format, left.back(), op.columns);
      expected.shape.insert(expected.shape.begin(), batch.begin(), batch.end());
      expect(right == expected, "the operands do not fit the format");
      return with_epilogue(op.epilogue, product_shape(left, batch, left.back(), op.columns), matrices);
    }
    expect_packed(op.columns);
    const Dim depth = at(1).shape.end()[-2] * elements_in_word(at(0).element);
    // The batch axes come first, and the rows may have several axes.
    Shape batch(right.shape.begin(), right.shape.end() - 3);
    if (!batch.empty() && batch.size() + 2 < left.size()) batch.resize(left.size() - 2, 1);
    return with_epilogue(op.epilogue, product_shape(left, batch, depth, op.columns), matrices);
  }

  Type operator()(const PackedConv& op) const {
    const Shape &input = left_shape(op), &weights = at(1).shape;
    const std::optional<BlockFormat> format = format_of(op, at(1));
    expect(input.size() >= 3 && (format || weights.size() == 4), "the input or the packed weights have the wrong rank");
    const Dim columns = floor_div(op.channels, weights[0]);
    format ? expect_format(*format) : expect_packed(columns);
    const Dim runs = weights[0] * elements_in_word(at(0).element);
    const Dim steps = floor_div(input.back(), runs) * element_count(op.kernel);
    const bool fits = format ? at(0).element == ElementType::f32 && weights[1] == ceil_div(columns, format->panel) &&
                                   weights[2] == ceil_div(steps, format->block)
                             : weights[2] == steps;
    const ConvWeights form = conv_weights(op, input.back(), at(1));
    expect(!form.is_plain() || (fits && mod(input.back(), runs) == 0), "the weights do not fit the input");
    expect(form.group_width == 0 || op.left.empty() || longest_run({input, op.left}) == input.back(),
           "weights that are stored by diagonals need each pixel in one piece");
    Shape shape = window_counts(op, std::span(input).subspan(1, input.size() - 2), to_shape(op.kernel));
    shape.insert(shape.begin(), input[0]);
    shape.emplace_back(op.channels);
    return with_epilogue(op.epilogue, shape, 1);
  }

  Type operator()(const DirectMatMul& op) const {
    const Shape& left = direct_shape(0, op.left_shape, op.left);
    const Shape& right = direct_shape(1, op.right_shape, op.right);
    expect(right.size() >= 2, "a matrix needs two axes");
    const auto batch = std::span(right).first(right.size() - 2);
    return with_epilogue(op.epilogue, product_shape(left, batch, right.end()[-2], right.back()), 1);
  }

  Type operator()(const PlanarConv& op) const {
    return with_epilogue(op.epilogue, conv_shape(op, direct_shape(0, op.left_shape, op.left), at(1).shape), 1);
  }

  Type operator()(const Bands& op) const {
    expect_arguments(*op.body, 0);
    expect(op.binds.size() == op.counts.size() && std::ranges::all_of(op.binds, is_symbol),
           "there must be a symbol for each count");
    const Values& results = op.body->results();
    const Dim repeated = op.counts.empty() ? 0 : op.overlap * product(std::span(op.counts).first(op.counts.size() - 1));
    expect(
        results.size() == 1 && results[0].type().element_count() * product(op.counts) - repeated == product(op.shape),
        "the bands do not fill the shape");
    return {results[0].element(), op.shape};
  }

  Type operator()(const FusedAttention& op) const {
    expect_permutation(op.order, std::ssize(op.shape));
    expect(op.order.size() >= 2 && op.order.back() + 1 == std::ssize(op.order), "the last axis must stay last");
    for (const Expr& formula : {op.query, op.key, op.value, op.bias.empty() ? op.query : op.bias}) {
      expect_formula(formula, op.shape);
      expect(formula.type() == ElementType::f32, "fused attention computes in float32");
    }
    if (!op.mask.empty()) {
      expect_formula(op.mask, op.shape);
      expect(op.mask.type() == ElementType::boolean && !op.bias.empty(), "a mask is boolean, and comes with a bias");
    }
    return {ElementType::f32, permuted(op.shape, op.order)};
  }

 private:
  [[nodiscard]] const Type& at(size_t k) const {
    expect(k < operands_.size(), "operand {} is missing", k);
    return *operands_[k];
  }

  [[nodiscard]] const Type& only() const {
    expect_count(1);
    return at(0);
  }

  void expect_count(size_t count) const {
    expect(operands_.size() == count, "expected {} operands, not {}", count, operands_.size());
  }

  void expect_axis(int64_t axis) const {
    expect(axis >= 0 && axis < at(0).rank(), "axis {} is out of range for rank {}", axis, at(0).rank());
  }

  void expect_same_element(size_t a, size_t b) const {
    result_type(ScalarOp::select, std::vector{ElementType::boolean, at(a).element, at(b).element}, {});
  }

  void expect_reducible(ReduceKind kind) const {
    result_type(combiner_of(kind), std::vector{at(0).element, at(0).element}, {});
  }

  static void expect_scalar(const Type& type, ElementType element) {
    if (type != Type{element, {}}) fail("expected a {} scalar, not {}", long_name(element), type.to_string());
  }

  static void expect_fits(const Type& actual, const Type& declared, const std::vector<Dim>& free) {
    const auto fits = [&](const Dim& a, const Dim& b) { return a == b || std::ranges::count(free, b) > 0; };
    if (actual.element != declared.element || actual.container != declared.container ||
        !std::ranges::equal(actual.shape, declared.shape, fits)) {
      fail("expected the type {}, not {}", declared.to_string(), actual.to_string());
    }
  }

  void expect_arguments(const Function& callee, size_t first) const {
    expect_count(first + callee.parameters().size());
    for (size_t k = first; k < operands_.size(); ++k) expect_fits(at(k), callee.parameters()[k - first].type(), {});
  }

  void expect_formula(const Expr& formula, const Shape& shape) const {
    expect(!formula.empty(), "a formula is missing");
    expect(shape.size() >= 63 || formula.index_mask() >> shape.size() == 0,
           "a formula has an index that nothing binds");
    for_each_part(formula, [&](const Expr& part) {
      if (part.kind() != Expr::Kind::load) return;
      expect(part.type() == at(part.operand()).element, "a formula reads operand {} as another type", part.operand());
    });
  }

  void expect_packed(const Dim& columns) const {
    const Shape& packed = at(1).shape;
    expect(can_contract(at(0).element, at(1).element), "contractions do not take {} and {}", long_name(at(0).element),
           long_name(at(1).element));
    const int64_t together = elements_in_word(at(0).element);
    expect(packed.size() >= 3 && packed.back().is_constant() && mod(packed.back(), together) == 0 &&
               packed.end()[-3] == ceil_div(columns * together, packed.back()),
           "the right operand is not packed for these columns");
  }

  void expect_blocks(int64_t axis, int64_t block, ElementType quantized) const {
    expect(operands_.size() == 2 || operands_.size() == 3, "expected values, scales and perhaps zero points");
    expect(block > 0 && (is_integer(quantized) || is_float(quantized)) && bit_width(quantized) <= 8 &&
               is_float(at(1).element),
           "blocks hold numbers of at most 8 bits, and have float scales");
    Shape blocks = at(0).shape;
    if (axis != 0 || block > 1) {
      expect_axis(axis);
      blocks[axis] = ceil_div(blocks[axis], block);
    }
    expect_parameters(blocks);
  }

  void expect_parameters(const Shape& blocks) const {
    for (const Type* parameter : operands_.subspan(1)) {
      expect(parameter->shape.size() == blocks.size() && broadcasts_statically(parameter->shape, blocks),
             "there must be a scale and a zero point for each block");
    }
  }

  static void expect_format(const BlockFormat& format) { expect(is_valid(format), "the format is not valid"); }

  [[nodiscard]] const Shape& left_shape(const auto& op) const {
    if (op.left.empty()) return at(0).shape;
    expect_formula(op.left, op.left_shape);
    expect(op.left.type() == at(0).element && longest_run({op.left_shape, op.left}), "the left operand is not a view");
    return op.left_shape;
  }

  /// Of operand `k` of a direct contraction.
  [[nodiscard]] const Shape& direct_shape(size_t k, const Shape& shape, const Expr& formula) const {
    expect_same_element(0, 1);
    expect(is_float(at(k).element) && !is_half(at(k).element), "direct contractions take float32 or float64");
    if (formula.empty()) return at(k).shape;
    expect_formula(formula, shape);
    expect(formula.type() == at(k).element && formula.reduction_depth() == 0,
           "the formula of an operand has another type, or a reduction");
    return shape;
  }

  [[nodiscard]] Type with_epilogue(const Expr& epilogue, const Shape& shape, int64_t matrices) const {
    expect_formula(epilogue, shape);
    for_each_part(epilogue, [&](const Expr& part) {
      if (part.kind() != Expr::Kind::accumulator) return;
      expect(part.type() == sum_type(at(0).element) && part.operand() < matrices, "there is no such accumulator");
    });
    return {epilogue.type(), shape};
  }

  [[nodiscard]] Type float_rows(int64_t axis) const {
    expect_axis(axis);
    expect(is_float(only().element), "the element type must be a float, not {}", long_name(only().element));
    return only();
  }

  static Shape product_shape(const Shape& left, std::span<const Dim> right_batch, const Dim& depth,
                             const Dim& columns) {
    expect(left.size() >= 2 && (right_batch.empty() || right_batch.size() + 2 == left.size()),
           "the ranks of the matrices do not fit");
    if (left.back() != depth)
      fail("the inner dimensions differ: {} and {}", left.back().to_string(), depth.to_string());
    Shape shape = common_shape(std::span(left).first(left.size() - 2), right_batch);
    shape.insert(shape.end(), {left.end()[-2], columns});
    return shape;
  }

  template <class Window>
  static Shape window_counts(const Window& op, std::span<const Dim> input, std::span<const Dim> kernel) {
    for (const size_t size :
         {kernel.size(), op.strides.size(), op.dilations.size(), op.pads_before.size(), op.pads_after.size()}) {
      expect(size == input.size(), "kernel, strides, dilations and pads must each cover {} axes", input.size());
    }
    Shape counts;
    for (size_t k = 0; k < input.size(); ++k) {
      expect(op.strides[k] > 0 && op.dilations[k] > 0 && kernel[k] != 0,
             "kernel, strides and dilations must be positive");
      counts.push_back(
          window_count(input[k] + op.pads_before[k] + op.pads_after[k], kernel[k], op.strides[k], op.dilations[k]));
    }
    return counts;
  }

  template <class Window>
  static Shape conv_shape(const Window& op, const Shape& input, const Shape& weights) {
    expect(input.size() >= 3 && weights.size() == input.size(),
           "the input and the weights need one rank, of 3 or more");
    if (op.groups < 1 || input[1] != weights[1] * op.groups || mod(weights[0], op.groups) != 0) {
      fail("the input {} and the weights {} do not fit {} groups", to_string(input), to_string(weights), op.groups);
    }
    Shape shape = window_counts(op, std::span(input).subspan(2), std::span(weights).subspan(2));
    shape.insert(shape.begin(), {input[0], weights[0]});
    return shape;
  }

  std::span<const Type* const> operands_;
};

std::vector<Type> as_list(Type type) { return {std::move(type)}; }
std::vector<Type> as_list(std::vector<Type> types) { return types; }

}  // namespace

std::vector<Type> infer_types(const Operation& operation, std::span<const Type* const> operands) {
  const Inference inference(operands);
  std::vector<Type> types = std::visit([&](const auto& op) { return as_list(inference(op)); }, operation);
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
