#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/driver/compile.h"
#include "tools/driver/options/document.h"

/// The one table of compile options. Flags, --config files, manifests, cache keys and shell completion all come from
/// it.
namespace onnxc::driver {

inline constexpr std::string_view all_passes = "all";

/// A compile, and what surrounds it.
struct Job {
  CompileOptions compile;
  /// No cache if empty.
  std::string cache_folder;
  /// 0 for the default.
  int64_t cache_bytes = 0;
  std::string depfile;
  /// The files that the options were read from.
  std::vector<std::string> option_files;
  /// The pass whose remarks to print, or all_passes; none if empty.
  std::string explain;
  bool quiet = false;
  bool verbose = false;
};

struct CompileOption {
  enum class Form : uint8_t {
    flag,
    single,
    /// May be given several times. A later layer replaces all of them.
    list,
    /// NAME=VALUE, several times. A later layer replaces those of the same name.
    keyed,
  };
  /// The commands that take it besides `compile`.
  enum Use : uint8_t { for_batch = 1, for_verify = 2, for_cache = 4 };

  /// The flag without its dashes, and the key in a file.
  std::string_view key;
  Form form = Form::single;
  /// How the help shows the value, such as "FILE". "a|b" lists all that it may be.
  std::string_view value_name;
  std::string_view help;
  int uses = 0;
  void (*apply)(const Document& value, Job& job) = nullptr;
  /// Its values in one spelling; none for the default. Null if it has no effect on the artifact's contents.
  std::vector<std::string> (*describe)(const CompileOptions& options) = nullptr;
  /// Another key for it in a file.
  std::string_view alias;
  char letter = 0;
  /// If the flag may come without a value, the one that it then has.
  std::string_view implied_value;

  [[nodiscard]] std::vector<std::string> choices() const;
};

std::span<const CompileOption> compile_options();

/// The back end of a value of --target.
std::string_view backend_of(const Document& target);

/// The options from one place, by key.
using Layer = std::map<std::string_view, Document>;

/// The members of a map as options. Refuses a key that is no option.
Layer to_layer(const Document& map);

/// The --config file that `layer` names, as a layer, and `layer` without that option.
std::pair<Layer, Layer> split_config(Layer layer);

/// Applies the environment and then `layers`, of which later ones win, and reads the files that they name.
Job make_job(const std::string& model, std::span<const Layer> layers);

/// All options that decide what the artifact holds, as a command line in which the contents of files stand for their
/// names: "--dim batch=1 --precision fp16". The target's machine and the prefix of the symbols are not among them.
std::string describe_options(const CompileOptions& options);

}  // namespace onnxc::driver
