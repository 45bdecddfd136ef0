#pragma once

#include "backends/package/data_object.h"
#include "backends/program/ports.h"
#include "backends/program/schedule.h"

namespace onnxc::backends {

/// Where the ports of a runtime::Program are in a DataObject.
struct PortTables {
  size_t inputs = 0;
  size_t outputs = 0;
};

/// Fills in the runtime::Program at `place`. Only a profile needs the names of its launches.
PortTables write_program(DataObject& data, size_t place, Schedule& schedule, const std::vector<KernelInfo>& kernels,
                         const std::string& kernel_prefix, uint32_t first_launch, bool with_names);

/// Sets the texts of the runtime::Ports that start at `place`.
void write_port_texts(DataObject& data, size_t place, const Ports& ports);

}  // namespace onnxc::backends
