#include "backends/artifact/program_object.h"

#include <algorithm>
#include <cstddef>

#include "backends/artifact/c_header.h"
#include "backends/artifact/data_object.h"
#include "backends/artifact/shared_library.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

using runtime::Axis;
using runtime::Launch;
using runtime::Port;
using runtime::Program;

/// Pointers are null in the structs that this adds, and are set afterwards by their offsets.
class ProgramWriter {
 public:
  ProgramWriter(Schedule& schedule, const Backend& backend, const ArtifactOptions& options)
      : schedule_(schedule), slots_(schedule.slots), backend_(backend), options_(options) {}

  std::string write() && {
    const ir::Module& module = schedule_.module;
    const ScheduledFunction& entry = schedule_.entry();
    data_.add_array(std::vector{root()});
    data_.set_text(offsetof(Program, info.name), options_.name);
    write_properties();
    write_texts(offsetof(Program, features), backend_.machine().features);
    write_type_names();
    data_.set_pointer_to_symbol(offsetof(Program, weights.items), weights_symbol(options_.name));
    const auto inputs = std::span(module.entry->parameters()).first(module.input_names.size());
    write_ports(offsetof(Program, inputs), inputs, module.input_names, entry.first_parameter);
    write_infos(offsetof(Program, info.inputs), inputs, module.input_names);
    write_ports(offsetof(Program, outputs), module.entry->results(), module.output_names, entry.first_result);
    write_infos(offsetof(Program, info.outputs), module.entry->results(), module.output_names);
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
    program.info.input_count = schedule_.module.input_names.size();
    program.info.output_count = schedule_.module.output_names.size();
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

  std::vector<Axis> axes_of(ir::Value value, uint32_t position) {
    std::vector<Axis> axes;
    for (const Dim& dim : value.shape()) {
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

  void write_ports(size_t table, std::span<const ir::Value> values, const std::vector<std::string>& names,
                   runtime::Cell first_cell) {
    ONNXC_ASSERT(values.size() == names.size());
    std::vector<Port> ports;
    for (uint32_t k = 0; k < values.size(); ++k) {
      const ir::Type& type = values[k].type();
      if (type.container != ir::Container::tensor || type.element == ElementType::string) {
        fail("{} is {}, and only tensors of numbers can be inputs and outputs", quote(names[k]), type.to_string());
      }
      const Slot bytes = slots_.size(type.bytes());
      ports.push_back({.cell = first_cell + k,
                       .bytes = bytes,
                       .alignment = static_cast<uint32_t>(std::max(1, bit_width(type.element) / 8)),
                       .depends_on_data = slots_.varies(bytes)});
    }
    size_t place = write_table(table, ports);
    for (uint32_t k = 0; k < values.size(); ++k, place += sizeof(Port)) {
      write_table(place + offsetof(Port, axes), axes_of(values[k], k));
      data_.set_text(place + offsetof(Port, quoted_name), quote(names[k]));
      data_.set_text(place + offsetof(Port, type_text), describe_type(values[k].type()));
    }
  }

  size_t write_info(const ir::Type& type, const std::string& name) {
    const size_t info = data_.add_array(std::vector{onnxc_value_info{.struct_size = sizeof(onnxc_value_info),
                                                                     .kind = ONNXC_TENSOR,
                                                                     .type = static_cast<onnxc_type>(type.element),
                                                                     .rank = type.shape.size()}});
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

  void write_infos(size_t place, std::span<const ir::Value> values, const std::vector<std::string>& names) {
    const size_t start = data_.add_pointers(values.size());
    data_.set_pointer(place, start);
    for (size_t k = 0; k < values.size(); ++k) {
      data_.set_pointer(start + k * sizeof(char*), write_info(values[k].type(), names[k]));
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
  DataObject data_;
  std::unordered_map<Slot, Axis> first_axes_;
};

}  // namespace

std::string program_object(Schedule& schedule, const Backend& backend, const ArtifactOptions& options) {
  return ProgramWriter(schedule, backend, options).write();
}

}  // namespace onnxc::backends
