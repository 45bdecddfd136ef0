#include "compiler/frontend/ops/op.h"

#include <algorithm>
#include <array>

#include "compiler/frontend/ops/common.h"
#include "compiler/frontend/ops/harmless_attributes.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> attribute_kinds = {
    "a float",          "an integer",       "a string",           "a tensor",          "a graph",
    "a type",           "a list of floats", "a list of integers", "a list of strings", "a list of tensors",
    "a list of graphs", "a list of types",  "a reference"};

}  // namespace

Item Item::sequence(Values values) {
  Item item;
  item.kind = Kind::sequence;
  if (!values.empty()) {
    item.item_element = values.back().element();
    item.item_rank = values.back().rank();
  }
  item.values = std::move(values);
  return item;
}

Value Item::tensor() const {
  if (!is_tensor()) fail("a tensor of numbers is needed, but the value is {}", describe());
  return values.front();
}

std::string Item::describe() const {
  if (optional) return "an optional";
  constexpr std::array<const char*, 7> kinds{
      "absent", "", "a sequence", "a sequence", "a tensor of strings", "a sequence of maps", "a map"};
  return kind == Kind::tensor ? values.front().type().to_string() : kinds.at(static_cast<size_t>(kind));
}

Op::Op(ir::Function& function, const Node& node, int64_t opset, Items inputs, BoundAttributes attributes)
    : function_(&function),
      node_(&node),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      inputs_read_(inputs_.size()),
      attributes_read_(attributes_.size()) {}

Item Op::item(size_t k) {
  if (k >= inputs_.size()) return {};
  inputs_read_[k] = true;
  return inputs_[k];
}

void Op::set_item(size_t k, Item item) {
  if (k >= inputs_.size()) {
    inputs_.resize(k + 1);
    inputs_read_.resize(k + 1);
  }
  inputs_[k] = std::move(item);
}

Value Op::optional_input(size_t k) {
  const Item given = item(k);
  if (given.kind == Item::Kind::absent) return {};
  if (!given.is_tensor()) fail("input {} must be a tensor of numbers, but is {}", k, given.describe());
  return given.tensor();
}

Value Op::input(size_t k) {
  const Value value = optional_input(k);
  if (!value) fail("input {} is required, but is missing", k);
  return value;
}

Value Op::input(size_t k, int64_t rank) {
  const Value value = input(k);
  if (value.rank() != rank) fail("input {} must have rank {}, but is {}", k, rank, value.type().to_string());
  return value;
}

Values Op::inputs(size_t first) {
  Values values{input(first)};
  for (size_t k = first + 1; k < inputs_.size(); ++k) values.push_back(input(k));
  return values;
}

void Op::require_all_read() const {
  for (size_t k = 0; k < inputs_.size(); ++k) {
    if (!inputs_read_[k] && inputs_[k].kind != Item::Kind::absent)
      unimplemented("input {} is not supported in opset {}", k, opset_);
  }
  for (size_t k = 0; k < attributes_.size(); ++k) {
    if (attributes_read_[k] || is_harmless(node_->op_type, attributes_[k])) continue;
    throw Unimplemented(fmt::format("attribute {} is not supported in opset {}", quote(attributes_[k].name), opset_),
                        "check its spelling, and that the operator has it in this opset");
  }
}

const AttributeValue* Op::find_like(std::string_view name, size_t alternative) const {
  const auto found = std::ranges::find(attributes_, name, &BoundAttribute::name);
  if (found == attributes_.end()) return nullptr;
  attributes_read_[found - attributes_.begin()] = true;
  if (found->value->index() != alternative) {
    fail("attribute {} must be {}, but is {}", quote(name), attribute_kinds[alternative],
         attribute_kinds[found->value->index()]);
  }
  return found->value;
}

void Op::missing(std::string_view name) { fail("attribute {} is required, but is missing", quote(name)); }

float Op::attribute(std::string_view name, float fallback) const {
  const auto* value = find<float>(name);
  return value ? *value : fallback;
}

int64_t Op::attribute(std::string_view name, int64_t fallback) const {
  const auto* value = find<int64_t>(name);
  return value ? *value : fallback;
}

int64_t Op::attribute(std::string_view name, int fallback) const { return attribute(name, int64_t{fallback}); }

Ints Op::attribute(std::string_view name, const Ints& fallback) const {
  const auto* value = find<Ints>(name);
  return value ? *value : fallback;
}

bool Op::flag(std::string_view name, bool fallback) const { return attribute(name, fallback ? 1 : 0) != 0; }

std::vector<float> Op::floats(std::string_view name) const {
  const auto* values = find<std::vector<float>>(name);
  return values ? *values : std::vector<float>();
}

void Op::refuse_flags(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (flag(name)) unimplemented("attribute {} is not supported", quote(name));
  }
}

std::string_view Op::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const auto* text = find<std::string>(name);
  if (text == nullptr) return *choices.begin();
  if (std::ranges::find(choices, *text) == choices.end()) {
    unimplemented("attribute {} is {}, but must be one of {}", quote(name), quote(*text), join(choices, ", ", quote));
  }
  return *text;
}

ElementType Op::element_type(std::string_view name, std::optional<ElementType> fallback) const {
  const int64_t code = fallback ? attribute(name, 0) : required<int64_t>(name);
  if (code == 0 && fallback) return *fallback;
  const std::optional<ElementType> type = element_type_from_onnx(code);
  if (type == ElementType::string) fail("attribute {} asks for strings, which are not supported", quote(name));
  if (!type) unimplemented("attribute {} asks for type {}, which is not supported", quote(name), code);
  return *type;
}

int64_t Op::axis(int64_t rank, int64_t fallback) const { return normalized_axis(attribute("axis", fallback), rank); }

Value Op::list(std::string_view name, size_t k, int64_t moved) {
  const auto* values = find<Ints>(name);
  if (opset_ < moved) return values ? int_list(function(), *values) : Value();
  if (values) fail("{} is an input from opset {} on, but is given as an attribute", quote(name), moved);
  return optional_input(k);
}

Value Op::required_list(std::string_view name, size_t k, int64_t moved) {
  const Value value = list(name, k, moved);
  if (!value) fail("{} {} is required, but is missing", opset_ < moved ? "attribute" : "input", quote(name));
  return value;
}

}  // namespace onnxc::frontend::ops
