#pragma once

#include <optional>
#include <string>

namespace onnxc::backends {

/// Keeps machine code between compiles. A key is a hexadecimal hash of all that decides the code, except the version of
/// the compiler, which the store must add. Calls may come from several threads.
class CodeStore {
 public:
  virtual ~CodeStore() = default;
  /// Nothing if the entry is missing or damaged.
  virtual std::optional<std::string> find(const std::string& key) = 0;
  virtual void keep(const std::string& key, const std::string& bytes) = 0;
};

}  // namespace onnxc::backends
