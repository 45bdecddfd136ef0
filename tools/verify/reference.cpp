#include "tools/verify/reference.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/frontend/staging/shared_names.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/tensor_io/value_files.h"

// ir::Bundle describes the parts that values are taken apart into here.

namespace onnxc::driver {
namespace {

using ir::Container;
using Ints = std::vector<int64_t>;
using Kind = StoredValue::Kind;

constexpr int64_t layout_columns = 2 + ir::largest_item_rank;

bool is_optional(Container kind) { return kind == Container::optional_tensor || kind == Container::optional_sequence; }
bool is_sequence(Container kind) { return kind == Container::sequence || kind == Container::optional_sequence; }

std::vector<Port> ports_of(const ir::Values& parts, const std::vector<std::string>& names,
                           const std::vector<ir::Bundle>& bundles) {
  std::vector<Port> ports;
  for (int64_t part = 0; part < std::ssize(names); part += ports.back().bundle.part_count) {
    const auto bundle = std::ranges::find(bundles, part, &ir::Bundle::first_part);
    const bool plain = bundle == bundles.end();
    ports.push_back({names[part], plain ? ir::Bundle{part, 1, parts[part].type()} : *bundle, plain});
  }
  return ports;
}

Tensor encode_strings(const Tensor& tensor) {
  size_t width = 1;
  for (const std::string& text : tensor.strings()) width = std::max(width, text.size());
  Ints shape = tensor.shape();
  shape.push_back(static_cast<int64_t>(width));
  Tensor bytes = Tensor::zeros(ElementType::u8, shape);
  for (size_t k = 0; k < tensor.strings().size(); ++k) {
    std::ranges::copy(std::as_bytes(std::span(tensor.strings()[k])), bytes.mutable_bytes().subspan(k * width).begin());
  }
  return bytes;
}

Tensor decode_strings(const Tensor& bytes) {
  const Ints shape(bytes.shape().begin(), bytes.shape().end() - 1);
  const int64_t width = bytes.shape().back();
  std::vector<std::string> strings(element_count(shape));
  for (int64_t k = 0; k < std::ssize(strings); ++k) {
    strings[k].assign(reinterpret_cast<const char*>(bytes.bytes().data()) + k * width, width);
    strings[k].erase(strings[k].find_last_not_of('\0') + 1);
  }
  return Tensor::from_strings(shape, std::move(strings));
}

void add_sequence(std::vector<Tensor>& parts, const std::vector<StoredValue>& items, ElementType type) {
  Ints layout;
  int64_t total = 0;
  for (const StoredValue& item : items) {
    const Ints& shape = item.tensor.shape();
    if (item.kind != Kind::tensor || item.tensor.type() != type || std::ssize(shape) > ir::largest_item_rank) {
      fail("it cannot hold an item that is {}", describe_type(item));
    }
    layout.insert(layout.end(), {total, std::ssize(shape)});
    layout.insert(layout.end(), shape.begin(), shape.end());
    layout.insert(layout.end(), ir::largest_item_rank - shape.size(), 0);
    total += item.tensor.size();
  }
  Tensor elements = Tensor::zeros(type, {total});
  int64_t next = 0;
  for (const StoredValue& item : items) {
    for (int64_t k = 0; k < item.tensor.size(); ++k) elements.set(next++, item.tensor.at(k));
  }
  parts.push_back(std::move(elements));
  parts.push_back(Tensor::from_ints(ElementType::i64, {std::ssize(items), layout_columns}, layout));
}

StoredValue to_sequence(const Tensor& elements, const Ints& layout) {
  StoredValue sequence{Kind::sequence};
  for (auto row = layout.begin(); row != layout.end(); row += layout_columns) {
    Tensor item = Tensor::zeros(elements.type(), {row + 2, row + 2 + row[1]});
    for (int64_t k = 0; k < item.size(); ++k) item.set(k, elements.at(row[0] + k));
    sequence.items.push_back({.tensor = std::move(item)});
  }
  return sequence;
}

Tensor placeholder(const ir::Type& type) {
  Ints shape;
  for (const Dim& dim : type.shape) shape.push_back(dim.is_constant() ? dim.value() : 0);
  return Tensor::zeros(type.element, shape);
}

void add_parts(std::vector<Tensor>& parts, const StoredValue& value, const ir::Type& type, const ir::Type& first_part) {
  const bool absent = value.kind == Kind::optional && value.items.empty();
  const StoredValue& held = value.kind == Kind::optional && !absent ? value.items.front() : value;
  if (is_sequence(type.container)) {
    add_sequence(parts, held.items, type.element);
  } else if (type.container == Container::maps) {
    if (value.items.size() != 2) fail("a map must be given as its keys and its values");
    for (const StoredValue& item : value.items)
      parts.push_back(item.tensor.type() == ElementType::string ? encode_strings(item.tensor) : item.tensor);
  } else if (absent) {
    parts.push_back(placeholder(first_part));
  } else if (held.tensor.type() != type.element) {
    fail("it is {}, expected {}", describe_type(held), long_name(type.element));
  } else {
    parts.push_back(type.element == ElementType::string ? encode_strings(held.tensor) : held.tensor);
  }
  if (is_optional(type.container))
    parts.push_back(Tensor::filled(Scalar::from_int(ElementType::boolean, absent ? 0 : 1)));
}

StoredValue from_parts(std::span<const Tensor> parts, const ir::Type& type) {
  if (is_optional(type.container) && parts.back().at(0).as_int() == 0) return {Kind::optional};
  StoredValue value =
      is_sequence(type.container)
          ? to_sequence(parts[0], parts[1].to_ints())
          : StoredValue{.tensor = type.element == ElementType::string ? decode_strings(parts[0]) : parts[0]};
  if (type.container == Container::maps) return {.kind = Kind::sequence, .items = {value, {.tensor = parts[1]}}};
  return is_optional(type.container) ? StoredValue{.kind = Kind::optional, .items = {value}} : value;
}

}  // namespace

std::vector<Port> input_ports(const ir::Module& module) {
  return ports_of(module.entry->parameters(), module.input_names, module.input_bundles);
}

std::vector<Port> output_ports(const ir::Module& module) {
  return ports_of(module.entry->results(), module.output_names, module.output_bundles);
}

bool fits(const ir::Module& module, const std::vector<StoredValue>& inputs) {
  const std::vector<Port> ports = input_ports(module);
  std::unordered_map<Dim, int64_t, DimHash> sizes;
  const auto allows = [&](const Dim& dim, int64_t size) {
    return size == (dim.is_constant() ? dim.value() : sizes.emplace(dim, size).first->second);
  };
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (ports[k].plain && !std::ranges::equal(ports[k].bundle.type.shape, inputs[k].tensor.shape(), allows))
      return false;
  }
  return true;
}

