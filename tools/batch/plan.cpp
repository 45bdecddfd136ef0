#include "tools/batch/plan.h"

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "backends/package/file_names.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/driver/build.h"
#include "tools/driver/paths.h"

namespace onnxc::driver {
namespace {

namespace fs = std::filesystem;

constexpr int64_t manifest_version = 1;

bool is_folder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

/// Relative to `folder`. Hidden files and folders are left out, such as .git and the ._model.onnx that macOS adds.
std::vector<fs::path> models_in(const fs::path& folder) {
  std::vector<fs::path> models;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error); !error && file != fs::end(file); file.increment(error)) {
    const fs::path& path = file->path();
    if (path.filename().string().starts_with('.')) {
      file.disable_recursion_pending();
    } else if (same_key(path.extension().string(), ".onnx") && !is_folder(path)) {
      models.push_back(path.lexically_relative(folder));
    }
  }
  if (error) fail("{}: cannot list all of the folder: {}", folder.string(), error.message());
  if (models.empty()) fail("{}: there is no .onnx file in the folder", folder.string());
  std::ranges::sort(models);
  return models;
}

/// Takes a member out of a map, under any of its names.
std::optional<Document> take(Document& map, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Document* found = map.find(name);
    if (found == nullptr) continue;
    Document member = *found;
    map.items.erase(map.items.begin() + (found - map.items.data()));
    return member;
  }
  return std::nullopt;
}

/// Whether two jobs make one model's libraries for different systems, under one stem.
bool are_siblings(const CompileOptions& a, const CompileOptions& b) {
  return backends::library_extension(a.triple) != backends::library_extension(b.triple) &&
         backends::without_extension(a.output) == backends::without_extension(b.output) &&
         resolved_path(a.model) == resolved_path(b.model);
}

/// Siblings would all call their weights the same, so by default only that for Linux may have a file of them.
void embed_weights_of_siblings(std::vector<PlannedJob>& jobs) {
  for (PlannedJob& planned : jobs) {
    CompileOptions& options = planned.job.compile;
    if (options.weights != Weights::automatic || backends::library_extension(options.triple) == ".so") continue;
    const auto is_sibling = [&](const PlannedJob& other) { return are_siblings(options, other.job.compile); };
    if (std::ranges::any_of(jobs, is_sibling)) options.weights = Weights::embedded;
  }
}

/// Linux and Windows have the same header, so both may write it.
bool have_equal_headers(CompileOptions a, const CompileOptions& b) {
  a.weights = b.weights;
  return are_siblings(a, b) && a.name == b.name && describe_options(a) == describe_options(b);
}

class Planner {
 public:
  Planner(const std::string& folder, const Layer& flags) : folder_(folder) {
    std::tie(config_, flags_) = split_config(flags);
    if (flags.contains("config")) read_files_.push_back(flags.at("config").as_path());
    // What is wrong with every job is said once.
    make_job("", std::vector{flags});
  }

  void add(const std::string& input) {
    if (is_manifest(input)) {
      add_manifest(input);
    } else {
      add_models(input, std::nullopt, {}, {});
    }
  }

  std::vector<PlannedJob> finish(const std::vector<std::string>& other_outputs) && {
    if (jobs_.empty()) fail("the batch has no model");
    std::map<std::string, std::string> users;
    for (const std::string& path : read_files_) users[resolved_path(path)] = "";
    for (const auto& [job, error] : jobs_) {
      users[resolved_path(job.compile.model)] = "";
      for (const std::string& path : job.option_files) users[resolved_path(path)] = "";
    }
    const auto claim = [&](const std::string& path, const std::string& writer) {
      const auto [user, is_new] = users.emplace(resolved_path(path), writer);
      if (is_new) return;
      if (user->second.empty()) throw UsageError(fmt::format("{} would overwrite the input {}", writer, path));
      throw UsageError(fmt::format("{} and {} would both write {}", user->second, writer, path),
                       "give the folder that holds the models, whose layout is mirrored, or give each model an "
                       "\"output\" in a manifest");
    };
    embed_weights_of_siblings(jobs_);
    std::map<std::string, const CompileOptions*> headers;
    for (const auto& [job, error] : jobs_) {
      const std::string header = backends::declarations_path(job.compile.output, job.compile.triple);
      const auto [first, is_new] = headers.emplace(header, &job.compile);
      const bool shares_header = !is_new && have_equal_headers(*first->second, job.compile);
      for (const std::string& path : possible_outputs(job)) {
        if (path != header || !shares_header) claim(path, job.compile.model);
      }
    }
    for (const std::string& path : other_outputs) claim(path, "a report");
    return std::move(jobs_);
  }

