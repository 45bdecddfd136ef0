#pragma once

#include <set>

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// Whether a value is given in full by its operation, and so can be made again in another function.
bool is_known(Value value);

/// What the nodes that a function gains now come from.
Origins current_origins(ir::Function& function);
/// Whether these sizes mention only the first `count` symbols of the module.
bool has_only_earlier_symbols(const Shape& sizes, const ir::Module& module, size_t count);

/// What the branches of an If, or the body of a Loop, use from outside.
class Captures {
 public:
  explicit Captures(std::vector<ir::Function*> functions) : functions_(std::move(functions)) {}

  /// The value as `inner` sees it: made again there if it is known, else a parameter that all the functions gain.
  Value capture(Value outer, ir::Function& inner);
  /// What to pass for those parameters.
  [[nodiscard]] const Values& arguments() const { return arguments_; }

 private:
  std::vector<ir::Function*> functions_;
  Values arguments_;
  ValueMap<size_t> positions_;
};

struct LoopBody {
  [[nodiscard]] Value capture(Value outer) const { return outer ? captures.capture(outer, function) : Value(); }

  ir::Function& function;
  Captures& captures;
  /// An i64 scalar that counts from 0.
  Value trip;
  Values carried;
};

struct LoopStep {
  Values carried;
  Values stacked;
  /// Null to go on.
  Value go;
  /// Whether the body rested on something that it showed to be false, and must be built again.
  bool is_outdated = false;
};

using BuildTrip = std::function<LoopStep(const LoopBody&)>;
/// Pairs of a carried value and an axis whose size changes between trips.
using ChangingAxes = std::set<std::pair<size_t, int64_t>>;

/// Gives the last carried values, then the stacked ones. `limit` is an i64 scalar and `go` a boolean one or null.
/// `build` runs again for as long as it shows a carried shape to change between trips.
Values make_loop(Value limit, Value go, const Values& initial, const BuildTrip& build);
/// Starts from what is in `changing`, and adds to it. Without that memory, n loops inside one another build the
/// innermost body 2^n times.
Values make_loop(Value limit, Value go, const Values& initial, const BuildTrip& build, ChangingAxes& changing);

}  // namespace onnxc::frontend::ops
