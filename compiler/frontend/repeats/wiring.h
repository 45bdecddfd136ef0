#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/frontend/repeats/dataflow.h"

namespace onnxc::frontend {

/// Everything about a list of operations that a function would fix: labels, inner wires, and constants that decide
/// shapes. Two lists can be calls to one function exactly if their wirings are equal.
class Wiring {
 public:
  /// `reach` is a Sequence's, of which `members` is a range; it is empty for a literal Dataflow.
  Wiring(const Dataflow& flow, std::span<const Id> members, std::span<const int32_t> reach);

  auto operator<=>(const Wiring& other) const { return code_ <=> other.code_; }
  bool operator==(const Wiring& other) const { return code_ == other.code_; }
  /// The position of the first member that is not as in `other`; the number of members if there is none.
  [[nodiscard]] size_t first_difference(const Wiring& other) const;

 private:
  std::vector<int32_t> code_;
  /// Where the code of each member ends.
  std::vector<size_t> ends_;
};

}  // namespace onnxc::frontend
