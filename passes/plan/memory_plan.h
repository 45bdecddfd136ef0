#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/ir/module.h"
#include "passes/plan/arena.h"

namespace onnxc::passes {

/// Where a value lies while its function runs.
struct Place {
  enum class Kind : uint8_t {
    parameter,
    constant,
    result,   ///< In the memory that the caller gives for that result.
    arena,    ///< In a buffer of the function's arena.
    storage,  ///< In memory that grows during the run, as the size depends on data.
  };
  Kind kind = Kind::arena;
  /// Which one of its kind.
  int64_t index = 0;

  bool operator==(const Place&) const = default;
};

/// Holds `bytes`, or else the arena of whichever of `callees` runs.
struct ArenaBuffer {
  Dim bytes;
  std::vector<ir::Function*> callees;
};

/// What a Call, If or Loop needs besides its operands and results.
struct Workspace {
  Place callee_arena;
  Place trip_number;
  Place go;
  /// Trips write each carried value to these two in turn.
  std::vector<std::array<Place, 2>> carried;
};

struct FunctionPlan {
  /// A result whose place is not that result has to be copied there at the end.
  ir::ValueMap<Place> places;
  /// For each result, the parameter in whose memory a scatter in place has left it. It need not be copied if the caller
  /// looks for it there.
  std::vector<std::optional<int64_t>> updated_parameters;
  std::unordered_map<const ir::Node*, Workspace> workspaces;
  std::vector<Tensor> constants;
  std::vector<ArenaBuffer> buffers;
  ArenaLayout layout;
  int64_t storage_count = 0;
};

/// Gives each value of a lowered module a place, once for each function however often it is called. A Reshape shares
/// its operand's place, as does a scatter in place, also inside a call. No result of any other node overlaps an operand
/// or a value that is still needed.
class MemoryPlan {
 public:
  explicit MemoryPlan(const ir::Module& module);

  /// The entry and what it needs, callees first.
  [[nodiscard]] const std::vector<const ir::Function*>& functions() const { return functions_; }
  [[nodiscard]] const FunctionPlan& of(const ir::Function& function) const { return plans_.at(&function); }
  /// Whether a node, and not an input's shape, gives one of its symbols a value.
  [[nodiscard]] bool depends_on_data(const Dim& dim) const;

 private:
  void collect(const ir::Function& function);

  std::vector<const ir::Function*> functions_;
  std::unordered_map<const ir::Function*, FunctionPlan> plans_;
  std::unordered_set<Dim, DimHash> bound_by_nodes_;
};

}  // namespace onnxc::passes