std::unique_ptr<ir::Module> import_for(frontend::Model model, const std::vector<StoredValue>& inputs,
                                       const Pins& pins) {
  std::unique_ptr<ir::Module> tied = frontend::import_model(model, pins);
  std::unique_ptr<ir::Module> untied = fits(*tied, inputs) ? nullptr : frontend::import_untied(model, pins, *tied);
  return untied ? std::move(untied) : std::move(tied);
}

std::vector<StoredValue> interpret(const ir::Module& module, const std::vector<StoredValue>& inputs,
                                   const interpreter::OnProgress& on_progress) {
  std::vector<Tensor> parts;
  auto input = inputs.begin();
  for (const Port& port : input_ports(module)) {
    const ir::Type& first_part = module.entry->parameters()[port.bundle.first_part].type();
    with_context([&] { return "input " + quote(port.name); },
                 [&] { add_parts(parts, *input++, port.bundle.type, first_part); });
  }
  parts = interpreter::run(module, std::move(parts), on_progress);
  std::vector<StoredValue> outputs;
  for (const Port& port : output_ports(module)) {
    outputs.push_back(
        from_parts(std::span(parts).subspan(port.bundle.first_part, port.bundle.part_count), port.bundle.type));
  }
  return outputs;
}

interpreter::OnProgress progress_of(std::string_view stage, const CompileOptions& options) {
  if (!options.on_progress) return {};
  return [stage = std::string(stage), show = options.on_progress](int percent) { show({stage, percent, 100}); };
}

}  // namespace onnxc::driver
