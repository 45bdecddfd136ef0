#include "passes/simplify/trim_loops.h"

#include <algorithm>
#include <unordered_set>

#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using ir::Value;
using ir::Values;

/// What becomes of a result of a loop.
enum class Fate : uint8_t { dropped, kept, unchanged };

std::vector<Fate> find_fates(const ir::Node& node, const ir::Loop& loop) {
  const Values& parameters = loop.body->parameters();
  const Values& results = loop.body->results();
  std::vector<Fate> fates(node.types().size(), Fate::dropped);
  ir::ValueMap<int> carried;
  Values pending = {results.front()};
  const auto keep = [&](int k) {
    if (fates[k] != Fate::dropped) return;
    fates[k] = Fate::kept;
    pending.push_back(results[1 + k]);
  };
  for (int k = 0; k < std::ssize(fates); ++k) {
    if (k < loop.carried) carried[parameters[1 + k]] = k;
    const bool binds_sizes = k < loop.carried && parameters[1 + k].type() != node.operand(2 + k).type();
    if (k < loop.carried && !binds_sizes && results[1 + k] == parameters[1 + k]) fates[k] = Fate::unchanged;
    if (binds_sizes || node.result(k).uses() > 0) keep(k);
  }
  for (const auto& inner : loop.body->nodes()) {
    if (inner->has_effect()) pending.insert(pending.end(), inner->operands().begin(), inner->operands().end());
  }
  std::unordered_set<const ir::Node*> seen;
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(&value.node()).second) continue;
    pending.insert(pending.end(), value.node().operands().begin(), value.node().operands().end());
    if (carried.contains(value)) keep(carried.at(value));
  }
  return fates;
}

std::optional<Values> trimmed(const ir::Node& node, ir::Loop loop) {
  const std::vector<Fate> fates = find_fates(node, loop);
  if (std::ranges::count(fates, Fate::kept) == std::ssize(fates)) return std::nullopt;
  ir::Function& caller = node.function();
  const ir::Function& old_body = *loop.body;
  ir::Function& body = caller.module().add_function(old_body.name());
  Values operands = {node.operand(0), node.operand(1)};
  Values arguments(old_body.parameters().size());
  arguments.front() = body.add_parameter(old_body.parameters().front().type());
  const auto pass = [&](int64_t k) {
    arguments[1 + k] = body.add_parameter(old_body.parameters()[1 + k].type());
    operands.push_back(node.operand(2 + k));
  };
  const int64_t old_carried = loop.carried;
  for (int64_t k = 0; k < old_carried; ++k) {
    if (fates[k] == Fate::kept) pass(k);
  }
  loop.carried = std::ssize(operands) - 2;
  for (int64_t k = 0; k + 1 < std::ssize(arguments); ++k) {
    if (k >= old_carried || fates[k] == Fate::unchanged) pass(k);
    if (!arguments[1 + k]) arguments[1 + k] = zeros(body, old_body.parameters()[1 + k].type());
  }
  const Values given = inline_body(body, old_body, arguments);
  Values results = {given.front()};
  for (size_t k = 0; k < fates.size(); ++k) {
    if (fates[k] == Fate::kept) results.push_back(given[1 + k]);
  }
  body.set_results(results);
  body.sweep();
  loop.body = &body;
  const Values made = caller.make_results(loop, operands);
  Values replacements;
  auto next = made.begin();
  for (size_t k = 0; k < fates.size(); ++k) {
    replacements.push_back(fates[k] == Fate::kept        ? *next++
                           : fates[k] == Fate::unchanged ? node.operand(2 + k)
                                                         : zeros(caller, node.types()[k]));
  }
  return replacements;
}

}  // namespace

bool trim_loops(ir::Module& module) {
  const auto sites = find_call_sites(module);
  const auto is_loop = [](const auto& node) { return node->template as<ir::Loop>() != nullptr; };
  bool changed = false;
  // Inner loops come first, so what passes unchanged through them is seen to pass through the outer ones too.
  for (ir::Function* function : module.functions()) {
    if (std::ranges::none_of(function->nodes(), is_loop)) continue;
    changed |= function->rewrite([&](const ir::Node& node) -> std::optional<Values> {
      const auto* loop = node.as<ir::Loop>();
      // A copy of a body that others run too could bind a symbol twice.
      return loop != nullptr && sites.at(loop->body).size() == 1 ? trimmed(node, *loop) : std::nullopt;
    });
  }
  module.remove_unused_functions();
  return changed;
}

}  // namespace onnxc::passes
