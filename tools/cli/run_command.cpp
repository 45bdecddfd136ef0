#include <algorithm>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/display.h"
#include "tools/cli/shared_options.h"
#include "tools/driver/paths.h"
#include "tools/tensor_io/state_files.h"

namespace onnxc::cli {
namespace {

constexpr int64_t elements_shown = 6;

struct Arguments {
  std::string artifact;
  driver::InputFiles inputs;
  std::string outputs;
  std::string load_state;
  std::string save_state;
  int64_t threads = 0;
  int64_t device = -1;
  int64_t seed = -1;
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

/// The state that was loaded may be saved over, so that one file carries it from run to run.
void refuse_overwriting_inputs(const Arguments& arguments, const onnxc_model_info& model,
                               std::vector<std::string> taken) {
  taken.push_back(arguments.artifact);
  if (!arguments.save_state.empty()) {
    driver::refuse_overwriting(arguments.save_state, taken);
    taken.push_back(arguments.save_state);
  }
  if (!arguments.load_state.empty()) taken.push_back(arguments.load_state);
  if (arguments.outputs.empty()) return;
  for (const std::string& output : driver::output_paths(model, arguments.outputs))
    driver::refuse_overwriting(output, taken);
}

void run(const Arguments& arguments) {
  const auto path = [&] { return arguments.artifact; };
  const auto artifact = with_context(path, [&] { return backends::LoadedArtifact(arguments.artifact); });
  const onnxc_model_info& model = artifact.info();
  const driver::GivenInputs given = driver::read_inputs(model, arguments.inputs);
  refuse_overwriting_inputs(arguments, model, given.paths);
  driver::GivenInputs state;
  if (!arguments.load_state.empty() || !arguments.save_state.empty()) {
    state = driver::read_inputs(with_context(path, [&] { return driver::state_interface(artifact); }),
                                {arguments.load_state});
  }
  backends::ArtifactSession session = with_context(
      path, [&] { return backends::ArtifactSession(artifact, arguments.threads, chosen_device(arguments.device)); });
  const std::vector<driver::StoredValue> outputs = with_context(path, [&] {
    if (arguments.seed >= 0) session.set_seed(arguments.seed);
    if (!arguments.load_state.empty()) driver::set_state(session, state.values);
    return driver::run_once(session, driver::require_all(model, given));
  });
  if (!arguments.outputs.empty()) driver::write_outputs(model, outputs, arguments.outputs);
  if (!arguments.save_state.empty()) driver::save_state(session, arguments.save_state);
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
                      load_state_option(arguments->load_state),
                      {"--save-state", &arguments->save_state, "FILE.npz", "Write the retained state after the run"},
                      at_least(0, {"--seed", &arguments->seed, "N", "Make the random operators repeatable"}),
                      threads_option(arguments->threads),
                      device_option(arguments->device),
                      {"-q,--quiet", &arguments->quiet, "", "Do not list the outputs"}},
          .run = [arguments] { run(*arguments); }};
}

}  // namespace onnxc::cli
