#include "backends/package/program_object.h"

#include <algorithm>
#include <cstddef>

#include "backends/package/library_file.h"
#include "backends/package/program_tables.h"
#include "backends/runtime/device/device.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

using runtime::Library;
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

bool draws_random_numbers(const ir::Module& module) {
  const auto is_key = [](const std::unique_ptr<ir::Node>& node) { return node->as<ir::RunKey>() != nullptr; };
  return std::ranges::any_of(
      module.functions(), [&](const ir::Function* function) { return std::ranges::any_of(function->nodes(), is_key); });
}

/// Pointers are null in the structs that this adds, and are set afterwards by their offsets.
class LibraryWriter {
 public:
  LibraryWriter(std::deque<ScheduledFlavor>& flavors, const StoredWeights& weights, const ArtifactOptions& options)
      : flavors_(flavors),
        weights_(weights),
        options_(options),
        machine_(flavors.front().backend->machine()),
        general_(flavors.front().variants.back().variant) {}

  std::string write() && {
    data_.add_array(std::vector{root()});
    data_.set_text(offsetof(Library, info.name), options_.name);
    write_properties();
    write_type_names();
    if (weights_.is_in_image) {
      data_.set_pointer_to_symbol(offsetof(Library, weights.items), weights_symbol(symbol_prefix()));
    } else {
      data_.set_text(offsetof(Library, weights_file), weights_.file_name);
    }
    write_flavors();
    write_interface();
    write_states();
    if (!machine_.device.empty()) write_device_code(flavors_.front());
    return std::move(data_).finish(machine_, symbol_prefix() + "_program");
  }

 private:
  /// Only an ELF object can end up in one program with that of another model. The others keep the runtime's prefix.
  [[nodiscard]] std::string symbol_prefix() const {
    return object_format_of(machine_.triple) == ObjectFormat::elf ? options_.name : "model";
  }

  [[nodiscard]] Library root() const {
    Library library{};
    library.info.struct_size = sizeof(onnxc_model_info);
    library.info.input_count = caller_inputs(general_).size();
    library.info.output_count = caller_outputs(general_).size();
    library.info.state_count = general_.states.size();
    library.info.is_random = draws_random_numbers(*general_.module) ? 1 : 0;
    library.weights.count = weights_.bytes;
    library.weights_header = weights_.header;
    library.device_id = machine_.device_id;
    library.has_bundles = !general_.module->input_bundles.empty() || !general_.module->output_bundles.empty();
    return library;
  }

  [[nodiscard]] std::vector<std::pair<std::string, std::string>> properties() const {
    const auto cpu_of = [](const ScheduledFlavor& flavor) { return flavor.backend->machine().cpu; };
    std::vector<std::pair<std::string, std::string>> all{
        {"format", std::to_string(artifact_format)},
        {"triple", machine_.triple},
        {"cpu", join(flavors_, ",", cpu_of)},
        // The last flavor needs the least.
        {"features", join(flavors_.back().backend->needed_machine().features, " ", std::identity())},
        {"target", machine_.device.empty() ? "cpu" : machine_.device},
        {"device_id", std::to_string(machine_.device_id)},
        {"weights", weights_.file_name.empty() ? "embedded" : weights_.file_name}};
    all.insert(all.end(), options_.properties.begin(), options_.properties.end());
    if (options_.late_properties) std::ranges::move(options_.late_properties(), std::back_inserter(all));
    return all;
  }

  void write_properties() {
    const std::vector<std::pair<std::string, std::string>> all = properties();
    size_t place = data_.add_array(std::vector<onnxc_property>(all.size()));
    data_.set_pointer(offsetof(Library, info.properties), place);
    data_.set_integer(offsetof(Library, info.property_count), all.size());
    for (const auto& [key, value] : all) {
      data_.set_text(place + offsetof(onnxc_property, key), key);
      data_.set_text(place + offsetof(onnxc_property, value), value);
      place += sizeof(onnxc_property);
    }
  }

  void write_type_names() {
    const size_t start = data_.set_table(offsetof(Library, type_names), std::vector<const char*>(ONNXC_FLOAT6E3M2 + 1));
    for (int64_t code = 0; code <= ONNXC_FLOAT6E3M2; ++code) {
      const std::optional<ElementType> type = element_type_from_onnx(code);
      if (type) data_.set_text(start + code * sizeof(char*), std::string(long_name(*type)));
    }
  }

  /// Returns the ports of the last.
  PortTables write_programs(size_t table, std::deque<Schedule>& schedules, const ScheduledFlavor& flavor) {
    const std::vector<KernelInfo> kernels = flavor.backend->kernels();
    size_t place = data_.set_table(table, std::vector<Program>(schedules.size()));
    const bool can_profile = object_format_of(machine_.triple) != ObjectFormat::wasm;
    PortTables ports;
    for (Schedule& schedule : schedules) {
      ports = write_program(data_, place, schedule, kernels, flavor.kernel_prefix, launch_count_, can_profile);
      launch_count_ += schedule.launches.size();
      place += sizeof(Program);
    }
    return ports;
  }

