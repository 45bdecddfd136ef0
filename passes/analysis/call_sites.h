#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/ir/module.h"
#include "compiler/ir/operands.h"

namespace onnxc::passes {

/// A Call, If or Loop, as one of its functions sees it.
struct CallSite {
  const ir::Node* node = nullptr;

  /// Parameter k gets operand `k + first_argument()`.
  [[nodiscard]] size_t first_argument() const { return ir::first_argument(*node); }
  /// The value that a parameter has whenever the function runs from here; empty for those that a loop changes.
  [[nodiscard]] ir::Value argument(size_t parameter) const;
};

using CallSites = std::vector<CallSite>;

/// The sites of each function that has any. They are valid until their callers are rewritten.
std::unordered_map<const ir::Function*, CallSites> find_call_sites(const ir::Module& module);
void add_call_sites(const ir::Function& caller, std::unordered_map<const ir::Function*, CallSites>& sites);

/// For errors: the origins of a node, inside the first calls that lead to it.
ir::Origins origins_from_entry(const ir::Node& node);

/// The symbols that get their values while a function runs, in its callees too.
std::vector<Dim> symbols_bound_within(const ir::Function& function);

}  // namespace onnxc::passes
