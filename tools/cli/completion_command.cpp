#include <fmt/core.h>

#include <memory>

#include "compiler/support/text.h"
#include "tools/cli/commands.h"
#include "tools/driver/options/compile_options.h"

namespace onnxc::cli {
namespace {

using Commands = std::vector<Command>;

bool is_positional(const Option& option) { return !option.names.starts_with('-'); }
bool is_flag(const Option& option) { return std::holds_alternative<bool*>(option.target); }

/// "-o,--output" gives both.
std::vector<std::string> spellings(const Option& option) {
  const size_t comma = option.names.find(',');
  if (comma == std::string::npos) return {option.names};
  return {option.names.substr(0, comma), option.names.substr(comma + 1)};
}

std::string words(const std::vector<std::string>& items) { return join(items, " ", std::identity()); }

/// What to offer for its value, unless that is a path.
std::string offers(const Option& option) {
  return option.names == "--target" ? join(driver::backend_names, " ", std::identity()) : words(option.choices);
}

bool takes_path(const Option& option) {
  const std::string& value = option.value_name;
  if (is_positional(option)) return option.choices.empty();
  return value.starts_with("FILE") || value == "DIR" || value == "IN" || value.starts_with("OUT");
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) result += special.find(c) == std::string_view::npos ? std::string{c} : std::string{'\\', c};
  return result;
}

std::string command_names(const Commands& commands, std::string_view separator) {
  return join(commands, separator, [](const Command& command) { return command.name; });
}

std::string bash_cases(const Command& command) {
  std::string flags = "--help";
  std::string positional;
  std::string cases;
  for (const Option& option : command.options) {
    if (is_positional(option)) {
      positional = offers(option);
      continue;
    }
    flags += ' ' + words(spellings(option));
    if (is_flag(option)) continue;
    cases += fmt::format("    {}) {} ;;\n",
                         join(spellings(option), "|", [&](const auto& name) { return command.name + ',' + name; }),
                         takes_path(option) ? "paths=1" : fmt::format("words='{}'", offers(option)));
  }
  return cases + fmt::format("    {},*) if [[ $current == -* ]]; then words='{}'; else {}; fi ;;\n", command.name,
                             flags, positional.empty() ? "paths=1" : fmt::format("words='{}'", positional));
}

std::string bash_script(const Commands& commands) {
  return fmt::format(R"(_onnx_compile() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} command={} words='' paths=''
  # Bash splits --flag=value at the equals sign.
  if [[ $current == = ]]; then current=''; elif [[ $previous == = ]]; then previous=${{COMP_WORDS[COMP_CWORD - 2]}}; fi
  ((COMP_CWORD > 1)) && case ${{COMP_WORDS[1]}} in {}) command=${{COMP_WORDS[1]}} ;; esac
  case $command,$previous in
{}  esac
  ((COMP_CWORD == 1)) && words+=' {} --version'
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current"; [[ $paths ]] && compgen -f -- "$current")
}}
complete -o filenames -F _onnx_compile onnx-compile
)",
                     commands.front().name, command_names(commands, "|"), join(commands, "", bash_cases),
                     command_names(commands, " "));
}

std::string zsh_quoted(std::string_view text) { return '"' + escaped(text, "\\\"`$") + '"'; }

std::string zsh_option(const Option& option) {
  const std::string action = takes_path(option) ? "_files" : offers(option).empty() ? " " : '(' + offers(option) + ')';
  if (is_positional(option)) return zsh_quoted(fmt::format("*:{}:{}", option.names, action));
  const std::string value = is_flag(option) ? "" : fmt::format(":{}:{}", escaped(option.value_name, ":"), action);
  return join(spellings(option), " ", [&](const std::string& name) {
    const char* equals = !is_flag(option) && name.starts_with("--") ? "=" : "";
    return zsh_quoted(fmt::format("*{}{}[{}]{}", name, equals, escaped(option.help, "[]:"), value));
  });
}

std::string zsh_script(const Commands& commands) {
  const auto entry = [](const Command& command) { return zsh_quoted(command.name + ':' + command.summary); };
  const auto arguments = [](const Command& command) {
    return fmt::format("    {}) _arguments \\\n      {} ;;\n", command.name,
                       join(command.options, " \\\n      ", zsh_option));
  };
  return fmt::format(R"(#compdef onnx-compile
_onnx-compile() {{
  local command={} commands=(
    {})
  if ((CURRENT == 2)); then
    _describe command commands
  elif [[ $words[2] == ({}) ]]; then
    command=$words[2]
    shift words
    ((CURRENT--))
  fi
  case $command in
{}  esac
}}
if [[ $funcstack[1] == _onnx-compile ]]; then _onnx-compile "$@"; else compdef _onnx-compile onnx-compile; fi
)",
                     commands.front().name, join(commands, "\n    ", entry), command_names(commands, "|"),
                     join(commands, "", arguments));
}

std::string fish_quoted(std::string_view text) { return '\'' + escaped(text, "\\'") + '\''; }

std::string fish_option(const Option& option) {
  std::string text;
  if (!is_positional(option)) {
    for (const std::string& name : spellings(option))
      text += (name[1] == '-' ? " -l " : " -s ") + name.substr(name[1] == '-' ? 2 : 1);
    if (!is_flag(option)) text += " -r";
  }
  if (!is_flag(option) && !takes_path(option)) text += " -f -a " + fish_quoted(offers(option));
  return text + " -d " + fish_quoted(option.help);
}

std::string fish_script(const Commands& commands) {
  const Commands others(commands.begin() + 1, commands.end());
  std::string script;
  for (const Command& command : commands) {
    script += fmt::format("complete -c onnx-compile -n __fish_use_subcommand -a {} -d {}\n", command.name,
                          fish_quoted(command.summary));
    const bool is_default = &command == &commands.front();
    const std::string condition = fmt::format("{}__fish_seen_subcommand_from {}", is_default ? "not " : "",
                                              is_default ? command_names(others, " ") : command.name);
    for (const Option& option : command.options) {
      if (is_positional(option) && takes_path(option)) continue;
      script += fmt::format("complete -c onnx-compile -n '{}'{}\n", condition, fish_option(option));
    }
  }
  return script;
}

}  // namespace

Command completion_command() {
  const auto shell = std::make_shared<std::string>();
  return {.name = "completion",
          .summary = "Print the script that lets a shell complete commands and flags",
          .examples = {"source <(onnx-compile completion bash)", "onnx-compile completion fish | source"},
          .options = {{"SHELL", shell.get(), "", "bash, zsh or fish", true, {"bash", "zsh", "fish"}}},
          .run = [shell] {
            const auto script = *shell == "bash" ? bash_script : *shell == "zsh" ? zsh_script : fish_script;
            fmt::print("{}", script(all_commands()));
          }};
}

}  // namespace onnxc::cli
