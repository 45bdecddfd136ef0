#include "tools/driver/compile.h"

#include <algorithm>
#include <array>
#include <future>

#include "backends/package/file_names.h"
#include "compiler/frontend/import/unsupported.h"
#include "compiler/ir/print.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "passes/analysis/slow_paths.h"
#include "passes/prune/skip_padding.h"
#include "tools/driver/default_environment.h"
#include "tools/driver/in_memory.h"
#include "tools/driver/kept_outputs.h"
#include "tools/driver/options/compile_options.h"
#include "tools/driver/paths.h"
#include "tools/driver/staged_model.h"
#include "tools/driver/stopwatch.h"
#include "tools/driver/version.h"

namespace onnxc::driver {
namespace {

/// Read, find repeats and import; plan, emit and link.
constexpr int stages_besides_passes = 6;

bool is_library(Emit emit) { return emit == Emit::shared || emit == Emit::archive; }

backends::Variant& place_in(backends::Flavor& flavor, StagedModule::Kind kind) {
  if (kind == StagedModule::Kind::loader) return flavor.loader.emplace();
  return kind == StagedModule::Kind::untied ? flavor.untied.emplace() : flavor.variants.emplace_back();
}

CompileOptions with_model_name(CompileOptions options, const ModelSource& source) {
  const auto* file = std::get_if<ModelFile>(&source);
  if (options.model.empty()) options.model = file != nullptr ? file->path : "model";
  return options;
}

}  // namespace

/// One model's way from its source to a sink. choose_outputs() and read_and_lower() come in either order, then write().
class Compilation {
 public:
  Compilation(ModelSource source, CompileOptions options)
      : options_(with_model_name(std::move(options), source)),
        source_(std::move(source)),
        output_(output_path(options_)),
        backends_(make_backends(options_)) {
    const passes::Pipeline pipeline = make_pipeline(*backends_.front(), options_);
    passes::check_disabled_passes(pipeline, options_.disabled_passes);
    if (!options_.name.empty()) backends::check_prefix(options_.name);
    if (!is_library(options_.emit)) backends_.resize(1);
    passes_per_module_ = static_cast<int>(pipeline.size());
    expect_modules(options_.specializations.size() + (options_.init_ops.empty() ? 1 : 2));
    if (const auto* file = std::get_if<ModelFile>(&source_)) report_.sources = {file->path};
  }

  /// Fails if one of them cannot be written.
  void choose_outputs(const backends::Sink& sink) {
    if (output_ != "-") report_.outputs.push_back(output_);
    if (is_library(options_.emit)) {
      if (output_ == "-") throw UsageError("a library cannot go to standard output", "give -o a file name");
      warn_of_another_extension();
      std::ranges::move(backends::companion_paths(output_, options_.triple), std::back_inserter(report_.outputs));
    }
    if (sink.writes_files()) output_files_ = report_.outputs;
    if (!options_.report.empty()) {
      report_.outputs.push_back(options_.report);
      output_files_.push_back(options_.report);
    }
    std::vector<std::string> taken = report_.sources;
    for (const std::string& path : output_files_) {
      refuse_overwriting(path, taken);
      const OutputFile trial(path);
      taken.push_back(path);
    }
  }

  void read_and_lower() {
    with_context([&] { return options_.model; }, [&] { lower(); });
  }

  [[nodiscard]] const Report& report() const { return report_; }

  Report write(backends::Sink& sink) {
    if (is_library(options_.emit)) {
      write_artifact(sink);
    } else {
      write_text(sink);
    }
    report_.model = options_.model;
    report_.target = options_.target;
    report_.machine = backends_.front()->needed_machine();
    report_.seconds = clock_.seconds();
    if (!options_.report.empty()) write_file(options_.report, to_json(report_));
    return std::move(report_);
  }

 private:
  void expect_modules(size_t count) {
    stage_count_ = stages_besides_passes + static_cast<int>(count * backends_.size()) * passes_per_module_;
  }

  void announce(std::string_view stage) {
    if (options_.on_progress) options_.on_progress({stage, std::min(done_++, stage_count_ - 1), stage_count_});
  }

  void warn(const std::string& warning) {
    if (std::ranges::count(report_.warnings, warning) == 0) report_.warnings.push_back(warning);
  }

  template <class Action>
  std::invoke_result_t<Action> stage(const char* name, const Action& action) {
    announce(name);
    const Stopwatch watch;
    auto result = action();
    report_.stages.push_back({name, watch.seconds()});
    return result;
  }

  void note_sources(const frontend::Model& model) {
    for (const std::string& path : output_files_) refuse_overwriting(path, model.data_files);
    report_.sources.insert(report_.sources.end(), model.data_files.begin(), model.data_files.end());
  }

