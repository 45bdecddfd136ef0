#pragma once

#include "tools/cli/log.h"
#include "tools/driver/compile.h"
#include "tools/driver/stopwatch.h"

namespace onnxc::cli {

/// Shows the stages of a compile on standard error.
class ProgressDisplay {
 public:
  /// If `verbose`, each stage gets a line. Otherwise a terminal gets one line, which is redrawn and at last erased.
  explicit ProgressDisplay(bool verbose);
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  void show(const driver::Progress& progress);
  /// Clears the line, for other output.
  void erase();

 private:
  bool verbose_;
  Log log_{Log::Level::debug};
  bool drawn_ = false;
  driver::Stopwatch clock_;
};

}  // namespace onnxc::cli
