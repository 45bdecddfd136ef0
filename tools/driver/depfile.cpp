#include "tools/driver/depfile.h"

#include <glob.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

// Ninja undoes four of Make's escapes: those of a space, `#`, `:` and `$`. It keeps any other backslash, so no other
// character that is special to either program can be spelled for both.

namespace onnxc::driver {
namespace {

/// Make starts a recipe at `;` and order-only inputs at `|`. Ninja 1.11 ends a name at any of these.
constexpr std::string_view separators = ";|\"&'*<>?^`";

[[noreturn]] void refuse(const std::string& path, const std::string& reason) {
  throw UserError(fmt::format("a depfile cannot name {}: Make or Ninja would misread {}", quote(path), reason),
                  "rename it, or leave out --depfile");
}

[[noreturn]] void refuse(const std::string& path, char character) { refuse(path, "its " + quote({&character, 1})); }

/// Make takes brackets as they stand only if they match no file as a pattern.
bool matches_as_pattern(const std::string& path) {
  glob_t matches{};
  const bool found =
      ::glob(path.c_str(), GLOB_NOSORT, nullptr, &matches) == 0 && (matches.gl_pathc > 1 || path != *matches.gl_pathv);
  ::globfree(&matches);
  return found;
}

std::string escaped(const std::string& path) {
  // `library(member)` is a part of an archive to Make.
  if (path.ends_with(' ') || path.ends_with(':') || path.ends_with(')')) refuse(path, "its last character");
  const bool has_brackets = path.find('[') != std::string::npos;
  if (has_brackets && matches_as_pattern(path)) refuse(path, "it as a pattern, which other files match");
  std::string text;
  for (size_t k = 0; k < path.size(); ++k) {
    const char c = path[k];
    if (std::iscntrl(static_cast<unsigned char>(c)) != 0 || separators.find(c) != std::string::npos) refuse(path, c);
    if (c == '\\' && (has_brackets || std::isalnum(static_cast<unsigned char>(path[k + 1])) == 0)) refuse(path, c);
    if (c == ' ' || c == '#' || c == ':') text += '\\';
    if (c == '$') text += '$';
    text += c;
  }
  return text;
}

}  // namespace

std::string depfile_text(const std::string& target, std::vector<std::string> inputs) {
  // These would make a pattern rule, an assignment and a home folder.
  if (const size_t at = target.find_first_of("%="); at != std::string::npos) refuse(target, target[at]);
  if (target.starts_with('~')) refuse(target, '~');
  for (std::string& path : inputs) path = std::filesystem::absolute(path);
  // To Make, `target: a=b` sets a variable, and `target: c a=b` does not.
  const auto plain =
      std::ranges::find_if(inputs, [](const std::string& path) { return path.find('=') == std::string::npos; });
  if (plain == inputs.end()) refuse(inputs.front(), '=');
  std::rotate(inputs.begin(), plain, plain + 1);
  // Make and Ninja know the target only as the command spells it.
  return fmt::format("{}: {}\n", escaped(target), join(inputs, " \\\n  ", escaped));
}

}  // namespace onnxc::driver
