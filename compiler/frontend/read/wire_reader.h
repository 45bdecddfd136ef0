#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/error.h"

/// Protobuf's wire format, read in place. Generated message classes would copy every weight out of the mapped file.
namespace onnxc::frontend {

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

/// The bytes are not the protobuf message that was expected.
class MalformedMessage : public UserError {
  using UserError::UserError;
};

enum class WireType : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

/// The accessors throw MalformedMessage if the field has another wire type.
struct Field {
  uint32_t number = 0;
  WireType type = WireType::varint;
  /// The value of a varint.
  uint64_t bits = 0;
  /// The contents of any other field.
  Bytes payload;

  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] float real() const;
  [[nodiscard]] Bytes bytes() const;
  [[nodiscard]] std::string text() const { return std::string(as_text(bytes())); }
  /// For repeated fields, packed or not.
  void append_integers(std::vector<int64_t>& values) const;
  void append_reals(std::vector<float>& values) const;
  /// The little-endian numbers of `width` bytes in a repeated field, packed or not.
  [[nodiscard]] Bytes fixed_numbers(size_t width) const;
};

/// The fields of one message, for a range-based loop.
class Fields {
 public:
  explicit Fields(Bytes message) : rest_(message) { ++*this; }

  struct End {};
  [[nodiscard]] Fields begin() const { return *this; }
  [[nodiscard]] static End end() { return {}; }
  bool operator==(End /*end*/) const { return field_.number == 0; }
  const Field& operator*() const { return field_; }
  Fields& operator++();

 private:
  Bytes rest_;
  Field field_;
};

}  // namespace onnxc::frontend
