// Every JSON document that the driver writes, in one file because the JSON library is slow to compile.
#include <nlohmann/json.hpp>

#include "tools/driver/benchmark.h"
#include "tools/driver/report.h"
#include "tools/driver/version.h"

namespace onnxc::driver {
namespace {

using Json = nlohmann::ordered_json;

constexpr int report_version = 1;
constexpr int benchmark_version = 1;

template <class Items, class ToJson>
Json array_of(const Items& items, const ToJson& to_json) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(to_json(item));
  return array;
}

std::string document(const char* format, int format_version, const Json& contents) {
  Json json{{"format", format}, {"version", format_version}, {"compiler", version()}};
  json.update(contents);
  // Names and paths need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json describe(const backends::ArtifactFacts& artifact) {
  const auto function = [](const backends::FunctionFacts& facts) {
    return Json{{"name", facts.name}, {"call_sites", facts.call_sites}, {"launches", facts.launches}};
  };
  const auto kernel = [](const backends::KernelInfo& info) { return Json{{"name", info.name}, {"kind", info.kind}}; };
  return {{"name", artifact.name},
          {"functions", array_of(artifact.functions, function)},
          {"kernels", array_of(artifact.kernels, kernel)},
          {"launches", artifact.launches},
          {"memory",
           {{"file_bytes", artifact.file_bytes},
            {"weight_bytes", artifact.weight_bytes},
            {"code_bytes", artifact.code_bytes},
            {"arena_bytes", artifact.arena_bytes ? Json(*artifact.arena_bytes) : Json()}}}};
}

Json describe(const KernelProfile& row) {
  return {{"kernel", row.kernel}, {"kind", row.kind},       {"function", row.function}, {"nodes", row.nodes},
          {"calls", row.calls},   {"seconds", row.seconds}, {"flops", row.flops},       {"bytes", row.bytes}};
}

}  // namespace

std::string to_json(const Report& report) {
  const auto block = [](const frontend::Block& found) {
    return Json{{"name", found.name}, {"calls", found.calls}, {"nodes", found.nodes}, {"nested", found.nested}};
  };
  const auto stage = [](const backends::StageTime& time) {
    return Json{{"name", time.name}, {"seconds", time.seconds}};
  };
  const auto pass = [](const passes::PassRecord& record) {
    return Json{{"name", record.name}, {"seconds", record.seconds}, {"changed", record.changed}};
  };
  Json json{{"model", {{"path", report.model}, {"nodes", report.nodes}}},
            {"outputs", report.outputs},
            {"target",
             {{"backend", report.target},
              {"triple", report.machine.triple},
              {"cpu", report.machine.cpu},
              {"features", report.machine.features}}},
            {"blocks", array_of(report.blocks, block)}};
  if (report.artifact) json.update(describe(*report.artifact));
  json["stages"] = array_of(report.stages, stage);
  json["passes"] = array_of(report.passes, pass);
  json["seconds"] = report.seconds;
  return document("onnx-compile report", report_version, json);
}

std::string to_json(const Benchmark& benchmark) {
  const auto input = [](const BenchmarkInput& fed) {
    return Json{{"name", fed.name},
                {"type", long_name(fed.value.tensor.type())},
                {"shape", fed.value.tensor.shape()},
                {"generated", fed.generated}};
  };
  const Latency& latency = benchmark.latency;
  Json json{{"artifact", benchmark.artifact},
            {"threads", benchmark.threads},
            {"inputs", array_of(benchmark.inputs, input)},
            {"load_seconds", benchmark.load_seconds},
            {"first_run_seconds", benchmark.first_run_seconds},
            {"runs", latency.runs},
            {"run_seconds", {{"min", latency.min}, {"median", latency.median}, {"p90", latency.p90}}}};
  if (benchmark.profile) json["profile"] = array_of(*benchmark.profile, [](const auto& row) { return describe(row); });
  return document("onnx-compile benchmark", benchmark_version, json);
}

}  // namespace onnxc::driver
