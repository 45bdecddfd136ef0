#include "compiler/frontend/repeats/regions.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <regex>
#include <unordered_set>

#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/outliner.h"
#include "compiler/frontend/repeats/scopes.h"
#include "compiler/frontend/repeats/wiring.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// std::regex recurses once for each character.
constexpr size_t max_matched_length = 1000;

Dataflow literal_dataflow(const Model& model) {
  return {model.graph,
          FunctionIndex(model.functions),
          {.literal = true, .overridable_initializers = model.ir_version >= first_ir_with_defaults}};
}

void apply(Model& model, const Dataflow& flow, const std::vector<Group>& groups) {
  std::vector<Opset> opsets = model.opsets;
  import_outlined_domain(opsets);
  NamePool names = outlined_function_names(model);
  Outlined outlined = outline(flow, groups, opsets, names);
  model.opsets = std::move(opsets);
  std::ranges::move(outlined.functions, std::back_inserter(model.functions));
  model.graph = std::move(outlined.graph);
}

/// Where the first match ends.
std::optional<size_t> search(std::string_view text, const std::regex& pattern) {
  text = text.substr(0, max_matched_length);
  std::match_results<std::string_view::const_iterator> match;
  if (!std::regex_search(text.begin(), text.end(), match, pattern)) return std::nullopt;
  return match.position() + match.length();
}

/// The path of the outermost scope of `node` that matches, or empty.
std::string_view matching_scope(const Node& node, const std::regex& pattern) {
  for (const Scope& scope : scopes_of(node)) {
    const bool matches = search(scope.path, pattern) || search(std::string(scope.path) + '/', pattern) ||
                         (!scope.module_class.empty() && search(scope.module_class, pattern));
    if (matches) return scope.path;
  }
  // Names such as "layers.3.fc1" or "block3_add" mark no scopes, so the match says where the scope ends.
  const bool has_slash = node.name.find('/') != std::string::npos;
  return std::string_view(node.name).substr(0, has_slash ? 0 : search(node.name, pattern).value_or(0));
}

/// The nodes that an exporter's optimizer makes have no scope. Each that a region feeds joins the one that all its
/// readers are in.
void adopt_unscoped(const Dataflow& flow, std::vector<int>& region_of) {
  const auto is_unscoped = [&](size_t id) {
    return region_of[id] < 0 && !flow.operations[id].floating && scopes_of(*flow.operations[id].node).empty();
  };
  std::vector<bool> fed_by_region(region_of.size());
  for (size_t id = 0; id < region_of.size(); ++id) {
    fed_by_region[id] =
        region_of[id] >= 0 || (is_unscoped(id) && std::ranges::any_of(flow.operations[id].operands, [&](Id value) {
                                 return flow.producer(value) != no_id && fed_by_region[flow.producer(value)];
                               }));
  }
  for (size_t id = region_of.size(); id-- > 0;) {
    if (!fed_by_region[id] || !is_unscoped(id)) continue;
    std::unordered_set<int> readers;
    for (const Id result : flow.operations[id].results) {
      if (result == no_id) continue;
      for (const Id user : flow.values[result].users) readers.insert(region_of[user]);
    }
    if (readers.size() == 1) region_of[id] = *readers.begin();
  }
}

std::vector<std::string> split_names(std::string_view list) {
  std::vector<std::string> names;
  while (!list.empty()) {
    const size_t comma = std::min(list.find(','), list.size());
    names.emplace_back(list.substr(0, comma));
    list.remove_prefix(std::min(comma + 1, list.size()));
  }
  return names;
}

class RegionFinder {
 public:
  RegionFinder(const Dataflow& flow, const Region& region) : flow_(flow), inside_(flow.operations.size()) {
    group_ = {.name = region.name,
              .leading_inputs = find_values(region.inputs),
              .leading_outputs = find_values(region.outputs)};
    for (const Dataflow::Operation& operation : flow.operations) {
      fixed_.push_back(std::ranges::all_of(operation.operands, [&](Id value) { return is_fixed(value); }));
      follows_inputs_.push_back(std::ranges::any_of(operation.operands, [&](Id value) {
        return is_input(value) || (flow.producer(value) != no_id && follows_inputs_[flow.producer(value)]);
      }));
    }
  }

  Group find() {
    for (const Id output : group_.leading_outputs) {
      if (is_input(output)) fail("{} is both an input and an output", name(output));
      if (flow_.producer(output) == no_id)
        fail("the output {} is not computed by a node that the model needs", name(output));
      inside_[flow_.producer(output)] = true;
    }
    std::vector<Id>& members = group_.instances.emplace_back();
    for (Id id = static_cast<Id>(inside_.size()); id-- > 0;) {
      if (inside_[id] && admit(id)) members.push_back(id);
    }
    std::ranges::reverse(members);
    for (const Id input : group_.leading_inputs) {
      if (flow_.producer(input) != no_id && inside_[flow_.producer(input)]) {
        fail("the input {} is made by {}, which lies inside the region", name(input),
             describe(node(flow_.producer(input))));
      }
    }
    if (!escape_.empty()) throw UserError(escape_);
    return std::move(group_);
  }

 private:
  [[nodiscard]] std::string name(Id value) const { return quote(flow_.values[value].name); }
  [[nodiscard]] const Node& node(Id operation) const { return *flow_.operations[operation].node; }
  [[nodiscard]] bool is_input(Id value) const { return std::ranges::count(group_.leading_inputs, value) > 0; }
  [[nodiscard]] bool is_output(Id value) const { return std::ranges::count(group_.leading_outputs, value) > 0; }

