#pragma once

#include <string>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "backends/program/slot_table.h"
#include "backends/program/variant.h"
#include "backends/program/weight_layout.h"

namespace onnxc::backends {

struct ScheduledLaunch {
  int64_t kernel = 0;
  std::vector<runtime::Address> buffers;
  std::vector<Slot> scalars;
  runtime::LaunchSizes sizes{};
  /// Empty on the CPU.
  std::vector<Slot> blocks;
  /// Where its failures are among those of its function.
  uint32_t first_failure = 0;
  uint32_t failure_count = 0;
  const ir::Node* node = nullptr;
};

struct ScheduledCheck {
  Slot left = 0;
  Slot right = 0;
  bool at_most = false;
  uint32_t function = 0;
  /// Among those of the function.
  uint32_t failure = 0;
};

/// A way in which a node can fail a run.
struct ScheduledFailure {
  const ir::Node* node = nullptr;
  std::string cause;
};

/// A call, a branch or the body of a loop.
struct ScheduledCall {
  const ir::Node* node = nullptr;
  uint32_t callee = 0;
};

struct ScheduledFunction {
  const ir::Function* function = nullptr;
  uint32_t index = 0;
  std::vector<runtime::Step> steps;
  std::vector<ScheduledFailure> failures;
  std::vector<ScheduledCall> calls;
  /// Callers set these cells. Those of parameters and results follow their first.
  runtime::Cell arena = 0;
  runtime::Cell first_parameter = 0;
  runtime::Cell first_result = 0;
  /// Where callers must have put each argument, and where they find each result.
  std::vector<runtime::Sides> parameter_sides;
  std::vector<runtime::Sides> result_sides;
  Slot arena_bytes = 0;
  /// Its own, and with those of its callees.
  int64_t launches = 0;
  int64_t launches_with_callees = 0;
  int64_t call_sites = 0;
  /// The checks on the inputs' shapes that every call passes.
  std::vector<uint32_t> shape_checks;
};

/// All that the runtime does for a lowered module; runtime::Program, but in containers.
struct Schedule {
  /// Gives `backend` the nodes that need kernels.
  Schedule(const Variant& variant, Backend& backend, WeightLayout& weights);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  [[nodiscard]] const ScheduledFunction& entry() const { return functions.back(); }
  /// The first of `count` new cells.
  runtime::Cell add_cells(size_t count) { return std::exchange(cell_count, cell_count + count); }

  /// Whether the entry leaves result `k` in the memory of the state that it is the next value of.
  [[nodiscard]] bool updates_state_in_place(size_t k) const;

  const Variant& variant;
  const ir::Module& module;
  const bool has_device;
  std::vector<Placement> placements;
  passes::MemoryPlan plan;
  SlotTable slots;
  WeightLayout& weights;
  /// Callees first.
  std::vector<ScheduledFunction> functions;
  std::unordered_map<const ir::Function*, uint32_t> function_indices;
  std::vector<ScheduledLaunch> launches;
  std::vector<ScheduledCheck> checks;
  std::vector<runtime::Cell> storage_cells;
  uint32_t cell_count = runtime::first_free_cell;
};

}  // namespace onnxc::backends
