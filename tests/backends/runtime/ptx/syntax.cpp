#include "tests/backends/runtime/ptx/syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "tests/backends/runtime/ptx/machine.h"

namespace onnxc::ptx {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) { next(); }

  Syntax parse_module() {
    Syntax syntax;
    while (!token_.empty()) {
      if (accept(".version") || accept(".address_size")) {
        next();
      } else if (accept(".target")) {
        syntax.architecture = std::stoi(std::string(next().substr(3)));
      } else if (token_ == ".entry" || token_ == ".func") {
        parse_routine(syntax);
      } else if (!accept(".visible") && !accept(".extern") && !accept(".weak")) {
        syntax.variables.push_back(parse_variable(parse_qualifiers()));
        expect(";");
      }
    }
    return syntax;
  }

 private:
  void skip_blanks() {
    for (;;) {
      rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
      if (!rest_.starts_with("//") && !rest_.starts_with("/*")) return;
      const std::string_view end = rest_[1] == '/' ? "\n" : "*/";
      rest_.remove_prefix(std::min(rest_.size() - end.size(), rest_.find(end)) + end.size());
    }
  }

  /// Moves on by a token, and returns the one that it leaves.
  std::string_view next() {
    skip_blanks();
    size_t size = rest_.starts_with('-') ? 1 : 0;
    while (size < rest_.size()) {
      const char letter = rest_[size];
      if (letter == ':' && rest_.substr(size).starts_with("::")) {
        size += 2;
      } else if (std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '$' || letter == '%') {
        ++size;
      } else {
        break;
      }
    }
    const std::string_view left = token_;
    token_ = rest_.substr(0, std::max<size_t>(size, 1));
    rest_.remove_prefix(token_.size());
    if (token_.empty() && left.empty()) throw Fault("the PTX ends too early");
    return left;
  }

  bool accept(std::string_view token) { return token_ == token && !next().empty(); }

  void expect(std::string_view token) {
    if (accept(token)) return;
    throw Fault("the PTX lacks " + std::string(token) + " before " + std::string(token_) +
                std::string(rest_.substr(0, 60)));
  }

  int64_t number() { return static_cast<int64_t>(parse_number(next())); }

  Words parse_list(std::string_view close) {
    Words words;
    while (!accept(close)) {
      words.push_back(next());
      accept(",");
    }
    return words;
  }

  Variable parse_qualifiers() {
    Variable variable;
    while (token_.starts_with('.')) {
      for (const std::string_view word : split_at_dots(next())) {
        if (word == "align") {
          variable.alignment = number();
        } else if (const std::optional<Type> type = Type::named(word)) {
          variable.element_bytes = type.value().bytes();
          variable.is_predicate = word == "pred";
        } else if (variable.space.empty()) {
          variable.space = word;
        } else if (word != "ptr" && word != "global") {
          throw Fault("unknown qualifier ." + std::string(word));
        }
      }
    }
    if (variable.element_bytes == 0) throw Fault("unknown directive ." + std::string(variable.space));
    variable.alignment = std::max(variable.alignment, variable.element_bytes);
    return variable;
  }

  Variable parse_variable(Variable variable) {
    variable.name = next();
    variable.bytes = variable.element_bytes;
    if (accept("<")) {
      variable.copies = number();
      expect(">");
    }
    while (accept("[")) {
      variable.bytes *= token_ == "]" ? 0 : number();
      expect("]");
    }
    if (accept("=")) variable.initial_values = accept("{") ? parse_list("}") : Words{next()};
    return variable;
  }

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> parameters;
    if (!accept("(")) return parameters;
    while (!accept(")")) {
      parameters.push_back(parse_variable(parse_qualifiers()));
      accept(",");
    }
    return parameters;
  }

  void parse_routine(Syntax& syntax) {
    Routine routine{.is_kernel = next() == ".entry"};
    routine.results = parse_parameters();
    const std::string name(next());
    routine.parameters = parse_parameters();
    while (token_.starts_with('.')) {
      const std::string_view directive = next();
      int64_t product = number();
      while (accept(",")) product *= number();
      if (directive == ".maxntid" || directive == ".reqntid") routine.most_threads = product;
    }
    if (accept(";")) return;
    int64_t depth = 0;
    do {
      depth += token_ == "{" ? 1 : token_ == "}" ? -1 : 0;
      parse_statement(routine.body);
    } while (depth > 0);
    syntax.routines[name] = std::move(routine);
  }

  void parse_statement(std::vector<Statement>& body) {
    using enum Statement::Kind;
    if (token_ == "{" || token_ == "}") return body.push_back({next() == "{" ? open_scope : close_scope});
    if (accept(";")) return;
    if (accept(".pragma")) return void(parse_list(";"));
    if (token_.starts_with('.')) {
      const Variable qualifiers = parse_qualifiers();
      do {
        body.push_back({.kind = declaration, .variable = parse_variable(qualifiers)});
      } while (accept(","));
      return expect(";");
    }
    Statement statement;
    const char* start = token_.data();
    if (accept("@")) statement.guard = parse_operand();
    statement.word = next();
    if (accept(":")) return body.push_back({label, statement.word});
    while (token_ != ";") {
      statement.operands.push_back(parse_operand());
      if (token_ != ";") expect(",");
    }
    statement.text = {start, next().data()};
    body.push_back(std::move(statement));
  }

  Operand parse_operand() {
    if (accept("{")) return {parse_list("}")};
    if (accept("(")) return {parse_list(")")};
    const bool is_address = accept("[");
    Operand operand{.negated = accept("!")};
    operand.names = {next()};
    if (accept("|")) operand.names.push_back(next());
    if (accept("+")) operand.offset = number();
    if (is_address) expect("]");
    return operand;
  }

  std::string_view rest_;
  std::string_view token_ = "start";
};

}  // namespace

Syntax parse(std::string_view text) { return Parser(text).parse_module(); }

Words split_at_dots(std::string_view word) {
  Words words;
  while (!word.empty()) {
    const std::string_view part = word.substr(0, word.find('.'));
    if (!part.empty()) words.push_back(part);
    word.remove_prefix(std::min(word.size(), part.size() + 1));
  }
  return words;
}

uint64_t parse_number(std::string_view word) {
  if (word.starts_with('-')) return -parse_number(word.substr(1));
  std::string_view digits = word.substr(0, word.size() - (word.ends_with('U') ? 1 : 0));
  const bool is_hexadecimal =
      digits.size() > 2 && digits[0] == '0' && std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos;
  if (is_hexadecimal) digits.remove_prefix(2);
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  if (digits.empty() || std::from_chars(digits.data(), end, value, is_hexadecimal ? 16 : 10).ptr != end) {
    throw Fault("unknown name or number " + std::string(word));
  }
  return value;
}

}  // namespace onnxc::ptx
