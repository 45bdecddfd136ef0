#include "tools/verify/verify.h"

#include <algorithm>

#include "compiler/frontend/read/read_model.h"
#include "compiler/frontend/repeats/set_apart.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/support/temporary_folder.h"
#include "passes/precision/precision.h"
#include "passes/prune/trim_outputs.h"
#include "tools/driver/kept_outputs.h"
#include "tools/driver/paths.h"
#include "tools/verify/expectation.h"
#include "tools/verify/model_adapter.h"
#include "tools/verify/reduce.h"
#include "tools/verify/seeded_inputs.h"

namespace onnxc::driver {
namespace {

using Values = std::vector<StoredValue>;
/// Gives the outputs of a model at some stage.
using Run = std::function<Values()>;

/// Writes the sizes that `pinned` has for its inputs into the model, so that each part of the model has them too.
void declare_pins(frontend::Graph& graph, const ir::Module& pinned) {
  const std::vector<Port> ports = input_ports(pinned);
  for (frontend::ValueInfo& input : graph.inputs) {
    const auto port = std::ranges::find(ports, input.name, &Port::name);
    if (port == ports.end() || port->bundle.type.container != ir::Container::tensor) continue;
    const Shape& shape = port->bundle.type.shape;
    if (!input.type.shape) input.type.shape.emplace(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) input.type.shape.value().at(axis).size = shape[axis].value();
    }
  }
}

bool is_given(const std::optional<StoredValue>& value) { return value.has_value(); }

bool differs(const VerifiedValue& output) { return !output.comparison.difference.empty(); }

/// A run that fails differs in every output.
std::vector<VerifiedValue> check(const Example& example, Expectation& expectation, const Run& run) {
  Values got;
  try {
    got = run();
  } catch (const Error& error) {
    std::vector<VerifiedValue> outputs;
    const Comparison failure{fmt::format("the run failed: {}", error.what())};
    for (size_t k = 0; const std::optional<StoredValue>& expected : expectation.outputs()) {
      if (expected) outputs.push_back({example.model.graph.outputs[k].name, describe_type(*expected), failure});
      ++k;
    }
    return outputs;
  }
  return expectation.check(got);
}

std::optional<std::string> first_wrong(const std::vector<VerifiedValue>& outputs) {
  const auto wrong = std::ranges::find_if(outputs, differs);
  return wrong == outputs.end() ? std::nullopt : std::optional(wrong->name);
}

/// For a model with the inputs and outputs that its file has, and whose pins are declared in it.
CompileOptions with_plain_interface(CompileOptions options) {
  options.precision.io.clear();
  options.state = {};
  options.pins = {.typical_dims = options.pins.typical_dims};
  return options;
}

/// Also leaves out the other options that name inputs or nodes, which a part of the model may lack.
CompileOptions for_parts(const CompileOptions& whole) {
  CompileOptions options = with_plain_interface(whole);
  options.specializations.clear();
  options.init_ops.clear();
  options.outputs = {};
  if (!whole.on_progress) return options;
  options.on_progress = [show = whole.on_progress](const Progress& progress) {
    show({fmt::format("locating the mismatch: {}", progress.stage), progress.done, progress.total});
  };
  return options;
}

class Verifier {
 public:
  explicit Verifier(const VerifyOptions& options)
      : options_(options),
        tolerance_(suited_to(options.compile, options.tolerance)),
        plain_(for_parts(options.compile)) {}

  Verification run() && {
    const auto pinned = in_model([&] { return read(); });
    const backends::LoadedArtifact artifact = whole_artifact();
    ModelAdapter model = in_model([&] { return ModelAdapter(artifact, *pinned, state_pairs(), options_.threads); });
    GivenInputs given = read_inputs(model.info(), options_.inputs);
    model.adapt_inputs(given.values);
    sources_.insert(sources_.end(), given.paths.begin(), given.paths.end());
    if (options_.expected.empty()) {
      in_model([&] { choose_inputs(*pinned, given); });
    } else {
      example_.inputs = require_all(model.info(), given);
      read_expected(model.info());
      model.adapt_outputs(expected_);
    }
    model.note_placeholders(expected_);
    Verification verification;
    for (size_t k = 0; k < example_.inputs.size(); ++k) {
      verification.inputs.push_back({model.info().inputs[k]->name, describe_type(example_.inputs[k])});
    }
    Expectation expectation = expect(example_, expected_, with_plain_interface(options_.compile));
    // Someone who gives both the outputs and a tolerance asks how far the compiled model is from those outputs.
    const bool literal = !options_.expected.empty() && (options_.tolerance.relative || options_.tolerance.absolute);
    in_model([&] {
      if (!literal) expectation.allow_for_rounded_weights();
      verification.outputs = check(example_, expectation, [&] { return model.run(example_.inputs); });
      const std::optional<std::string> wrong = first_wrong(verification.outputs);
      if (!wrong || !options_.artifact.empty()) return;
      if (options_.on_mismatch) options_.on_mismatch(verification);
      verification.mismatch = explain(*wrong);
    });
    return verification;
  }

