#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace onnxc::ir {

/// An ONNX node that something came from.
struct Origin {
  /// The body of an outlined block has the names of one repeat. This takes them to those of another.
  using Renaming = std::unordered_map<std::string, std::string>;

  Origin(std::string node) : name(std::move(node)) {}
  Origin(const char* node) : name(node) {}
  bool operator==(const Origin& other) const { return name == other.name && path == other.path; }

  /// What reports show and options match.
  std::string name;
  /// For errors: the calls whose bodies were inlined, outermost first, and then the node. Empty if there were none.
  std::vector<std::string> path;
  /// Null unless the node is a call.
  std::shared_ptr<const Renaming> renaming;
};

using Origins = std::vector<Origin>;

/// The call that a Call node with these origins stands for, or null.
const Origin* call_among(const Origins& origins);
/// An origin in the body of a function, as seen from outside `call`.
Origin inside(const Origin& call, Origin inner);
Origins inside(const Origin& call, Origins inner);

/// Each name once.
std::vector<std::string> names_of(const Origins& origins);
/// For messages: `node "call": nodes "a", "b"`. Empty if there are none.
std::string describe(const Origins& origins);

}  // namespace onnxc::ir
