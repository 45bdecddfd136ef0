#include "compiler/frontend/read/value_file.h"

#include "compiler/frontend/export/wire_writer.h"
#include "compiler/frontend/read/fields.h"
#include "compiler/frontend/read/limits.h"
#include "compiler/frontend/read/tensor_decoder.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"

namespace onnxc::frontend {
namespace {

using Kind = StoredValue::Kind;

uint32_t item_field(Kind kind) {
  if (kind == Kind::tensor) return fields::Container::tensor;
  return kind == Kind::sequence ? fields::Container::sequence : fields::Container::optional;
}

int32_t item_code(Kind kind) {
  if (kind == Kind::tensor) return fields::ItemKind::tensor;
  return kind == Kind::sequence ? fields::ItemKind::sequence : fields::ItemKind::optional;
}

const char* message_name(Kind kind) {
  if (kind == Kind::tensor) return "TensorProto";
  return kind == Kind::sequence ? "SequenceProto" : "OptionalProto";
}

StoredValue decode_value(Bytes message, Kind kind, TensorDecoder& tensors, int depth) {
  if (depth > max_nesting) fail("values are nested more than {} deep", max_nesting);
  if (kind == Kind::tensor) return {.tensor = tensors.dense(message).value};
  StoredValue value{.kind = kind};
  for (const Field& field : Fields(message)) {
    // A TensorProto would otherwise pass for an empty sequence.
    if (field.number > fields::Container::optional) throw MalformedMessage("it has unknown fields");
    if (field.number == fields::Container::map) fail("maps are not supported");
    if (field.number == fields::Container::sparse_tensor) {
      value.items.push_back({.tensor = tensors.sparse(field.bytes()).value});
    }
    for (const Kind item : {Kind::tensor, Kind::sequence, Kind::optional}) {
      if (field.number == item_field(item))
        value.items.push_back(decode_value(field.bytes(), item, tensors, depth + 1));
    }
  }
  if (kind == Kind::optional && value.items.size() > 1) throw MalformedMessage("it holds several values");
  return value;
}

Tensor as_vector(const StoredValue& sequence, ElementType type) {
  std::vector<std::string> strings;
  Tensor numbers = Tensor::zeros(type == ElementType::string ? ElementType::u8 : type, {std::ssize(sequence.items)});
  for (int64_t k = 0; k < numbers.size(); ++k) {
    const Tensor& item = sequence.items[k].tensor;
    if (item.type() != type || item.size() != 1) fail("each value of the map must be one {}", long_name(type));
    type == ElementType::string ? strings.push_back(item.strings().front()) : numbers.set(k, item.at(0));
  }
  return type == ElementType::string ? Tensor::from_strings(numbers.shape(), std::move(strings)) : numbers;
}

StoredValue decode_map(Bytes message, ElementType key_type, ElementType value_type, TensorDecoder& tensors) {
  std::vector<int64_t> numbers;
  std::vector<std::string> strings;
  StoredValue values;
  for (const Field& field : Fields(message)) {
    if (field.number > fields::Map::values) throw MalformedMessage("it has unknown fields");
    if (field.number == fields::Map::keys) field.append_integers(numbers);
    if (field.number == fields::Map::string_keys) strings.push_back(field.text());
    if (field.number == fields::Map::values) values = decode_value(field.bytes(), Kind::sequence, tensors, 1);
  }
  const int64_t count = std::ssize(values.items);
  if ((key_type == ElementType::string ? std::ssize(strings) : std::ssize(numbers)) != count)
    fail("the map must have one {} key for each value", long_name(key_type));
  const Tensor keys = key_type == ElementType::string ? Tensor::from_strings({count}, std::move(strings))
                                                      : Tensor::from_ints(key_type, {count}, numbers);
  return {.kind = Kind::sequence, .items = {{.tensor = keys}, {.tensor = as_vector(values, value_type)}}};
}

template <class Decode>
StoredValue decode_file(const std::string& path, std::string_view message, const Decode& decode) {
  const auto read = [&] {
    const auto file = std::make_shared<const MappedFile>(path);
    TensorDecoder tensors(file, path);
    try {
      return decode(file->bytes(), tensors);
    } catch (const MalformedMessage& error) {
      fail("the file is truncated, or not a {}: {}", message, error.what());
    }
  };
  return with_context([&] { return path; }, read);
}

Message encode_value(std::string_view name, const StoredValue& value) {
  if (value.kind == Kind::tensor) return encode_tensor(name, value.tensor);
  Message message;
  message.add_text_if_any(fields::Container::name, name);
  // Readers take an optional for empty only if its kind is undefined.
  if (!value.items.empty() || value.kind == Kind::sequence) {
    message.add_integer(fields::Container::item_kind,
                        item_code(value.items.empty() ? Kind::tensor : value.items.front().kind));
  }
  for (const StoredValue& item : value.items) message.add_message(item_field(item.kind), encode_value("", item));
  return message;
}

}  // namespace

StoredValue read_value_file(const std::string& path, Kind kind) {
  return decode_file(path, message_name(kind),
                     [&](Bytes bytes, TensorDecoder& tensors) { return decode_value(bytes, kind, tensors, 0); });
}

StoredValue read_map_file(const std::string& path, ElementType key_type, ElementType value_type) {
  return decode_file(path, "MapProto", [&](Bytes bytes, TensorDecoder& tensors) {
    return decode_map(bytes, key_type, value_type, tensors);
  });
}

std::string serialize_value(std::string_view name, const StoredValue& value) {
  std::string bytes;
  encode_value(name, value).stream([&](Bytes piece) { bytes += as_text(piece); });
  return bytes;
}

void write_value_file(const std::string& path, std::string_view name, const StoredValue& value) {
  OutputFile file(path);
  encode_value(name, value).stream([&](Bytes piece) { file.append(piece); });
  file.commit();
}

}  // namespace onnxc::frontend
