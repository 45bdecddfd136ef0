#include "compiler/frontend/read/wire_reader.h"

#include <cstring>

#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

constexpr uint64_t max_field_number = (1U << 29) - 1;

uint64_t take_varint(Bytes& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (rest.empty()) throw MalformedMessage("it ends in the middle of a number");
    const auto byte = std::to_integer<uint64_t>(rest.front());
    rest = rest.subspan(1);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  throw MalformedMessage("a number is longer than 64 bits");
}

Bytes take(Bytes& rest, uint64_t length) {
  if (length > rest.size()) {
    const auto missing = static_cast<int64_t>(std::min<uint64_t>(length - rest.size(), INT64_MAX));
    throw MalformedMessage(fmt::format("it ends {} too early", human_bytes(missing)));
  }
  const Bytes taken = rest.first(length);
  rest = rest.subspan(length);
  return taken;
}

void expect(bool right_type, const Field& field) {
  if (!right_type) throw MalformedMessage(fmt::format("field {} has the wrong type", field.number));
}

}  // namespace

int64_t Field::integer() const {
  expect(type == WireType::varint, *this);
  return static_cast<int64_t>(bits);
}

float Field::real() const {
  expect(type == WireType::fixed32, *this);
  float value = 0;
  std::memcpy(&value, payload.data(), sizeof value);
  return value;
}

Bytes Field::bytes() const {
  expect(type == WireType::delimited, *this);
  return payload;
}

void Field::append_integers(std::vector<int64_t>& values) const {
  if (type == WireType::varint) return values.push_back(integer());
  for (Bytes rest = bytes(); !rest.empty();) values.push_back(static_cast<int64_t>(take_varint(rest)));
}

void Field::append_reals(std::vector<float>& values) const {
  const Bytes numbers = fixed_numbers(sizeof(float));
  if (numbers.empty()) return;
  const size_t before = values.size();
  values.resize(before + numbers.size() / sizeof(float));
  std::memcpy(values.data() + before, numbers.data(), numbers.size());
}

Bytes Field::fixed_numbers(size_t width) const {
  expect(type == WireType::delimited ? payload.size() % width == 0 : payload.size() == width, *this);
  return payload;
}

Fields& Fields::operator++() {
  field_ = {};
  if (rest_.empty()) return *this;
  const uint64_t tag = take_varint(rest_);
  if (tag >> 3 == 0 || tag >> 3 > max_field_number) throw MalformedMessage("a field has an impossible number");
  field_.number = tag >> 3;
  field_.type = static_cast<WireType>(tag & 7);
  switch (field_.type) {
    case WireType::varint:
      field_.bits = take_varint(rest_);
      return *this;
    case WireType::fixed64:
      field_.payload = take(rest_, 8);
      return *this;
    case WireType::fixed32:
      field_.payload = take(rest_, 4);
      return *this;
    case WireType::delimited: {
      const uint64_t length = take_varint(rest_);
      field_.payload = take(rest_, length);
      return *this;
    }
  }
  throw MalformedMessage("a field has an impossible type");
}

}  // namespace onnxc::frontend
