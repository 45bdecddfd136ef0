#include "backends/program/schedule.h"

#include "backends/program/control_steps.h"
#include "backends/program/failure_messages.h"
#include "backends/program/ports.h"
#include "backends/program/traffic.h"
#include "compiler/support/error.h"
#include "passes/analysis/call_sites.h"
#include "passes/plan/concurrent_loops.h"

namespace onnxc::backends {
namespace {

/// `nodes` are those that the kernel computes. Failures are put down to the first.
void write_launch(StepWriter& writer, const std::vector<const ir::Node*>& nodes, const KernelLaunch& kernel) {
  const ir::Node& node = *nodes.front();
  const runtime::Sides side = kernel.on_device ? runtime::on_device : runtime::on_host;
  SlotTable& slots = writer.slots();
  ScheduledLaunch launch{.kernel = kernel.kernel, .node = &node};
  Slot bytes = SlotTable::zero;
  for (const ir::Node* member : nodes) {
    for (const ir::Value operand : member->operands()) {
      launch.buffers.push_back(writer.address(operand));
      writer.need(operand, side);
    }
    for (const ir::Value result : member->results()) {
      launch.buffers.push_back(writer.address(result));
      writer.allocate(launch.buffers.back(), writer.bytes(result));
      writer.made(result, side);
    }
    for (const Dim& touched : bytes_touched(*member)) bytes = slots.add(bytes, slots.size(touched));
  }
  for (const Dim& scalar : kernel.scalars) launch.scalars.push_back(slots.of(scalar));
  for (size_t axis = 0; kernel.on_device && axis < kernel.blocks.size(); ++axis)
    launch.blocks.push_back(slots.of(kernel.blocks[axis]));
  launch.sizes = {slots.of(kernel.tasks),
                  slots.of(kernel.scratch_bytes),
                  slots.of(kernel.cycles),
                  slots.of(kernel.flops),
                  bytes,
                  slots.of(kernel.closing_tasks),
                  slots.of(kernel.closing_cycles),
                  slots.of(kernel.closing_rounds),
                  slots.of(kernel.common_bytes)};
  launch.first_failure = writer.function().failures.size();
  launch.failure_count = kernel.failures.size();
  for (const std::string& cause : kernel.failures) writer.function().failures.push_back({&node, cause});
  writer.launch(std::move(launch));
  for (const KernelLaunch& next : kernel.further) write_launch(writer, nodes, next);
}

/// Returns how many nodes from `position` on it has launched.
size_t write_launches(StepWriter& writer, const ir::Function& function, size_t position, Backend& backend) {
  const auto is_in_place = [&](size_t k) {
    const auto* scatter = k < function.nodes().size() ? function.nodes()[k]->as<ir::Scatter>() : nullptr;
    return scatter != nullptr && scatter->in_place;
  };
  const ir::Node* node = function.nodes()[position].get();
  if (is_in_place(position) && is_in_place(position + 1)) {
    const ir::Node* next = function.nodes()[position + 1].get();
    if (const std::optional<KernelLaunch> joint = backend.add_joint_kernel(*node, *next)) {
      write_launch(writer, {node, next}, *joint);
      return 2;
    }
  }
  write_launch(writer, {node}, backend.add_kernel(*node));
  return 1;
}

void write_results(StepWriter& writer, const ir::Function& function) {
  const Schedule& schedule = writer.schedule();
  const passes::FunctionPlan& plan = schedule.plan.of(function);
  const bool is_entry = &function == schedule.module.entry;
  for (int64_t k = 0; k < std::ssize(function.results()); ++k) {
    const ir::Value result = function.results()[k];
    const runtime::Sides sides = writer.sides_holding(result);
    writer.function().result_sides.push_back(sides);
    const passes::Place place{passes::Place::Kind::result, k};
    const bool stays = is_entry ? schedule.updates_state_in_place(k) : plan.updated_parameters[k].has_value();
    if (stays || plan.places.at(result) == place) continue;
    writer.copy(writer.address(place), writer.address(result), writer.bytes(result), sides);
  }
  if (!is_entry) return;
  // The session reads these once the run is over.
  for (const NamedPort& output : program_outputs(schedule.variant)) {
    std::vector<Slot> sizes{writer.slots().size(output.type.bytes())};
    for (const Dim& dim : output.type.shape) sizes.push_back(writer.slots().of(dim));
    writer.refresh(sizes);
  }
}

ScheduledFunction schedule_function(Schedule& schedule, const ir::Function& function, Backend& backend) {
  StepWriter writer(schedule, function);
  for (size_t position = 0, count = 0; position < function.nodes().size(); position += count) {
    count = schedule.has_device ? 1 : passes::concurrent_loops_at(function, position);
    if (count > 1) {
      write_concurrent_loops(writer, std::span(function.nodes()).subspan(position, count));
      continue;
    }
    const ir::Node* node = function.nodes()[position].get();
    if (node->as<ir::Constant>() != nullptr || node->as<ir::Reshape>() != nullptr) continue;
    if (write_control_steps(writer, *node)) continue;
    const auto describe = [&] {
      return failure_message(passes::origins_from_entry(*node), ir::name_of(node->operation()));
    };
    with_context(describe, [&] { count = write_launches(writer, function, position, backend); });
  }
  write_results(writer, function);
  return std::move(writer.function());
}

}  // namespace

Schedule::Schedule(const Variant& variant, Backend& backend, WeightLayout& weights)
    : variant(variant),
      module(*variant.module),
      has_device(!backend.machine().device.empty()),
      placements(backend.place(module)),
      plan(module),
      slots(plan),
      weights(weights) {
  for (const ir::Function* function : plan.functions()) {
    ScheduledFunction scheduled = schedule_function(*this, *function, backend);
    function_indices[function] = scheduled.index;
    functions.push_back(std::move(scheduled));
  }
}

bool Schedule::updates_state_in_place(size_t k) const {
  const size_t first_state = module.output_names.size() - variant.states.size();
  return k >= first_state && plan.of(*module.entry).updated_parameters[k] == variant.states[k - first_state].parameter;
}

}  // namespace onnxc::backends
