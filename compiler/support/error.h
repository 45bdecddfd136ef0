#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace onnxc {

/// An error whose message gains the file, pass or node as it travels up.
class Error : public std::exception {
 public:
  explicit Error(std::string message, std::string hint = {}) : message_(std::move(message)), hint_(std::move(hint)) {}

  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }
  /// What the user can do about it, or empty.
  [[nodiscard]] const std::string& hint() const { return hint_; }
  void add_context(std::string_view context) { message_ = std::string(context) + ": " + message_; }

 private:
  std::string message_;
  std::string hint_;
};

/// A model, file or device is at fault. Exit status 1.
class UserError : public Error {
  using Error::Error;
};

/// The options contradict each other or are malformed. Exit status 2.
class UsageError : public Error {
  using Error::Error;
};

/// A bug in the compiler. Exit status 70.
class InternalError : public Error {
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw UserError(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void bug(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void broken_invariant(const char* condition, const char* file, int line);

/// Runs `action`; an Error that leaves it gains the text that `describe` returns.
template <class Describe, class Action>
decltype(auto) with_context(const Describe& describe, const Action& action) {
  try {
    return action();
  } catch (Error& error) {
    error.add_context(describe());
    throw;
  }
}

}  // namespace onnxc

/// An invariant of the compiler, checked in every build.
#define ONNXC_ASSERT(condition) ((condition) ? void() : ::onnxc::broken_invariant(#condition, __FILE__, __LINE__))
