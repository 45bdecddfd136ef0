#include "passes/pipeline/remarks.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "compiler/support/text.h"

namespace onnxc::passes {
namespace {

using ir::Remark;

/// A fused kernel may come from hundreds of nodes, and a few are enough to find it by.
constexpr size_t most_nodes = 16;
/// Exporters write whole paths into names, but none as long as this.
constexpr size_t longest_name = 200;

void add(Remark::Kind kind, const ir::Values& subjects, std::string message) {
  Remark remark{.kind = kind, .message = std::move(message)};
  for (const ir::Value subject : subjects) {
    const ir::Origins& origins = subject.node().origins();
    // A node's own origin comes after those that it inherited.
    for (const ir::Origin& origin :
         std::span(origins).last(std::min(origins.size(), most_nodes - remark.nodes.size()))) {
      if (std::ranges::count(remark.nodes, origin.name) == 0) remark.nodes.push_back(origin.name);
    }
  }
  subjects.front().function().module().remarks.push_back(std::move(remark));
}

}  // namespace

void remark_applied(const ir::Values& subjects, std::string message) {
  add(Remark::Kind::applied, subjects, std::move(message));
}

void remark_missed(const ir::Values& subjects, std::string message) {
  add(Remark::Kind::missed, subjects, std::move(message));
}

std::string name_in_model(ir::Value value) {
  const ir::Origins& origins = value.node().origins();
  return origins.empty() ? "an unnamed node" : quote(std::string_view(origins.back().name).substr(0, longest_name));
}

void attribute_remarks(ir::Module& module, const std::string& pass) {
  std::vector<Remark>& remarks = module.remarks;
  const auto first = std::ranges::find(remarks, "", &Remark::pass);
  const std::vector<Remark> fresh(std::make_move_iterator(first), std::make_move_iterator(remarks.end()));
  remarks.erase(first, remarks.end());
  std::set<std::tuple<const std::vector<std::string>&, const std::string&>> seen;
  std::array<size_t, 2> counts{};
  for (const Remark& remark : fresh) {
    if (!seen.emplace(remark.nodes, remark.message).second) continue;
    if (++counts.at(static_cast<size_t>(remark.kind)) <= most_remarks) remarks.emplace_back(remark).pass = pass;
  }
  for (const Remark::Kind kind : {Remark::Kind::applied, Remark::Kind::missed}) {
    const size_t count = counts.at(static_cast<size_t>(kind));
    if (count > most_remarks) remarks.push_back({pass, kind, {}, fmt::format("and {} more", count - most_remarks)});
  }
}

}  // namespace onnxc::passes
