#include "compiler/frontend/export/wire_writer.h"

#include "compiler/frontend/read/fields.h"
#include "compiler/frontend/read/float6.h"
#include "compiler/frontend/read/wire_reader.h"

namespace onnxc::frontend {
namespace {

/// Fewer bytes than a page are cheaper to copy than to write by a call of their own.
constexpr size_t min_borrowed_bytes = 4096;

uint64_t tag(uint32_t field, WireType type) { return field << 3 | static_cast<uint32_t>(type); }

}  // namespace

void Message::add_varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) own_ += static_cast<char>(value | 0x80);
  own_ += static_cast<char>(value);
}

void Message::add_length(uint32_t field, int64_t length) {
  add_varint(tag(field, WireType::delimited));
  add_varint(length);
}

void Message::add_integer(uint32_t field, int64_t value) {
  add_varint(tag(field, WireType::varint));
  add_varint(value);
}

void Message::add_real(uint32_t field, float value) {
  add_varint(tag(field, WireType::fixed32));
  own_ += as_text(std::as_bytes(std::span(&value, 1)));
}

void Message::add_text(uint32_t field, std::string_view text) {
  add_length(field, std::ssize(text));
  own_ += text;
}

void Message::add_text_if_any(uint32_t field, std::string_view text) {
  if (!text.empty()) add_text(field, text);
}

void Message::add_elements(uint32_t field, const Tensor& tensor) {
  if (tensor.bytes().size() < min_borrowed_bytes) return add_text(field, as_text(tensor.bytes()));
  add_length(field, std::ssize(tensor.bytes()));
  borrowed_.push_back({own_.size(), tensor});
  borrowed_bytes_ += std::ssize(tensor.bytes());
}

void Message::add_message(uint32_t field, const Message& message) {
  add_length(field, message.size());
  for (const auto& [position, tensor] : message.borrowed_) borrowed_.push_back({own_.size() + position, tensor});
  own_ += message.own_;
  borrowed_bytes_ += message.borrowed_bytes_;
}

void Message::stream(const std::function<void(std::span<const std::byte>)>& write) const {
  const Bytes own = std::as_bytes(std::span(own_));
  size_t written = 0;
  for (const auto& [position, tensor] : borrowed_) {
    write(own.subspan(written, position - written));
    write(tensor.bytes());
    written = position;
  }
  write(own.subspan(written));
}

Message encode_tensor_header(std::string_view name, const Tensor& tensor) {
  Message message;
  for (const int64_t size : tensor.shape()) message.add_integer(fields::Tensor::dims, size);
  message.add_integer(fields::Tensor::data_type, static_cast<int64_t>(tensor.type()));
  message.add_text_if_any(fields::Tensor::name, name);
  return message;
}

Message encode_tensor(std::string_view name, const Tensor& tensor) {
  Message message = encode_tensor_header(name, tensor);
  if (tensor.type() == ElementType::string) {
    for (const std::string& text : tensor.strings()) message.add_text(fields::Tensor::string_data, text);
  } else {
    message.add_elements(fields::Tensor::raw_data, as_raw_data(tensor));
  }
  return message;
}

}  // namespace onnxc::frontend
