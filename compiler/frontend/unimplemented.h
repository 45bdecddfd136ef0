#pragma once

#include "compiler/support/error.h"

namespace onnxc::frontend {

/// A node asks for an attribute, an input or a mode that the compiler lacks. Unlike operands that do not fit, this is
/// no reason to think that the node never runs.
class Unimplemented : public UserError {
 public:
  explicit Unimplemented(std::string message, std::string hint = {}) : UserError(std::move(message), std::move(hint)) {}
};

template <class... Args>
[[noreturn]] void unimplemented(fmt::format_string<Args...> format, Args&&... args) {
  throw Unimplemented(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace onnxc::frontend
