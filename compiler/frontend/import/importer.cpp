#include "compiler/frontend/import/importer.h"

#include <algorithm>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/import/control_flow.h"
#include "compiler/frontend/import/open_squeeze.h"
#include "compiler/frontend/ops/harmless_attributes.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/random.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/qefficient.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/ir/build.h"
#include "compiler/ir/module.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// Subgraphs and calls together. Real models stay under 20, and this much fits any thread's stack.
constexpr int deepest_nesting = 200;
/// Calls translated in place, unrolled loops and copied consumers can multiply a small file's nodes without end.
constexpr int64_t most_nodes = 1'000'000;
/// Of all loops together. Sixteen of the longest that are unrolled, or two nested ones of 31 trips.
constexpr int64_t most_unrolled_trips = 1024;
/// Fewer calls are translated apart in no time, and keep their slices fused.
constexpr int64_t fewest_sliced_calls = 16;

/// Counts one more level for as long as it lives.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    if (depth_ >= deepest_nesting)
      unimplemented("graphs and functions are nested beyond the limit of {} levels", deepest_nesting);
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

bool takes_attribute(const Function& function, std::string_view name) {
  if (std::ranges::count(function.attribute_names, name) > 0 ||
      std::ranges::count(function.default_attributes, name, &Attribute::name) > 0)
    return true;
  bool referred_to = false;
  for_each_node(function.body, [&](const Node& node) {
    for (const Attribute& attribute : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute.value);
      referred_to = referred_to || (reference != nullptr && reference->name == name);
    }
  });
  return referred_to;
}

/// The body says all that a function does, so an attribute that it does not take is no fault by itself, and ONNX
/// Runtime ignores it. It is one where the call also leaves out an attribute that it may have been meant for.
void refuse_misspelled(const ops::BoundAttributes& attributes, const Function& function) {
  const auto is_given = [&](std::string_view name) {
    return std::ranges::count(attributes, name, &ops::BoundAttribute::name) > 0;
  };
  if (std::ranges::all_of(function.attribute_names, is_given) &&
      std::ranges::all_of(function.default_attributes, is_given, &Attribute::name))
    return;
  for (const ops::BoundAttribute& given : attributes) {
    if (!takes_attribute(function, given.name) && !ops::is_harmless({}, given))
      unimplemented("attribute {} is not one that the function takes", quote(given.name));
  }
}

/// In order of name, so that equal sets compare equal.
ops::BoundAttributes with_defaults(ops::BoundAttributes attributes, const Function& function) {
  refuse_misspelled(attributes, function);
  for (const Attribute& fallback : function.default_attributes) {
    if (std::ranges::count(attributes, fallback.name, &ops::BoundAttribute::name) > 0) continue;
    attributes.push_back({fallback.name, &fallback.value});
  }
  std::ranges::sort(attributes, {}, &ops::BoundAttribute::name);
  return attributes;
}

/// Any value will do for a position that is not in use, since a mask hides it later.
void replace_unused_cache_indices(const Function& callee, ops::Items& inputs) {
  if (cache_access_of(callee) != CacheAccess::gather) return;
  for (size_t k = 1; k < inputs.size(); ++k) {
    if (!inputs[k].is_tensor()) continue;
    const ir::Value indices = inputs[k].tensor();
    if ((indices.element() != ElementType::i32 && indices.element() != ElementType::i64) || indices.rank() == 0)
      continue;
    const ir::Value unused = ir::map(ir::ScalarOp::equal, {indices, ir::scalar_like(indices, unused_cache_index)});
    inputs[k] = ir::select(unused, ir::scalar_like(indices, 0), indices);
  }
}

std::optional<int64_t> dropped_index_in(const Function& function) {
  return cache_access_of(function) == CacheAccess::scatter ? std::optional(unused_cache_index) : std::nullopt;
}

ops::Results build(const ops::Operator& entry, ops::Op& op, const Node& node, const Frame& frame) {
  if (frame.dropped_index && node.op_type == "ScatterND") return ops::scatter_nd(op, frame.dropped_index);
  return entry.build(op);
}

bool has_bundle(const ops::Items& items) {
  return std::ranges::any_of(
      items, [](const ops::Item& item) { return item.kind != ops::Item::Kind::absent && !item.is_tensor(); });
}

}  // namespace

bool Importer::allows_optional_fork() const { return forks_.allows_optional_fork() && depth_ < deepest_nesting / 4; }

