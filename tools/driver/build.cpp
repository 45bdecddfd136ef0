#include "tools/driver/build.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <sstream>

#include "backends/package/file_names.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "tools/driver/cache/cache.h"
#include "tools/driver/cache/content_hash.h"
#include "tools/driver/depfile.h"
#include "tools/driver/paths.h"
#include "tools/driver/stopwatch.h"

namespace onnxc::driver {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

Texts split(const std::string& text, char separator) {
  Texts pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

std::string file_name(const std::string& path) { return fs::path(path).filename(); }

/// Changes if one of the files is written to or replaced.
std::string change_marks(const Texts& paths) {
  return join(paths, " ", [](const std::string& path) {
    struct stat status{};
    ::stat(path.c_str(), &status);
    return fmt::format("{}:{}:{}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  });
}

/// What a compile wrote. In the cache its fields are divided by NUL characters.
struct Record {
  std::string outputs_hash;
  /// The files' names, divided by slashes. They share a folder.
  std::string output_names;
  std::string report_json;
  Texts warnings;

  [[nodiscard]] std::string serialize() const {
    std::string text = outputs_hash + '\0' + output_names + '\0' + report_json;
    for (const std::string& warning : warnings) text += '\0' + warning;
    return text;
  }

  static std::optional<Record> parse(const std::string& text) {
    const Texts fields = split(text, '\0');
    if (fields.size() < 3) return std::nullopt;
    return Record{fields[0], fields[1], fields[2], {fields.begin() + 3, fields.end()}};
  }
};

class Builder {
 public:
  Builder(const Job& job, const std::string& records_folder)
      : job_(job),
        options_(job.compile),
        output_(output_path(job.compile)),
        jobs_(job.compile.jobs > 0 ? job.compile.jobs : available_cpus()) {
    const std::string& folder = job.cache_folder.empty() ? records_folder : job.cache_folder;
    if (!folder.empty() && output_ != "-") cache_.emplace(folder, job.cache_bytes);
    if (cache_ && !job.cache_folder.empty()) options_.code_store = &*cache_;
  }

  Build run() && {
    check_outputs();
    const Texts sources = cache_ || !job_.depfile.empty() ? find_sources() : Texts();
    const std::string depfile = job_.depfile.empty() ? "" : make_depfile(sources);
    if (cache_) {
      build_with_cache(sources);
    } else {
      build_.report = compile(options_);
    }
    if (!job_.depfile.empty()) write_depfile(depfile);
    build_.report.seconds = clock_.seconds();
    return std::move(build_);
  }

 private:
  /// compile() checks the rest.
  void check_outputs() const {
    Texts outputs = possible_outputs(job_);
    for (const std::string& path : outputs) refuse_overwriting(path, job_.option_files);
    if (job_.depfile.empty()) return;
    if (output_ == "-") throw UsageError("--depfile needs an output file");
    outputs.back() = options_.model;
    refuse_overwriting(job_.depfile, outputs);
    const OutputFile trial(job_.depfile);
  }

  /// The model and its data files.
  [[nodiscard]] Texts find_sources() const {
    Texts sources =
        with_context([&] { return options_.model; }, [&] { return frontend::read_model(options_.model).data_files; });
    sources.insert(sources.begin(), options_.model);
    return sources;
  }

  [[nodiscard]] std::string make_depfile(Texts inputs) const {
    refuse_overwriting(job_.depfile, inputs);
    inputs.insert(inputs.end(), job_.option_files.begin(), job_.option_files.end());
    return depfile_text(output_, std::move(inputs));
  }

  void build_with_cache(const Texts& sources) {
    const std::string machines = describe_machines(options_);
    const std::string marks = change_marks(sources);
    const std::string source_hash = hash_files(sources, jobs_);
    // The output's name is part of its contents: it gives the default prefix, and the name of the file of weights.
    build_.key = hash_bytes(fmt::format("{}\n{}{}\n{}\n{}", source_hash, machines, describe_options(options_),
                                        options_.name, file_name(output_)));
    if (options_.dump_folder.empty() && reuse_outputs(sources)) return;

    options_.properties.emplace_back("source_hash", source_hash);
    build_.report = compile(options_);
    build_.cache = cache_.value().had_all_code() ? CacheUse::code
                   : job_.cache_folder.empty()   ? CacheUse::off
                                                 : CacheUse::miss;
    const std::string json = to_json(build_.report);
    if (change_marks(sources) == marks) record_outputs(json);
    cache_.value().trim();
    if (!cache_.value().trouble().empty())
      build_.report.warnings.push_back("the cache was not updated: " + cache_.value().trouble());
    if (!options_.report.empty()) write_file(options_.report, with_cache_use(json, build_));
  }

  [[nodiscard]] std::optional<std::string> hash_outputs(const Texts& paths) const {
    try {
      return hash_files(paths, jobs_);
    } catch (const UserError&) {
      return std::nullopt;
    }
  }

  void record_outputs(const std::string& json) {
    Texts outputs = build_.report.outputs;
    std::erase(outputs, options_.report);
    const std::optional<std::string> hash = hash_outputs(outputs);
    if (!hash) return;
    const Record record{*hash, join(outputs, "/", file_name), json, build_.report.warnings};
    cache_.value().write(Cache::Kind::outputs, build_.key, record.serialize());
  }

  bool reuse_outputs(const Texts& sources) {
    const std::optional<Record> record =
        Record::parse(cache_.value().read(Cache::Kind::outputs, build_.key).value_or(""));
    if (!record) return false;
    Texts outputs = split(record->output_names, '/');
    for (std::string& name : outputs) name = fs::path(output_).replace_filename(name);
    if (hash_outputs(outputs) != record->outputs_hash) return false;

    build_.cache = CacheUse::up_to_date;
    Report& report = build_.report;
    report.model = options_.model;
    report.outputs = outputs;
    report.sources = sources;
    report.warnings = record->warnings;
    report.remarks = remarks_in(record->report_json);
    report.seconds = clock_.seconds();
    if (options_.report.empty()) return true;
    refuse_overwriting(options_.report, sources);
    refuse_overwriting(options_.report, outputs);
    report.outputs.push_back(options_.report);
    write_file(options_.report, with_cache_use(record->report_json, build_));
    return true;
  }

  void write_depfile(const std::string& text) const {
    write_file(job_.depfile, text);
    // Make goes by times, and would ask again and again for an output that is older than the model.
    if (build_.cache != CacheUse::up_to_date) return;
    for (const std::string& path : build_.report.outputs) ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  }

  const Stopwatch clock_;
  const Job& job_;
  CompileOptions options_;
  const std::string output_;
  const int jobs_;
  std::optional<Cache> cache_;
  Build build_;
};

}  // namespace

std::string_view to_string(CacheUse use) {
  constexpr std::array names{"off", "miss", "code", "up-to-date"};
  return names.at(static_cast<size_t>(use));
}

std::string describe_machines(const CompileOptions& options) {
  std::string text;
  for (const auto& backend : make_backends(options)) {
    const backends::Machine& machine = backend->machine();
    text += fmt::format("{} {} {} {}\n", machine.triple, machine.cpu, join(machine.features, ",", std::identity()),
                        hash_bytes(backend->fingerprint()));
  }
  return text;
}

Build build(const Job& job, const std::string& records_folder) { return Builder(job, records_folder).run(); }

std::vector<std::string> possible_outputs(const Job& job) {
  const CompileOptions& options = job.compile;
  Texts paths{output_path(options)};
  if (options.emit == Emit::shared || options.emit == Emit::archive) {
    std::ranges::move(backends::companion_paths(paths.front(), options.triple), std::back_inserter(paths));
    if (options.weights != Weights::embedded) paths.push_back(backends::weights_path(paths.front()));
  }
  if (!options.report.empty()) paths.push_back(options.report);
  if (!job.depfile.empty()) paths.push_back(job.depfile);
  return paths;
}

}  // namespace onnxc::driver
