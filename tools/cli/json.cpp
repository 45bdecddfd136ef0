#include "tools/cli/artifact_description.h"
#include "tools/driver/json_document.h"

namespace onnxc::driver {
namespace {

constexpr int artifact_version = 1;

}  // namespace

std::string to_json(const ArtifactDescription& artifact) {
  const auto size = [](const auto& either) { return std::visit([](const auto& held) { return Json(held); }, either); };
  const auto value = [&](const ValueDescription& described) {
    return Json{{"name", described.name},
                {"kind", described.kind},
                {"type", described.type},
                {"shape", array_of(described.shape, size)},
                {"optional", described.optional}};
  };
  Json properties = Json::object();
  for (const auto& [key, text] : artifact.properties) properties[key] = text;
  return document("onnx-compile artifact", artifact_version,
                  {{"name", artifact.name},
                   {"kind", artifact.kind},
                   {"file_bytes", artifact.file_bytes},
                   {"inputs", array_of(artifact.inputs, value)},
                   {"outputs", array_of(artifact.outputs, value)},
                   {"states", array_of(artifact.states, value)},
                   {"properties", properties}});
}

}  // namespace onnxc::driver
