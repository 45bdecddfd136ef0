#pragma once

#include <functional>

#include "compiler/support/error.h"

namespace onnxc::cli {

/// A compiled model gave other results than it should. Exit status 3.
class MismatchError : public Error {
  using Error::Error;
};

/// Runs the whole program, and turns whatever goes wrong in it, crashes included, into a message and an exit status.
int exit_status_of(const std::function<void()>& program);

}  // namespace onnxc::cli
