#include "tools/batch/batch.h"
#include "tools/driver/json_document.h"

namespace onnxc::driver {
namespace {

constexpr int batch_version = 1;

}  // namespace

std::string to_json(const Batch& batch) {
  const auto job = [](const JobResult& result) {
    return Json{{"model", result.model},
                {"output", result.output},
                {"name", result.name},
                {"target", result.target},
                {"status", to_string(result.status)},
                {"failed", result.has_failed()},
                {"cache", result.cache.empty() ? Json() : Json(result.cache)},
                {"verified", result.verified},
                {"message", result.message},
                {"seconds", result.seconds}};
  };
  return document("onnx-compile batch", batch_version,
                  {{"jobs", array_of(batch.jobs, job)},
                   {"failed", batch.failures()},
                   {"interrupted", batch.interrupted_by != 0},
                   {"seconds", batch.seconds}});
}

}  // namespace onnxc::driver
