#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/driver/options/compile_options.h"

namespace onnxc::driver {

enum class CacheUse : uint8_t { off, miss, code, up_to_date };

/// "off", "miss", "code", "up-to-date".
std::string_view to_string(CacheUse use);

struct Build {
  CacheUse cache = CacheUse::off;
  /// If the outputs were up to date, it has only the model, outputs, sources, warnings, remarks and seconds.
  Report report;
  /// Stands for all that decides the outputs' contents; empty if nothing was looked up.
  std::string key;
};

/// Compiles unless the outputs are up to date, reusing cached code, and writes the depfile. Without a cache, what is up
/// to date is recorded in `records_folder`, if that is given. Throws as compile() does.
Build build(const Job& job, const std::string& records_folder = {});

/// For a cache's key: the machines, with "native" and other defaults that depend on this one resolved.
std::string describe_machines(const CompileOptions& options);

/// The files that build() writes, or may: weights go to a file of their own only if they are large.
std::vector<std::string> possible_outputs(const Job& job);

/// A report's JSON with the key "cache". If `build` was up to date, `json` is that of an earlier compile.
std::string with_cache_use(const std::string& json, const Build& build);

}  // namespace onnxc::driver