 private:
  template <class Action>
  std::invoke_result_t<Action> in_model(const Action& action) const {
    return with_context([&] { return options_.compile.model; }, action);
  }

  std::unique_ptr<ir::Module> read() {
    example_.model = frontend::read_model(options_.compile.model);
    sources_ = example_.model.data_files;
    sources_.push_back(options_.compile.model);
    keep_outputs(example_.model.graph, options_.compile);
    auto pinned = frontend::import_model(example_.model, options_.compile.pins);
    trimmer_.emplace(*pinned, options_.compile.outputs, 0);
    trimmer_->apply(*pinned);
    if (!options_.dynamic) declare_pins(example_.model.graph, *pinned);
    return pinned;
  }

  [[nodiscard]] std::vector<frontend::StatePair> state_pairs() const {
    const StateOptions& state = options_.compile.state;
    return frontend::find_state_pairs(example_.model.graph, state.by_convention, state.pairs,
                                      options_.compile.init_ops);
  }

  void choose_inputs(const ir::Module& pinned, const GivenInputs& given) {
    SeededInputs guesses(pinned, given.values, options_.seed);
    std::string objection;
    while (std::optional<Values> inputs = guesses.next()) {
      try {
        const auto untied =
            fits(pinned, *inputs) ? nullptr : import_for(example_.model, *inputs, options_.compile.pins);
        if (untied) trimmer_.value().apply(*untied);
        const Values outputs =
            interpret(untied ? *untied : pinned, *inputs, progress_of("reference", options_.compile));
        expected_.assign(outputs.begin(), outputs.end());
        example_.inputs = std::move(*inputs);
        return;
      } catch (const UserError& error) {
        if (objection.empty()) objection = error.what();
      }
    }
    if (std::ranges::all_of(given.values, is_given)) throw UserError(objection);
    throw UserError("it rejects the seeded inputs: " + objection,
                    "set their sizes with --shapes or --dim, or give inputs with --inputs or --input");
  }

  void read_expected(const onnxc_model_info& model) {
    GivenInputs given = read_outputs(model, options_.expected);
    if (std::ranges::none_of(given.values, is_given)) {
      fail("{}: there is no expected output in it", options_.expected);
    }
    sources_.insert(sources_.end(), given.paths.begin(), given.paths.end());
    expected_ = std::move(given.values);
  }

  [[nodiscard]] std::unique_ptr<ir::Module> import(const Example& example) const {
    frontend::Model model = example.model;
    if (options_.compile.outline) {
      if (const auto classes = passes::precision_classes(plain_.precision)) frontend::set_apart(model, classes);
      frontend::find_repeats(model);
    }
    return import_for(std::move(model), example.inputs, plain_.pins);
  }

  [[nodiscard]] passes::Pipeline pipeline_of(const backends::Backend& backend) const {
    passes::Pipeline pipeline = make_pipeline(backend, plain_);
    if (options_.edit_pipeline) options_.edit_pipeline(pipeline);
    const std::vector<std::string>& disabled = options_.compile.disabled_passes;
    passes::check_disabled_passes(pipeline, disabled);
    std::erase_if(pipeline, [&](const passes::Pass& pass) { return std::ranges::count(disabled, pass.name) > 0; });
    return pipeline;
  }

  /// What `compile` makes of the model, with all of the options.
  [[nodiscard]] backends::LoadedArtifact whole_artifact() const {
    if (options_.edit_pipeline) return in_model([&] { return compile_part(example_); });
    std::string path = options_.artifact;
    if (path.empty()) {
      CompileOptions options = options_.compile;
      path = options.output = folder_ / "model.so";
      options.emit = Emit::shared;
      options.report = options.dump_folder = "";
      if (options_.dynamic) options.pins = {.typical_dims = options.pins.typical_dims};
      compile(options);
    }
    return in_model([&] { return backends::LoadedArtifact(path); });
  }

