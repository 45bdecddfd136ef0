#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/provider/messages.h"
#include "tools/provider/plugin/library.h"

/// An EPContext node stands for a compiled cluster in a model that the host writes, so that it starts without a
/// compiler. Its inputs and outputs are in the order of the library's.
namespace onnxc::provider {

/// The host's session options of these names, after "ep.context_".
struct ContextOptions {
  bool enable = false;
  bool embed_mode = false;
  std::string file_path;
  std::string node_name_prefix;
};

/// Whether it is an EPContext node that this provider wrote.
bool is_context_node(const Host& host, const OrtNode* node);

/// Makes the node, and unless it is to hold the library, puts the files beside the model that the host will write.
OrtNode* write_context_node(const Host& host, const ContextOptions& options, const std::string& host_model,
                            const std::string& name, const Cluster& cluster, const std::vector<std::string>& files);

std::unique_ptr<Library> load_context_node(const Host& host, const ContextOptions& options,
                                           const std::string& host_model, const OrtNode* node,
                                           std::optional<int64_t> device_id);

}  // namespace onnxc::provider
