#include <cstdio>
#include <memory>

#include "compiler/support/text.h"
#include "tools/cli/compile_flags.h"
#include "tools/cli/display.h"
#include "tools/cli/exit_status.h"
#include "tools/cli/progress.h"
#include "tools/cli/shared_options.h"
#include "tools/verify/verify.h"

namespace onnxc::cli {
namespace {

struct Arguments {
  driver::VerifyOptions options;
  CompileFlags flags;
  int64_t seed = 0;
  /// Negative if not given.
  double rtol = -1;
  double atol = -1;
  bool quiet = false;
};

void print_values(const driver::Verification& verification) {
  Table rows;
  for (const auto& input : verification.inputs) rows.push_back({"input", printable(input.name), input.type, ""});
  for (const auto& [name, type, comparison, rounding_effect] : verification.outputs) {
    std::string verdict = comparison.difference;
    if (verdict.empty()) verdict = fmt::format("agrees to within {:.2g}", comparison.largest_error);
    if (rounding_effect > 0)
      verdict += fmt::format("; rounding the weights changes it by up to {:.2g}", *rounding_effect);
    rows.push_back({"output", printable(name), type, verdict});
  }
  print_table(rows, "llll", "");
}

[[noreturn]] void report(const driver::Mismatch& mismatch, const driver::VerifyOptions& options) {
  const passes::PrecisionOptions& precision = options.compile.precision;
  const bool lowered =
      options.compile.target == "cpu" ? precision.compute == ElementType::i16 : precision.compute != ElementType::f32;
  Table rows;
  if (!mismatch.stage.empty()) rows.push_back({"first pass", mismatch.stage});
  if (!mismatch.node.empty()) rows.push_back({"first node", mismatch.node});
  rows.push_back({"reduced model",
                  fmt::format("{}/model.onnx, {}", mismatch.reduced_folder, counted(mismatch.reduced_nodes, "node"))});
  fmt::print("\n");
  print_table(rows, "ll", "");
  throw MismatchError(
      fmt::format("{}: the results differ from {}", options.compile.model,
                  options.expected.empty() ? "the reference interpreter's" : options.expected),
      mismatch.stage.empty()
          ? "the reference interpreter agrees with the compiled model, so check the expected outputs and the "
            "tolerances; if they are right, an operator is imported wrongly"
      : lowered
          ? "a lower precision does not suit every model; exempt sensitive nodes with --keep-fp32"
          : "if this is more than rounding, it is a bug in onnx-compile; please report it with the reduced model");
}

driver::Verification verify_with_progress(driver::VerifyOptions options, bool quiet) {
  ProgressDisplay display(false);
  if (!quiet) options.compile.on_progress = [&](const driver::Progress& progress) { display.show(progress); };
  options.on_mismatch = [&](const driver::Verification& verification) {
    display.erase();
    print_values(verification);
    std::fflush(stdout);
  };
  return driver::verify(options);
}

void verify(const Arguments& arguments) {
  driver::VerifyOptions options = arguments.options;
  options.compile = arguments.flags.job(options.compile.model).compile;
  options.seed = arguments.seed;
  if (arguments.rtol >= 0) options.tolerance.relative = arguments.rtol;
  if (arguments.atol >= 0) options.tolerance.absolute = arguments.atol;
  const driver::Verification verification = verify_with_progress(options, arguments.quiet);
  if (verification.mismatch) report(*verification.mismatch, options);
  if (!arguments.quiet) print_values(verification);
}

}  // namespace

Command verify_command() {
  const auto arguments = std::make_shared<Arguments>();
  driver::VerifyOptions& options = arguments->options;
  return {.name = "verify",
          .summary = "Compile and run a model, and compare with the reference interpreter",
          .examples = {"onnx-compile verify model.onnx", "onnx-compile verify model.onnx --dynamic --dim sequence=128",
                       "onnx-compile verify model.onnx --inputs in.npz --expected out.npz --rtol 1e-4"},
          .options = arguments->flags.between(
              {{"MODEL", &options.compile.model, "", "An ONNX file", true},
               inputs_option(options.inputs.bundle),
               input_option(options.inputs.assignments),
               at_least(0, {"--seed", &arguments->seed, "N", "For the inputs that are not given; by default 0"}),
               {"--expected", &options.expected, "OUT", "Compare with a .npz file or a folder of output_K.pb files"},
               at_least(0, {"--rtol", &arguments->rtol, "X", "The relative tolerance; 1e-3 for float32"}),
               at_least(0, {"--atol", &arguments->atol, "X", "The absolute one; by default it follows the output"}),
               {"--reduced", &options.reduced, "DIR", "Where a mismatch goes; by default MODEL-mismatch"},
               {"--dynamic", &options.dynamic, "", "Let --shapes and --dim size the inputs, but pin nothing"},
               threads_option(options.threads)},
              driver::CompileOption::for_verify,
              {{"-q,--quiet", &arguments->quiet, "", "Print nothing if the results agree"}}),
          .run = [arguments] { verify(*arguments); }};
}

}  // namespace onnxc::cli
