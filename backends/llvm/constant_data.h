#pragma once

#include <span>
#include <string>
#include <string_view>

#include "backends/backend.h"

namespace onnxc::backends {

/// The most that anything in an object's data needs.
inline constexpr size_t data_alignment = 64;

/// A pointer at `place` in some data: to `symbol`, or if that is empty to `target` in the same data.
struct DataPointer {
  size_t place = 0;
  size_t target = 0;
  std::string symbol;
};

/// An object, in the machine's format, that defines `symbol` as constant data. The pointers are sorted by place.
std::string compile_data(std::string_view bytes, std::span<const DataPointer> pointers, const Machine& machine,
                         const std::string& symbol);

}  // namespace onnxc::backends