bool Importer::claim_unrolled_trips(int64_t trips) {
  if (unrolled_trips_ + trips > most_unrolled_trips) return false;
  unrolled_trips_ += std::max<int64_t>(trips, 0);
  return true;
}

ir::Values Importer::make_loop(const Graph& body, ir::Value limit, ir::Value go, const ir::Values& initial,
                               const ops::BuildTrip& build) {
  if (loop_depth_ == 0) changing_axes_.clear();
  const Nesting nesting(loop_depth_);
  return ops::make_loop(limit, go, initial, build, changing_axes_[&body]);
}

ops::Items Importer::import_graph(Scope& scope, const Graph& graph, const ops::Items& inputs) {
  const std::vector<const ValueInfo*> names = fed_inputs(graph);
  if (inputs.size() > names.size()) {
    fail("{} are given to a graph that takes {}", counted(std::ssize(inputs), "input"), names.size());
  }
  for (size_t k = 0; k < names.size(); ++k) scope.define(names[k]->name, k < inputs.size() ? inputs[k] : ops::Item());
  for (const Initializer& initializer : graph.initializers) {
    scope.function().set_origins({initializer.name});
    with_context([&] { return "initializer " + quote(initializer.name); },
                 [&] {
                   check_limits({initializer.value.type(), to_shape(initializer.value.shape())});
                   scope.define(initializer.name, ir::constant(scope.function(), initializer.value));
                 });
  }
  for (size_t position = 0; position < graph.nodes.size();) position = import_node(scope, graph, position);
  ops::Items outputs;
  for (const ValueInfo& output : graph.outputs) outputs.push_back(scope.lookup(output.name));
  return outputs;
}

size_t Importer::import_node(Scope& scope, const Graph& graph, size_t position) {
  const Node& node = graph.nodes[position];
  const Nesting nesting(depth_);
  if (++nodes_imported_ > most_nodes) unimplemented("the model expands to more than the limit of {} nodes", most_nodes);
  const ir::Origin origin = origin_of(node, scope.frame());
  scope.function().set_origins({origin});
  const auto context = [&] {
    return describe({.name = origin.path.empty() ? origin.name : origin.path.back(),
                     .op_type = node.op_type,
                     .outputs = node.outputs});
  };
  return with_context(context, [&] {
    if (const Function* callee = facts_.callee(node)) {
      scope.define_outputs(node, import_call(scope, node, *callee, origin));
      return position + 1;
    }
    const int64_t opset = opset_version(*scope.frame().opsets, node.domain).value_or(0);
    const ops::Operator* entry = ops::operator_table().find(node.domain, node.op_type, opset);
    if (entry == nullptr) unimplemented("the operator is not supported in opset {}", opset);
    ops::Op op(scope.function(), node, opset, scope.inputs_of(node), scope.attributes_of(node));
    if (!entry->build || is_open_squeeze(node, op)) {
      const size_t next = entry->build ? import_open_squeeze(*this, scope, graph, position)
                                       : import_control_flow(*this, scope, op, graph, position);
      op.require_all_read();
      return next;
    }
    op.set_random_key([&] { return ops::key_of_node(scope.random_key(), node); });
    const ops::Results results = build(*entry, op, node, scope.frame());
    op.require_all_read();
    scope.define_outputs(node, results.items);
    return position + 1;
  });
}

ir::Origin Importer::origin_of(const Node& node, const Frame& frame) const {
  ir::Origin origin = display_name(node);
  if (facts_.callee(node) != nullptr)
    origin.renaming = std::make_shared<ir::Origin::Renaming>(facts_.renaming_for(node));
  if (frame.call) origin = inside(*frame.call, std::move(origin));
  if (!frame.reported_name.empty()) origin.name = frame.reported_name;
  return origin;
}

