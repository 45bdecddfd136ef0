#pragma once

#include "compiler/support/tensor.h"
#include "passes/analysis/call_sites.h"

namespace onnxc::passes {

/// Looks at the numbers in fixed values, which in a shared function differ from call to call. It serves while functions
/// are rewritten callees first.
class WeightValues {
 public:
  explicit WeightValues(const ir::Module& module) : sites_(find_call_sites(module)) {}

  /// The greatest size of an element of a fixed float value, in any call. It is infinite if an element is not finite,
  /// or if there are too many calls to look at.
  [[nodiscard]] double largest(ir::Value value) const;
  /// Whether all elements of a fixed u8 or i8 value are known to lie from `low` to `high`, in every call.
  [[nodiscard]] bool lies_within(ir::Value value, int low, int high) const;

 private:
  /// What a value is along each path of calls to its function, or just once if it is the same along all.
  using Tensors = std::vector<Tensor>;

  [[nodiscard]] double path_count(const ir::Function& function) const;
  const Tensors& evaluate(ir::Value value, ir::ValueMap<Tensors>& known) const;

  std::unordered_map<const ir::Function*, CallSites> sites_;
  mutable std::unordered_map<const ir::Function*, double> path_counts_;
};

}  // namespace onnxc::passes
