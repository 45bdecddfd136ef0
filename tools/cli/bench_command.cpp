#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "compiler/support/text.h"
#include "tools/cli/display.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/benchmark.h"

namespace onnxc::cli {
namespace {

constexpr size_t inputs_shown = 6;
constexpr size_t nodes_shown = 3;

struct Arguments {
  driver::BenchmarkOptions options;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  int64_t device = -1;
  bool json = false;
};

void print_latency(const driver::Benchmark& result) {
  fmt::print("{} on {}\n", result.artifact, counted(result.threads, "thread"));
  Table rows;
  for (const driver::BenchmarkInput& input :
       std::span(result.inputs).first(std::min(inputs_shown, result.inputs.size()))) {
    rows.push_back({rows.empty() ? "inputs" : "",
                    fmt::format("{}: {}{}", printable(input.name), driver::describe_type(input.value),
                                input.generated ? ", generated" : "")});
  }
  if (result.inputs.size() > rows.size())
    rows.push_back({"", fmt::format("and {} more", result.inputs.size() - rows.size())});
  const driver::Latency& latency = result.latency;
  rows.push_back({"load", human_seconds(result.load_seconds)});
  rows.push_back({"first run", human_seconds(result.first_run_seconds)});
  rows.push_back(
      {"median", fmt::format("{} over {} (min {}, p90 {})", human_seconds(latency.median), counted(latency.runs, "run"),
                             human_seconds(latency.min), human_seconds(latency.p90))});
  if (result.ceilings) {
    rows.push_back(
        {"ceilings", fmt::format("{:.1f} GFLOP/s, {:.1f} GB/s from memory", 1e-9 * result.ceilings->flops_per_second,
                                 1e-9 * result.ceilings->bytes_per_second)});
  }
  print_table(rows, "ll");
}

std::vector<std::string> profile_row(const driver::KernelProfile& row, double total_seconds,
                                     const driver::Ceilings& ceilings) {
  const auto rate = [&](double amount) {
    return amount > 0 && row.seconds > 0 ? fmt::format("{:.1f}", 1e-9 * amount / row.seconds) : "-";
  };
  const auto share = [&](double amount, double ceiling) {
    return amount > 0 && row.seconds * ceiling > 0 ? fmt::format("{:.0f}%", 100 * amount / row.seconds / ceiling) : "-";
  };
  return {row.kernel,
          human_seconds(row.seconds),
          fmt::format("{:.1f}%", total_seconds > 0 ? 100 * row.seconds / total_seconds : 0),
          fmt::format("{:g}", row.calls),
          rate(row.flops),
          share(row.flops, ceilings.flops_per_second),
          rate(row.bytes),
          share(row.bytes, ceilings.bytes_per_second),
          first_names(row.nodes, nodes_shown)};
}

void accumulate(driver::KernelProfile& total, const driver::KernelProfile& row) {
  total.calls += row.calls;
  total.seconds += row.seconds;
  total.flops += row.flops;
  total.bytes += row.bytes;
}

void print_profile(const std::vector<driver::KernelProfile>& profile, const driver::Ceilings& ceilings) {
  driver::KernelProfile total{.kernel = "all"};
  std::map<std::string, driver::KernelProfile> by_kind;
  for (const driver::KernelProfile& row : profile) {
    accumulate(total, row);
    accumulate(by_kind.try_emplace(row.kind, driver::KernelProfile{"all " + row.kind}).first->second, row);
  }
  Table rows{{}, {"kernel", "time", "share", "calls", "GFLOP/s", "of peak", "GB/s", "of peak", "nodes"}};
  for (const driver::KernelProfile& row : profile) rows.push_back(profile_row(row, total.seconds, ceilings));
  rows.emplace_back();
  for (const auto& [kind, row] : by_kind) rows.push_back(profile_row(row, total.seconds, ceilings));
  rows.push_back(profile_row(total, total.seconds, ceilings));
  print_table(rows, "lrrrrrrrl");
}

void bench(const Arguments& arguments) {
  driver::BenchmarkOptions options = arguments.options;
  options.pins = driver::parse_pins(arguments.shapes, arguments.dims);
  options.device = chosen_device(arguments.device);
  const driver::Benchmark result = driver::benchmark(options);
  if (arguments.json) {
    fmt::print("{}", driver::to_json(result));
    return;
  }
  print_latency(result);
  if (result.profile) print_profile(*result.profile, result.ceilings.value_or(driver::Ceilings()));
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<Arguments>();
  driver::BenchmarkOptions& options = arguments->options;
  return {.name = "bench",
          .summary = "Time a compiled model, on given or generated inputs",
          .examples = {"onnx-compile bench model.so --dim batch=8 --threads 4",
                       "onnx-compile bench model.so --inputs in.npz --profile",
                       "onnx-compile bench model.so --runs 100 --json"},
          .options = {artifact_argument(options.artifact),
                      inputs_option(options.inputs.bundle),
                      input_option(options.inputs.assignments),
                      shapes_option(arguments->shapes),
                      dim_option(arguments->dims),
                      threads_option(options.threads),
                      device_option(arguments->device),
                      load_state_option(options.state_file),
                      at_least(0, {"--state-length", &options.state_length, "N",
                                   "Start each run from a generated state of N positions"}),
                      {.names = "--seconds",
                       .target = &options.seconds,
                       .value_name = "S",
                       .help = "How long to keep running; by default 2",
                       .at_least = 0},
                      {.names = "--runs",
                       .target = &options.runs,
                       .value_name = "N",
                       .help = "Time exactly this many runs instead",
                       .at_least = 1},
                      {"--profile", &options.profile, "", "Also show each kernel's time, speed and ONNX nodes"},
                      {"--trace", &options.trace, "FILE.json",
                       "Write a timeline of the kernels, for Perfetto or chrome://tracing"},
                      {"--ceilings", &options.ceilings, "", "Also measure the CPU's peak speed and memory bandwidth"},
                      {"--json", &arguments->json, "", "Print the results as JSON"}},
          .run = [arguments] { bench(*arguments); }};
}

}  // namespace onnxc::cli
