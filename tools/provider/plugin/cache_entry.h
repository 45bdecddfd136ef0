#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "compiler/support/temporary_folder.h"
#include "tools/provider/messages.h"
#include "tools/provider/plugin/descriptor.h"

namespace onnxc::provider {

/// A folder under `libraries` in the cache, with the plans and libraries of one graph. The Python package keeps its
/// libraries there too, by the same rules: a shared lock on the file `lock` keeps the folder from being removed.
class CacheEntry {
 public:
  /// If the cache cannot be written, the entry is temporary.
  CacheEntry(const Setup& setup, const std::string& key);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] bool is_temporary() const { return temporary_.has_value(); }

  /// The plan that is stored under `name` if its files are intact, else the one that `make` gives. Of several processes
  /// that want it at once, one makes it and the others wait.
  Plan plan(const std::string& name, const std::function<Plan()>& make) const;

 private:
  [[nodiscard]] std::optional<Plan> read_plan(const std::filesystem::path& path) const;

  std::filesystem::path folder_;
  Descriptor lock_;
  std::optional<TemporaryFolder> temporary_;
};

}  // namespace onnxc::provider