  /// Not before the import: an error would have to wait until all the weights had been read.
  void start_hashing(std::function<std::string()> hash) {
    const auto is_hash = [](const auto& property) { return property.first == "source_hash"; };
    if (is_library(options_.emit) && std::ranges::none_of(options_.properties, is_hash)) {
      source_hash_ = std::async(std::launch::async, std::move(hash));
    }
  }

  void lower() {
    SourceModel read = stage("read", [&] { return read_source(std::move(source_)); });
    frontend::Model& model = read.model;
    note_sources(model);
    report_.nodes = std::ssize(model.graph.nodes);
    keep_outputs(model.graph, options_);
    // Before outlining, so that the message names the nodes as the file has them.
    frontend::require_supported(model);
    StagedModel staged(std::move(model), options_, [this](const std::string& warning) { warn(warning); });
    if (options_.outline) report_.blocks = stage("find-repeats", [&] { return staged.find_repeats(); });
    std::vector<std::vector<StagedModule>> imported = stage("import", [&] {
      std::vector<std::vector<StagedModule>> all;
      for (size_t k = 0; k < backends_.size(); ++k) all.push_back(staged.import());
      return all;
    });
    expect_modules(imported.front().size());
    start_hashing(std::move(read.hash));
    const Stopwatch watch;
    for (size_t k = 0; k < backends_.size(); ++k) {
      backends::Flavor& flavor = flavors_.emplace_back(backends::Flavor{backends_[k].get()});
      for (StagedModule& module : imported[k]) {
        try {
          run_passes(module, *backends_[k], k == 0);
        } catch (const UserError& error) {
          if (module.kind != StagedModule::Kind::untied) throw;
          warn(fmt::format("dimensions of one name must be equal, because {}", error.what()));
          continue;
        }
        place_in(flavor, module.kind) = module.variant;
        modules_.push_back(std::move(module.module));
      }
    }
    report_.stages.push_back({"passes", watch.seconds()});
  }

  void run_passes(StagedModule& module, const backends::Backend& backend, bool is_first_cpu) {
    const bool is_main = is_first_cpu && module.kind == StagedModule::Kind::general;
    passes::Pipeline pipeline =
        module.kind == StagedModule::Kind::loader
            ? backend.pipeline()
            : make_pipeline(backend, options_, [this](const std::string& warning) { warn(warning); });
    module.adapt(pipeline);
    // The names have been checked, but the init operations go through fewer passes.
    std::vector<std::string> disabled = options_.disabled_passes;
    std::erase_if(disabled,
                  [&](const auto& name) { return std::ranges::count(pipeline, name, &passes::Pass::name) == 0; });
    const passes::PassOptions settings{.disabled = disabled,
                                       .dump_folder = is_main ? options_.dump_folder : "",
                                       .verify = !options_.dump_folder.empty(),
                                       .on_start = [&](const std::string& name, int, int) { announce(name); }};
    std::vector<passes::PassRecord> records =
        module.in_context([&] { return passes::run_pipeline(pipeline, *module.module, settings); });
    if (!is_main) return;
    report_.passes = std::move(records);
    report_.remarks = std::move(module.module->remarks);
    for (const std::string& warning : passes::slow_path_warnings(*module.module)) warn(warning);
    if (!options_.outputs.padding_mask.empty()) warn_of_computed_padding();
  }

  void warn_of_another_extension() {
    for (const std::string triple : {"wasm32", "x86_64-windows"}) {
      const std::string_view extension = backends::library_extension(triple);
      if (output_.ends_with(extension) && extension != backends::library_extension(options_.triple))
        warn(fmt::format("the output is named as a {} file, but is none: that needs --mtriple {}", extension, triple));
    }
  }

  void warn_of_computed_padding() {
    const auto remark = std::ranges::find(report_.remarks, passes::skip_padding_name, &ir::Remark::pass);
    const bool has_remark = remark != report_.remarks.end();
    if (has_remark && remark->kind == ir::Remark::Kind::applied) return;
    warn("--skip-padding gives zeros, but saves no work: " +
         (has_remark ? "the model " + remark->message : "only masked attention on a CPU can skip positions"));
  }

  [[nodiscard]] backends::ArtifactOptions artifact_options() const {
    backends::ArtifactOptions options{.path = output_ == "-" ? options_.model : output_,
                                      .name = options_.name,
                                      .is_static = options_.emit == Emit::archive,
                                      .code_store = options_.code_store,
                                      .jobs = options_.jobs > 0 ? options_.jobs : available_cpus(),
                                      .properties = {{"compiler", version()}, {"options", describe_options(options_)}}};
    if (options_.weights != Weights::automatic) options.external_weights = options_.weights == Weights::external;
    options.properties.insert(options.properties.end(), options_.properties.begin(), options_.properties.end());
    return options;
  }

