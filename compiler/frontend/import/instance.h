#pragma once

#include <optional>
#include <vector>

#include "compiler/frontend/ops/op.h"

namespace onnxc::frontend {

/// All that the translation of a call depends on.
struct Signature {
  /// A Parameter for an argument that is passed, a Constant or Dims for one that is made again inside, or nothing for
  /// one that is omitted.
  using Argument = std::optional<ir::Operation>;

  const Function* function = nullptr;
  std::vector<Argument> arguments;
  ops::BoundAttributes attributes;

  bool operator==(const Signature& other) const;
};

struct SignatureHash {
  size_t operator()(const Signature& signature) const;
};

/// A function translated for one signature.
class Instance {
 public:
  /// Finishes `function`, whose outputs are tensors or absent.
  Instance(ir::Function& function, const ops::Items& outputs);

  [[nodiscard]] size_t parameter_count() const { return function_->parameters().size(); }
  /// Outputs that follow from known arguments are worked out in the caller too, so that they stay known there.
  [[nodiscard]] ops::Items call(ir::Function& caller, const ir::Values& arguments) const;

 private:
  /// One node of the work that gives an output. Its operands are earlier steps.
  struct Step {
    ir::Operation operation;
    std::vector<size_t> operands;
    /// Of a Parameter.
    size_t position = 0;
  };

  struct Output {
    /// Empty if the output is absent, or if the work is not small.
    std::vector<Step> steps;
    /// Its place among the function's results. An argument or a known value has none.
    std::optional<size_t> result;
  };

  bool trace(ir::Value value, std::vector<Step>& steps, ir::ValueMap<size_t>& traced) const;
  static ir::Value replay(const std::vector<Step>& steps, ir::Function& caller, const ir::Values& arguments);

  ir::Function* function_;
  std::vector<Output> outputs_;
};

}  // namespace onnxc::frontend
