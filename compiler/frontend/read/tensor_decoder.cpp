#include "compiler/frontend/read/tensor_decoder.h"

#include <algorithm>
#include <cstring>

#include "compiler/frontend/read/fields.h"
#include "compiler/frontend/read/float6.h"
#include "compiler/frontend/read/limits.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

constexpr int64_t largest_float6_code = 63;

/// A TensorProto whose elements are still undecoded.
struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;
  int64_t element_code = 0;
  Bytes raw;
  /// The fields of float_data, int32_data and the like.
  std::vector<Field> typed;
  bool external = false;
  Metadata external_entries;
};

StoredTensor split_tensor(Bytes message) {
  using F = fields::Tensor;
  StoredTensor stored;
  for (const Field& field : Fields(message)) {
    const uint32_t number = field.number;
    if (number == F::dims) field.append_integers(stored.shape);
    if (number == F::data_type) stored.element_code = field.integer();
    if (number == F::name) stored.name = field.text();
    if (number == F::raw_data) stored.raw = field.bytes();
    if (number == F::external_data) stored.external_entries.push_back(decode_entry(field.bytes()));
    if (number == F::data_location) stored.external = field.integer() == fields::external_location;
    if ((number >= F::float_data && number <= F::int64_data) || number == F::double_data || number == F::uint64_data) {
      stored.typed.push_back(field);
    }
  }
  return stored;
}

ElementType checked_element_type(int64_t code) {
  if (const auto type = element_type_from_onnx(code)) return *type;
  if (code == 0) fail("it has no element type");
  const DeclaredType scalar{
      .kind = DeclaredType::Kind::tensor, .element_code = static_cast<int32_t>(code), .shape = {{}}};
  const std::string text = to_string(scalar);
  fail("its element type, {}, is not supported", text.substr(0, text.find('[')));
}

uint32_t typed_field_for(ElementType type) {
  using F = fields::Tensor;
  if (type == ElementType::f32) return F::float_data;
  if (type == ElementType::f64) return F::double_data;
  if (type == ElementType::string) return F::string_data;
  if (type == ElementType::i64) return F::int64_data;
  return type == ElementType::u32 || type == ElementType::u64 ? F::uint64_data : F::int32_data;
}

void check_count(int64_t found, int64_t needed) {
  if (found != needed) fail("it holds {}, but its shape needs {}", counted(found, "value"), needed);
}

Tensor from_string_data(StoredTensor& stored) {
  check_count(std::ssize(stored.typed), element_count(stored.shape));
  std::vector<std::string> values;
  for (const Field& field : stored.typed) values.push_back(field.text());
  return Tensor::from_strings(std::move(stored.shape), std::move(values));
}

Tensor from_float_data(ElementType type, StoredTensor& stored, const std::shared_ptr<const void>& owner) {
  const size_t width = bit_width(type) / 8;
  size_t total = 0;
  for (const Field& field : stored.typed) total += field.fixed_numbers(width).size();
  check_count(static_cast<int64_t>(total / width), element_count(stored.shape));
  if (stored.typed.size() == 1) return {type, std::move(stored.shape), stored.typed.front().payload, owner};
  Tensor tensor = Tensor::uninitialized(type, std::move(stored.shape));
  auto next = tensor.mutable_bytes().begin();
  for (const Field& field : stored.typed) next = std::ranges::copy(field.payload, next).out;
  return tensor;
}

/// Each number holds the bits of one element, or one byte of packed elements.
Tensor from_integer_data(ElementType type, StoredTensor& stored) {
  std::vector<int64_t> values;
  for (const Field& field : stored.typed) field.append_integers(values);
  const int64_t width = (bit_width(type) + 7) / 8;
  check_count(std::ssize(values), storage_bytes(type, element_count(stored.shape)) / width);
  Tensor tensor = Tensor::uninitialized(type, std::move(stored.shape));
  std::byte* next = tensor.mutable_bytes().data();
  for (int64_t value : values) {
    if (type == ElementType::boolean) value = value != 0 ? 1 : 0;
    if (is_float6(type) && (value < 0 || value > largest_float6_code))
      fail("{} is not the code of a 6-bit float", value);
    std::memcpy(next, &value, width);
    next += width;
  }
  return tensor;
}