 private:
  void add_manifest(const std::string& path) {
    read_files_.push_back(path);
    const Document manifest = read_document(path);
    if (manifest.kind == Document::Kind::list) return add_entries(manifest, {});
    const Document* version = manifest.find("version");
    if (version != nullptr && version->as_integer(1) > manifest_version) {
      version->refuse(fmt::format("this onnx-compile reads manifests up to version {}", manifest_version));
    }
    Document known = manifest;
    std::erase_if(known.items, [](const Document& member) { return is_comment(member); });
    known.allow_only({"version", "defaults", "models"});
    const Document* defaults = manifest.find("defaults");
    add_entries(manifest.at("models"), defaults == nullptr ? Layer() : to_layer(*defaults));
  }

  void add_entries(const Document& entries, const Layer& defaults) {
    for (Document entry : entries.as_list()) {
      if (entry.kind != Document::Kind::map) {
        add_models(entry.as_path(), std::nullopt, defaults, {});
        continue;
      }
      const std::optional<Document> model = take(entry, {"model", "path"});
      if (!model) entry.refuse("the key \"model\" is missing");
      const std::optional<Document> output = take(entry, {"output"});
      add_models(model->as_path(), output ? std::optional(output->as_text()) : std::nullopt, defaults, to_layer(entry));
    }
  }

  void add_models(const fs::path& path, const std::optional<fs::path>& output, const Layer& defaults,
                  const Layer& own) {
    const std::vector layers{config_, defaults, own, flags_};
    for (const Layer& layer : layers) {
      if (layer.contains("output")) layer.at("output").refuse("in a batch, only a model's own entry names its output");
    }
    if (!is_folder(path))
      return add_job(path, output.value_or(path.filename()), output && output->has_extension(), layers);
    for (const fs::path& model : models_in(path)) add_job(path / model, output.value_or("") / model, false, layers);
  }

  /// `output` is relative to the batch's folder.
  void add_job(const fs::path& model, fs::path output, bool keep_extension, const std::vector<Layer>& layers) {
    PlannedJob& planned = jobs_.emplace_back(PlannedJob{.job = {.compile = {.model = model}}});
    try {
      planned.job = make_job(model, layers);
    } catch (const Error& error) {
      planned.error.emplace(error.what(), error.hint());
    }
    CompileOptions& options = planned.job.compile;
    if (!keep_extension)
      output.replace_extension(
          fs::path(output_path({.model = "model", .emit = options.emit, .triple = options.triple})).extension());
    options.output = folder_ / output;
    std::string flattened = output.is_absolute() ? output.filename() : output.lexically_normal();
    std::ranges::replace(flattened, '/', '_');
    if (options.name.empty()) options.name = backends::default_prefix(flattened);
  }

  fs::path folder_;
  Layer config_;
  Layer flags_;
  std::vector<std::string> read_files_;
  std::vector<PlannedJob> jobs_;
};

}  // namespace

bool is_manifest(const std::string& path) {
  const std::string extension = fs::path(path).extension();
  return !is_folder(path) &&
         (same_key(extension, ".json") || same_key(extension, ".yaml") || same_key(extension, ".yml"));
}

std::vector<PlannedJob> plan_batch(const std::vector<std::string>& inputs, const std::string& folder,
                                   const Layer& flags, const std::vector<std::string>& other_outputs) {
  Planner planner(folder, flags);
  for (const std::string& input : inputs) planner.add(input);
  return std::move(planner).finish(other_outputs);
}

}  // namespace onnxc::driver
