#include "backends/package/program_tables.h"

#include <algorithm>
#include <cstddef>

#include "backends/program/failure_messages.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

using runtime::Axis;
using runtime::CallPath;
using runtime::Launch;
using runtime::Port;
using runtime::Program;

/// Pointers are null in the structs that this adds, and are set afterwards by their offsets.
class ProgramWriter {
 public:
  ProgramWriter(DataObject& data, size_t root, Schedule& schedule)
      : data_(data), root_(root), schedule_(schedule), slots_(schedule.slots) {}

  void write_sizes(uint32_t first_launch) {
    Program program{};
    program.cell_count = schedule_.cell_count;
    for (const ScheduledLaunch& launch : schedule_.launches) {
      program.most_buffers = std::max<uint32_t>(program.most_buffers, launch.buffers.size());
      program.most_scalars = std::max<uint32_t>(program.most_scalars, launch.scalars.size());
    }
    program.threads = slots_.of(thread_count());
    program.arena_bytes = schedule_.entry().arena_bytes;
    program.first_launch = first_launch;
    data_.set_struct(root_, program);
  }

  size_t write_ports(bool of_inputs) {
    const ScheduledFunction& entry = schedule_.entry();
    const Ports described = of_inputs ? program_inputs(schedule_.variant) : program_outputs(schedule_.variant);
    std::vector<Port> ports;
    for (const NamedPort& source : described) {
      ONNXC_ASSERT(source.type.container == ir::Container::tensor && source.type.element != ElementType::string);
      const auto part = static_cast<uint32_t>(source.first_part);
      const Slot bytes = slots_.size(source.type.bytes());
      ports.push_back({.cell = (of_inputs ? entry.first_parameter : entry.first_result) + part,
                       .bytes = bytes,
                       .alignment = static_cast<uint32_t>(std::max(1, bit_width(source.type.element) / 8)),
                       .depends_on_data = slots_.varies(bytes),
                       .sides = (of_inputs ? entry.parameter_sides : entry.result_sides)[part],
                       .in_place = !of_inputs && schedule_.updates_state_in_place(part)});
    }
    const size_t start =
        data_.set_table(root_ + (of_inputs ? offsetof(Program, inputs) : offsetof(Program, outputs)), ports);
    write_port_texts(data_, start, described);
    for (uint32_t k = 0; k < described.size(); ++k) {
      data_.set_table(start + k * sizeof(Port) + offsetof(Port, axes), axes_of(described[k].type.shape, k));
    }
    return start;
  }

  /// Only the general variant's are read, since the symbols in them are its own.
  void write_first_shapes() {
    std::vector<std::vector<Slot>> shapes;
    for (const passes::RetainedTensor& state : schedule_.variant.states) {
      std::vector<Slot>& shape = shapes.emplace_back();
      for (const Dim& dim : state.first_shape) shape.push_back(slots_.of(dim));
    }
    write_tables(offsetof(Program, first_shapes), shapes);
  }

  void write_launches(const std::vector<KernelInfo>& kernels, const std::string& kernel_prefix, bool with_names) {
    std::vector<Launch> launches;
    for (const ScheduledLaunch& launch : schedule_.launches) {
      Launch& written = launches.emplace_back(
          Launch{.sizes = launch.sizes, .first_failure = launch.first_failure, .failure_count = launch.failure_count});
      if (launch.blocks.empty()) continue;
      written.device = {static_cast<uint32_t>(launch.kernel), {launch.blocks[0], launch.blocks[1], launch.blocks[2]}};
    }
    size_t place = data_.set_table(root_ + offsetof(Program, launches), launches);
    for (const ScheduledLaunch& launch : schedule_.launches) {
      const KernelInfo& kernel = kernels.at(launch.kernel);
      if (!kernel.on_device) data_.set_pointer_to_symbol(place + offsetof(Launch, kernel), kernel_prefix + kernel.name);
      data_.set_table(place + offsetof(Launch, buffers), launch.buffers);
      data_.set_table(place + offsetof(Launch, scalars), launch.scalars);
      if (with_names) {
        data_.set_text(place + offsetof(Launch, name), kernel.name);
        data_.set_text(place + offsetof(Launch, kind), kernel.kind);
        data_.set_text(place + offsetof(Launch, function), launch.node->function().name());
        data_.set_texts(place + offsetof(Launch, nodes), names_of(launch.node->origins()));
      }
      place += sizeof(Launch);
    }
  }

