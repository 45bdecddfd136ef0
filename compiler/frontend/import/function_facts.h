#pragma once

#include <map>
#include <unordered_set>
#include <vector>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/model.h"
#include "compiler/ir/origins.h"

namespace onnxc::frontend {

/// What the importer needs to know about a model's functions before it translates a call.
class FunctionFacts {
 public:
  explicit FunctionFacts(const Model& model);

  /// Null unless the node is a call.
  [[nodiscard]] const Function* callee(const Node& node) const;
  [[nodiscard]] int64_t call_sites(const Function& function) const { return size_of(function).call_sites; }
  /// Whether sharing the code would save less than the calls cost in fusion across them.
  [[nodiscard]] bool is_small(const Function& function) const;

  /// For the call of an outlined block: from the names in its body to those of the nodes that this call replaced.
  [[nodiscard]] ir::Origin::Renaming renaming_for(const Node& call) const;

  /// Which arguments decide a shape or a branch, given those whose values are known at compile time.
  const std::vector<bool>& deciding_arguments(const Function& function, const std::vector<bool>& known);

 private:
  using Names = std::unordered_set<std::string_view>;

  /// Calls count as what they expand to, up to a cap.
  struct Size {
    int64_t nodes = 0;
    int64_t heavy_nodes = 0;
    int64_t call_sites = 0;
  };

  [[nodiscard]] const Size& size_of(const Function& function) const {
    return sizes_[&function - model_->functions.data()];
  }
  void find_body_names();
  void measure(const Graph& graph, Size& size);
  void find_knowable(const Graph& graph, Names& knowable) const;
  void find_needed(const Graph& graph, const Function& owner, const Names& knowable, Names& needed);

  const Model* model_;
  FunctionIndex index_;
  std::vector<Size> sizes_;
  /// For each function, the names in its body, in the order of Node::replaced_nodes.
  std::vector<std::vector<std::string>> body_names_;
  std::map<std::pair<const Function*, std::vector<bool>>, std::vector<bool>> deciding_;
};

}  // namespace onnxc::frontend
