#pragma once

#include <functional>
#include <list>
#include <optional>
#include <unordered_map>

#include "backends/backend.h"

namespace onnxc::kernel {

/// Lets nodes share a kernel if their formulas differ only in numbers: where they start to read, as the steps of an
/// unrolled loop do, and float constants. The first few members of such a family get kernels of their own. The others
/// get one in which the numbers that have differed are scalars of the launch.
class KernelFamilies {
 public:
  using Generate = std::function<backends::KernelLaunch(const ir::Node&)>;

  /// `generate` is given `node`, or a stand-in with symbols for those numbers, or is not called at all.
  backends::KernelLaunch launch_for(const ir::Node& node, const Generate& generate);

 private:
  struct Family {
    /// With symbols for all its numbers.
    ir::Operation pattern;
    std::vector<ir::Type> operands;
    std::vector<std::vector<Dim>> own_kernels;
    /// Those of the first member, and which of them have differed.
    std::vector<Dim> numbers;
    std::vector<bool> varies;
    /// In terms of the symbols. Empty until it is needed, and again when one more number differs.
    std::optional<backends::KernelLaunch> shared;
  };

  Family& family_of(const ir::Node& node, ir::Operation pattern, const std::vector<Dim>& numbers);

  std::unordered_map<uint64_t, std::list<Family>> families_;
};

}  // namespace onnxc::kernel
