#include "tools/cli/explain.h"

#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::cli {
namespace {

/// The report has them all.
constexpr size_t nodes_shown = 4;

std::string line_for(const ir::Remark& remark) {
  const auto shown = std::span(remark.nodes).first(std::min(remark.nodes.size(), nodes_shown));
  const size_t others = remark.nodes.size() - shown.size();
  return fmt::format("{} {}{}{}{}: {}", remark.pass, driver::to_string(remark.kind), shown.empty() ? "" : " ",
                     join(shown, ", ", quote), others > 0 ? fmt::format(" and {} more", others) : "", remark.message);
}

}  // namespace

void check_explained_pass(const driver::Job& job) {
  if (job.explain.empty() || job.explain == driver::all_passes) return;
  std::vector<std::string> names;
  for (const passes::Pass& pass : driver::make_pipeline(*driver::make_backend(job.compile), job.compile)) {
    if (std::ranges::count(names, pass.name) == 0) names.push_back(pass.name);
  }
  // Whether these run depends on the model.
  names.insert(names.end(), {"keep-in-buffers", "one-sequence", "batch-sequences", "update-in-place"});
  if (std::ranges::count(names, job.explain) > 0) return;
  throw UsageError(fmt::format("--explain: there is no pass named {}", quote(job.explain)),
                   "with this target and these options, the passes are: " + join(names, ", ", std::identity()));
}

void log_remarks(const driver::Report& report, const driver::Job& job, const Log& log) {
  if (job.explain.empty()) return;
  const auto is_wanted = [&](const ir::Remark& remark) {
    return job.explain == driver::all_passes || job.explain == remark.pass;
  };
  if (std::ranges::none_of(report.remarks, is_wanted)) log.info("no remarks");
  for (const ir::Remark& remark : report.remarks) {
    if (is_wanted(remark)) log.info(line_for(remark));
  }
}

void log_passes(const driver::Report& report, const Log& log) {
  for (const passes::PassRecord& pass : report.passes) {
    const int64_t change = pass.nodes_after - pass.nodes_before;
    log.debug(fmt::format("pass {:<20} {:9.2f} ms {:7} nodes{}", pass.name, pass.seconds * 1e3, pass.nodes_after,
                          pass.changed ? fmt::format(" ({:+})", change) : ""));
  }
}

}  // namespace onnxc::cli
