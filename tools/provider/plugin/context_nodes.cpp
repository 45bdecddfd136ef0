#include "tools/provider/plugin/context_nodes.h"

#include <climits>
#include <filesystem>

#include "compiler/frontend/read/wire_reader.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "compiler/support/temporary_folder.h"
#include "compiler/support/text.h"
#include "tools/driver/cache/content_hash.h"
#include "tools/driver/version.h"
#include "tools/provider/plugin/host_values.h"

namespace onnxc::provider {
namespace {

namespace fs = std::filesystem;

constexpr const char* context_domain = "com.microsoft";
constexpr const char* context_op_type = "EPContext";
/// The attribute `notes` is this, the number of files, a space, and their hash.
constexpr std::string_view format_mark = "onnx-compile context 1 ";

std::string notes_for(size_t file_count, const std::string& hash) {
  return fmt::format("{}{} {}", format_mark, file_count, hash);
}

fs::path weights_beside(fs::path library) { return library.replace_extension(".weights"); }

void copy_whole(const std::string& from, const std::string& to) {
  OutputFile file(to);
  file.append(MappedFile(from).bytes());
  file.commit();
}

/// Gives the library's name. That holds its hash, because the loader goes by names: a process that has an earlier
/// library of the model open would get that one again.
std::string copy_beside_model(const ContextOptions& options, const std::string& host_model, const Cluster& cluster,
                              const std::vector<std::string>& files) {
  fs::path path = options.file_path.empty() ? host_model : options.file_path;
  if (path.empty()) {
    throw UsageError("the model was given as bytes, so there is no folder for its compiled code",
                     "set ep.context_file_path, or ep.context_embed_mode to 1");
  }
  constexpr size_t hash_digits = 16;
  path.replace_filename(
      fmt::format("{}_onnx_compile_{}.bin", path.stem().string(), cluster.files_hash.substr(0, hash_digits)));
  copy_whole(files.front(), path);
  if (files.size() > 1) copy_whole(files.back(), weights_beside(path));
  return path.filename();
}

template <class Value>
Value attribute_of(const frontend::Node& node, std::string_view name, Value otherwise = {}) {
  const Value* value = std::get_if<Value>(node.attribute(name));
  return value != nullptr ? *value : otherwise;
}

fs::path locate_library(const ContextOptions& options, const std::string& host_model, const std::string& name) {
  fs::path model = host_model.empty() ? options.file_path : host_model;
  if (model.empty()) {
    throw UsageError(
        fmt::format("the model was given as bytes, so there is no folder in which to find {}", quote(name)),
        "set ep.context_file_path to the model's path");
  }
  const fs::path relative = fs::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    fail("the path {} leads outside the model's folder, which is not allowed", quote(name));
  // The loader would take a relative path for that of a library in an earlier working folder.
  return fs::absolute(model.replace_filename(relative));
}

}  // namespace

bool is_context_node(const Host& host, const OrtNode* node) {
  if (std::string_view(host.get(ort::Node_GetOperatorType, node)) != context_op_type ||
      std::string_view(host.get(ort::Node_GetDomain, node)) != context_domain) {
    return false;
  }
  return attribute_of<std::string>({.attributes = read_attributes(host, node)}, "source") == provider_name;
}

OrtNode* write_context_node(const Host& host, const ContextOptions& options, const std::string& host_model,
                            const std::string& name, const Cluster& cluster, const std::vector<std::string>& files) {
  std::vector<OrtOpAttr*> attributes;
  // CreateNode releases those that it takes, and leaves null in their places.
  const std::shared_ptr<void> release(nullptr, [&](void* /*nothing*/) {
    for (OrtOpAttr* attribute : attributes) host.call(ort::ReleaseOpAttr, attribute);
  });
  const auto add_text = [&](const char* key, std::string_view text) {
    attributes.push_back(
        host.get(ort::CreateOpAttr, key, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING));
  };
  const auto add_number = [&](const char* key, int64_t number) {
    attributes.push_back(host.get(ort::CreateOpAttr, key, &number, 1, ORT_OP_ATTR_INT));
  };
  if (options.embed_mode) {
    const MappedFile library(files.front());
    if (files.size() > 1 || library.bytes().size() > INT_MAX)
      throw UsageError("the weights are too large to embed, or are to be apart", "set ep.context_embed_mode to 0");
    add_text("ep_cache_context", frontend::as_text(library.bytes()));
  } else {
    add_text("ep_cache_context", copy_beside_model(options, host_model, cluster, files));
  }
  add_number("embed_mode", options.embed_mode ? 1 : 0);
  add_number("main_context", 1);
  add_text("source", provider_name);
  add_text("ep_sdk_version", driver::version());
  add_text("partition_name", options.node_name_prefix + name);
  add_text("notes", notes_for(files.size(), cluster.files_hash));
  std::vector<const char*> inputs;
  for (const ClusterInput& input : cluster.inputs) inputs.push_back(input.name.c_str());
  std::vector<const char*> outputs;
  for (const std::string& output : cluster.outputs) outputs.push_back(output.c_str());
  return host.get(ort::CreateNode, context_op_type, context_domain, name.c_str(), inputs.data(), inputs.size(),
                  outputs.data(), outputs.size(), attributes.data(), attributes.size());
}

std::unique_ptr<Library> load_context_node(const Host& host, const ContextOptions& options,
                                           const std::string& host_model, const OrtNode* node,
                                           std::optional<int64_t> device_id) {
  const frontend::Node context{.attributes = read_attributes(host, node)};
  const auto notes = attribute_of<std::string>(context, "notes");
  if (!notes.starts_with(format_mark))
    throw UserError("it is of a format that this release does not know", "update the plug-in");
  const auto contents = attribute_of<std::string>(context, "ep_cache_context");
  std::optional<TemporaryFolder> folder;
  std::vector<std::string> files;
  if (attribute_of<int64_t>(context, "embed_mode", 1) != 0) {
    write_file(files.emplace_back(folder.emplace() / (driver::hash_bytes(notes) + ".so")), contents);
  } else {
    files.push_back(locate_library(options, host_model, contents));
    if (notes.starts_with(notes_for(2, ""))) files.push_back(weights_beside(files.front()));
  }
  if (notes != notes_for(files.size(), driver::hash_files(files, available_cpus())))
    fail("its compiled code is damaged, or is that of another model");
  return std::make_unique<Library>(host, files, device_id);
}

}  // namespace onnxc::provider