  /// Whether it follows from weights alone.
  [[nodiscard]] bool is_fixed(Id value) const {
    if (value == no_id || flow_.values[value].constant != nullptr) return !is_input(value);
    return flow_.producer(value) != no_id && fixed_[flow_.producer(value)] && !is_input(value);
  }

  [[nodiscard]] std::vector<Id> find_values(const std::vector<std::string>& names) const {
    std::vector<Id> values;
    for (const std::string& wanted : names) {
      const auto found = flow_.by_name.find(wanted);
      if (found == flow_.by_name.end()) fail("the main graph has no tensor {}", quote(wanted));
      if (std::ranges::count(values, found->second) > 0) fail("the tensor {} is listed twice", quote(wanted));
      values.push_back(found->second);
    }
    return values;
  }

  /// Who outside the region reads `value`; empty if nobody does.
  [[nodiscard]] std::string outside_reader(Id value) const {
    for (const Id user : flow_.values[value].users) {
      if (!inside_[user]) return describe(node(user));
    }
    return std::ranges::count(flow_.outputs, value) > 0 ? "the graph's outputs" : "";
  }

  /// For an operation that the outputs need, once all later ones are decided. Work on weights that other nodes share
  /// stays outside.
  bool admit(Id id) {
    const Dataflow::Operation& operation = flow_.operations[id];
    const bool gives_output = std::ranges::any_of(operation.results, [&](Id value) { return is_output(value); });
    for (const Id result : operation.results) {
      const std::string reader = result == no_id || is_output(result) ? "" : outside_reader(result);
      if (reader.empty()) continue;
      if (fixed_[id] && !gives_output) {
        inside_[id] = false;
        return false;
      }
      if (escape_.empty())
        escape_ =
            fmt::format("the edge {} leaves the region for {}, but is not among its outputs", name(result), reader);
    }
    for (const Id operand : operation.operands) {
      if (operand == no_id || is_input(operand) || flow_.values[operand].constant != nullptr) continue;
      if (flow_.producer(operand) == no_id ||
          !(fixed_[flow_.producer(operand)] || follows_inputs_[flow_.producer(operand)])) {
        fail("the edge {} enters the region at {}, but is not among its inputs", name(operand), describe(node(id)));
      }
      inside_[flow_.producer(operand)] = true;
    }
    return true;
  }

  const Dataflow& flow_;
  Group group_;
  std::vector<bool> inside_;
  std::vector<bool> fixed_;
  std::vector<bool> follows_inputs_;
  /// Reported only if no input is missing, which makes the region too large and so is the likelier cause.
  std::string escape_;
};

}  // namespace

void outline_scopes(Model& model, const std::string& pattern) {
  std::regex expression;
  try {
    expression.assign(pattern);
  } catch (const std::regex_error& error) {
    throw UsageError(fmt::format("the scope {} is not a regular expression: {}", quote(pattern), error.what()));
  }
  const Dataflow flow = literal_dataflow(model);
  std::map<std::string_view, int> numbers;
  std::vector<int> region_of(flow.operations.size(), -1);
  for (size_t id = 0; id < region_of.size(); ++id) {
    const std::string_view scope =
        flow.operations[id].floating ? "" : matching_scope(*flow.operations[id].node, expression);
    if (!scope.empty()) region_of[id] = numbers.try_emplace(scope, static_cast<int>(numbers.size())).first->second;
  }
  if (numbers.empty()) fail("no node has a scope that matches {}", quote(pattern));
  adopt_unscoped(flow, region_of);
  std::vector<std::vector<Id>> regions(numbers.size());
  for (Id id = 0; id < std::ssize(region_of); ++id) {
    if (region_of[id] >= 0) regions[region_of[id]].push_back(id);
  }
  std::map<Wiring, size_t> by_wiring;
  std::vector<Group> groups;
  for (std::vector<Id>& members : regions) {
    const auto [entry, added] = by_wiring.try_emplace(Wiring(flow, members, {}), groups.size());
    if (added) groups.emplace_back();
    groups[entry->second].instances.push_back(std::move(members));
  }
  apply(model, flow, groups);
}

Region parse_region(std::string_view text, const Graph& graph) {
  const auto is_name_character = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  const std::string name(text.begin(), std::ranges::find_if_not(text, is_name_character));
  const std::string_view lists = text.substr(std::min(name.size() + 1, text.size()));
  if (name.empty() || !text.substr(name.size()).starts_with(':') || lists.find(':') == std::string_view::npos ||
      lists.ends_with(':')) {
    throw UsageError(fmt::format("{} is not of the form NAME:IN1,IN2:OUT1,OUT2", quote(text)),
                     "NAME is made of letters, digits and underscores");
  }
  std::unordered_set<std::string_view> defined;
  for_each_definition(graph, [&](const std::string& value) { defined.insert(value); });
  const auto unknown_names = [&](const Region& region) {
    const auto is_unknown = [&](const std::string& value) { return !defined.contains(value); };
    return std::ranges::count_if(region.inputs, is_unknown) + std::ranges::count_if(region.outputs, is_unknown);
  };
  std::vector<Region> readings;
  for (size_t colon = lists.find(':'); colon != std::string_view::npos; colon = lists.find(':', colon + 1)) {
    readings.push_back({name, split_names(lists.substr(0, colon)), split_names(lists.substr(colon + 1))});
  }
  return std::ranges::min(readings, {}, unknown_names);
}

void outline_region(Model& model, const Region& region) {
  const auto make_function = [&] {
    if (model.callee({.op_type = region.name, .domain = std::string(outlined_domain)}) != nullptr) {
      fail("the model already has a function of that name");
    }
    const Dataflow flow = literal_dataflow(model);
    apply(model, flow, {RegionFinder(flow, region).find()});
  };
  with_context([&] { return "function " + quote(region.name); }, make_function);
}

}  // namespace onnxc::frontend
