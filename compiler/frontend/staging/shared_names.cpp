#include "compiler/frontend/staging/shared_names.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_set>

#include "compiler/support/error.h"

namespace onnxc::frontend {
namespace {

/// `input1` and `input2` are as likely to be unrelated as any two inputs. Layers come in greater numbers.
constexpr int64_t shortest_series = 4;

std::string without_digits(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return name;
}

std::set<std::string> pinned_names(const std::vector<ValueInfo>& inputs, const ImportOptions& options) {
  std::set<std::string> names;
  for (const auto& [name, size] : options.dims) names.insert(name);
  for (const ValueInfo& input : inputs) {
    if (!options.shapes.contains(input.name) || !input.type.shape) continue;
    for (const Dimension& dimension : *input.type.shape) names.insert(dimension.name);
  }
  return names;
}

/// Returns whether any name was shared. A new name gets the typical size of the old one.
bool give_own_names(std::vector<ValueInfo>& inputs, ImportOptions& options) {
  const std::set<std::string> pinned = pinned_names(inputs, options);
  std::map<std::string, int64_t> series_lengths;
  for (const ValueInfo& input : inputs) ++series_lengths[without_digits(input.name)];
  std::map<std::string, std::set<std::string>> uses;
  for (ValueInfo& input : inputs) {
    const std::string series = without_digits(input.name);
    for (size_t axis = 0; input.type.shape && axis < input.type.shape.value().size(); ++axis) {
      Dimension& dimension = input.type.shape.value()[axis];
      if (!is_named(dimension) || pinned.contains(dimension.name)) continue;
      const std::string owner = series_lengths.at(series) >= shortest_series ? series : input.name;
      std::string own_name = fmt::format("{} of {}[{}]", dimension.name, owner, axis);
      uses[dimension.name].insert(own_name);
      options.share_typical_size(dimension.name, own_name);
      dimension.name = std::move(own_name);
    }
  }
  return std::ranges::any_of(uses, [](const auto& entry) { return entry.second.size() > 1; });
}

/// The sizes that every run checks to be equal.
class Equalities {
 public:
  explicit Equalities(const ir::Function& entry) { add(entry); }

  [[nodiscard]] Dim representative(Dim size) const {
    while (parents_.contains(size)) size = parents_.at(size);
    return size;
  }

 private:
  void add(const ir::Function& function) {
    if (!seen_.insert(&function).second) return;
    for (const auto& node : function.nodes()) {
      if (const auto* call = node->as<ir::Call>()) add(*call->callee);
      const auto* check = node->as<ir::Check>();
      if (check == nullptr || check->at_most) continue;
      const Dim left = representative(check->left);
      const Dim right = representative(check->right);
      if (left != right) parents_.emplace(left, right);
    }
  }

  std::unordered_map<Dim, Dim, DimHash> parents_;
  std::unordered_set<const ir::Function*> seen_;
};

bool takes_more_shapes(const ir::Module& untied, const ir::Module& tied) {
  const Equalities equalities(*untied.entry);
  std::unordered_map<Dim, Dim, DimHash> first_uses;
  for (size_t k = 0; k < tied.entry->parameters().size(); ++k) {
    const ir::Value input = tied.entry->parameters()[k];
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      const Dim own = equalities.representative(untied.entry->parameters()[k].dim(axis));
      if (first_uses.emplace(input.dim(axis), own).first->second != own) return true;
    }
  }
  return false;
}

bool gives_like_outputs(const ir::Module& a, const ir::Module& b) {
  const auto alike = [](ir::Value x, ir::Value y) { return x.element() == y.element() && x.rank() == y.rank(); };
  return std::ranges::equal(a.entry->results(), b.entry->results(), alike);
}

}  // namespace

std::unique_ptr<ir::Module> import_untied(Model& model, const ImportOptions& options, const ir::Module& tied) {
  std::vector<ValueInfo> inputs = model.graph.inputs;
  ImportOptions untied = options;
  if (!give_own_names(inputs, untied)) return nullptr;
  std::swap(inputs, model.graph.inputs);
  std::unique_ptr<ir::Module> module;
  try {
    module = import_model(model, untied);
  } catch (const UserError&) {
    module = nullptr;  // A rank or a count follows from the sizes being equal.
  }
  std::swap(inputs, model.graph.inputs);
  return module && gives_like_outputs(*module, tied) && takes_more_shapes(*module, tied) ? std::move(module) : nullptr;
}

}  // namespace onnxc::frontend
