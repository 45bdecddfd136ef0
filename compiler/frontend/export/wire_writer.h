#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/tensor.h"

namespace onnxc::frontend {

/// A protobuf message in the making. It refers to the elements of tensors instead of copying them, so that weights go
/// straight from the mapped input to the output file.
class Message {
 public:
  void add_integer(uint32_t field, int64_t value);
  void add_real(uint32_t field, float value);
  void add_text(uint32_t field, std::string_view text);
  /// Leaves the field out if `text` is empty.
  void add_text_if_any(uint32_t field, std::string_view text);
  void add_elements(uint32_t field, const Tensor& tensor);
  void add_message(uint32_t field, const Message& message);

  [[nodiscard]] int64_t size() const { return std::ssize(own_) + borrowed_bytes_; }
  /// Passes the encoded message to `write`, piece by piece.
  void stream(const std::function<void(std::span<const std::byte>)>& write) const;

 private:
  /// Elements that belong before own_[position].
  struct Borrowed {
    size_t position;
    Tensor tensor;
  };

  void add_varint(uint64_t value);
  void add_length(uint32_t field, int64_t length);

  std::string own_;
  std::vector<Borrowed> borrowed_;
  int64_t borrowed_bytes_ = 0;
};

/// A TensorProto with everything but the elements.
Message encode_tensor_header(std::string_view name, const Tensor& tensor);
Message encode_tensor(std::string_view name, const Tensor& tensor);

}  // namespace onnxc::frontend
