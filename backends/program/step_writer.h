#pragma once

#include <span>

#include "backends/program/schedule.h"

namespace onnxc::backends {

/// Appends the steps of one function. Before each, it computes again the varying slots that the step reads.
/// It knows which sides hold each value, and copies one between them when it is first needed on the other.
class StepWriter {
 public:
  using Address = runtime::Address;
  using Sides = runtime::Sides;
  using Kind = runtime::Step::Kind;

  /// Lays out the function's arena, and gives it cells. Its callees must be in `schedule` already.
  StepWriter(Schedule& schedule, const ir::Function& function);

  [[nodiscard]] Schedule& schedule() const { return schedule_; }
  [[nodiscard]] SlotTable& slots() const { return schedule_.slots; }
  [[nodiscard]] ScheduledFunction& function() { return function_; }
  [[nodiscard]] const passes::Workspace& workspace(const ir::Node& node) const { return plan_.workspaces.at(&node); }

  Address address(passes::Place place);
  Address address(ir::Value value) { return address(plan_.places.at(value)); }
  std::vector<Address> addresses(std::span<const ir::Value> values);
  Slot bytes(ir::Value value) { return slots().size(value.type().bytes()); }

  /// For a parameter, this leaves it to the callers.
  void need(ir::Value value, Sides sides);
  void made(ir::Value value, Sides sides) { sides_[value] = sides; }
  /// Never none.
  Sides sides_holding(ir::Value value);
  /// Brings memory that the sides in `held` hold to those in `wanted`.
  void transfer(Address memory, Slot bytes, Sides held, Sides wanted);
  [[nodiscard]] ScheduledFunction& scheduled(const ir::Function& callee) const {
    return schedule_.functions[schedule_.function_indices.at(&callee)];
  }

  void refresh(std::span<const Slot> read);
  void launch(ScheduledLaunch launch);
  void check(ScheduledCheck check, ScheduledFailure failure);
  /// Runs `callee`, which allocates those of `results` that can grow.
  void call(const ir::Function& callee, const ir::Node& site, std::span<const Address> arguments,
            std::span<const Address> results);
  /// The two halves of that. The trips of a loop share most arguments.
  void pass_arguments(const ir::Function& callee, const ir::Node& site, std::span<const Address> arguments);
  void run(const ir::Function& callee, const ir::Node& site, std::span<const Address> arguments,
           std::span<const Address> results);
  void point(runtime::Cell cell, Address source);
  /// As point(), but if the source can grow, so can the cell.
  void share(runtime::Cell cell, Address source);
  /// Makes room at `target`, if that can grow.
  void allocate(Address target, Slot bytes);
  /// Allocates too.
  void copy(Address target, Address source, Slot bytes, Sides sides);
  void assign(Slot target, Slot source);
  /// A new variable with the value of the i64 or boolean at `source`.
  Slot load(Kind kind, Address source);
  void store(Address target, Slot value);
  void store_run_key(ir::Value key);

  /// A cell for share(), and so one that may be able to grow.
  runtime::Cell add_shared_cell();
  [[nodiscard]] uint32_t position() const { return function_.steps.size(); }
  /// Returns the position of the jump, for land().
  uint32_t jump_unless(Slot condition, uint32_t destination = 0);
  /// Makes a jump go to the next step.
  void land(uint32_t jump) { function_.steps[jump].index = position(); }

  void add_shape_checks_of(const ir::Function& callee);

 private:
  void lay_out_arena();
  void add(const runtime::Step& step);
  [[nodiscard]] bool may_grow(Address address) const { return growing_cells_.contains(address.cell); }

  Schedule& schedule_;
  const passes::FunctionPlan& plan_;
  ScheduledFunction function_;
  runtime::Cell first_storage_ = 0;
  std::vector<Slot> buffer_offsets_;
  std::vector<Slot> constant_offsets_;
  ir::ValueMap<Sides> sides_;
  std::unordered_set<runtime::Cell> growing_cells_;
  std::unordered_set<uint32_t> shape_checks_;
};

}  // namespace onnxc::backends
