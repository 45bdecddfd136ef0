#pragma once

#include <cstdint>
#include <string_view>

namespace onnxc::frontend {

enum class ModelFormat : uint8_t { binary, json, protobuf_text, onnx_text };

/// Tells the format from a file's first bytes, whatever its name. Throws UserError, saying what the file is and what
/// to do, for the things that people take for a model: Git LFS pointers, web pages, other frameworks' files.
ModelFormat identify_model_format(std::string_view contents);

/// Throws UserError if a file holds a Git LFS pointer in place of its contents.
void refuse_lfs_pointer(std::string_view contents);

}  // namespace onnxc::frontend
