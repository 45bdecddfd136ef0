#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

/// Commands describe their options as plain data, so that only main.cpp pays for compiling CLI11.
namespace onnxc::cli {

struct Option {
  /// "-o,--output", or a bare word such as "MODEL" for a positional argument.
  std::string names;
  /// Where the value goes. A bool makes a flag; a vector makes an option that may be given several times.
  std::variant<bool*, int64_t*, double*, std::string*, std::vector<std::string>*> target;
  /// How the help shows the value, such as "FILE".
  std::string value_name;
  std::string help;
  bool required = false;
  /// For a string: all that it may be.
  std::vector<std::string> choices;
  /// For a number: the least that it may be.
  std::optional<double> at_least;
  /// For a string that may be left out: what the bare flag stands for.
  std::string implied_value;
};

inline Option at_least(double least, Option option) {
  option.at_least = least;
  return option;
}

struct Command {
  std::string name;
  /// One line.
  std::string summary;
  /// Command lines for the end of the help.
  std::vector<std::string> examples;
  std::vector<Option> options;
  /// Owns what the options point to. Fails by throwing an Error, whose type decides the exit status.
  std::function<void()> run;
};

Command compile_command();
Command outline_command();
Command run_command();
Command bench_command();
Command verify_command();
Command compare_command();
Command inspect_command();
Command batch_command();
Command cache_command();
Command completion_command();

/// The first is the default.
std::vector<Command> all_commands();

}  // namespace onnxc::cli
