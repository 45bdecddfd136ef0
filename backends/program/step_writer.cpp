#include "backends/program/step_writer.h"

#include "compiler/ir/operands.h"

namespace onnxc::backends {

using passes::Place;
using runtime::Address;
using runtime::Cell;

StepWriter::StepWriter(Schedule& schedule, const ir::Function& function)
    : schedule_(schedule), plan_(schedule.plan.of(function)) {
  function_.function = &function;
  function_.index = schedule.functions.size();
  function_.arena = &function == schedule.module.entry ? runtime::arena_cell : schedule.add_cells(1);
  function_.first_parameter = schedule.add_cells(function.parameters().size());
  function_.parameter_sides.resize(function.parameters().size());
  function_.first_result = schedule.cell_count;
  for (size_t k = 0; k < function.results().size(); ++k) add_shared_cell();
  first_storage_ = schedule.cell_count;
  for (int64_t k = 0; k < plan_.storage_count; ++k) schedule.storage_cells.push_back(add_shared_cell());
  for (const Tensor& constant : plan_.constants) {
    constant_offsets_.push_back(slots().constant(schedule.weights.add_constant(constant)));
  }
  lay_out_arena();
}

void StepWriter::lay_out_arena() {
  const Slot alignment = slots().constant(passes::arena_alignment);
  const Slot slack = slots().constant(passes::arena_alignment - 1);
  std::vector<Slot> sizes;
  for (const passes::ArenaBuffer& buffer : plan_.buffers) {
    const Slot lines =
        slots().apply(SlotTable::Op::floor_div, slots().add(slots().size(buffer.bytes), slack), alignment);
    Slot size = slots().apply(SlotTable::Op::multiply, lines, alignment);
    for (const ir::Function* callee : buffer.callees) size = slots().max(size, scheduled(*callee).arena_bytes);
    sizes.push_back(size);
  }
  function_.arena_bytes = plan_.layout.resolve(sizes, SlotTable::zero, slots(), buffer_offsets_);
}

Cell StepWriter::add_shared_cell() { return *growing_cells_.insert(schedule_.add_cells(1)).first; }

Address StepWriter::address(Place place) {
  const auto index = static_cast<uint32_t>(place.index);
  switch (place.kind) {
    case Place::Kind::constant:
      return {runtime::weights_cell, constant_offsets_[index]};
    case Place::Kind::result:
      return {function_.first_result + index, SlotTable::zero};
    case Place::Kind::arena:
      return {function_.arena, buffer_offsets_[index]};
    case Place::Kind::storage:
      return {first_storage_ + index, SlotTable::zero};
    case Place::Kind::parameter:
      break;
  }
  const int64_t weight = place.index - std::ssize(schedule_.module.input_names);
  if (function_.function != schedule_.module.entry || weight < 0) {
    return {function_.first_parameter + index, SlotTable::zero};
  }
  return {runtime::weights_cell, slots().constant(schedule_.weights.offset_of_result(schedule_.module, weight))};
}

std::vector<Address> StepWriter::addresses(std::span<const ir::Value> values) {
  std::vector<Address> found;
  for (const ir::Value value : values) found.push_back(address(value));
  return found;
}

void StepWriter::need(ir::Value value, Sides sides) {
  value = without_reshapes(value);
  if (value.as<ir::Parameter>() != nullptr) {
    function_.parameter_sides[plan_.places.at(value).index] |= sides;
  } else if (value.as<ir::Constant>() == nullptr) {
    Sides& held = sides_.at(value);
    transfer(address(value), bytes(value), held, sides);
    held |= sides;
  }
}

runtime::Sides StepWriter::sides_holding(ir::Value value) {
  value = without_reshapes(value);
  if (value.as<ir::Constant>() != nullptr) return schedule_.has_device ? runtime::on_both : runtime::on_host;
  if (value.as<ir::Parameter>() == nullptr) return sides_.at(value);
  Sides& sides = function_.parameter_sides[plan_.places.at(value).index];
  // Integers that only pass through are most often sizes.
  if (sides == 0) sides = schedule_.has_device && is_float(value.element()) ? runtime::on_device : runtime::on_host;
  return sides;
}

void StepWriter::transfer(Address memory, Slot bytes, Sides held, Sides wanted) {
  if (const Sides missing = wanted & ~held)
    add({.kind = Kind::transfer, .index = missing, .slot = bytes, .target = memory});
}

void StepWriter::refresh(std::span<const Slot> read) {
  std::vector<uint32_t> operations;
  for (const Slot slot : read) slots().collect_varying(slot, operations);
  for (const uint32_t operation : operations) function_.steps.push_back({.kind = Kind::compute, .index = operation});
}

void StepWriter::add(const runtime::Step& step) {
  refresh(std::array{step.slot, step.target.offset, step.source.offset});
  function_.steps.push_back(step);
}

void StepWriter::launch(ScheduledLaunch launch) {
  std::vector<Slot> read = launch.scalars;
  const runtime::LaunchSizes& sizes = launch.sizes;
  read.insert(read.end(), {sizes.tasks, sizes.scratch_bytes, sizes.cycles, sizes.flops, sizes.bytes});
  read.insert(read.end(), {sizes.closing_tasks, sizes.closing_cycles, sizes.closing_rounds, sizes.common_bytes});
  read.insert(read.end(), launch.blocks.begin(), launch.blocks.end());
  refresh(read);
  add({.kind = Kind::launch, .index = static_cast<uint32_t>(schedule_.launches.size())});
  schedule_.launches.push_back(std::move(launch));
  ++function_.launches;
  ++function_.launches_with_callees;
}

void StepWriter::check(ScheduledCheck check, ScheduledFailure failure) {
  check.function = function_.index;
  check.failure = function_.failures.size();
  function_.failures.push_back(std::move(failure));
  const auto index = static_cast<uint32_t>(schedule_.checks.size());
  refresh(std::array{check.left, check.right});
  add({.kind = Kind::check, .index = index});
  if (!slots().varies(check.left) && !slots().varies(check.right)) function_.shape_checks.push_back(index);
  schedule_.checks.push_back(check);
}

void StepWriter::add_shape_checks_of(const ir::Function& callee) {
  for (const uint32_t index : scheduled(callee).shape_checks) {
    if (shape_checks_.insert(index).second) function_.shape_checks.push_back(index);
  }
}

void StepWriter::call(const ir::Function& callee, const ir::Node& site, std::span<const Address> arguments,
                      std::span<const Address> results) {
  pass_arguments(callee, site, arguments);
  run(callee, site, arguments, results);
}

void StepWriter::pass_arguments(const ir::Function& callee, const ir::Node& site, std::span<const Address> arguments) {
  const ScheduledFunction& target = scheduled(callee);
  point(target.arena, address(workspace(site).callee_arena));
  for (uint32_t k = 0; k < arguments.size(); ++k) point(target.first_parameter + k, arguments[k]);
}

void StepWriter::run(const ir::Function& callee, const ir::Node& site, std::span<const Address> arguments,
                     std::span<const Address> results) {
  ScheduledFunction& target = scheduled(callee);
  for (uint32_t k = 0; k < results.size(); ++k) share(target.first_result + k, results[k]);
  add({.kind = Kind::call, .index = static_cast<uint32_t>(function_.calls.size())});
  function_.calls.push_back({&site, target.index});
  for (uint32_t k = 0; k < results.size(); ++k) {
    if (const std::optional<int64_t> updated = schedule_.plan.of(callee).updated_parameters[k]) {
      const Address found = arguments[*updated];
      if (found.cell == results[k].cell && found.offset == results[k].offset) continue;
      copy(results[k], found, bytes(callee.results()[k]), target.result_sides[k]);
    } else if (may_grow(results[k])) {
      add({.kind = Kind::share, .target = results[k], .source = {target.first_result + k, SlotTable::zero}});
    }
  }
  ++target.call_sites;
  // Nested calls can multiply this beyond any integer.
  constexpr int64_t most_counted = int64_t{1} << 60;
  function_.launches_with_callees =
      std::min(function_.launches_with_callees + target.launches_with_callees, most_counted);
}

void StepWriter::point(Cell cell, Address source) { add({.kind = Kind::point, .target = {cell}, .source = source}); }

void StepWriter::share(Cell cell, Address source) {
  add({.kind = may_grow(source) ? Kind::share : Kind::point, .target = {cell}, .source = source});
}

void StepWriter::allocate(Address target, Slot bytes) {
  if (may_grow(target)) add({.kind = Kind::allocate, .slot = bytes, .target = target});
}

void StepWriter::copy(Address target, Address source, Slot bytes, Sides sides) {
  allocate(target, bytes);
  add({.kind = Kind::copy, .index = sides, .slot = bytes, .target = target, .source = source});
}

void StepWriter::assign(Slot target, Slot source) {
  refresh(std::array{source});
  add({.kind = Kind::assign, .index = source, .slot = target});
}

Slot StepWriter::load(Kind kind, Address source) {
  const Slot loaded = slots().variable();
  add({.kind = kind, .slot = loaded, .source = source});
  return loaded;
}

void StepWriter::store(Address target, Slot value) { add({.kind = Kind::store_int, .slot = value, .target = target}); }

void StepWriter::store_run_key(ir::Value key) {
  allocate(address(key), bytes(key));
  add({.kind = Kind::store_run_key, .target = address(key)});
  made(key, runtime::on_host);
}

uint32_t StepWriter::jump_unless(Slot condition, uint32_t destination) {
  add({.kind = Kind::jump_unless, .index = destination, .slot = condition});
  return position() - 1;
}

}  // namespace onnxc::backends