  void write_artifact(backends::Sink& sink) {
    backends::ArtifactOptions options = artifact_options();
    options.on_stage = [&](std::string_view name) { announce(name); };
    options.before_weights_file = [&](const std::string& path) {
      if (!sink.writes_files()) return;
      refuse_overwriting(path, report_.sources);
      refuse_overwriting(path, report_.outputs);
    };
    if (source_hash_.valid()) {
      options.late_properties = [&] { return decltype(options.properties){{"source_hash", source_hash_.get()}}; };
    }
    const backends::ArtifactFacts& facts = report_.artifact.emplace(backends::write_artifact(flavors_, options, sink));
    report_.stages.insert(report_.stages.end(), facts.stages.begin(), facts.stages.end());
    if (!facts.weights_path.empty())
      report_.outputs.insert(std::ranges::find(report_.outputs, facts.header_path) + 1, facts.weights_path);
    for (const std::string& warning : facts.warnings) warn(warning);
  }

  void write_text(backends::Sink& sink) {
    std::string text = stage("emit", [&] {
      using backends::CodeForm;
      if (options_.emit == Emit::ir) return ir::print(*flavors_.front().variants.back().module);
      const CodeForm form = options_.emit == Emit::llvm     ? CodeForm::llvm_ir
                            : options_.emit == Emit::source ? CodeForm::source
                                                            : CodeForm::assembly;
      return backends::kernel_text(flavors_.front(), form, artifact_options());
    });
    if (output_ == "-") {
      report_.text = std::move(text);
    } else {
      sink.write(output_, text);
    }
  }

  const Stopwatch clock_;
  const CompileOptions options_;
  ModelSource source_;
  const std::string output_;
  /// Those of the outputs that go to a disk.
  std::vector<std::string> output_files_;
  std::vector<std::unique_ptr<backends::Backend>> backends_;
  std::vector<std::unique_ptr<ir::Module>> modules_;
  std::vector<backends::Flavor> flavors_;
  std::future<std::string> source_hash_;
  Report report_;
  int passes_per_module_ = 0;
  int stage_count_ = 0;
  int done_ = 0;
};

std::string output_path(const CompileOptions& options) {
  const std::string shared(backends::library_extension(options.triple));
  // Windows and web servers go by the extension.
  const bool needs_extension = options.emit == Emit::shared && shared != ".so" && options.output != "-" &&
                               !options.output.ends_with('/') &&
                               backends::without_extension(options.output) == options.output;
  if (!options.output.empty()) return needs_extension ? options.output + shared : options.output;
  const std::array extensions{shared.c_str(), ".ir", ".ll", ".s", ".a", options.target == "cuda" ? ".cu" : ".cl"};
  return named_after(options.model, extensions.at(static_cast<size_t>(options.emit)));
}

Report compile(const CompileOptions& options) {
  const DefaultEnvironment environment;
  Compilation compilation(ModelFile{options.model}, options);
  backends::FileSink files;
  // First, so that no work is done for an output that cannot be written.
  compilation.choose_outputs(files);
  compilation.read_and_lower();
  return compilation.write(files);
}

LoweredProgram::LoweredProgram(ModelSource source, CompileOptions options) {
  const DefaultEnvironment environment;
  compilation_ = std::make_unique<Compilation>(std::move(source), std::move(options));
  compilation_->read_and_lower();
}

LoweredProgram::LoweredProgram(LoweredProgram&&) noexcept = default;
LoweredProgram& LoweredProgram::operator=(LoweredProgram&&) noexcept = default;
LoweredProgram::~LoweredProgram() = default;

const Report& LoweredProgram::report() const {
  ONNXC_ASSERT(compilation_ != nullptr);
  return compilation_->report();
}

Report LoweredProgram::write(backends::Sink& sink) && {
  const DefaultEnvironment environment;
  // A back end gathers the kernels that it is asked for, so it serves only once.
  const std::unique_ptr<Compilation> compilation = std::move(compilation_);
  ONNXC_ASSERT(compilation != nullptr);
  compilation->choose_outputs(sink);
  return compilation->write(sink);
}

CompiledModel compile_in_memory(ModelSource source, const CompileOptions& options) {
  backends::MemorySink memory;
  CompiledModel compiled{.report = LoweredProgram(std::move(source), options).write(memory)};
  const Report& report = compiled.report;
  compiled.library = options.output == "-" ? report.text : memory.take(report.outputs.front());
  if (report.artifact) {
    compiled.header = memory.take(report.artifact->header_path);
    compiled.binding = memory.take(backends::binding_path(report.outputs.front(), options.triple));
    compiled.weights = memory.take(report.artifact->weights_path);
  }
  return compiled;
}

}  // namespace onnxc::driver
