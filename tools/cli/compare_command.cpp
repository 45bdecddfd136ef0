// `compare` hands over to the Python package, since it times the ONNX Runtime that the user's programs import. The
// options are declared here too, so that help, completion and their checks need no Python.

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/compile_flags.h"
#include "tools/cli/shared_options.h"

namespace onnxc::cli {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

/// Numbers stay as they were typed, and are empty if they were not.
struct Arguments {
  std::string model;
  std::string inputs;
  Texts assignments;
  std::string seed;
  std::string threads;
  std::string seconds;
  std::string max_error;
  std::string min_speed_up;
  bool dynamic = false;
  bool json = false;
  CompileFlags flags;
};

/// The words that give `option` the value that it has.
Texts words_for(const Option& option) {
  Texts values;
  if (const auto* set = std::get_if<bool*>(&option.target)) return **set ? Texts{option.names} : Texts();
  if (const auto* texts = std::get_if<Texts*>(&option.target)) values = **texts;
  if (const auto* text = std::get_if<std::string*>(&option.target); text != nullptr && !(*text)->empty())
    values = {**text};
  for (std::string& value : values) value.insert(0, option.names + "=");
  return values;
}

/// Where the package is in a release archive, after `cmake --install`, or in a checkout. Empty after `pip install`.
std::string package_beside(const fs::path& folder) {
  for (const char* place : {"../share/onnx-compile/python", "../../tools/python"}) {
    if (::access((folder / place / "onnx_compile").c_str(), F_OK) == 0) return (folder / place).lexically_normal();
  }
  return {};
}

void export_variable(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): this command starts no thread.
}

/// Also tells that Python where this program and its package are.
std::string prepare_python() {
  const fs::path program = fs::read_symlink("/proc/self/exe");
  export_variable("ONNX_COMPILE", program);
  const std::string package = package_beside(program.parent_path());
  if (!package.empty()) {
    const char* others = std::getenv("PYTHONPATH");
    export_variable("PYTHONPATH", others == nullptr || *others == '\0' ? package : package + ":" + others);
  }
  if (const char* named = std::getenv("ONNX_COMPILE_PYTHON"); named != nullptr && *named != '\0') return named;
  const fs::path of_environment = program.parent_path() / "python3";
  return package.empty() && ::access(of_environment.c_str(), X_OK) == 0 ? of_environment.string() : "python3";
}

/// Importing the package fails with a traceback where NumPy is missing, so this looks first.
constexpr const char* python_program = R"(
import sys
try:
    from onnx_compile.compare import main
except (ImportError, SyntaxError) as error:
    sys.exit(f"error: {sys.executable}: {error}\n"
             "hint: compare needs Python 3.11 or later with numpy and onnxruntime; ONNX_COMPILE_PYTHON can name one")
sys.exit(main())
)";

[[noreturn]] void compare(const std::string& model, const std::vector<Option>& options) {
  // With this variable, a file in the current folder cannot be taken for a module.
  export_variable("PYTHONSAFEPATH", "1");
  Texts words{prepare_python(), "-c", python_program, model.starts_with('-') ? "./" + model : model};
  for (const Option& option : options) {
    if (!option.names.starts_with('-')) continue;
    for (std::string& word : words_for(option)) words.push_back(std::move(word));
  }
  std::vector<char*> pointers(words.size() + 1);
  for (size_t k = 0; k < words.size(); ++k) pointers[k] = words[k].data();
  ::execvp(pointers.front(), pointers.data());
  throw UserError(fmt::format("cannot run {}: {}", words.front(), std::strerror(errno)),
                  "compare needs Python with onnxruntime; ONNX_COMPILE_PYTHON can name one");
}

}  // namespace

Command compare_command() {
  const auto arguments = std::make_shared<Arguments>();
  const std::vector<Option> options = arguments->flags.between(
      {{"MODEL", &arguments->model, "", "An ONNX file", true},
       inputs_option(arguments->inputs),
       input_option(arguments->assignments),
       at_least(0, {"--seed", &arguments->seed, "N", "For the inputs that are not given; by default 0"}),
       {"--dynamic", &arguments->dynamic, "", "Let --shapes and --dim size the inputs, but pin nothing"},
       at_least(1, {"--threads", &arguments->threads, "N", "For both; by default all that the process may use"}),
       at_least(0, {"--seconds", &arguments->seconds, "S", "How long to time both together; by default 2"}),
       at_least(0, {"--max-error", &arguments->max_error, "X", "The relative error above which it fails; 1e-3"}),
       at_least(0, {"--min-speed-up", &arguments->min_speed_up, "X", "Fail unless it is this many times as fast"}),
       {"--json", &arguments->json, "", "Print JSON instead"}},
      driver::CompileOption::for_verify);
  return {.name = "compare",
          .summary = "Compile a model, and check its results and its speed against ONNX Runtime",
          .examples = {"onnx-compile compare model.onnx", "onnx-compile compare model.onnx --dynamic --dim batch=8",
                       "onnx-compile compare model.onnx --inputs in.npz --min-speed-up 1.2 --json"},
          .options = options,
          .run = [arguments, options] { compare(arguments->model, options); }};
}

}  // namespace onnxc::cli
