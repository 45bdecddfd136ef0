#include "tools/provider/plugin/host_values.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace onnxc::provider {
namespace {

/// The host's numbers are ONNX's up to a point, and it added the later types in another order.
int32_t element_code_of(ONNXTensorElementDataType type) {
  if (type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1) return static_cast<int32_t>(type);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return static_cast<int32_t>(ElementType::u2);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return static_cast<int32_t>(ElementType::i2);
  // It came after release 1.24.
  constexpr uint32_t float8e8m0 = 26;
  return type == float8e8m0 ? static_cast<int32_t>(ElementType::f8e8m0) : 0;
}

template <class Items>
Items read_items(const Host& host, const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  // Without room, it fails and says how much it needs.
  host.call(ort::ReleaseStatus, host.call_unchecked(ort::ReadOpAttr, attribute, type, nullptr, 0, &bytes));
  Items items(bytes / sizeof(typename Items::value_type), 0);
  if (bytes > 0) host.call(ort::ReadOpAttr, attribute, type, items.data(), bytes, &bytes);
  return items;
}

template <class Number>
Number read_number(const Host& host, const OrtOpAttr* attribute, OrtOpAttrType type) {
  Number number = 0;
  host.get(ort::ReadOpAttr, attribute, type, &number, sizeof number);
  return number;
}

frontend::AttributeValue read_attribute(const Host& host, const OrtOpAttr* attribute, OrtOpAttrType type) {
  switch (type) {
    case ORT_OP_ATTR_INT:
      return read_number<int64_t>(host, attribute, type);
    case ORT_OP_ATTR_FLOAT:
      return read_number<float>(host, attribute, type);
    case ORT_OP_ATTR_INTS:
      return read_items<std::vector<int64_t>>(host, attribute, type);
    case ORT_OP_ATTR_FLOATS:
      return read_items<std::vector<float>>(host, attribute, type);
    case ORT_OP_ATTR_STRING:
      return read_items<std::string>(host, attribute, type);
    case ORT_OP_ATTR_STRINGS: {
      const auto terminated = read_items<std::string>(host, attribute, type);
      std::vector<std::string> texts;
      for (size_t start = 0; start < terminated.size(); start += texts.back().size() + 1)
        texts.emplace_back(&terminated[start]);
      return texts;
    }
    case ORT_OP_ATTR_TENSOR: {
      const auto value = host.own(host.get(ort::OpAttr_GetTensorAttributeAsOrtValue, attribute), ort::ReleaseValue);
      return read_tensor(host, value.get(), value);
    }
    default:
      fail("ONNX Runtime cannot hand over an attribute of this type");
  }
}

}  // namespace

HostTensor describe_tensor(const Host& host, const OrtValue* value) {
  ONNXTensorElementDataType type{};
  const int64_t* sizes = nullptr;
  const size_t rank = host.get(ort::GetTensorElementTypeAndShapeDataReference, value, &type, &sizes);
  return {element_code_of(type), {sizes, rank}};
}

std::vector<std::string> read_strings(const Host& host, const OrtValue* value) {
  const auto count = static_cast<size_t>(element_count(describe_tensor(host, value).shape));
  std::string characters(host.get(ort::GetStringTensorDataLength, value), '\0');
  std::vector<size_t> starts(count + 1, characters.size());
  host.call(ort::GetStringTensorContent, value, characters.data(), characters.size(), starts.data(), count);
  std::vector<std::string> strings;
  for (size_t k = 0; k < count; ++k) strings.push_back(characters.substr(starts[k], starts[k + 1] - starts[k]));
  return strings;
}

Tensor read_tensor(const Host& host, const OrtValue* value, std::shared_ptr<const void> owner) {
  const HostTensor tensor = describe_tensor(host, value);
  const std::optional<ElementType> type = element_type_from_onnx(tensor.element_code);
  if (!type) fail("the element type of a constant is not supported");
  std::vector<int64_t> shape(tensor.shape.begin(), tensor.shape.end());
  if (type == ElementType::string) return Tensor::from_strings(std::move(shape), read_strings(host, value));
  const std::span bytes(static_cast<const std::byte*>(host.get(ort::GetTensorData, value)),
                        storage_bytes(type.value(), element_count(shape)));
  return {type.value(), std::move(shape), bytes, std::move(owner)};
}

std::string name_of(const Host& host, const OrtValueInfo* value) {
  return value == nullptr ? "" : host.get(ort::GetValueInfoName, value);
}

std::vector<std::string> names_of(const Host& host, const HostValues& values) {
  std::vector<std::string> names;
  for (const OrtValueInfo* value : values) names.push_back(name_of(host, value));
  return names;
}

frontend::ValueInfo describe_value(const Host& host, const OrtValueInfo* value) {
  frontend::ValueInfo info{name_of(host, value)};
  const OrtTypeInfo* type = nullptr;
  // It fails for a value that has no type.
  host.call(ort::ReleaseStatus, host.call_unchecked(ort::GetValueInfoTypeInfo, value, &type));
  if (type == nullptr || host.get(ort::GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return info;
  const OrtTensorTypeAndShapeInfo* tensor = host.get(ort::CastTypeInfoToTensorInfo, type);
  info.type.kind = frontend::DeclaredType::Kind::tensor;
  info.type.element_code = element_code_of(host.get(ort::GetTensorElementType, tensor));
  if (!host.call(ort::TensorTypeAndShape_HasShape, tensor)) return info;
  const std::vector<int64_t> sizes = host.list(ort::GetDimensionsCount, ort::GetDimensions, tensor);
  const std::vector<const char*> names = host.list(ort::GetDimensionsCount, ort::GetSymbolicDimensions, tensor);
  std::vector<frontend::Dimension>& shape = info.type.shape.emplace(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] >= 0) {
      shape[axis].size = sizes[axis];
    } else if (names[axis] != nullptr) {
      shape[axis].name = names[axis];
    }
  }
  return info;
}

HostValues inputs_of(const Host& host, const OrtNode* node) {
  return host.list(ort::Node_GetNumInputs, ort::Node_GetInputs, node);
}

HostValues outputs_of(const Host& host, const OrtNode* node) {
  return host.list(ort::Node_GetNumOutputs, ort::Node_GetOutputs, node);
}

std::string first_output_of(const Host& host, const OrtNode* node) {
  for (const OrtValueInfo* output : outputs_of(host, node)) {
    if (output != nullptr) return name_of(host, output);
  }
  return {};
}

std::vector<const OrtNode*> nodes_of(const Host& host, const OrtGraph* graph) {
  std::vector<const OrtNode*> nodes = host.list(ort::Graph_GetNumNodes, ort::Graph_GetNodes, graph);
  std::ranges::sort(nodes, {}, [&](const OrtNode* node) { return host.get(ort::Node_GetId, node); });
  return nodes;
}

std::vector<frontend::Attribute> read_attributes(const Host& host, const OrtNode* node) {
  std::vector<frontend::Attribute> attributes;
  for (const OrtOpAttr* attribute : host.list(ort::Node_GetNumAttributes, ort::Node_GetAttributes, node)) {
    const std::string name = host.get(ort::OpAttr_GetName, attribute);
    with_context([&] { return "attribute " + quote(name); },
                 [&] {
                   const OrtOpAttrType type = host.get(ort::OpAttr_GetType, attribute);
                   if (type != ORT_OP_ATTR_GRAPH) attributes.push_back({name, read_attribute(host, attribute, type)});
                 });
  }
  std::ranges::sort(attributes, {}, &frontend::Attribute::name);
  return attributes;
}

}  // namespace onnxc::provider
