#include "backends/package/artifact.h"

#include <algorithm>
#include <chrono>

#include "backends/package/header/c_header.h"
#include "backends/package/program_object.h"
#include "backends/package/shared/shared_library.h"
#include "backends/package/static/static_library.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_identifier_part(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

/// Where the file's name starts in `path`, and where its stem ends.
size_t name_start(std::string_view path) { return path.rfind('/') + 1; }
size_t stem_end(std::string_view path) {
  const size_t dot = path.rfind('.');
  return dot == std::string_view::npos || dot <= name_start(path) ? path.size() : dot;
}

ArtifactOptions with_prefix(ArtifactOptions options) {
  if (options.name.empty()) options.name = default_prefix(options.path);
  check_prefix(options.name);
  return options;
}

template <class Action>
StageTime timed(const char* name, const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return {name, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

std::vector<const ir::Module*> modules_of(std::span<const Flavor> flavors) {
  std::vector<const ir::Module*> modules;
  for (const Flavor& flavor : flavors) {
    for (const Variant& variant : flavor.variants) modules.push_back(variant.module);
    if (flavor.untied) modules.push_back(flavor.untied.value().module);
    if (flavor.loader) modules.push_back(flavor.loader.value().module);
  }
  return modules;
}

class ArtifactWriter {
 public:
  ArtifactWriter(std::span<const Flavor> flavors, const ArtifactOptions& options, Sink& sink)
      : flavors_(flavors),
        sink_(sink),
        options_(with_prefix(options)),
        machine_(flavors.front().backend->machine()),
        target_(target_files(machine_.triple, machine_.device)),
        facts_{.name = options_.name, .header_path = header_path(options_.path)},
        file_(sink.open(options_.path, /*executable=*/!options_.is_static)),
        header_(sink.open(facts_.header_path, /*executable=*/false)) {
    if (facts_.header_path == options_.path)
      throw UsageError(options_.path + ": the library would replace its own header");
  }

  ArtifactFacts write() && {
    announce("plan");
    facts_.stages = {timed("plan", [&] { plan(); }), {}, {}};
    announce("emit");
    parallel_for(2, options_.jobs, [&](int64_t k) {
      facts_.stages[1 + k] = k == 0 ? timed("emit", [&] { emit(); }) : timed("weights", [&] { write_weights(); });
    });
    announce("link");
    facts_.stages.push_back(timed("link", [&] { link(); }));
    add_facts();
    return std::move(facts_);
  }

 private:
  void announce(std::string_view stage) const {
    if (options_.on_stage) options_.on_stage(stage);
  }

  void plan() {
    constexpr int64_t most_embedded_by_default = int64_t{1} << 30;
    weights_.emplace(modules_of(flavors_));
    for (const Flavor& flavor : flavors_) scheduled_.emplace_back(flavor, *weights_, std::ssize(scheduled_));
    if (options_.external_weights.value_or(weights_->bytes() > most_embedded_by_default)) {
      facts_.weights_path = weights_path(options_.path);
      if (facts_.weights_path == options_.path)
        throw UsageError(options_.path + ": the library would replace its own weights");
      if (options_.before_weights_file) options_.before_weights_file(facts_.weights_path);
      weights_file_ = sink_.open(facts_.weights_path, /*executable=*/false);
    }
    const int64_t embedded = weights_file_ ? 0 : weights_->bytes();
    if (options_.is_static) {
      library_ = std::make_unique<StaticLibrary>(target_, options_.name, embedded);
    } else {
      library_ = std::make_unique<SharedLibrary>(target_, options_.name, embedded);
    }
    // More than the code of nearly any model, so that adding it does not move the weights of a library in memory.
    constexpr int64_t room_for_code = 16 << 20;
    if (embedded > room_for_code) file_->reserve(library_->code_offset() + room_for_code);
  }

  void emit() {
    facts_.code_was_cached = true;
    for (ScheduledFlavor& flavor : scheduled_) {
      flavor.code = emit_code(*flavor.backend, flavor.kernel_prefix, options_.code_store, options_.jobs);
      facts_.code_was_cached = facts_.code_was_cached && flavor.code.was_cached;
    }
  }

  void write_weights() {
    const int64_t bytes = weights_.value().bytes();
    const int64_t offset = weights_file_ ? weights_alignment(target_, bytes) : library_->weights_offset();
    // The last weight may end before its cache line does, so this gives the file its size.
    if (weights_file_) weights_file_->write_at(offset + bytes - 1, std::array<std::byte, 1>{});
    WeightLayout::Written written = weights_.value().write(weights_file_ ? *weights_file_ : *file_, offset,
                                                           options_.jobs, weights_file_ != nullptr);
    facts_.warnings = std::move(written.warnings);
    stored_.bytes = bytes;
    if (!weights_file_) return;
    stored_.file_name = facts_.weights_path.substr(name_start(facts_.weights_path));
    stored_.header = {{'O', 'N', 'N', 'X', 'C', 'W', 'T', 'S'},
                      weights_format,
                      {written.digest[0], written.digest[1]},
                      static_cast<uint64_t>(offset),
                      static_cast<uint64_t>(bytes)};
    weights_file_->write_at(0, std::as_bytes(std::span(&stored_.header, 1)));
  }

  /// For the linker's files, if there is no temporary folder.
  [[nodiscard]] std::string last_resort_folder() const {
    if (!sink_.writes_files()) return "/dev/shm";
    const size_t folder_end = name_start(options_.path);
    return folder_end == 0 ? "." : options_.path.substr(0, folder_end);
  }

  void link() {
    std::vector<std::string> objects;
    for (ScheduledFlavor& flavor : scheduled_) std::ranges::move(flavor.code.objects, std::back_inserter(objects));
    objects.push_back(program_object(scheduled_, stored_, options_));
    facts_.file_bytes = library_->write(*file_, objects, last_resort_folder());
    const std::string header = c_header(flavors_.front().variants.back(), options_.name);
    header_->write_at(0, std::as_bytes(std::span(header)));
    // The library goes last, as it is the file that build systems look at.
    header_->commit();
    if (weights_file_) weights_file_->commit();
    file_->commit();
  }

  void add_facts() {
    const Schedule& general = scheduled_.front().variants.back();
    for (const ScheduledFunction& function : general.functions) {
      facts_.functions.push_back({function.function->name(), function.call_sites, function.launches});
    }
    for (const Flavor& flavor : flavors_) facts_.cpus.push_back(flavor.backend->needed_machine());
    for (const Variant& variant : flavors_.front().variants) facts_.specializations.push_back(variant.name);
    facts_.specializations.pop_back();
    for (const passes::RetainedTensor& state : general.variant.states) facts_.states.push_back(state.name);
    facts_.placements = general.placements;
    facts_.kernels = flavors_.front().backend->kernels();
    facts_.launches = general.entry().launches_with_callees;
    facts_.arena_bytes = general.slots.constant_value(general.entry().arena_bytes);
    facts_.weight_bytes = weights_.value().bytes();
    facts_.code_bytes = facts_.file_bytes - library_->code_offset();
  }

  const std::span<const Flavor> flavors_;
  Sink& sink_;
  const ArtifactOptions options_;
  const Machine& machine_;
  const TargetFiles target_;
  ArtifactFacts facts_;
  std::unique_ptr<Output> file_;
  std::unique_ptr<Output> header_;
  /// Null if the weights are embedded.
  std::unique_ptr<Output> weights_file_;
  std::optional<WeightLayout> weights_;
  std::deque<ScheduledFlavor> scheduled_;
  std::unique_ptr<LibraryFile> library_;
  StoredWeights stored_;
};

}  // namespace

ArtifactFacts write_artifact(std::span<const Flavor> flavors, const ArtifactOptions& options, Sink& sink) {
  return ArtifactWriter(flavors, options, sink).write();
}

ArtifactFacts write_artifact(std::span<const Flavor> flavors, const ArtifactOptions& options) {
  FileSink files;
  return write_artifact(flavors, options, files);
}

ArtifactFacts write_artifact(const ir::Module& module, Backend& backend, const ArtifactOptions& options) {
  const Flavor flavor{&backend, {{&module}}};
  return write_artifact({&flavor, 1}, options);
}

std::string kernel_text(const Flavor& flavor, CodeForm form, const ArtifactOptions& options) {
  WeightLayout weights(modules_of({&flavor, 1}));
  const ScheduledFlavor scheduled(flavor, weights, 0);
  return join(flavor.backend->emit(form, with_prefix(options).name + "_kernel_", options.jobs), "\n", std::identity());
}

std::string weights_path(std::string_view library_path) {
  return std::string(library_path.substr(0, stem_end(library_path))) + ".weights";
}

std::string header_path(std::string_view library_path) {
  return std::string(library_path.substr(0, stem_end(library_path))) + ".h";
}

std::string default_prefix(std::string_view library_path) {
  std::string prefix;
  for (const char c : library_path.substr(0, stem_end(library_path)).substr(name_start(library_path))) {
    // C++ reserves names with two underscores in a row.
    if (is_identifier_part(c) && c != '_') {
      prefix += c;
    } else if (!prefix.empty() && prefix.back() != '_') {
      prefix += '_';
    }
  }
  if (prefix.ends_with('_')) prefix.pop_back();
  if (prefix.empty()) return "model";
  return is_letter(prefix[0]) ? prefix : "model_" + prefix;
}

void check_prefix(std::string_view name) {
  if (!name.empty() && (is_letter(name[0]) || name[0] == '_') && std::ranges::all_of(name, is_identifier_part)) return;
  throw UsageError(quote(name) + " cannot be the prefix of C symbols",
                   "use letters, digits and underscores, and do not start with a digit");
}

}  // namespace onnxc::backends
