#include "compiler/ir/origins.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "compiler/support/text.h"

namespace onnxc::ir {
namespace {

using Path = std::span<const std::string>;

// A message must still have room for its cause in the 1024 bytes of an onnxc_error.
constexpr size_t longest_name = 200;
constexpr size_t longest_list = 300;
constexpr size_t longest_calls = 250;

Path path_of(const Origin& origin) { return origin.path.empty() ? Path(&origin.name, 1) : Path(origin.path); }

std::string shown(const std::string& name) { return quote(std::string_view(name).substr(0, longest_name)); }

/// Those that all the origins lie in.
Path common_calls(const Origins& origins) {
  Path common = path_of(origins.front());
  for (const Origin& origin : origins) {
    const Path calls = path_of(origin).first(path_of(origin).size() - 1);
    common = common.first(std::ranges::mismatch(common, calls).in1 - common.begin());
  }
  return common;
}

/// `"node" in "inner call" in "outer call"`.
std::string from_inside_out(Path path) {
  std::string text = shown(path.back());
  for (auto call = path.rbegin() + 1; call != path.rend() && text.size() < longest_name; ++call)
    text += " in " + shown(*call);
  return text;
}

}  // namespace

const Origin* call_among(const Origins& origins) {
  // A node's own origin comes after those that it inherits from its operands.
  const auto call =
      std::find_if(origins.rbegin(), origins.rend(), [](const Origin& origin) { return origin.renaming != nullptr; });
  return call == origins.rend() ? nullptr : &*call;
}

Origin inside(const Origin& call, Origin inner) {
  const auto renamed = [&](const std::string& name) {
    const auto found = call.renaming->find(name);
    return found == call.renaming->end() ? name : found->second;
  };
  std::vector<std::string> path(path_of(call).begin(), path_of(call).end());
  for (const std::string& name : path_of(inner)) path.push_back(renamed(name));
  inner.path = std::move(path);
  inner.name = renamed(inner.name);
  if (inner.renaming != nullptr && !call.renaming->empty()) {
    Origin::Renaming both = *inner.renaming;
    for (auto& entry : both) entry.second = renamed(entry.second);
    inner.renaming = std::make_shared<const Origin::Renaming>(std::move(both));
  }
  return inner;
}

Origins inside(const Origin& call, Origins inner) {
  for (Origin& origin : inner) origin = inside(call, std::move(origin));
  return inner;
}

std::vector<std::string> names_of(const Origins& origins) {
  std::vector<std::string> names;
  for (const Origin& origin : origins) {
    if (std::ranges::find(names, origin.name) == names.end()) names.push_back(origin.name);
  }
  return names;
}

std::string describe(const Origins& origins) {
  if (origins.empty()) return "";
  const Path calls = common_calls(origins);
  std::string text;
  for (const std::string& call : calls) {
    if (text.size() >= longest_calls) {
      text += "...: ";
      break;
    }
    text += fmt::format("node {}: ", shown(call));
  }
  std::string list;
  size_t listed = 0;
  for (; listed < origins.size() && list.size() < longest_list; ++listed) {
    list += (listed == 0 ? "" : ", ") + from_inside_out(path_of(origins[listed]).subspan(calls.size()));
  }
  if (listed < origins.size()) list += fmt::format(" and {} more", origins.size() - listed);
  return fmt::format("{}{} {}", text, origins.size() == 1 ? "node" : "nodes", list);
}

}  // namespace onnxc::ir
