#include "compiler/frontend/import/scope.h"

#include <algorithm>

#include "compiler/frontend/ops/random.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/strings.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {

void Scope::define(std::string_view name, ops::Item item) {
  if (name.empty()) return;
  if (item.is_tensor() && item.tensor().element() == ElementType::string)
    item = ops::as_strings(ops::bytes_of_constant(item.tensor()));
  if (items_.insert_or_assign(name, std::move(item)).second) definitions_.push_back(name);
}

ops::Item Scope::lookup(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (parent_ == nullptr) fail("{} is not defined", quote(name));
  ops::Item item = parent_->lookup(name);
  if (captures_ == nullptr) return item;
  for (ir::Value& value : item.values) value = captures_->capture(value, *function_);
  return item;
}

ir::Value Scope::capture(ir::Value value) {
  if (&value.function() == function_) return value;
  value = parent_->capture(value);
  return captures_ != nullptr ? captures_->capture(value, *function_) : value;
}

std::optional<bool> Scope::truth_of(const Condition& condition) const {
  for (const auto& [assumed, truth] : assumptions_) {
    if (!condition.name.empty() && condition.name == assumed.name) return truth;
    if (!condition.value || !assumed.value) continue;
    if (*condition.value == *assumed.value) return truth;
    if (*condition.value == 1 - *assumed.value) return !truth;
  }
  if (parent_ == nullptr) return std::nullopt;
  // An input of a subgraph may hide a name outside.
  return parent_->truth_of(items_.contains(condition.name) ? Condition{condition.value, {}} : condition);
}

ir::Value Scope::random_key() const {
  if (parent_ == nullptr) return frame_->random_key();
  ir::Value key = parent_->random_key();
  if (captures_ != nullptr) key = captures_->capture(key, *function_);
  return trip_ ? ops::key_of_trip(key, trip_) : key;
}

ops::Items Scope::inputs_of(const Node& node) {
  ops::Items inputs;
  for (const std::string& name : node.inputs) inputs.push_back(lookup(name));
  return inputs;
}

void Scope::define_outputs(const Node& node, const ops::Items& results) {
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    if (node.outputs[k].empty()) continue;
    if (k >= results.size())
      unimplemented("output {} is not supported: there can be only {}", k, counted(std::ssize(results), "output"));
    for (const ir::Value value : results[k].values) check_limits(value.type());
    define(node.outputs[k], results[k]);
  }
}

ops::BoundAttributes Scope::attributes_of(const Node& node) const {
  ops::BoundAttributes bound;
  for (const Attribute& attribute : node.attributes) {
    const auto* reference = std::get_if<AttributeReference>(&attribute.value);
    if (reference == nullptr) {
      bound.push_back({attribute.name, &attribute.value});
      continue;
    }
    const auto found = std::ranges::find(frame_->attributes, reference->name, &ops::BoundAttribute::name);
    if (found != frame_->attributes.end()) bound.push_back({attribute.name, found->value});
  }
  return bound;
}

void check_limits(const ir::Type& type) {
  if (type.rank() > ir::largest_rank) fail("a rank of {} exceeds the limit of {}", type.rank(), ir::largest_rank);
  if (type.element == ElementType::string) return;
  // An empty or dynamic axis does not excuse the others, whose product is still a stride.
  double bytes = bit_width(type.element) / 8.0;
  for (const Dim& size : type.shape) bytes *= static_cast<double>(std::max<int64_t>(size.range().min, 1));
  if (bytes > static_cast<double>(largest_tensor_bytes)) {
    fail("a tensor of {} is too large: it exceeds the limit of {}", type.to_string(),
         human_bytes(largest_tensor_bytes));
  }
}

}  // namespace onnxc::frontend
