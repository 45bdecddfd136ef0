#include "tools/driver/compile.h"

#include <algorithm>
#include <array>
#include <future>

#include "compiler/frontend/import/unsupported.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/ir/print.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "tools/driver/cache/content_hash.h"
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

class Compilation {
 public:
  explicit Compilation(const CompileOptions& options)
      : options_(options), output_(output_path(options)), backends_(make_backends(options)) {
    const passes::Pipeline pipeline = make_pipeline(*backends_.front(), options_);
    passes::check_disabled_passes(pipeline, options_.disabled_passes);
    if (!options_.name.empty()) backends::check_prefix(options_.name);
    if (!is_library(options_.emit)) backends_.resize(1);
    passes_per_module_ = static_cast<int>(pipeline.size());
    expect_modules(options_.specializations.size() + (options_.init_ops.empty() ? 1 : 2));
    choose_outputs();
  }

  Report run() {
    with_context([&] { return options_.model; }, [&] { lower(); });
    if (is_library(options_.emit)) {
      write_artifact();
    } else {
      write_text();
    }
    report_.model = options_.model;
    report_.target = options_.target;
    report_.machine = backends_.front()->machine();
    report_.seconds = clock_.seconds();
    if (!options_.report.empty()) write_file(options_.report, to_json(report_));
    return std::move(report_);
  }

 private:
  /// Fails before any work is done if one of them cannot be written.
  void choose_outputs() {
    if (output_ != "-") report_.outputs.push_back(output_);
    if (is_library(options_.emit)) {
      if (output_ == "-") throw UsageError("a library cannot go to standard output", "give -o a file name");
      report_.outputs.push_back(backends::header_path(output_));
    }
    if (!options_.report.empty()) report_.outputs.push_back(options_.report);
    std::vector<std::string> taken{options_.model};
    for (const std::string& path : report_.outputs) {
      refuse_overwriting(path, taken);
      const OutputFile trial(path);
      taken.push_back(path);
    }
  }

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
    for (const std::string& path : report_.outputs) refuse_overwriting(path, model.data_files);
    report_.sources = {options_.model};
    report_.sources.insert(report_.sources.end(), model.data_files.begin(), model.data_files.end());
  }

  /// Not before the import: an error would have to wait until all the weights had been read.
  void start_hashing() {
    const auto is_hash = [](const auto& property) { return property.first == "source_hash"; };
    if (is_library(options_.emit) && std::ranges::none_of(options_.properties, is_hash)) {
      source_hash_ = std::async(std::launch::async, hash_files, report_.sources, 1);
    }
  }

  void lower() {
    frontend::Model model = stage("read", [&] { return frontend::read_model(options_.model); });
    note_sources(model);
    // Before outlining, so that the message names the nodes as the file has them.
    frontend::require_supported(model);
    report_.nodes = std::ssize(model.graph.nodes);
    StagedModel staged(std::move(model), options_, [this](const std::string& warning) { warn(warning); });
    if (options_.outline) report_.blocks = stage("find-repeats", [&] { return staged.find_repeats(); });
    std::vector<std::vector<StagedModule>> imported = stage("import", [&] {
      std::vector<std::vector<StagedModule>> all;
      for (size_t k = 0; k < backends_.size(); ++k) all.push_back(staged.import());
      return all;
    });
    expect_modules(imported.front().size());
    start_hashing();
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
    module.add_passes(pipeline);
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
    if (is_main) report_.passes = std::move(records);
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

  void write_artifact() {
    backends::ArtifactOptions options = artifact_options();
    options.on_stage = [&](std::string_view name) { announce(name); };
    options.before_weights_file = [&](const std::string& path) {
      refuse_overwriting(path, report_.sources);
      refuse_overwriting(path, report_.outputs);
    };
    if (source_hash_.valid()) {
      options.late_properties = [&] { return decltype(options.properties){{"source_hash", source_hash_.get()}}; };
    }
    const backends::ArtifactFacts& facts = report_.artifact.emplace(backends::write_artifact(flavors_, options));
    report_.stages.insert(report_.stages.end(), facts.stages.begin(), facts.stages.end());
    if (!facts.weights_path.empty()) report_.outputs.insert(report_.outputs.begin() + 2, facts.weights_path);
    for (const std::string& warning : facts.warnings) warn(warning);
  }

  void write_text() {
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
      write_file(output_, text);
    }
  }

  const Stopwatch clock_;
  const CompileOptions& options_;
  const std::string output_;
  std::vector<std::unique_ptr<backends::Backend>> backends_;
  std::vector<std::unique_ptr<ir::Module>> modules_;
  std::vector<backends::Flavor> flavors_;
  std::future<std::string> source_hash_;
  Report report_;
  int passes_per_module_ = 0;
  int stage_count_ = 0;
  int done_ = 0;
};

}  // namespace

std::string output_path(const CompileOptions& options) {
  if (!options.output.empty()) return options.output;
  const std::array extensions{".so", ".ir", ".ll", ".s", ".a", options.target == "cuda" ? ".cu" : ".cl"};
  return named_after(options.model, extensions.at(static_cast<size_t>(options.emit)));
}

Report compile(const CompileOptions& options) { return Compilation(options).run(); }

}  // namespace onnxc::driver
