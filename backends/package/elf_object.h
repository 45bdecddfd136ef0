#pragma once

#include "backends/llvm/constant_data.h"
#include "backends/package/target_files.h"

namespace onnxc::backends {

/// Pads `to` with zeros, adds `bytes`, and returns where they start.
size_t append_aligned(std::string& to, std::string_view bytes, size_t alignment);

/// As compile_data(), with a hidden symbol, in less time, and for pointers in any order.
std::string elf_data_object(std::string_view bytes, std::span<const DataPointer> pointers, const TargetFiles& target,
                            const std::string& symbol);

/// An ELF object that defines the hidden `symbol` as `bytes` of constant data, all but that data. The data follows
/// what this returns, whose size is a whole number of cache lines.
std::string head_of_blob_object(const TargetFiles& target, const std::string& symbol, int64_t bytes);

}  // namespace onnxc::backends