ops::Items Importer::import_call(Scope& scope, const Node& node, const Function& callee, const ir::Origin& origin) {
  ops::Items inputs = scope.inputs_of(node);
  replace_unused_cache_indices(callee, inputs);
  Frame frame = {.opsets = &callee.opsets,
                 .attributes = with_defaults(scope.attributes_of(node), callee),
                 .random_key = [&] { return ops::key_of_node(scope.random_key(), node); },
                 .call = origin,
                 .reported_name = scope.frame().reported_name,
                 .dropped_index = dropped_index_in(callee),
                 .is_outlined = callee.domain == outlined_domain};
  const bool called_once = facts_.call_sites(callee) == 1;
  if (!called_once && !facts_.is_small(callee) && !has_bundle(inputs)) {
    ops::Items arguments = inputs;
    const Function& shared = slice_in_caller(scope, callee, frame, arguments);
    if (std::optional<ops::Items> outputs = call_instance(scope, shared, frame, arguments)) return *outputs;
  }
  if (!called_once && facts_.is_small(callee) && origin.renaming->empty()) frame.reported_name = origin.name;
  Scope body(scope.function(), frame);
  return import_graph(body, callee.body, inputs);
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): the model owns its functions.
/// Gives the function that is left to call, and adds to `inputs` what that takes.
const Function& Importer::slice_in_caller(Scope& scope, const Function& callee, const Frame& frame,
                                          ops::Items& inputs) {
  if (facts_.call_sites(callee) < fewest_sliced_calls) return callee;
  if (!leading_slices_.contains(&callee)) leading_slices_.emplace(&callee, split_off_slices(callee));
  const std::optional<LeadingSlices>& parts = leading_slices_.at(&callee);
  if (!parts) return callee;
  const ir::Origins origins = ops::current_origins(scope.function());
  Scope head(scope.function(), frame);
  const ops::Items slices = import_graph(head, parts->slices, inputs);
  scope.function().set_origins(origins);
  if (!std::ranges::all_of(slices, is_cheap_to_pass)) return callee;
  inputs.resize(fed_inputs(callee.body).size());
  inputs.insert(inputs.end(), slices.begin(), slices.end());
  return parts->rest;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

std::optional<ops::Items> Importer::call_instance(Scope& scope, const Function& callee, const Frame& frame,
                                                  const ops::Items& inputs) {
  const Signature signature = signature_of(callee, inputs, frame.attributes);
  if (!instances_.contains(signature)) instances_.emplace(signature, instantiate(scope.function().module(), signature));
  const std::optional<Instance>& instance = instances_.at(signature);
  if (!instance) return std::nullopt;
  ir::Values arguments;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Signature::Argument& argument = signature.arguments[k];
    if (argument && std::holds_alternative<ir::Parameter>(*argument)) arguments.push_back(inputs[k].tensor());
  }
  if (instance->parameter_count() > arguments.size()) arguments.push_back(frame.random_key());
  return instance->call(scope.function(), arguments);
}

Signature Importer::signature_of(const Function& callee, const ops::Items& inputs, ops::BoundAttributes attributes) {
  std::vector<bool> known;
  for (const ops::Item& input : inputs) {
    known.push_back(input.values.empty() || (ops::is_known(input.tensor()) &&
                                             provably_at_most(product(input.tensor().shape()), ir::largest_tracked)));
  }
  const std::vector<bool>& deciding = facts_.deciding_arguments(callee, known);
  Signature signature = {.function = &callee, .attributes = std::move(attributes)};
  for (size_t k = 0; k < inputs.size(); ++k) {
    Signature::Argument& argument = signature.arguments.emplace_back();
    if (inputs[k].values.empty()) continue;
    const ir::Value value = inputs[k].tensor();
    argument = deciding[k] ? value.node().operation() : ir::Parameter{value.type()};
  }
  return signature;
}

std::optional<Instance> Importer::instantiate(ir::Module& module, const Signature& signature) {
  ir::Function& function = module.add_function(signature.function->name);
  ops::Items inputs;
  for (const Signature::Argument& argument : signature.arguments) {
    const auto* parameter = argument ? std::get_if<ir::Parameter>(&*argument) : nullptr;
    inputs.emplace_back(parameter  ? function.add_parameter(parameter->type)
                        : argument ? function.make(*argument)
                                   : ir::Value());
  }
  // A function that draws random numbers takes their key as one more argument.
  ir::Value key;
  const auto random_key = [&] { return key ? key : key = function.add_parameter({ElementType::u64, {2}}); };
  const Frame frame = {.opsets = &signature.function->opsets,
                       .attributes = signature.attributes,
                       .random_key = random_key,
                       .dropped_index = dropped_index_in(*signature.function),
                       .is_outlined = signature.function->domain == outlined_domain};
  Scope scope(function, frame);
  const size_t symbols = module.symbols().size();
  try {
    const ops::Items outputs = import_graph(scope, signature.function->body, inputs);
    // A symbol holds one value, so calls cannot share a function that binds one.
    if (module.symbols().size() > symbols || has_bundle(outputs)) return std::nullopt;
    return Instance(function, outputs);
  } catch (const UserError&) {
    // The body may need a value that only the caller knows. A real fault shows again when it is translated there.
    return std::nullopt;
  }
}

}  // namespace onnxc::frontend
