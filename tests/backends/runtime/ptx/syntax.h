#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// The text of a PTX module, taken apart. The views point into that text.

namespace onnxc::ptx {

using Words = std::vector<std::string_view>;

struct Operand {
  /// Registers, symbols or numbers. There are several in `{a, b}`, `(a, b)` and `a|p`.
  Words names;
  /// Of `[a+4]`.
  int64_t offset = 0;
  bool negated = false;
};

struct Variable {
  /// "reg", "shared", "local", "param", "global" or "const".
  std::string_view space;
  std::string_view name;
  /// Of `%r<4>`, which declares four.
  int64_t copies = 0;
  int64_t element_bytes = 0;
  bool is_predicate = false;
  /// 0 for dynamic shared memory.
  int64_t bytes = 0;
  int64_t alignment = 0;
  Words initial_values;
};

struct Statement {
  enum class Kind : uint8_t { instruction, label, declaration, open_scope, close_scope };
  Kind kind = Kind::instruction;
  /// An opcode with its modifiers, or a label.
  std::string_view word;
  std::vector<Operand> operands;
  Operand guard;
  Variable variable;
  std::string_view text;
};

/// A kernel or a function.
struct Routine {
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  int64_t most_threads = 1024;
  std::vector<Statement> body;
};

struct Syntax {
  int architecture = 0;
  std::vector<Variable> variables;
  std::map<std::string, Routine, std::less<>> routines;
};

Syntax parse(std::string_view text);
/// "ld.global.f32" gives three.
Words split_at_dots(std::string_view word);
/// The bits of an integer, or of a float that is written in hexadecimal.
uint64_t parse_number(std::string_view word);

}  // namespace onnxc::ptx
