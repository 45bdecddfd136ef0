#include "tools/provider/plugin/host.h"

#include <cstdlib>

namespace onnxc::provider {

std::string explain(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours == nullptr || ours->hint().empty() ? error.what() : fmt::format("{}; {}", error.what(), ours->hint());
}

Host::Host(const OrtApi* api, const char* version) : tables_(api, nullptr, nullptr) {
  tables_ = {api, call(ort::GetEpApi), call(ort::GetModelEditorApi)};
  for (int& number : version_) {
    char* end = nullptr;
    number = static_cast<int>(std::strtol(version, &end, 10));
    version = *end == '.' ? end + 1 : end;
  }
}

void Host::raise(OrtStatus* status) const {
  throw UserError(call(ort::GetErrorMessage, own(status, ort::ReleaseStatus).get()));
}

void Log::write(OrtLoggingLevel level, const std::string& line) const {
  host_.call(ort::Logger_LogMessage, logger_, level, line.c_str(), "onnx-compile", 0, provider_name);
}

}  // namespace onnxc::provider
