#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace onnxc::backends {

/// The bytes of one file in the making, which need not be on a disk. They are written in any order, and gaps are zeros.
class Output {
 public:
  virtual ~Output() = default;

  /// A hint, before the first write, of the size that the whole will have.
  virtual void reserve(int64_t /*bytes*/) {}
  /// Several threads may write at once.
  virtual void write_at(int64_t offset, std::span<const std::byte> bytes) = 0;
  /// The bytes are complete. An output that is destroyed before this leaves nothing behind.
  virtual void commit() = 0;
};

}  // namespace onnxc::backends