  [[nodiscard]] backends::LoadedArtifact compile_part(const Example& example) const {
    const auto backend = make_backend(plain_);
    const auto module = import(example);
    passes::run_pipeline(pipeline_of(*backend), *module);
    const TemporaryFolder folder;
    const int jobs = options_.compile.jobs > 0 ? options_.compile.jobs : available_cpus();
    backends::write_artifact(*module, *backend, {.path = folder / "model.so", .external_weights = false, .jobs = jobs});
    return backends::LoadedArtifact(folder / "model.so");
  }

  /// Loads the model at once, so that a CPU that cannot run it is an error and not a mismatch.
  [[nodiscard]] Run runner(const backends::LoadedArtifact& artifact, const Example& example) const {
    const auto session =
        in_model([&] { return std::make_shared<backends::ArtifactSession>(artifact, options_.threads); });
    return [session, &example] {
      session->set_seed(reference_seed);
      return run_once(*session, example.inputs);
    };
  }

  [[nodiscard]] Expectation expect(const Example& example, ExpectedOutputs outputs, CompileOptions options) const {
    return {example, std::move(outputs), std::move(options), pipeline_of(*backend_), tolerance_};
  }

  [[nodiscard]] Expectation expect_of_part(const Example& part) const {
    const Values outputs =
        interpret(*import_for(part.model, part.inputs), part.inputs, progress_of("reference", plain_));
    Expectation expectation = expect(part, {outputs.begin(), outputs.end()}, plain_);
    expectation.allow_for_rounded_weights();
    return expectation;
  }

  [[nodiscard]] std::optional<std::string> fault(const Example& example) const {
    Expectation expectation = expect_of_part(example);
    return first_wrong(check(example, expectation, runner(compile_part(example), example)));
  }

  [[nodiscard]] std::string first_wrong_stage() const {
    Values reference = interpret(example_);
    const auto module = import(example_);
    const auto run = [&](std::string_view stage) {
      return interpret(*module, example_.inputs, progress_of(stage, plain_));
    };
    const auto agree = [&](const StoredValue& got, const StoredValue& expected) {
      return compare(got, expected, tolerance_).difference.empty();
    };
    const auto is_wrong_after = [&](std::string_view stage) {
      try {
        return !std::ranges::equal(run(stage), reference, agree);
      } catch (const Error&) {
        return true;
      }
    };
    if (options_.compile.outline && is_wrong_after("find-repeats")) return "find-repeats";
    for (const passes::Pass& pass : pipeline_of(*backend_)) {
      if (!pass.run(*module)) continue;
      if (rounds_weights(pass)) {
        reference = run(pass.name);
      } else if (is_wrong_after(pass.name)) {
        return pass.name;
      }
    }
    return "code generation";
  }

  [[nodiscard]] Mismatch explain(const std::string& output) const {
    Mismatch mismatch{.reduced_folder = options_.reduced};
    if (options_.reduced.empty()) mismatch.reduced_folder = named_after(options_.compile.model, "-mismatch");
    Reduction reduction;
    Values outputs;
    if (fault(example_)) {
      mismatch.stage = first_wrong_stage();
      reduction = reduce(example_, [&](const Example& part) { return fault(part); });
      const Expectation expectation = expect_of_part(reduction.example);
      for (const std::optional<StoredValue>& expected : expectation.outputs()) outputs.push_back(expected.value());
    } else {
      if (options_.expected.empty())
        mismatch.stage = "state, specializations, init operations or an option for inputs or outputs";
      // Nothing tells what the inner values should be, so all that the output depends on has to stay.
      const auto& declared = example_.model.graph.outputs;
      reduction.example = with_outputs(example_, {output});
      for (size_t k = 0; outputs.empty(); ++k) {
        if (declared[k].name == output && expected_[k]) outputs.push_back(expected_[k].value());
      }
    }
    mismatch.node = reduction.node;
    mismatch.reduced_nodes = std::ssize(reduction.example.model.graph.nodes);
    write_example(std::move(reduction.example), outputs, mismatch.reduced_folder, sources_);
    return mismatch;
  }

  const VerifyOptions& options_;
  const Tolerance tolerance_;
  const CompileOptions plain_;
  const std::unique_ptr<backends::Backend> backend_ = make_backend(plain_);
  /// Outlives the session, which may map a file of weights in it.
  const TemporaryFolder folder_;
  Example example_;
  std::optional<passes::OutputTrimmer> trimmer_;
  ExpectedOutputs expected_;
  /// The files that were read.
  std::vector<std::string> sources_;
};

}  // namespace

Verification verify(const VerifyOptions& options) { return Verifier(options).run(); }

}  // namespace onnxc::driver
