#include "backends/package/artifact.h"

#include <algorithm>
#include <chrono>

#include "backends/package/file_names.h"
#include "backends/package/header/c_header.h"
#include "backends/package/program_object.h"
#include "backends/package/shared/shared_library.h"
#include "backends/package/static/static_library.h"
#include "backends/package/web/declarations.h"
#include "backends/package/web/memory_limit.h"
#include "backends/package/web/wasm_module.h"
#include "backends/package/windows/dll.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_identifier_part(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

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
        facts_{.name = options_.name, .header_path = declarations_path(options_.path, machine_.triple)},
        file_(sink.open(options_.path, /*executable=*/!options_.is_static && !is_wasm())),
        header_(open_companion(facts_.header_path, "header")) {
    if (const std::string path = binding_path(options_.path, machine_.triple); !path.empty())
      binding_ = open_companion(path, is_wasm() ? "loader" : "import library");
  }

  ArtifactFacts write() && {
    announce("plan");
    facts_.stages = {timed("plan", [&] { plan(); }), {}, {}};
    announce("emit");
    const bool weights_wait = !weights_file_ && library_->puts_weights_last();
    const auto timed_weights = [&] { return timed("weights", [&] { write_weights(); }); };
    parallel_for(weights_wait ? 1 : 2, options_.jobs,
                 [&](int64_t k) { facts_.stages[1 + k] = k == 0 ? timed("emit", [&] { emit(); }) : timed_weights(); });
    announce("link");
    facts_.stages.push_back(timed("link", [&] { link(); }));
    if (weights_wait) facts_.stages[2] = timed_weights();
    facts_.stages.back().seconds += timed("link", [&] { commit(); }).seconds;
    add_facts();
    return std::move(facts_);
  }

 private:
  [[nodiscard]] bool is_wasm() const { return target_.format == ObjectFormat::wasm; }

  std::unique_ptr<Output> open_companion(const std::string& path, std::string_view role) {
    if (path == options_.path) throw UsageError(fmt::format("{}: the library would replace its own {}", path, role));
    return sink_.open(path, /*executable=*/false);
  }

  void announce(std::string_view stage) const {
    if (options_.on_stage) options_.on_stage(stage);
  }

  void plan() {
    constexpr int64_t most_embedded_by_default = int64_t{1} << 30;
    weights_.emplace(modules_of(flavors_));
    for (const Flavor& flavor : flavors_) scheduled_.emplace_back(flavor, *weights_, std::ssize(scheduled_));
    if (is_wasm()) require_fit_in_wasm32(scheduled_.back().variants.back());
    const int64_t bytes = weights_->bytes();
    if (options_.external_weights.value_or(bytes > most_embedded_by_default)) {
      facts_.weights_path = weights_path(options_.path);
      if (facts_.weights_path != options_.path && options_.before_weights_file)
        options_.before_weights_file(facts_.weights_path);
      weights_file_ = open_companion(facts_.weights_path, "weights");
    }
    stored_ = {.bytes = bytes,
               .file_name = std::string(file_name_of(facts_.weights_path)),
               .is_in_image = !weights_file_ && !is_wasm()};
    if (!stored_.is_in_image) {
      stored_.header = {{'O', 'N', 'N', 'X', 'C', 'W', 'T', 'S'},
                        weights_format,
                        {},
                        static_cast<uint64_t>(weights_alignment(target_, bytes)),
                        static_cast<uint64_t>(bytes)};
    }
    const int64_t embedded = weights_file_ ? 0 : bytes;
    library_ = make_library(embedded);
    // More than the code of nearly any model, so that adding it does not move the weights of a library in memory.
    constexpr int64_t room_for_code = 16 << 20;
    if (embedded > room_for_code) file_->reserve(embedded + room_for_code);
  }

  [[nodiscard]] std::unique_ptr<LibraryFile> make_library(int64_t embedded) const {
    const std::string file_name(file_name_of(options_.path));
    if (target_.format == ObjectFormat::elf) {
      if (options_.is_static) return std::make_unique<StaticLibrary>(target_, options_.name, embedded);
      return std::make_unique<SharedLibrary>(target_, options_.name, embedded);
    }
    ONNXC_ASSERT(!options_.is_static);
    if (is_wasm()) return std::make_unique<WasmModule>(target_, file_name, stored_, scheduled_.front());
    return std::make_unique<Dll>(target_, options_.name, file_name,
                                 weights_file_ ? std::nullopt : std::optional(embedded));
  }

  void emit() {
    facts_.code_was_cached = true;
    for (ScheduledFlavor& flavor : scheduled_) {
      flavor.code = emit_code(*flavor.backend, flavor.kernel_prefix, options_.code_store, options_.jobs);
      facts_.code_was_cached = facts_.code_was_cached && flavor.code.was_cached;
    }
  }

  void write_weights() {
    Output& file = weights_file_ ? *weights_file_ : *file_;
    const int64_t offset = weights_file_ ? static_cast<int64_t>(stored_.header.offset) : library_->weights_offset();
    // The last weight may end before its cache line does, so this gives the file its size.
    if (!stored_.is_in_image) file.write_at(offset + stored_.bytes - 1, std::array<std::byte, 1>{});
    WeightLayout::Written written = weights_.value().write(file, offset, options_.jobs, weights_file_ != nullptr);
    facts_.warnings = std::move(written.warnings);
    if (!weights_file_) return;
    std::ranges::copy(written.digest, stored_.header.id);
    file.write_at(0, std::as_bytes(std::span(&stored_.header, 1)));
  }

  /// For the linker's files, if there is no temporary folder.
  [[nodiscard]] std::string last_resort_folder() const {
    if (!sink_.writes_files()) return "/dev/shm";
    const size_t folder_end = options_.path.size() - file_name_of(options_.path).size();
    return folder_end == 0 ? "." : options_.path.substr(0, folder_end);
  }

  void link() {
    std::vector<std::string> objects;
    for (ScheduledFlavor& flavor : scheduled_) std::ranges::move(flavor.code.objects, std::back_inserter(objects));
    objects.push_back(program_object(scheduled_, stored_, options_));
    const LibraryFile::Linked linked = library_->write(*file_, objects, last_resort_folder());
    facts_.file_bytes = linked.file_bytes;
    facts_.code_bytes = linked.code_bytes;
    if (binding_) binding_->write_at(0, std::as_bytes(std::span(linked.binding)));
    const Variant& general = flavors_.front().variants.back();
    const std::string header = is_wasm() ? typescript_declarations(general) : c_header(general, options_.name);
    header_->write_at(0, std::as_bytes(std::span(header)));
  }

  /// The library goes last, as it is the file that build systems look at.
  void commit() {
    header_->commit();
    if (binding_) binding_->commit();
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
  }

  const std::span<const Flavor> flavors_;
  Sink& sink_;
  const ArtifactOptions options_;
  const Machine& machine_;
  const TargetFiles target_;
  ArtifactFacts facts_;
  std::unique_ptr<Output> file_;
  std::unique_ptr<Output> header_;
  /// Null for a target that has none.
  std::unique_ptr<Output> binding_;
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
  return std::string(without_extension(library_path)) + ".weights";
}

std::string header_path(std::string_view library_path) { return declarations_path(library_path, ""); }

std::string default_prefix(std::string_view library_path) {
  std::string prefix;
  for (const char c : file_name_of(without_extension(library_path))) {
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
