#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "tools/provider/plugin/host.h"

/// The host's tensors, values and attributes, in our terms. Failures are UserErrors.
namespace onnxc::provider {

using HostValues = std::vector<const OrtValueInfo*>;

struct HostTensor {
  /// ONNX's number for the element type; 0 if the plug-in does not know it.
  int32_t element_code = 0;
  std::span<const int64_t> shape;
};

HostTensor describe_tensor(const Host& host, const OrtValue* value);
std::vector<std::string> read_strings(const Host& host, const OrtValue* value);
/// Numbers are not copied, and `owner` keeps them alive if the host does not.
Tensor read_tensor(const Host& host, const OrtValue* value, std::shared_ptr<const void> owner = nullptr);

/// Empty for one that is omitted.
std::string name_of(const Host& host, const OrtValueInfo* value);
std::vector<std::string> names_of(const Host& host, const HostValues& values);
/// The type of anything but a tensor is left unknown.
frontend::ValueInfo describe_value(const Host& host, const OrtValueInfo* value);

HostValues inputs_of(const Host& host, const OrtNode* node);
HostValues outputs_of(const Host& host, const OrtNode* node);
/// Tells the node from the others of its graph.
std::string first_output_of(const Host& host, const OrtNode* node);
/// In the order of the model's file, and then those that the host has added. The importer learns of sizes as it goes,
/// so the host's own order could give other code than a compile of the file.
std::vector<const OrtNode*> nodes_of(const Host& host, const OrtGraph* graph);
/// All but the graphs, sorted by name.
std::vector<frontend::Attribute> read_attributes(const Host& host, const OrtNode* node);

}  // namespace onnxc::provider
