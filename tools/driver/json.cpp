#include "tools/driver/build.h"
#include "tools/driver/cache/cache.h"
#include "tools/driver/devices.h"
#include "tools/driver/json_document.h"
#include "tools/driver/report.h"

namespace onnxc::driver {
namespace {

constexpr int report_version = 1;
constexpr int cache_version = 1;
constexpr int devices_version = 1;

Json describe(const backends::ArtifactFacts& artifact) {
  const auto function = [](const backends::FunctionFacts& facts) {
    return Json{{"name", facts.name}, {"call_sites", facts.call_sites}, {"launches", facts.launches}};
  };
  const auto kernel = [](const backends::KernelInfo& info) {
    return Json{{"name", info.name}, {"kind", info.kind}, {"on_device", info.on_device}};
  };
  const auto cpu = [](const backends::Machine& machine) {
    return Json{{"cpu", machine.cpu}, {"features", machine.features}};
  };
  const auto placement = [](const backends::Placement& node) {
    return Json{{"function", node.function},
                {"kind", node.kind},
                {"nodes", node.nodes},
                {"on_device", node.on_device},
                {"reason", node.reason}};
  };
  return {{"name", artifact.name},
          {"functions", array_of(artifact.functions, function)},
          {"kernels", array_of(artifact.kernels, kernel)},
          {"launches", artifact.launches},
          {"cpus", array_of(artifact.cpus, cpu)},
          {"specializations", artifact.specializations},
          {"states", artifact.states},
          {"placement", array_of(artifact.placements, placement)},
          {"weights_file", artifact.weights_path.empty() ? Json() : Json(artifact.weights_path)},
          {"memory",
           {{"file_bytes", artifact.file_bytes},
            {"weight_bytes", artifact.weight_bytes},
            {"code_bytes", artifact.code_bytes},
            {"arena_bytes", artifact.arena_bytes ? Json(*artifact.arena_bytes) : Json()}}}};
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
    return Json{{"name", record.name},
                {"seconds", record.seconds},
                {"changed", record.changed},
                {"nodes_before", record.nodes_before},
                {"nodes_after", record.nodes_after}};
  };
  const auto remark = [](const ir::Remark& made) {
    return Json{{"pass", made.pass}, {"kind", to_string(made.kind)}, {"nodes", made.nodes}, {"message", made.message}};
  };
  Json json{{"model", {{"path", report.model}, {"nodes", report.nodes}}},
            {"sources", report.sources},
            {"outputs", report.outputs},
            {"warnings", report.warnings},
            {"target",
             {{"backend", report.target},
              {"device_id", report.machine.device_id},
              {"triple", report.machine.triple},
              {"cpu", report.machine.cpu},
              {"features", report.machine.features}}},
            {"blocks", array_of(report.blocks, block)}};
  if (report.artifact) json.update(describe(*report.artifact));
  json["cache"] = to_string(CacheUse::off);
  json["stages"] = array_of(report.stages, stage);
  json["passes"] = array_of(report.passes, pass);
  json["remarks"] = array_of(report.remarks, remark);
  json["seconds"] = report.seconds;
  return document("onnx-compile report", report_version, json);
}

std::vector<ir::Remark> remarks_in(const std::string& json) {
  using Kind = ir::Remark::Kind;
  std::vector<ir::Remark> remarks;
  for (const Json& remark : Json::parse(json).value("remarks", Json::array())) {
    const Kind kind = remark.at("kind").get<std::string>() == to_string(Kind::applied) ? Kind::applied : Kind::missed;
    remarks.push_back({remark.at("pass"), kind, remark.at("nodes"), remark.at("message")});
  }
  return remarks;
}

std::string with_cache_use(const std::string& json, const Build& build) {
  Json report = Json::parse(json);
  report["cache"] = to_string(build.cache);
  if (build.cache == CacheUse::up_to_date) {
    report["model"]["path"] = build.report.model;
    report["sources"] = build.report.sources;
    report["outputs"] = build.report.outputs;
    report["stages"] = report["passes"] = Json::array();
    report["seconds"] = build.report.seconds;
  }
  return to_text(report);
}

std::string to_json(const CacheStatistics& statistics) {
  return document("onnx-compile cache", cache_version,
                  {{"code_entries", statistics.code_entries},
                   {"output_entries", statistics.output_entries},
                   {"bytes", statistics.bytes},
                   {"most_bytes", statistics.most_bytes},
                   {"libraries", statistics.libraries},
                   {"library_bytes", statistics.library_bytes}});
}

std::string to_json(const std::vector<DeviceInfo>& devices) {
  const auto device = [](const DeviceInfo& info) {
    return Json{{"backend", info.backend},
                {"device_id", info.id},
                {"name", info.name},
                {"architecture", info.architecture},
                {"memory_bytes", info.memory_bytes}};
  };
  return document("onnx-compile devices", devices_version, {{"devices", array_of(devices, device)}});
}

}  // namespace onnxc::driver
