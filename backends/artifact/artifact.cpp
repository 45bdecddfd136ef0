#include "backends/artifact/artifact.h"

#include <algorithm>
#include <chrono>

#include "backends/artifact/c_header.h"
#include "backends/artifact/program_object.h"
#include "backends/artifact/shared_library.h"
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

void add_schedule_facts(const Schedule& schedule, ArtifactFacts& facts) {
  for (const ScheduledFunction& function : schedule.functions) {
    facts.functions.push_back({function.function->name(), function.call_sites, function.launches});
  }
  facts.launches = schedule.entry().launches_with_callees;
  facts.arena_bytes = schedule.slots.constant_value(schedule.entry().arena_bytes);
  facts.weight_bytes = schedule.weights.bytes();
}

}  // namespace

ArtifactFacts write_artifact(const ir::Module& module, Backend& backend, const ArtifactOptions& given) {
  const ArtifactOptions options = with_prefix(given);
  const auto announce = [&](std::string_view stage) {
    if (options.on_stage) options.on_stage(stage);
  };
  ArtifactFacts facts{.name = options.name, .header_path = header_path(options.path)};
  if (facts.header_path == options.path) throw UsageError(options.path + ": the library would replace its own header");
  OutputFile file(options.path, /*executable=*/true);
  OutputFile header(facts.header_path);

  announce("plan");
  std::optional<Schedule> schedule;
  std::string program;
  const StageTime planning = timed("plan", [&] {
    schedule.emplace(module, backend);
    program = program_object(*schedule, backend, options);
  });
  const SharedLibrary library(target_files(backend.machine().triple), options.name, schedule->weights.bytes());

  announce("emit");
  std::vector<std::string> objects;
  const auto emit = [&] { objects = backend.emit(CodeForm::object, kernel_prefix(options.name), options.jobs); };
  const auto write_weights = [&] { schedule->weights.write(file, library.weights_offset(), options.jobs); };
  facts.stages = {planning, {}, {}};
  parallel_for(2, options.jobs, [&](int64_t k) {
    facts.stages[1 + k] = k == 0 ? timed("emit", emit) : timed("weights", write_weights);
  });

  announce("link");
  facts.stages.push_back(timed("link", [&] {
    objects.push_back(std::move(program));
    const size_t folder_end = name_start(options.path);
    facts.file_bytes = library.write(file, objects, folder_end == 0 ? "." : options.path.substr(0, folder_end));
    header.append(c_header(module, options.name));
    // The library goes last, as it is the file that build systems look at.
    header.commit();
    file.commit();
  }));
  facts.code_bytes = facts.file_bytes - library.code_offset();
  facts.kernels = backend.kernels();
  add_schedule_facts(*schedule, facts);
  return facts;
}

std::string kernel_text(const ir::Module& module, Backend& backend, CodeForm form, const ArtifactOptions& options) {
  const Schedule schedule(module, backend);
  return join(backend.emit(form, kernel_prefix(with_prefix(options).name), options.jobs), "\n", std::identity());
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
