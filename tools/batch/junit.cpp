#include <fmt/core.h>

#include <sstream>

#include "compiler/support/text.h"
#include "tools/batch/batch.h"

namespace onnxc::driver {
namespace {

/// XML cannot hold control characters or invalid UTF-8 in any form, so those become \xHH.
std::string escaped_line(std::string_view line) {
  const std::string quoted = quote(line);
  std::string text;
  for (size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\' && quoted[at + 1] != 'x') ++at;
    const char c = quoted[at];
    const std::string_view rest = std::string_view(quoted).substr(at);
    if (rest.starts_with("\uFFFE") || rest.starts_with("\uFFFF")) {
      text += "\uFFFD";
      at += 2;
    } else {
      text += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '"' ? "&quot;" : std::string(1, c);
    }
  }
  return text;
}

std::string escaped(const std::string& text) {
  std::string lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines += escaped_line(line) + '\n';
  return lines;
}

std::string test_case(const JobResult& job) {
  std::string inside;
  if (job.has_failed()) {
    inside = fmt::format(R"(<failure type="{}" message="{}">{}</failure>)", to_string(job.status),
                         escaped_line(job.cause()), escaped(job.message));
  } else if (job.status == JobResult::Status::not_run) {
    inside = "<skipped/>";
  } else if (!job.message.empty()) {
    inside = fmt::format("<system-err>{}</system-err>", escaped(job.message));
  }
  return fmt::format("    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                     escaped_line(job.name), escaped_line(job.model), job.seconds, inside);
}

}  // namespace

std::string to_junit(const Batch& batch) {
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="onnx-compile batch" tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                     batch.jobs.size(), batch.failures(), batch.count(JobResult::Status::not_run), batch.seconds,
                     join(batch.jobs, "", test_case));
}

}  // namespace onnxc::driver
