#include "compiler/ir/module.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>

namespace onnxc::ir {
namespace {

std::string unique_name(const std::string& wanted, std::unordered_map<std::string, int>& taken) {
  std::string name = wanted;
  while (!taken.try_emplace(name, 0).second) name = wanted + "_" + std::to_string(++taken[wanted]);
  return name;
}

void collect(Function* function, std::unordered_set<Function*>& seen, std::vector<Function*>& order) {
  if (function == nullptr || !seen.insert(function).second) return;
  for (const std::unique_ptr<Node>& node : function->nodes()) {
    if (node->as<Constant>() != nullptr) continue;
    for (Function* callee : callees_of(node->operation())) collect(callee, seen, order);
  }
  order.push_back(function);
}

}  // namespace

Function& Module::add_function(std::string_view name) {
  std::string identifier(name);
  std::ranges::replace_if(identifier, [](unsigned char c) { return c >= 0x80 || std::isalnum(c) == 0; }, '_');
  if (identifier.empty() || std::isdigit(identifier.front()) != 0) identifier.insert(0, "f");
  return *functions_.emplace_back(std::make_unique<Function>(*this, unique_name(identifier, function_names_)));
}

Function& Module::add_replacement(const Function& function) {
  return *functions_.emplace_back(std::make_unique<Function>(*this, function.name()));
}

std::vector<Function*> Module::functions() const {
  std::unordered_set<Function*> seen;
  std::vector<Function*> order;
  collect(initializer, seen, order);
  collect(entry, seen, order);
  return order;
}

void Module::remove_unused_functions() {
  const std::vector<Function*> order = functions();
  const std::unordered_set<Function*> used(order.begin(), order.end());
  std::erase_if(functions_, [&](const std::unique_ptr<Function>& function) { return !used.contains(function.get()); });
}

Dim Module::add_symbol(std::string_view hint, Range range, std::optional<int64_t> typical) {
  Dim symbol = Dim::symbol(unique_name(hint.empty() ? "n" : std::string(hint), symbol_names_), range, typical);
  if (!symbol.is_constant()) symbols_.push_back(symbol);
  return symbol;
}

}  // namespace onnxc::ir
