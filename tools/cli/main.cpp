#include <CLI/CLI.hpp>
#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/exit_status.h"
#include "tools/cli/heap.h"
#include "tools/driver/version.h"
#include "tools/provider/messages.h"
#include "tools/provider/partition/serve.h"

namespace onnxc::cli {
namespace {

std::string examples_section(const std::vector<std::string>& examples) {
  return "Examples:\n" + join(examples, "\n", [](const std::string& line) { return "  " + line; });
}

/// Why `value` does not suit the option; empty if it does.
std::string objection(const Option& option, const std::string& value) {
  if (value.empty()) return "the value is empty";
  if (!option.choices.empty() && std::ranges::find(option.choices, value) == option.choices.end()) {
    return fmt::format("{} is not one of {}", quote(value), join(option.choices, ", ", std::identity()));
  }
  if (!option.at_least) return {};
  double number = 0;
  if (!CLI::detail::lexical_cast(value, number)) return fmt::format("{} is not a number", quote(value));
  return number >= *option.at_least ? "" : fmt::format("{} is less than {}", value, *option.at_least);
}

void add_option(CLI::App& app, const Option& option) {
  std::visit(
      [&]<class Value>(Value* target) {
        if constexpr (std::is_same_v<Value, bool>) {
          app.add_flag(option.names, *target, option.help);
        } else {
          CLI::Option* added = app.add_option(option.names, *target, option.help);
          added->required(option.required)->option_text(option.value_name.empty() ? " " : option.value_name);
          added->type_name(option.value_name);
          added->check([&option](const std::string& value) { return objection(option, value); });
          if (!option.names.starts_with('-')) return;
          // Each use takes one value, so that it does not swallow the model; of a single value, the last use wins.
          added->allow_extra_args(false);
          if (!std::is_same_v<Value, std::vector<std::string>>) added->take_last();
        }
      },
      option.target);
}

void describe_program(CLI::App& app, const std::vector<Command>& commands) {
  app.set_version_flag("--version", "onnx-compile " + driver::version(), "Print the version and exit");
  app.require_subcommand(1);
  std::vector<std::string> examples;
  for (const Command& command : commands) {
    CLI::App* parser = app.add_subcommand(command.name, command.summary);
    parser->group("Commands")->footer(examples_section(command.examples));
    for (const Option& option : command.options) add_option(*parser, option);
    if (!command.examples.empty()) examples.push_back(command.examples.front());
  }
  app.footer(examples_section(examples) + "\n\n`onnx-compile COMMAND --help` lists a command's options.");
}

/// Puts the default command's name before arguments that start with no command.
void imply_command(std::vector<std::string>& arguments, const std::vector<Command>& commands) {
  const std::string first = arguments.front();
  if (first == "-h" || first == "--help" || first == "--version") return;
  if (std::ranges::find(commands, first, &Command::name) != commands.end()) return;
  if (first.find_first_of("-./") == std::string::npos && !CLI::ExistingPath(first).empty()) {
    throw UsageError(fmt::format("{} is neither a command nor a file", quote(first)),
                     "the commands are " + join(commands, ", ", [](const Command& command) { return command.name; }));
  }
  arguments.insert(arguments.begin(), commands.front().name);
}

/// Writes out the values that bare flags stand for. A word after such a flag is its value only if `takes_next`.
std::vector<std::string> with_implied_values(std::vector<std::string> arguments, const Command& command,
                                             bool takes_next) {
  for (auto word = arguments.begin(); word != arguments.end() && *word != "--"; ++word) {
    const auto option = std::ranges::find(command.options, *word, &Option::names);
    if (option == command.options.end() || option->implied_value.empty()) continue;
    const bool has_value = takes_next && word + 1 != arguments.end() && !word[1].starts_with('-');
    if (!has_value) *word += "=" + option->implied_value;
  }
  return arguments;
}

void parse(CLI::App& app, const Command& command, const std::vector<std::string>& arguments) {
  const auto attempt = [&](bool takes_next) {
    std::vector<std::string> words = with_implied_values(arguments, command, takes_next);
    std::ranges::reverse(words);
    app.parse(words);
  };
  try {
    attempt(true);
  } catch (const CLI::RequiredError&) {
    // In `--explain model.onnx`, the word that was taken for a value is the model.
    attempt(false);
  }
}

void dispatch(std::vector<std::string> arguments) {
  if (arguments.empty())
    throw UsageError("no model is given", "try `onnx-compile model.onnx` or `onnx-compile --help`");
  if (arguments.front() == provider::request_flag) return provider::serve_request();
  const std::vector<Command> commands = all_commands();
  imply_command(arguments, commands);
  const std::string name = arguments.front();
  // It is --help or --version if it is none, and parsing then ends the program.
  const auto named = std::ranges::find(commands, name, &Command::name);
  const Command& command = named == commands.end() ? commands.front() : *named;
  CLI::App app("Compiles an ONNX model to a native library that needs only the C library.", "onnx-compile");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  describe_program(app, commands);
  try {
    parse(app, command, arguments);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what(), fmt::format("see `onnx-compile {} --help`", name));
  }
  command.run();
}

}  // namespace

std::vector<Command> all_commands() {
  return {compile_command(), outline_command(), run_command(),   bench_command(), verify_command(),
          compare_command(), inspect_command(), batch_command(), cache_command(), completion_command()};
}

}  // namespace onnxc::cli

int main(int argc, char** argv) {
  onnxc::cli::use_huge_pages_for_heap();
  return onnxc::cli::exit_status_of([&] { onnxc::cli::dispatch({argv + std::min(argc, 1), argv + argc}); });
}
