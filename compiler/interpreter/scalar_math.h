#pragma once

#include <span>

#include "compiler/ir/scalar_op.h"

namespace onnxc::interpreter {

/// The meaning of each scalar operation. `target` counts only for cast and bitcast.
Scalar apply_op(ir::ScalarOp op, std::span<const Scalar> operands, ElementType target = ElementType::f32);

/// A running reduction. Floats accumulate in double.
class Accumulator {
 public:
  Accumulator(ir::ReduceKind kind, ElementType type);

  void add(Scalar value);
  [[nodiscard]] Scalar total() const { return total_.cast(type_); }

 private:
  ir::ScalarOp combiner_;
  ElementType type_;
  Scalar total_;
};

}  // namespace onnxc::interpreter
