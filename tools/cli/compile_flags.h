#pragma once

#include <map>

#include "tools/cli/commands.h"
#include "tools/driver/options/compile_options.h"

namespace onnxc::cli {

/// The driver's table of compile options as flags of one command, and the values that they were given.
class CompileFlags {
 public:
  /// `first`, the flags for `uses` (a CompileOption::Use, or 0 for all), and `last`. They point into this object.
  std::vector<Option> between(std::vector<Option> first, int uses, const std::vector<Option>& last = {});
  [[nodiscard]] driver::Layer layer() const;
  [[nodiscard]] driver::Job job(const std::string& model) const;

 private:
  struct Value {
    bool set = false;
    std::string text;
    std::vector<std::string> texts;
  };
  std::map<std::string_view, Value> values_;
};

}  // namespace onnxc::cli