Tensor from_typed_data(ElementType type, StoredTensor& stored, const std::shared_ptr<const void>& owner) {
  std::erase_if(stored.typed, [&](const Field& field) { return field.number != typed_field_for(type); });
  if (type == ElementType::string) return from_string_data(stored);
  if (type == ElementType::f32 || type == ElementType::f64) return from_float_data(type, stored, owner);
  return from_integer_data(type, stored);
}

/// Indices are linear, or one row of coordinates for each value.
std::vector<int64_t> linear_indices(const Tensor& indices, int64_t count, const std::vector<int64_t>& shape) {
  if (count == 0) return {};
  const bool linear = indices.shape() == std::vector{count};
  if (!is_integer(indices.type()) || (!linear && indices.shape() != std::vector<int64_t>{count, std::ssize(shape)})) {
    fail("its indices do not match its {}", counted(count, "value"));
  }
  const std::vector<int64_t> extents = linear ? std::vector{element_count(shape)} : shape;
  std::vector<int64_t> result(count);
  int64_t next = 0;
  for (int64_t& index : result) {
    for (const int64_t extent : extents) {
      const int64_t coordinate = indices.at(next++).as_int();
      if (coordinate < 0 || coordinate >= extent) fail("the index {} is out of range", coordinate);
      index = index * extent + coordinate;
    }
  }
  return result;
}

Tensor scatter(const Tensor& values, const std::vector<int64_t>& indices, std::vector<int64_t> shape) {
  if (values.type() == ElementType::string) {
    std::vector<std::string> strings(element_count(shape));
    for (size_t i = 0; i < indices.size(); ++i) strings[indices[i]] = values.strings()[i];
    return Tensor::from_strings(std::move(shape), std::move(strings));
  }
  Tensor dense = Tensor::zeros(values.type(), std::move(shape));
  for (int64_t i = 0; i < values.size(); ++i) dense.set(indices[i], values.at(i));
  return dense;
}

}  // namespace

MetadataEntry decode_entry(Bytes message) {
  MetadataEntry entry;
  for (const Field& field : Fields(message)) {
    if (field.number == fields::Entry::key) entry.key = field.text();
    if (field.number == fields::Entry::value) entry.value = field.text();
  }
  return entry;
}

Initializer TensorDecoder::dense(Bytes message) {
  StoredTensor stored = split_tensor(message);
  const auto raw_data = [&](ElementType type, const std::vector<int64_t>& shape) -> Tensor {
    if (stored.external) return external_.tensor(type, shape, stored.external_entries);
    const int64_t needed = storage_bytes(type, element_count(shape));
    if (std::ssize(stored.raw) != needed) {
      fail("its raw_data has {} bytes, but its type and shape need {}", stored.raw.size(), needed);
    }
    return {type, shape, stored.raw, owner_};
  };
  const auto decode = [&]() -> Tensor {
    const ElementType type = checked_element_type(stored.element_code);
    if (!stored.external && stored.raw.empty()) return from_typed_data(type, stored, owner_);
    if (type == ElementType::string) fail("strings cannot be stored as raw or external data");
    if (!is_float6(type)) return raw_data(type, stored.shape);
    return unpack_float6(raw_data(ElementType::u8, {packed_float6_bytes(element_count(stored.shape))}), type,
                         stored.shape);
  };
  Tensor value = with_context([&] { return stored.name.empty() ? "tensor" : "tensor " + quote(stored.name); }, decode);
  return {std::move(stored.name), std::move(value)};
}

Initializer TensorDecoder::sparse(Bytes message) {
  Initializer values;
  Tensor indices;
  std::vector<int64_t> shape;
  for (const Field& field : Fields(message)) {
    if (field.number == fields::SparseTensor::values) values = dense(field.bytes());
    if (field.number == fields::SparseTensor::indices) indices = dense(field.bytes()).value;
    if (field.number == fields::SparseTensor::dims) field.append_integers(shape);
  }
  const auto densify = [&] {
    const int64_t bytes = storage_bytes(values.value.type(), element_count(shape));
    if (bytes > max_densified_bytes - densified_bytes_) {
      fail("it is too large: sparse tensors are made dense, up to a limit of {}", human_bytes(max_densified_bytes));
    }
    densified_bytes_ += bytes;
    return scatter(values.value, linear_indices(indices, values.value.size(), shape), shape);
  };
  return {values.name, with_context([&] { return "sparse tensor " + quote(values.name); }, densify)};
}

}  // namespace onnxc::frontend
