#include "tools/cli/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <string>

namespace onnxc::cli {
namespace {

/// Never as a format, since a line may hold text from a model.
void write(spdlog::logger& logger, spdlog::level::level_enum level, std::string_view line) {
  logger.log(level, spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace

Log::Log(Level least)
    : logger_(std::make_shared<spdlog::logger>("onnx-compile", std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
  logger_->set_level(levels.at(static_cast<size_t>(least)));
  logger_->set_pattern("%v");
}

void Log::debug(std::string_view line) const { write(*logger_, spdlog::level::debug, line); }
void Log::info(std::string_view line) const { write(*logger_, spdlog::level::info, line); }
void Log::relay(std::string_view lines) const { write(*logger_, spdlog::level::warn, lines); }
void Log::warn(std::string_view line) const { relay("warning: " + std::string(line)); }

}  // namespace onnxc::cli
