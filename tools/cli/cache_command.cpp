#include <memory>

#include "compiler/support/text.h"
#include "tools/cli/compile_flags.h"
#include "tools/cli/display.h"
#include "tools/driver/cache/cache.h"

namespace onnxc::cli {
namespace {

struct Arguments {
  std::string action;
  CompileFlags flags;
  bool json = false;
};

void manage_cache(const Arguments& arguments) {
  const driver::Job job = arguments.flags.job("");
  const std::string folder = job.cache_folder.empty() ? driver::default_cache_folder() : job.cache_folder;
  const driver::Cache cache(folder, job.cache_bytes);
  if (arguments.action == "clear") cache.clear();
  const driver::CacheStatistics held = cache.statistics();
  if (arguments.json) return fmt::print("{}", to_json(held));
  fmt::print("{}\n", folder);
  print_table({{"entries", fmt::format("{}: {} of code, {} of outputs", held.code_entries + held.output_entries,
                                       held.code_entries, held.output_entries)},
               {"size", fmt::format("{} of at most {}", human_bytes(held.bytes), human_bytes(held.most_bytes))},
               {"libraries", fmt::format("{}, of {}", held.libraries, human_bytes(held.library_bytes))}},
              "ll");
}

}  // namespace

Command cache_command() {
  const auto arguments = std::make_shared<Arguments>();
  const Option action{"ACTION", &arguments->action, "", "stats or clear", true, {"stats", "clear"}};
  return {.name = "cache",
          .summary = "Show what the cache holds, or empty it",
          .examples = {"onnx-compile cache stats", "onnx-compile cache clear --cache-dir .cache"},
          .options = arguments->flags.between({action}, driver::CompileOption::for_cache,
                                              {{"--json", &arguments->json, "", "Print the same as JSON"}}),
          .run = [arguments] { manage_cache(*arguments); }};
}

}  // namespace onnxc::cli
