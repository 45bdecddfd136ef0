#include "backends/artifact/program_object.h"

#include <algorithm>
#include <cstddef>

#include "backends/artifact/c_header.h"
#include "backends/artifact/data_object.h"
#include "backends/artifact/ports.h"
#include "backends/artifact/shared_library.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

using runtime::Axis;
using runtime::Launch;
using runtime::Port;
using runtime::Program;

static_assert(ir::largest_item_rank == ONNXC_LARGEST_ITEM_RANK);

bool is_optional(ir::Container container) {
  return container == ir::Container::optional_tensor || container == ir::Container::optional_sequence;
}

onnxc_kind kind_of(ir::Container container) {
  if (container == ir::Container::maps) return ONNXC_MAPS;
  return container == ir::Container::tensor || container == ir::Container::optional_tensor ? ONNXC_TENSOR
                                                                                           : ONNXC_SEQUENCE;
}

/// Pointers are null in the structs that this adds, and are set afterwards by their offsets.
class ProgramWriter {
 public:
  ProgramWriter(Schedule& schedule, const Backend& backend, const ArtifactOptions& options)
      : schedule_(schedule),
        slots_(schedule.slots),
        backend_(backend),
        options_(options),
        inputs_(bundled(input_parts(schedule.module), schedule.module.input_bundles)),
        outputs_(bundled(output_parts(schedule.module), schedule.module.output_bundles)) {}

  std::string write() && {
    const ir::Module& module = schedule_.module;
    const ScheduledFunction& entry = schedule_.entry();
    data_.add_array(std::vector{root()});
    data_.set_text(offsetof(Program, info.name), options_.name);
    write_properties();
    write_texts(offsetof(Program, features), backend_.machine().features);
    write_type_names();
    data_.set_pointer_to_symbol(offsetof(Program, weights.items), weights_symbol(options_.name));
    write_ports(offsetof(Program, inputs), input_parts(module), entry.first_parameter);
    write_infos(offsetof(Program, input_infos), input_parts(module));
    write_ports(offsetof(Program, outputs), output_parts(module), entry.first_result);
    write_infos(offsetof(Program, output_infos), output_parts(module));
    write_ports(offsetof(Program, caller_inputs), inputs_, std::nullopt);
    write_infos(offsetof(Program, info.inputs), inputs_);
    write_ports(offsetof(Program, caller_outputs), outputs_, std::nullopt);
    write_infos(offsetof(Program, info.outputs), outputs_);
    write_launches();
    write_checks();
    write_table(offsetof(Program, storage_cells), schedule_.storage_cells);
    // The ports may have added slots, so these come last.
    write_slots();
    write_functions();
    return data_.finish(target_files(backend_.machine().triple), options_.name + "_program");
  }

 private:
  Program root() {
    Program program{};
    program.info.struct_size = sizeof(onnxc_model_info);
    program.info.input_count = inputs_.size();
    program.info.output_count = outputs_.size();
    program.has_bundles = !schedule_.module.input_bundles.empty() || !schedule_.module.output_bundles.empty();
    program.info.launch_count = schedule_.launches.size();
    program.weights.count = schedule_.weights.bytes();
    program.cell_count = schedule_.cell_count;
    for (const ScheduledLaunch& launch : schedule_.launches) {
      program.most_buffers = std::max<uint32_t>(program.most_buffers, launch.buffers.size());
      program.most_scalars = std::max<uint32_t>(program.most_scalars, launch.scalars.size());
    }
    program.threads = slots_.of(thread_count());
    program.arena_bytes = schedule_.entry().arena_bytes;
    return program;
  }

  /// Sets the runtime::Table at `place`, and returns where its items are.
  template <class T>
  size_t write_table(size_t place, const std::vector<T>& items) {
    const size_t start = data_.add_array(items);
    data_.set_pointer(place, start);
    data_.set_integer(place + offsetof(runtime::Table<T>, count), items.size());
    return start;
  }

  void write_texts(size_t place, const std::vector<std::string>& texts) {
    const size_t start = write_table(place, std::vector<const char*>(texts.size()));
    for (size_t k = 0; k < texts.size(); ++k) data_.set_text(start + k * sizeof(char*), texts[k]);
  }

  void write_properties() {
    const Machine& machine = backend_.machine();
    std::vector<std::pair<std::string, std::string>> properties{
        {"format", std::to_string(artifact_format)},
        {"triple", machine.triple},
        {"cpu", machine.cpu},
        {"features", join(machine.features, " ", std::identity())}};
    properties.insert(properties.end(), options_.properties.begin(), options_.properties.end());
    size_t place = data_.add_array(std::vector<onnxc_property>(properties.size()));
    data_.set_pointer(offsetof(Program, info.properties), place);
    data_.set_integer(offsetof(Program, info.property_count), properties.size());
    for (const auto& [key, value] : properties) {
      data_.set_text(place + offsetof(onnxc_property, key), key);
      data_.set_text(place + offsetof(onnxc_property, value), value);
      place += sizeof(onnxc_property);
    }
  }