  void write_flavors() {
    size_t place = data_.set_table(offsetof(Library, flavors), std::vector<runtime::Flavor>(flavors_.size()));
    for (ScheduledFlavor& flavor : flavors_) {
      data_.set_texts(place + offsetof(runtime::Flavor, features), flavor.backend->needed_machine().features);
      general_ports_ = write_programs(place + offsetof(runtime::Flavor, programs), flavor.variants, flavor);
      write_programs(place + offsetof(runtime::Flavor, loader), flavor.loader, flavor);
      write_programs(place + offsetof(runtime::Flavor, untied), flavor.untied, flavor);
      place += sizeof(runtime::Flavor);
    }
    data_.set_integer(offsetof(Library, info.launch_count), launch_count_);
  }

  void write_interface() {
    const Ports inputs = program_inputs(general_);
    const size_t first_state = general_ports_.inputs + (inputs.size() - general_.states.size()) * sizeof(Port);
    data_.set_table(offsetof(Library, inputs), general_ports_.inputs, fed_parts(general_).size());
    data_.set_table(offsetof(Library, outputs), general_ports_.outputs, given_parts(general_).size());
    data_.set_table(offsetof(Library, state_ports), first_state, general_.states.size());
    write_infos(offsetof(Library, input_infos), inputs);
    write_infos(offsetof(Library, output_infos), given_parts(general_));
    write_caller_ports(offsetof(Library, caller_inputs), offsetof(Library, info.inputs), caller_inputs(general_));
    write_caller_ports(offsetof(Library, caller_outputs), offsetof(Library, info.outputs), caller_outputs(general_));
    write_infos(offsetof(Library, info.states), state_ports(general_));
  }

  void write_caller_ports(size_t table, size_t infos, const Ports& described) {
    std::vector<Port> ports;
    for (const NamedPort& source : described) {
      ports.push_back({.first_part = static_cast<uint32_t>(source.first_part),
                       .part_count = static_cast<uint32_t>(source.part_count)});
    }
    write_port_texts(data_, data_.set_table(table, ports), described);
    write_infos(infos, described);
  }

  size_t write_info(const NamedPort& port) {
    const ir::Type& type = port.type;
    const size_t info = data_.add_array(
        std::vector{onnxc_value_info{.struct_size = sizeof(onnxc_value_info),
                                     .kind = port.map_values ? ONNXC_MAP : kind_of(type.container),
                                     .type = static_cast<onnxc_type>(type.element),
                                     .rank = type.shape.size(),
                                     .optional = is_optional(type.container) ? 1 : 0,
                                     .value_type = port.map_values ? static_cast<onnxc_type>(*port.map_values) : 0}});
    data_.set_text(info + offsetof(onnxc_value_info, name), port.name);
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
      data_.set_pointer(start + k * sizeof(char*), write_info(values[k]));
    }
  }

  void write_states() {
    std::vector<runtime::State> states;
    for (const passes::RetainedTensor& state : general_.states) {
      states.push_back({state.axis, state.capacity, state.first_value.value_or(-1), state.has_buffer && state.axis >= 0,
                        state.ignores_empty, static_cast<runtime::State::Rewind>(state.rewind)});
    }
    data_.set_table(offsetof(Library, states), states);
  }

  void write_device_code(const ScheduledFlavor& flavor) {
    using runtime::device::Image;
    using runtime::device::KernelSymbol;
    constexpr size_t image_alignment = 64;
    const size_t code = data_.add_array(std::vector<runtime::device::Code>(1));
    data_.set_pointer(offsetof(Library, device_code), code);
    size_t place =
        data_.set_table(code + offsetof(runtime::device::Code, images), std::vector<Image>(flavor.code.images.size()));
    for (const auto& [architecture, bytes] : flavor.code.images) {
      data_.set_text(place + offsetof(Image, architecture), architecture);
      data_.set_table(place + offsetof(Image, bytes),
                      data_.add_bytes({bytes.c_str(), bytes.size() + 1}, image_alignment), bytes.size());
      place += sizeof(Image);
    }
    const std::vector<KernelInfo> kernels = flavor.backend->kernels();
    place = data_.set_table(code + offsetof(runtime::device::Code, kernels), std::vector<KernelSymbol>(kernels.size()));
    for (const KernelInfo& kernel : kernels) {
      data_.set_struct(place, KernelSymbol{nullptr, static_cast<uint32_t>(kernel.threads_per_block),
                                           static_cast<uint32_t>(kernel.shared_bytes)});
      if (kernel.on_device) data_.set_text(place + offsetof(KernelSymbol, name), kernel.name);
      place += sizeof(KernelSymbol);
    }
  }

  std::deque<ScheduledFlavor>& flavors_;
  const StoredWeights& weights_;
  const ArtifactOptions& options_;
  const Machine& machine_;
  const Variant& general_;
  DataObject data_;
  PortTables general_ports_;
  uint32_t launch_count_ = 0;
};

}  // namespace

ScheduledFlavor::ScheduledFlavor(const Flavor& flavor, WeightLayout& weights, int64_t number)
    : backend(flavor.backend), kernel_prefix(number == 0 ? "model_kernel_" : fmt::format("model_kernel{}_", number)) {
  for (const Variant& variant : flavor.variants) variants.emplace_back(variant, *flavor.backend, weights);
  if (flavor.loader) loader.emplace_back(*flavor.loader, *flavor.backend, weights);
  if (flavor.untied) untied.emplace_back(*flavor.untied, *flavor.backend, weights);
}

std::string program_object(std::deque<ScheduledFlavor>& flavors, const StoredWeights& weights,
                           const ArtifactOptions& options) {
  return LibraryWriter(flavors, weights, options).write();
}

}  // namespace onnxc::backends
