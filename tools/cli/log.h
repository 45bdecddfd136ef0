#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace spdlog {
class logger;
}

namespace onnxc::cli {

/// Lines on standard error, by level. Only log.cpp sees spdlog, which is slow to compile. The error that ends the
/// program does not come this way, because exit_status.cpp must be able to write it from a signal handler.
class Log {
 public:
  /// -v, the default, and -q.
  enum class Level : uint8_t { debug, info, warning };

  /// Drops what is below `least`.
  explicit Log(Level least);

  void debug(std::string_view line) const;
  void info(std::string_view line) const;
  /// As it is, for what another process has already put into words.
  void relay(std::string_view lines) const;
  /// After "warning: ".
  void warn(std::string_view line) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace onnxc::cli
