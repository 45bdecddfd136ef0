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
  const auto read = [&] {
    const auto file = std::make_shared<const MappedFile>(path);
    TensorDecoder tensors(file, path);
    try {
      return decode_value(file->bytes(), kind, tensors, 0);
    } catch (const MalformedMessage& error) {
      fail("the file is truncated, or not a {}: {}", message_name(kind), error.what());
    }
  };
  return with_context([&] { return path; }, read);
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
