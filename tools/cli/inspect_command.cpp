#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <span>

#include "compiler/frontend/inspect/dot.h"
#include "compiler/frontend/inspect/summary.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/artifact_description.h"
#include "tools/cli/commands.h"
#include "tools/cli/display.h"
#include "tools/driver/devices.h"

namespace onnxc::cli {
namespace {

/// Of each list; --json has them whole.
constexpr size_t values_shown = 12;
constexpr size_t blocks_shown = 20;
constexpr size_t near_misses_shown = 5;

struct Arguments {
  std::string path;
  bool json = false;
  bool dot = false;
  bool devices = false;
};

template <class Item, class ToRow>
void add_rows(Table& rows, const std::vector<Item>& items, size_t limit, const ToRow& to_row) {
  for (const Item& item : std::span(items).first(std::min(limit, items.size()))) rows.push_back(to_row(item));
  if (items.size() > limit) rows.push_back({fmt::format("and {} more", items.size() - limit)});
}

void print_values(std::string_view title, const std::vector<frontend::ValueInfo>& values) {
  fmt::print("\n{}\n", title);
  Table rows;
  add_rows(rows, values, values_shown,
           [](const frontend::ValueInfo& value) { return std::vector{printable(value.name), to_string(value.type)}; });
  print_table(rows.empty() ? Table{{"none"}} : rows, "ll");
}

void print_operators(const frontend::ModelSummary& summary) {
  fmt::print("\noperators\n");
  Table rows;
  for (const frontend::OperatorCount& count : summary.operators) {
    const std::string domain = count.domain.empty() ? "" : printable(count.domain) + "::";
    rows.push_back({domain + printable(count.op_type), std::to_string(count.nodes)});
  }
  print_table(rows, "lr");
  fmt::print("\nunsupported operators\n{}\n", summary.unsupported.empty() ? "  none" : describe(summary.unsupported));
}

void print_blocks(const frontend::ModelSummary& summary) {
  fmt::print("\nblocks\n");
  if (summary.blocks.empty()) return fmt::print("  none that repeat\n");
  const auto percent = [](double share) { return fmt::format("{:.1f}%", 100 * share); };
  Table rows{{"name", "calls", "nodes", "of all nodes", "weights", "of all weights"}};
  add_rows(rows, summary.blocks, blocks_shown, [&](const frontend::BlockSummary& entry) {
    return std::vector{printable(entry.block.name) + (entry.block.nested ? " (nested)" : ""),
                       std::to_string(entry.block.calls),
                       std::to_string(entry.block.nodes),
                       percent(summary.node_share(entry)),
                       human_bytes(entry.weight_bytes),
                       percent(summary.weight_share(entry))};
  });
  print_table(rows, "lrrrrr");
  for (const frontend::BlockSummary& entry :
       std::span(summary.blocks).first(std::min(blocks_shown, summary.blocks.size()))) {
    if (entry.block.near_misses.empty()) continue;
    fmt::print("\nnear misses of {}, by the first node that differs\n", printable(entry.block.name));
    Table misses;
    add_rows(misses, entry.block.near_misses, near_misses_shown, [](const frontend::NearMiss& miss) {
      return std::vector{printable(miss.node), printable(miss.op_type), miss.difference};
    });
    print_table(misses, "lll");
  }
}

void print_summary(const std::string& path, const frontend::ModelSummary& summary) {
  const auto opset_text = [](const frontend::Opset& opset) {
    return fmt::format("{} {}", opset.domain.empty() ? "ai.onnx" : printable(opset.domain), opset.version);
  };
  fmt::print("{}\n", path);
  print_table({{"producer", summary.producer.empty() ? "not stated" : printable(summary.producer)},
               {"IR version", std::to_string(summary.ir_version)},
               {"opsets", join(summary.opsets, ", ", opset_text)},
               {"nodes", std::to_string(summary.nodes)},
               {"weights", human_bytes(summary.weight_bytes)}},
              "ll");
  print_values("inputs", summary.inputs);
  print_values("outputs", summary.outputs);
  print_operators(summary);
  print_blocks(summary);
}

void inspect_model(const Arguments& arguments) {
  frontend::Model model = frontend::read_model(arguments.path);
  if (arguments.dot) {
    frontend::find_repeats(model);
    return fmt::print("{}", frontend::to_dot(model));
  }
  const frontend::ModelSummary summary = frontend::summarize(std::move(model));
  if (arguments.json) return fmt::print("{}", to_json(summary));
  print_summary(arguments.path, summary);
}

void print_values(std::string_view title, const std::vector<driver::ValueDescription>& values) {
  const auto size_text = [](const std::variant<int64_t, std::string>& size) {
    return size.index() == 0 ? std::to_string(std::get<0>(size)) : printable(std::get<1>(size));
  };
  fmt::print("\n{}\n", title);
  Table rows;
  add_rows(rows, values, values_shown, [&](const driver::ValueDescription& value) {
    const std::string type = value.kind == "tensor"
                                 ? fmt::format("{}[{}]", value.type, join(value.shape, ",", size_text))
                                 : fmt::format("{} of {}", value.kind, value.type);
    return std::vector{printable(value.name), (value.optional ? "optional " : "") + type};
  });
  print_table(rows.empty() ? Table{{"none"}} : rows, "ll");
}

void inspect_artifact(const Arguments& arguments) {
  if (arguments.dot) throw UsageError("--dot draws a model, not an artifact");
  const driver::ArtifactDescription artifact = driver::describe_artifact(arguments.path);
  if (arguments.json) return fmt::print("{}", to_json(artifact));
  fmt::print("{}\n", arguments.path);
  Table rows{{"library", fmt::format("{}, {}", artifact.kind, human_bytes(artifact.file_bytes))},
             {"prefix", printable(artifact.name)}};
  for (const auto& [key, value] : artifact.properties)
    rows.push_back({printable(key), value.empty() ? "none" : printable(value)});
  print_table(rows, "ll");
  print_values("inputs", artifact.inputs);
  print_values("outputs", artifact.outputs);
  if (!artifact.states.empty()) print_values("retained state", artifact.states);
}

void inspect_devices(const Arguments& arguments) {
  const std::vector<driver::DeviceInfo> devices = driver::list_devices();
  if (arguments.json) return fmt::print("{}", driver::to_json(devices));
  Table rows{{"target", "name", "architecture", "memory"}};
  for (const auto& [backend, id, name, architecture, bytes] : devices) {
    rows.push_back({backend == "cpu" ? backend : fmt::format("{}:{}", backend, id), printable(name),
                    printable(architecture), human_bytes(bytes)});
  }
  print_table(rows, "lllr", "");
}

void inspect(const Arguments& arguments) {
  if (arguments.json && arguments.dot) throw UsageError("--json and --dot cannot be given together");
  if (arguments.devices != arguments.path.empty()) throw UsageError("give a MODEL, an ARTIFACT or --devices");
  if (arguments.devices) return inspect_devices(arguments);
  with_context([&] { return arguments.path; },
               [&] { driver::is_library(arguments.path) ? inspect_artifact(arguments) : inspect_model(arguments); });
}

}  // namespace

Command inspect_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "inspect",
      .summary = "Show a model's operators and blocks, how an artifact was compiled, or the devices",
      .examples = {"onnx-compile inspect model.onnx", "onnx-compile inspect model.so --json",
                   "onnx-compile inspect --devices", "onnx-compile inspect model.onnx --dot | dot -Tsvg > model.svg"},
      .options = {{"FILE", &arguments->path, "", "An ONNX model, or a library that `onnx-compile` wrote"},
                  {"--devices", &arguments->devices, "", "List this machine's targets instead"},
                  {"--json", &arguments->json, "", "Print the same as JSON"},
                  {"--dot", &arguments->dot, "", "Print the graph for Graphviz, with each block as one box"}},
      .run = [arguments] { inspect(*arguments); }};
}

}  // namespace onnxc::cli
