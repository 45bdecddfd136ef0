#pragma once

#include "tools/cli/log.h"
#include "tools/driver/options/compile_options.h"

// What --explain and -v say of the passes.

namespace onnxc::cli {

/// Throws UsageError if --explain names a pass that the job's target and options do not have.
void check_explained_pass(const driver::Job& job);

/// The remarks that --explain asks for, if any, one to a line.
void log_remarks(const driver::Report& report, const driver::Job& job, const Log& log);

/// Each pass's time and its change in nodes, at the level of -v.
void log_passes(const driver::Report& report, const Log& log);

}  // namespace onnxc::cli
