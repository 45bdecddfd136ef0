#pragma once

#include <set>
#include <string>

#include "backends/cpu/target/cpu_target.h"

namespace onnxc::backends::cpu {

/// Finds which of the extensions that only microkernels have a use for, such as VNNI, some routines call for.
class UsedExtensions {
 public:
  void add(const kernel::Routine& routine) { add(routine.body); }
  /// The target's machine without the others. Code is generated for it, so LLVM cannot bring them back.
  [[nodiscard]] Machine machine_for(const CpuTarget& target) const;

 private:
  void add(const kernel::Block& block);

  std::set<std::string, std::less<>> intrinsics_;
};

}  // namespace onnxc::backends::cpu
