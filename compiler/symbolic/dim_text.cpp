#include <algorithm>
#include <cctype>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "compiler/symbolic/dim.h"

namespace onnxc {
namespace {

bool is_identifier(const std::string& name) {
  const auto is_word_character = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, is_word_character) && name != "min" && name != "max";
}

bool is_quotient_or_remainder(const Atom& atom) {
  return atom.kind == Atom::Kind::floor_div || atom.kind == Atom::Kind::mod;
}
bool is_division(const Atom& atom) { return !atom.abbreviation && is_quotient_or_remainder(atom); }

std::string as_operand(const Dim& dim) {
  const Atom* atom = dim.as_atom();
  const bool simple = dim.is_constant() ? dim.value() >= 0 : atom != nullptr && !is_division(*atom);
  return simple ? dim.to_string() : "(" + dim.to_string() + ")";
}

std::string atom_text(const Atom& atom) {
  if (atom.kind == Atom::Kind::symbol) return is_identifier(atom.name) ? atom.name : quote(atom.name);
  if (atom.kind == Atom::Kind::index) return fmt::format("${}", atom.number);
  return atom.abbreviation ? atom.name : definition_of(atom);
}

void append_term(std::string& text, const Term& term) {
  const bool negative = term.coefficient < 0;
  if (text.empty()) {
    text += negative ? "-" : "";
  } else {
    text += negative ? " - " : " + ";
  }
  const auto bits = static_cast<uint64_t>(term.coefficient);
  const uint64_t magnitude = negative ? 0 - bits : bits;
  if (magnitude != 1 || term.factors.empty()) text += std::to_string(magnitude) + (term.factors.empty() ? "" : "*");
  const bool alone = term.coefficient == 1 && term.factors.size() == 1;
  text += join(term.factors, "*", [&](const auto& atom) {
    return is_division(*atom) && !alone ? "(" + atom_text(*atom) + ")" : atom_text(*atom);
  });
}

}  // namespace

std::string definition_of(const Atom& atom) {
  if (is_quotient_or_remainder(atom)) {
    return as_operand(atom.left) + (atom.kind == Atom::Kind::mod ? "%" : "/") + as_operand(atom.right);
  }
  return fmt::format("{}({}, {})", atom.kind == Atom::Kind::min ? "min" : "max", atom.left.to_string(),
                     atom.right.to_string());
}

std::string Dim::to_string() const {
  std::string text;
  for (const Term& term : terms()) append_term(text, term);
  if (offset_ != 0 || text.empty()) append_term(text, {offset_, {}});
  return text;
}

}  // namespace onnxc
