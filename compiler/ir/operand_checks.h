#pragma once

#include <algorithm>

#include "compiler/ir/function.h"
#include "compiler/ir/infer.h"
#include "compiler/support/error.h"

// What the rules of type inference share. Each check throws UserError.

namespace onnxc::ir::inference {

template <class... Args>
void expect(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

/// Whether `from` broadcasts to `to` with nothing left to settle at run time.
inline bool broadcasts_statically(std::span<const Dim> from, std::span<const Dim> to) {
  return from.size() <= to.size() &&
         std::ranges::equal(from, to.last(from.size()), [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
}

inline Shape common_shape(std::span<const Dim> a, std::span<const Dim> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape result(a.begin(), a.end());
  for (size_t k = 1; k <= b.size(); ++k) {
    if (a[a.size() - k] == 1) result[a.size() - k] = b[b.size() - k];
  }
  if (!broadcasts_statically(b, result)) fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
  return result;
}

inline std::span<const Dim> batch_of(const Type& type, size_t inner = 2) {
  return std::span(type.shape).first(type.shape.size() - inner);
}

inline bool is_symbol(const Dim& dim) { return dim.as_atom() != nullptr && dim.as_atom()->kind == Atom::Kind::symbol; }

inline void expect_permutation(const Ints& order, int64_t rank) {
  expect(std::ranges::is_permutation(order, identity_permutation(rank)), "the order is not a permutation of {} axes",
         rank);
}

class OperandChecks {
 public:
  explicit OperandChecks(std::span<const Type* const> operands) : operands_(operands) {}

 protected:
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

}  // namespace onnxc::ir::inference