  void write_type_names() {
    const size_t start = write_table(offsetof(Program, type_names), std::vector<const char*>(ONNXC_INT2 + 1));
    for (int64_t code = 0; code <= ONNXC_INT2; ++code) {
      const std::optional<ElementType> type = element_type_from_onnx(code);
      if (type) data_.set_text(start + code * sizeof(char*), std::string(long_name(*type)));
    }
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

  /// Plain tensors have cells; a caller's ports have none.
  void write_ports(size_t table, const Ports& described, std::optional<runtime::Cell> first_cell) {
    std::vector<Port> ports;
    for (const NamedPort& source : described) {
      Port& port = ports.emplace_back(Port{.first_part = static_cast<uint32_t>(source.first_part),
                                           .part_count = static_cast<uint32_t>(source.part_count)});
      if (!first_cell) continue;
      ONNXC_ASSERT(source.type.container == ir::Container::tensor && source.type.element != ElementType::string);
      port.cell = *first_cell + port.first_part;
      port.bytes = slots_.size(source.type.bytes());
      port.alignment = std::max(1, bit_width(source.type.element) / 8);
      port.depends_on_data = slots_.varies(port.bytes);
    }
    size_t place = write_table(table, ports);
    for (const NamedPort& source : described) {
      if (first_cell) write_table(place + offsetof(Port, axes), axes_of(source.type.shape, source.first_part));
      data_.set_text(place + offsetof(Port, quoted_name), quote(source.name));
      data_.set_text(place + offsetof(Port, type_text), describe_type(source.type));
      place += sizeof(Port);
    }
  }

  size_t write_info(const ir::Type& type, const std::string& name) {
    const size_t info = data_.add_array(std::vector{onnxc_value_info{.struct_size = sizeof(onnxc_value_info),
                                                                     .kind = kind_of(type.container),
                                                                     .type = static_cast<onnxc_type>(type.element),
                                                                     .rank = type.shape.size(),
                                                                     .optional = is_optional(type.container) ? 1 : 0}});
    data_.set_text(info + offsetof(onnxc_value_info, name), name);
    const size_t names = data_.add_pointers(type.shape.size());
    data_.set_pointer(info + offsetof(onnxc_value_info, dimension_names), names);
    std::vector<int64_t> sizes;
    for (const Dim& dim : type.shape) {
      const Atom* atom = dim.as_atom();
      const bool is_named = atom != nullptr && atom->kind == Atom::Kind::symbol;
      if (!dim.is_constant())
        data_.set_text(names + sizes.size() * sizeof(char*), is_named ? atom->name : dim.to_string());
      sizes.push_back(dim.is_constant() ? dim.value() : int64_t{ONNXC_UNKNOWN});
    }
    data_.set_pointer(info + offsetof(onnxc_value_info, shape), data_.add_array(sizes));
    return info;
  }

  void write_infos(size_t place, const Ports& values) {
    const size_t start = data_.add_pointers(values.size());
    data_.set_pointer(place, start);
    for (size_t k = 0; k < values.size(); ++k) {
      data_.set_pointer(start + k * sizeof(char*), write_info(values[k].type, values[k].name));
    }
  }

  void write_launches() {
    const std::vector<KernelInfo> kernels = backend_.kernels();
    std::vector<Launch> launches;
    for (const ScheduledLaunch& launch : schedule_.launches) launches.push_back({.sizes = launch.sizes});
    size_t place = write_table(offsetof(Program, launches), launches);
    for (const ScheduledLaunch& launch : schedule_.launches) {
      const KernelInfo& kernel = kernels.at(launch.kernel);
      data_.set_pointer_to_symbol(place + offsetof(Launch, kernel), kernel_prefix(options_.name) + kernel.name);
      write_table(place + offsetof(Launch, buffers), launch.buffers);
      write_table(place + offsetof(Launch, scalars), launch.scalars);
      write_texts(place + offsetof(Launch, failures), launch.failures);
      data_.set_text(place + offsetof(Launch, name), kernel.name);
      data_.set_text(place + offsetof(Launch, kind), kernel.kind);
      data_.set_text(place + offsetof(Launch, function), launch.node->function().name());
      write_texts(place + offsetof(Launch, nodes), launch.node->origins());
      place += sizeof(Launch);
    }
  }

  void write_checks() {
    std::vector<runtime::Check> checks;
    for (const ScheduledCheck& check : schedule_.checks) checks.push_back({check.left, check.right, check.at_most});
    size_t place = write_table(offsetof(Program, checks), checks);
    for (const ScheduledCheck& check : schedule_.checks) {
      data_.set_text(place + offsetof(runtime::Check, message), check.message);
      place += sizeof(runtime::Check);
    }
    write_table(offsetof(Program, shape_checks), schedule_.entry().shape_checks);
  }

  void write_slots() {
    write_table(offsetof(Program, initial_slots), slots_.initial_values());
    write_table(offsetof(Program, shape_formulas), slots_.shape_formulas());
    write_table(offsetof(Program, varying_formulas), slots_.varying_formulas());
  }

  void write_functions() {
    using Steps = runtime::Table<runtime::Step>;
    const size_t start = write_table(offsetof(Program, functions), std::vector<Steps>(schedule_.functions.size()));
    for (const ScheduledFunction& function : schedule_.functions) {
      write_table(start + function.index * sizeof(Steps), function.steps);
    }
  }

  Schedule& schedule_;
  SlotTable& slots_;
  const Backend& backend_;
  const ArtifactOptions& options_;
  Ports inputs_;
  Ports outputs_;
  DataObject data_;
  std::unordered_map<Slot, Axis> first_axes_;
};

}  // namespace

std::string program_object(Schedule& schedule, const Backend& backend, const ArtifactOptions& options) {
  return ProgramWriter(schedule, backend, options).write();
}

}  // namespace onnxc::backends