  void write_checks_and_messages() {
    FailureMessages failures(schedule_);
    // The runtime shows no more, and the shapes in a message can be far longer.
    for (std::string& message : failures.messages) message.resize(std::min(message.size(), sizeof(onnxc_error)));
    data_.set_texts(root_ + offsetof(Program, messages), failures.messages);
    size_t place = data_.set_table(root_ + offsetof(Program, call_paths), std::vector<CallPath>(failures.paths.size()));
    for (const FailureMessages::CallPath& path : failures.paths) {
      data_.set_struct(place, CallPath{path.function, path.first_message});
      data_.set_table(place + offsetof(CallPath, callees), path.callees);
      place += sizeof(CallPath);
    }
    std::vector<runtime::Check> checks;
    for (const ScheduledCheck& check : schedule_.checks) {
      checks.push_back(
          {check.left, check.right, check.at_most, check.failure, failures.first_messages[check.function]});
    }
    data_.set_table(root_ + offsetof(Program, checks), checks);
    data_.set_table(root_ + offsetof(Program, shape_checks), schedule_.entry().shape_checks);
  }

  /// Nothing may add a slot after this.
  void write_slots_and_steps() {
    data_.set_table(root_ + offsetof(Program, storage_cells), schedule_.storage_cells);
    data_.set_table(root_ + offsetof(Program, initial_slots), slots_.initial_values());
    data_.set_table(root_ + offsetof(Program, shape_operations), slots_.shape_operations());
    data_.set_table(root_ + offsetof(Program, varying_operations), slots_.varying_operations());
    std::vector<std::vector<runtime::Step>> functions;
    for (const ScheduledFunction& function : schedule_.functions) functions.push_back(function.steps);
    write_tables(offsetof(Program, functions), functions);
  }

 private:
  template <class T>
  void write_tables(size_t field, const std::vector<std::vector<T>>& tables) {
    const size_t start = data_.set_table(root_ + field, std::vector<runtime::Table<T>>(tables.size()));
    for (size_t k = 0; k < tables.size(); ++k) data_.set_table(start + k * sizeof(runtime::Table<T>), tables[k]);
  }

  std::vector<Axis> axes_of(const Shape& shape, uint32_t position) {
    std::vector<Axis> axes;
    for (const Dim& dim : shape) {
      const Slot slot = slots_.of(dim);
      const Axis axis{slot,
                      slots_.varies(slot),
                      position,
                      static_cast<uint32_t>(axes.size()),
                      std::max<int64_t>(dim.range().min, 0),
                      dim.range().max};
      axes.push_back(first_axes_.try_emplace(slot, axis).first->second);
    }
    return axes;
  }

  DataObject& data_;
  size_t root_;
  Schedule& schedule_;
  SlotTable& slots_;
  std::unordered_map<Slot, Axis> first_axes_;
};

}  // namespace

PortTables write_program(DataObject& data, size_t place, Schedule& schedule, const std::vector<KernelInfo>& kernels,
                         const std::string& kernel_prefix, uint32_t first_launch, bool with_names) {
  ProgramWriter writer(data, place, schedule);
  writer.write_sizes(first_launch);
  const PortTables tables{writer.write_ports(/*of_inputs=*/true), writer.write_ports(/*of_inputs=*/false)};
  writer.write_first_shapes();
  writer.write_launches(kernels, kernel_prefix, with_names);
  writer.write_checks_and_messages();
  writer.write_slots_and_steps();
  return tables;
}

void write_port_texts(DataObject& data, size_t place, const Ports& ports) {
  for (const NamedPort& port : ports) {
    data.set_text(place + offsetof(Port, quoted_name), quote(port.name));
    data.set_text(place + offsetof(Port, type_text), describe_type(port.type));
    place += sizeof(Port);
  }
}

}  // namespace onnxc::backends
