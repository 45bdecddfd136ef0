#include <algorithm>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/display.h"
#include "tools/cli/shared_options.h"
#include "tools/driver/paths.h"
#include "tools/driver/value_files.h"

namespace onnxc::cli {
namespace {

constexpr int64_t elements_shown = 6;

struct Arguments {
  std::string artifact;
  driver::InputFiles inputs;
  std::string outputs;
  int64_t threads = 0;
  bool quiet = false;
};

std::string to_text(Scalar value) {
  if (is_float(value.type())) return fmt::format("{:.6g}", value.as_double());
  return is_signed_integer(value.type()) ? std::to_string(value.as_int()) : std::to_string(value.bits());
}

std::string first_elements(const Tensor& tensor) {
  std::string text;
  for (int64_t index = 0; index < std::min(tensor.size(), elements_shown); ++index) {
    text += (tensor.type() == ElementType::string ? quote(tensor.strings()[index]) : to_text(tensor.at(index))) + ' ';
  }
  return tensor.size() > elements_shown ? text + "..." : text;
}

void refuse_overwriting_inputs(const std::vector<std::string>& outputs, std::vector<std::string> inputs,
                               const std::string& artifact) {
  inputs.push_back(artifact);
  for (const std::string& output : outputs) driver::refuse_overwriting(output, inputs);
}

void run(const Arguments& arguments) {
  const auto path = [&] { return arguments.artifact; };
  const auto artifact = with_context(path, [&] { return backends::LoadedArtifact(arguments.artifact); });
  const onnxc_model_info& model = artifact.info();
  const driver::GivenInputs given = driver::read_inputs(model, arguments.inputs);
  if (!arguments.outputs.empty()) {
    refuse_overwriting_inputs(driver::output_paths(model, arguments.outputs), given.paths, arguments.artifact);
  }
  const std::vector<driver::StoredValue> outputs = with_context(path, [&] {
    backends::ArtifactSession session(artifact, arguments.threads);
    return driver::run_once(session, driver::require_all(model, given));
  });
  if (!arguments.outputs.empty()) driver::write_outputs(model, outputs, arguments.outputs);
  if (arguments.quiet) return;
  Table rows;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const driver::StoredValue& output = outputs[index];
    rows.push_back(
        {printable(model.outputs[index]->name), driver::describe_type(output), first_elements(output.tensor)});
  }
  print_table(rows, "lll", "");
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {.name = "run",
          .summary = "Run a compiled model once, on inputs from files",
          .examples = {"onnx-compile run model.so --inputs in.npz --outputs out.npz",
                       "onnx-compile run model.so --inputs test_data_set_0 --outputs results",
                       "onnx-compile run model.so --input ids=ids.npy --input mask=mask.pb"},
          .options = {artifact_argument(arguments->artifact),
                      inputs_option(arguments->inputs.bundle),
                      input_option(arguments->inputs.assignments),
                      {"--outputs", &arguments->outputs, "OUT", "A .npz file, or a folder for output_K.pb files"},
                      threads_option(arguments->threads),
                      {"-q,--quiet", &arguments->quiet, "", "Do not list the outputs"}},
          .run = [arguments] { run(*arguments); }};
}

}  // namespace onnxc::cli
