#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace onnxc::cli {
namespace {

constexpr int bar_width = 20;
constexpr const char* erase_line = "\r\x1b[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

ProgressDisplay::ProgressDisplay(bool verbose) : verbose_(verbose) {}

ProgressDisplay::~ProgressDisplay() { erase(); }

void ProgressDisplay::erase() {
  if (drawn_) std::fputs(erase_line, stderr);
  drawn_ = false;
}

void ProgressDisplay::show(const driver::Progress& progress) {
  if (verbose_) {
    log_.debug(fmt::format("[{:7.3f} s] {}", clock_.seconds(), progress.stage));
  } else if (can_redraw()) {
    const std::string bar(std::min(bar_width, bar_width * progress.done / progress.total), '=');
    std::fputs(fmt::format("{}[{:{}}] {}", erase_line, bar, bar_width, progress.stage).c_str(), stderr);
    drawn_ = true;
  }
}

}  // namespace onnxc::cli
