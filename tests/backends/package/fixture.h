#pragma once

#include <gmock/gmock.h>

#include <string>

#include "compiler/ir/build.h"
#include "tests/backends/common/compiled_module.h"

namespace onnxc::test {

/// A module with an entry that is still empty.
struct TestModule : ir::Module {
  TestModule() { entry = &add_function("main"); }

  ir::Value input(std::string name, ElementType element, Shape shape) {
    input_names.push_back(std::move(name));
    return entry->add_parameter({element, std::move(shape)});
  }
};

/// "features" [batch, 4] to "scores" [batch, 3], which are the sums of the first two, three and four features.
struct Classifier : TestModule {
  Classifier();
};

/// f32 elements 1, 2, 3 and so on.
Tensor counting(std::vector<int64_t> shape);
Tensor integer(int64_t value);
Tensor flag(bool value);

struct CommandResult {
  int status;
  /// Standard output and standard error.
  std::string output;
};
CommandResult run_command(const std::string& folder, const std::string& command);
/// Compiles C99 in `folder`, with all warnings as errors, to the program "./main".
CommandResult compile_c(const std::string& folder, const std::string& source, const std::string& libraries);
std::string read_text(const std::string& path);

}  // namespace onnxc::test
