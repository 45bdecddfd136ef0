#include "compiler/frontend/import/interface.h"

#include "compiler/frontend/ops/containers.h"
#include "compiler/frontend/ops/strings.h"

namespace onnxc::frontend {
namespace {

using ops::Item;
using Declared = DeclaredType::Kind;

DeclaredType held_type(const DeclaredType& type) {
  return type.kind == Declared::optional && type.contained ? *type.contained : type;
}

/// An empty sequence of the declared type.
Item declared_sequence(ir::Function& function, const DeclaredType& type) {
  const DeclaredType* item = type.contained.get();
  if (item == nullptr || item->kind != Declared::tensor || !item->element_type()) {
    fail("its type is {}, which is not supported", to_string(type));
  }
  Item sequence = ops::empty_packed(function, item->element_type().value());
  sequence.item_sizes.emplace();
  if (item->shape && std::ssize(*item->shape) <= ir::largest_item_rank) sequence.item_rank = std::ssize(*item->shape);
  return sequence;
}

/// The keys and the values, each as a vector of numbers or strings.
Item add_map(ir::Module& module, const ValueInfo& input) {
  const std::optional<ElementType> key = input.type.element_type();
  const DeclaredType* held = input.type.contained.get();
  const std::optional<ElementType> value =
      held != nullptr && held->kind == Declared::tensor ? held->element_type() : std::nullopt;
  if ((key != ElementType::i64 && key != ElementType::string) || !value || bit_width(*value) < 8)
    fail("its type is {}, which is not supported", to_string(input.type));
  const Dim entries = module.add_symbol(input.name + "_entries");
  Item map;
  map.kind = Item::Kind::map;
  for (const ElementType element : {*key, *value}) {
    map.values.push_back(module.entry->add_parameter(
        element == ElementType::string ? ir::Type{ElementType::u8, {entries, module.add_symbol(input.name + "_width")}}
                                       : ir::Type{element, {entries}}));
  }
  return map;
}

ir::Type bundle_type(const Item& item) {
  using enum ir::Container;
  const ir::Value first = item.values.front();
  if (item.kind == Item::Kind::packed_sequence)
    return {first.element(), {}, item.optional ? optional_sequence : sequence};
  if (item.kind == Item::Kind::maps) {
    if (item.optional) fail("an optional sequence of maps is not supported");
    return {first.rank() == 2 ? ElementType::string : first.element(), item.values[1].shape(), maps};
  }
  // With one axis, it is a single map.
  if (item.kind == Item::Kind::map)
    return {first.rank() == 2 ? ElementType::string : first.element(), {first.dim(0)}, maps};
  const ir::Container container = item.optional ? optional_tensor : tensor;
  if (item.kind == Item::Kind::strings) return {ElementType::string, ops::string_shape(first), container};
  return {first.element(), first.shape(), container};
}

void record(const std::string& name, const Item& item, std::vector<std::string>& names,
            std::vector<ir::Bundle>& bundles) {
  if (item.kind != Item::Kind::tensor || item.optional)
    bundles.push_back({std::ssize(names), std::ssize(item.values), bundle_type(item)});
  for (size_t part = 0; part < item.values.size(); ++part)
    names.push_back(part == 0 ? name : fmt::format("{}[{}]", name, part));
}

/// The form of an optional output that is never there.
Item declared_form(ir::Function& function, const DeclaredType& type) {
  if (type.kind == Declared::sequence) return declared_sequence(function, type);
  const bool known = type.kind == Declared::tensor && type.element_type() && type.element_type() != ElementType::string;
  return ops::zeros(function, known ? type.element_type().value() : ElementType::f32,
                    Shape(type.shape ? type.shape->size() : 0, 0));
}

}  // namespace

Item add_input(ir::Module& module, const ValueInfo& input,
               const std::function<ir::Type(const ValueInfo&)>& tensor_type) {
  ir::Function& entry = *module.entry;
  const bool optional = input.type.kind == Declared::optional;
  ValueInfo held{input.name, held_type(input.type)};
  Item item;
  if (input.type.kind == Declared::map) {
    item = add_map(module, input);
  } else if (held.type.kind == Declared::sequence) {
    item = declared_sequence(entry, held.type);
    for (ir::Value& part : item.values) {
      ir::Type type = part.type();
      type.shape.front() = module.add_symbol(input.name + (type.rank() == 1 ? "_elements" : "_length"));
      part = entry.add_parameter(type);
    }
  } else {
    // An absent tensor has no sizes for other inputs to agree with.
    for (size_t axis = 0; optional && held.type.shape && axis < held.type.shape->size(); ++axis)
      (*held.type.shape)[axis].name.clear();
    const ir::Type type = tensor_type(held);
    item = type.element != ElementType::string
               ? entry.add_parameter(type)
               : ops::as_strings(entry.add_parameter(
                     {ElementType::u8, ops::joined(type.shape, {module.add_symbol(input.name + "_width")})}));
  }
  if (optional) item.values.push_back(entry.add_parameter({ElementType::boolean, {}}));
  item.optional = optional;
  record(input.name, item, module.input_names, module.input_bundles);
  return item;
}

void add_output(ir::Module& module, const ValueInfo& output, const Item& item) {
  ir::Function& entry = *module.entry;
  const bool optional =
      output.type.kind == Declared::optional || (output.type.kind == Declared::unknown && item.optional);
  if (item.kind == Item::Kind::absent && !optional) fail("it has no value");
  if (item.kind == Item::Kind::map) fail("a map is supported only as an input");
  const Item example = item.kind == Item::Kind::absent ? declared_form(entry, held_type(output.type)) : item;
  Item form = ops::common_form(example, optional ? Item() : example);
  form.optional = optional;
  const Item result = ops::in_form_of(entry, item, form);
  record(output.name, result, module.output_names, module.output_bundles);
  ir::Values results = entry.results();
  results.insert(results.end(), result.values.begin(), result.values.end());
  entry.set_results(std::move(results));
}

}  // namespace onnxc::frontend
