#pragma once

#include <optional>
#include <string>

#include "compiler/ir/type.h"

namespace onnxc::passes {

/// An input of a module that a session keeps from run to run, and the output that is its next value. A module's last
/// outputs are those of its state, and their inputs come after all others.
struct RetainedTensor {
  /// What going back to an earlier length does to it. The state of a paged model has no one length.
  enum class Rewind : uint8_t { cut, keep, refuse, by_sequence };

  // These are the same in all specializations of a model.

  std::string name;
  /// As it is stored, which may be narrower than the model computes it.
  ElementType element = ElementType::f32;
  /// The axis that grows, or -1.
  int64_t axis = -1;
  int64_t capacity = 0;
  /// Whether the module gets a buffer in place of the tensor: of that element type, and with the capacity along the
  /// axis.
  bool has_buffer = false;
  Rewind rewind = Rewind::refuse;
  /// Whether it stays as it is when its next value is empty.
  bool ignores_empty = false;
  /// The result of the init operations that it starts as. Otherwise it starts as zeros.
  std::optional<int64_t> first_value;
  /// Each size is a constant, or a symbol of an input that the caller feeds.
  Shape first_shape;

  // These belong to one module.

  Shape shape;
  Shape next_shape;
  /// The parameter of the entry that has its memory.
  int64_t parameter = 0;
};

}  // namespace onnxc::passes
