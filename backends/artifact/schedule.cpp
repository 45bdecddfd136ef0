#include "backends/artifact/schedule.h"

#include "backends/artifact/control_steps.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

void write_launch(StepWriter& writer, const ir::Node& node, const KernelLaunch& kernel) {
  SlotTable& slots = writer.slots();
  ScheduledLaunch launch{.kernel = kernel.kernel, .buffers = writer.addresses(node.operands()), .node = &node};
  Slot bytes = SlotTable::zero;
  for (const ir::Value operand : node.operands()) bytes = slots.add(bytes, writer.bytes(operand));
  for (const ir::Value result : node.results()) {
    launch.buffers.push_back(writer.address(result));
    writer.allocate(launch.buffers.back(), writer.bytes(result));
    bytes = slots.add(bytes, writer.bytes(result));
  }
  for (const Dim& scalar : kernel.scalars) launch.scalars.push_back(slots.of(scalar));
  launch.sizes = {slots.of(kernel.tasks), slots.of(kernel.scratch_bytes), slots.of(kernel.cycles),
                  slots.of(kernel.flops), bytes};
  for (const std::string& cause : kernel.failures) launch.failures.push_back(failure_message(node, cause));
  writer.launch(std::move(launch));
}

void write_results(StepWriter& writer, const ir::Function& function) {
  for (int64_t k = 0; k < std::ssize(function.results()); ++k) {
    const ir::Value result = function.results()[k];
    const passes::Place place{passes::Place::Kind::result, k};
    if (writer.schedule().plan.of(function).places.at(result) == place) continue;
    writer.copy(writer.address(place), writer.address(result), writer.bytes(result));
  }
  if (&function != writer.schedule().module.entry) return;
  // The session reads these once the run is over.
  for (const ir::Value output : function.results()) {
    std::vector<Slot> sizes{writer.bytes(output)};
    for (const Dim& dim : output.shape()) sizes.push_back(writer.slots().of(dim));
    writer.refresh(sizes);
  }
}

ScheduledFunction schedule_function(Schedule& schedule, const ir::Function& function, Backend& backend) {
  StepWriter writer(schedule, function);
  for (const auto& node : function.nodes()) {
    if (node->as<ir::Constant>() != nullptr || node->as<ir::Reshape>() != nullptr) continue;
    if (write_control_steps(writer, *node)) continue;
    const auto describe = [&] { return failure_message(*node, ir::name_of(node->operation())); };
    with_context(describe, [&] { write_launch(writer, *node, backend.add_kernel(*node)); });
  }
  write_results(writer, function);
  return std::move(writer.function());
}

}  // namespace

Schedule::Schedule(const ir::Module& module, Backend& backend)
    : module(module), plan(module), slots(plan), weights(module) {
  for (const ir::Function* function : plan.functions()) {
    ScheduledFunction scheduled = schedule_function(*this, *function, backend);
    function_indices[function] = scheduled.index;
    functions.push_back(std::move(scheduled));
  }
}

}  // namespace onnxc::backends
