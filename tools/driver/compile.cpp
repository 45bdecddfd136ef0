#include "tools/driver/compile.h"

#include <array>

#include "backends/cpu/cpu_backend.h"
#include "compiler/frontend/import/unsupported.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/ir/print.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "tools/driver/paths.h"
#include "tools/driver/stopwatch.h"
#include "tools/driver/version.h"

namespace onnxc::driver {
namespace {

/// Read, find repeats and import; plan, emit and link.
constexpr int stages_besides_passes = 6;

std::string output_path(const CompileOptions& options) {
  constexpr std::array extensions{".so", ".ir", ".ll", ".s"};
  if (!options.output.empty()) return options.output;
  return named_after(options.model, extensions.at(static_cast<size_t>(options.emit)));
}

class Compilation {
 public:
  explicit Compilation(const CompileOptions& options)
      : options_(options),
        output_(output_path(options)),
        backend_(make_backend(options)),
        pipeline_(backend_->pipeline()) {}

  Report run() {
    passes::check_disabled_passes(pipeline_, options_.disabled_passes);
    if (!options_.name.empty()) backends::check_prefix(options_.name);
    choose_outputs();
    const std::unique_ptr<ir::Module> module = with_context([&] { return options_.model; }, [&] { return lower(); });
    if (options_.emit == Emit::shared) {
      write_artifact(*module);
    } else {
      write_text(*module);
    }
    report_.model = options_.model;
    report_.target = options_.target;
    report_.machine = backend_->machine();
    report_.seconds = clock_.seconds();
    if (!options_.report.empty()) write_file(options_.report, to_json(report_));
    return std::move(report_);
  }

 private:
  /// Fails before any work is done if one of them cannot be written.
  void choose_outputs() {
    if (output_ != "-") report_.outputs.push_back(output_);
    if (options_.emit == Emit::shared) {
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

  void announce(std::string_view stage) {
    if (options_.on_progress) options_.on_progress({stage, done_++, stages_besides_passes + int(pipeline_.size())});
  }

  template <class Action>
  auto stage(const char* name, const Action& action) {
    announce(name);
    const Stopwatch watch;
    auto result = action();
    report_.stages.push_back({name, watch.seconds()});
    return result;
  }

  std::unique_ptr<ir::Module> import() {
    frontend::Model model = stage("read", [&] { return frontend::read_model(options_.model); });
    for (const std::string& path : report_.outputs) refuse_overwriting(path, model.data_files);
    // Before outlining, so that the message names the nodes as the file has them.
    frontend::require_supported(model);
    report_.nodes = std::ssize(model.graph.nodes);
    if (options_.outline) report_.blocks = stage("find-repeats", [&] { return frontend::find_repeats(model); });
    return stage("import", [&] { return frontend::import_model(model, options_.pins); });
  }

  std::unique_ptr<ir::Module> lower() {
    std::unique_ptr<ir::Module> module = import();
    const Stopwatch watch;
    report_.passes = passes::run_pipeline(pipeline_, *module,
                                          {.disabled = options_.disabled_passes,
                                           .dump_folder = options_.dump_folder,
                                           .verify = !options_.dump_folder.empty(),
                                           .on_start = [&](const std::string& name, int, int) { announce(name); }});
    report_.stages.push_back({"passes", watch.seconds()});
    return module;
  }

  [[nodiscard]] backends::ArtifactOptions artifact_options() const {
    return {.path = output_ == "-" ? options_.model : output_,
            .name = options_.name,
            .jobs = options_.jobs > 0 ? options_.jobs : available_cpus(),
            .properties = {{"compiler", version()}}};
  }

  void write_artifact(const ir::Module& module) {
    backends::ArtifactOptions options = artifact_options();
    options.on_stage = [&](std::string_view name) { announce(name); };
    report_.artifact = backends::write_artifact(module, *backend_, options);
    report_.stages.insert(report_.stages.end(), report_.artifact->stages.begin(), report_.artifact->stages.end());
  }

  void write_text(const ir::Module& module) {
    std::string text = stage("emit", [&] {
      if (options_.emit == Emit::ir) return ir::print(module);
      const auto form = options_.emit == Emit::llvm ? backends::CodeForm::llvm_ir : backends::CodeForm::assembly;
      return backends::kernel_text(module, *backend_, form, artifact_options());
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
  const std::unique_ptr<backends::Backend> backend_;
  const passes::Pipeline pipeline_;
  Report report_;
  int done_ = 0;
};

}  // namespace

std::unique_ptr<backends::Backend> make_backend(const CompileOptions& options) {
  if (options.target == "cpu") return backends::cpu::make_cpu_backend("", options.cpu);
  throw UsageError(fmt::format("there is no target {}", quote(options.target)), "the targets are: cpu");
}

Report compile(const CompileOptions& options) { return Compilation(options).run(); }

}  // namespace onnxc::driver
