#include "tools/provider/messages.h"

#include <nlohmann/json.hpp>

#include "compiler/support/error.h"

namespace onnxc::provider {
namespace {

constexpr int messages_version = 1;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Circumstances, is_main_graph, passes_captures, may_defer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, kind, options, model, host_model, circumstances, name, shapes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OperatorVersions, first_opset, last_opset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setup, key, cache_folder, operators)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ClusterInput, name, has_rank, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cluster, nodes, inputs, outputs, files, files_hash, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Note, is_warning, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, clusters, notes, is_lasting)

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  nlohmann::json::to_cbor({{"version", messages_version}, {"message", message}}, bytes);
  return bytes;
}

template <class Message>
Message decode(std::string_view bytes) {
  try {
    const nlohmann::json json = nlohmann::json::from_cbor(bytes);
    if (json.at("version") != messages_version) {
      throw UserError("the plug-in and the onnx-compile program are of different releases",
                      "install both from one release");
    }
    return json.at("message").get<Message>();
  } catch (const nlohmann::json::exception& error) {
    fail("a message between the plug-in and the onnx-compile program is damaged: {}", error.what());
  }
}

template std::string encode(const Request&);
template std::string encode(const Setup&);
template std::string encode(const Plan&);
template Request decode(std::string_view);
template Setup decode(std::string_view);
template Plan decode(std::string_view);

}  // namespace onnxc::provider
