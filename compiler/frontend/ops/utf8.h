#pragma once

#include "compiler/frontend/ops/common.h"

// Between strings as bytes, [strings, width], and their characters.

namespace onnxc::frontend::ops {

/// As i32 of the same shape: the code point of the character that starts at each byte, or -1 within one. The run fails
/// unless each character has as many bytes as its first says.
Value decode_utf8(Value rows);
/// The reverse, in as many bytes as the characters need. Elements of -1 are skipped.
Value encode_utf8(Value codes);

}  // namespace onnxc::frontend::ops
