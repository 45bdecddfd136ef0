#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/model.h"

/// Where in the exported program a node came from. This only ever gives names, or selects what the user asks for.
namespace onnxc::frontend {

struct Scope {
  /// Such as "/encoder/layer.3" or "encoder.layer.3".
  std::string_view path;
  /// Such as "transformers.models.bert.modeling_bert.BertLayer"; empty unless the exporter recorded it.
  std::string_view module_class;
  bool operator==(const Scope&) const = default;
};

/// Outermost first, from the exporter's module metadata if the node has that, else from the slashes in its name.
std::vector<Scope> scopes_of(const Node& node);

/// The innermost scope that holds nearly all of the nodes; its path is empty if there is none.
Scope common_scope(std::span<const Node* const> nodes);

/// An identifier for a function made from a scope, such as "BertLayer" or "layer"; empty if the scope offers none.
std::string function_name(const Scope& scope);

}  // namespace onnxc::frontend
