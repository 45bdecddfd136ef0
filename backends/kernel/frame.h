#pragma once

#include <unordered_map>

#include "backends/backend.h"
#include "backends/kernel/builder.h"

namespace onnxc::kernel {

/// A kernel under construction, with the signature that KernelLaunch describes.
class Frame {
 public:
  explicit Frame(const ir::Node& node);

  [[nodiscard]] const ir::Node& node() const { return node_; }
  Builder& builder() { return builder_; }
  /// The generator fills in the tasks, the scratch space and the estimates.
  backends::KernelLaunch& launch() { return launch_; }

  Value operand(int64_t k);
  Value result() { return operand(std::ssize(node_.operands())); }
  /// The value of a size that has no loop index in it: a number, or else a scalar of the launch.
  Value size(const Dim& dim);
  /// The indices of a row-major position in `shape`.
  Values unflatten(Value position, std::span<const Dim> shape);
  /// Sets aside `count` elements of this thread's scratch space.
  Value scratch(const Dim& count, Base element = Base::f32);
  /// Sets aside `count` f32 elements that all tasks have in common. A kernel can ask once.
  Value common(const Dim& count);

  void for_each_task(const std::function<void(Value)>& body);
  /// Ends the run with `message`.
  void fail(const std::string& message);

  Routine finish();

 private:
  const ir::Node& node_;
  Builder builder_;
  backends::KernelLaunch launch_;
  std::unordered_map<int64_t, Value> buffers_;
  std::unordered_map<Dim, Value, DimHash> sizes_;
};

}  // namespace onnxc::kernel
