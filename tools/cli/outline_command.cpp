#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "compiler/frontend/export/extract_function.h"
#include "compiler/frontend/export/inline_calls.h"
#include "compiler/frontend/export/write_model.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/regions.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/display.h"
#include "tools/driver/options/document.h"
#include "tools/driver/paths.h"

namespace onnxc::cli {
namespace {

constexpr size_t functions_shown = 20;

struct Arguments {
  std::string model;
  std::string output;
  std::vector<std::string> scopes;
  std::vector<std::string> regions;
  std::string extract;
  std::string max_data_file_size;
  bool external_data = false;
  bool inline_calls = false;
  bool quiet = false;
};

/// 0 for an empty text.
int64_t parse_size(const std::string& text) {
  return text.empty() ? 0 : driver::argument("max-data-file-size", text).as_bytes();
}

frontend::Model rewritten_model(const Arguments& arguments) {
  frontend::Model model = frontend::read_model(arguments.model);
  for (const std::string& region : arguments.regions) {
    frontend::outline_region(model, frontend::parse_region(region, model.graph));
  }
  for (const std::string& scope : arguments.scopes) frontend::outline_scopes(model, scope);
  const bool by_hand = !arguments.regions.empty() || !arguments.scopes.empty();
  const bool has_wanted = std::ranges::count(model.functions, arguments.extract, &frontend::Function::name) > 0;
  const bool searches = arguments.extract.empty() ? !arguments.inline_calls : !has_wanted;
  if (searches && !by_hand) frontend::find_repeats(model, {.keep_overridable_initializers = true});
  if (!arguments.extract.empty()) model = frontend::extract_function(std::move(model), arguments.extract);
  if (arguments.inline_calls) frontend::inline_calls(model);
  return model;
}

void print_summary(const frontend::Model& model, const std::vector<std::string>& paths, const Arguments& arguments) {
  const std::vector<frontend::Block> blocks = frontend::list_blocks(model);
  fmt::print("{}: {} in the main graph, {}\n", paths.front(), counted(std::ssize(model.graph.nodes), "node"),
             counted(std::ssize(blocks), "function"));
  Table rows;
  for (const frontend::Block& block : std::span(blocks).first(std::min(blocks.size(), functions_shown))) {
    const char* note = block.nested ? "inside another function" : "";
    if (arguments.inline_calls && !block.nested) note = "not inlined: it is written in another opset than the model";
    rows.push_back({printable(block.name), fmt::format("{} × {}", block.calls, counted(block.nodes, "node")), note});
  }
  if (blocks.size() > rows.size()) rows.push_back({fmt::format("and {} more", blocks.size() - rows.size()), "", ""});
  print_table(rows, "lll");
  if (paths.size() == 2) fmt::print("weights are in {}\n", paths[1]);
  if (paths.size() > 2) fmt::print("weights are in {} files, {} to {}\n", paths.size() - 1, paths[1], paths.back());
}

void outline(const Arguments& arguments) {
  if (arguments.inline_calls && arguments.extract.empty() && arguments.regions.size() + arguments.scopes.size() > 0) {
    throw UsageError("--inline would undo --scope and --function");
  }
  const frontend::WriteOptions options{.external_data = arguments.external_data,
                                       .max_data_file_size = parse_size(arguments.max_data_file_size),
                                       .protected_paths = {arguments.model}};
  driver::refuse_overwriting(arguments.output, {arguments.model});
  const frontend::Model model =
      with_context([&] { return arguments.model; }, [&] { return rewritten_model(arguments); });
  const std::vector<std::string> paths = frontend::write_model(model, arguments.output, options);
  if (!arguments.quiet) print_summary(model, paths, arguments);
}

}  // namespace

Command outline_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "outline",
      .summary = "Write standard ONNX in which repeated blocks are functions",
      .examples = {"onnx-compile outline model.onnx -o outlined.onnx",
                   "onnx-compile outline model.onnx --scope 'layers\\.\\d+' -o outlined.onnx",
                   "onnx-compile outline model.onnx --function Head:hidden:logits --extract Head -o head.onnx",
                   "onnx-compile outline outlined.onnx --inline -o flat.onnx"},
      .options = {{"MODEL", &arguments->model, "", "The ONNX model", true},
                  {"-o,--output", &arguments->output, "OUT.onnx", "Where to write the model", true},
                  {"--scope", &arguments->scopes, "REGEX",
                   "Outline the scopes or module classes that match, instead of searching"},
                  {"--function", &arguments->regions, "NAME:IN1,IN2:OUT1,OUT2",
                   "Outline the region between these tensors, instead of searching"},
                  {"--extract", &arguments->extract, "NAME",
                   "Write only this function, as a model with its first call's weights"},
                  {"--inline", &arguments->inline_calls, "",
                   "Do the reverse: replace every call by its function's body"},
                  {"--external-data", &arguments->external_data, "", "Put the weights in OUT.onnx.data, however small"},
                  {"--max-data-file-size", &arguments->max_data_file_size, "SIZE",
                   "Split the weights over files of at most this size, such as 500MB"},
                  {"-q,--quiet", &arguments->quiet, "", "Print only errors"}},
      .run = [arguments] { outline(*arguments); }};
}

}  // namespace onnxc::cli
