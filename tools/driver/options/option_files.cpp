#include "tools/driver/options/option_files.h"

#include <algorithm>
#include <array>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

using Kind = Document::Kind;

std::vector<Document> list_under(const Document& file, std::string_view key) {
  return file.kind == Kind::list ? file.items : file.at(key).as_list();
}

Specialization parse_specialization(const Document& entry) {
  Specialization specialization;
  const Document* symbols = entry.find("symbols");
  if (symbols != nullptr) entry.allow_only({"name", "symbols"});
  if (const Document* name = entry.find("name")) specialization.name = name->text;
  for (const Document& symbol : (symbols != nullptr ? *symbols : entry).as_map()) {
    if (symbol.key == "_graph_name") {
      specialization.name = symbol.text;
    } else if (symbols != nullptr || !same_key(symbol.key, "name")) {
      specialization.dims[symbol.key] = symbol.as_integer(0);
    }
  }
  if (specialization.dims.empty()) entry.refuse("the specialization gives no dimension a size");
  return specialization;
}

ElementType parse_precision(const Document& value) {
  using enum ElementType;
  constexpr std::array<std::pair<std::string_view, ElementType>, 8> spellings{{{"float", f32},
                                                                               {"float32", f32},
                                                                               {"fp32", f32},
                                                                               {"float16", f16},
                                                                               {"fp16", f16},
                                                                               {"half", f16},
                                                                               {"bfloat16", bf16},
                                                                               {"bf16", bf16}}};
  for (const auto& [spelling, type] : spellings) {
    if (same_key(value.text, spelling)) return type;
  }
  value.expect("float32, float16 or bfloat16");
}

}  // namespace

std::vector<std::string> parse_init_ops(const Document& file) {
  std::vector<std::string> names;
  for (const Document& name : list_under(file, "init_ops")) names.push_back(name.as_text());
  return names;
}

std::vector<Specialization> parse_specializations(const Document& file) {
  if (file.kind == Kind::map && file.find("symbols") != nullptr) return {parse_specialization(file)};
  std::vector<Specialization> specializations;
  for (const Document& entry : list_under(file, "specializations")) {
    specializations.push_back(parse_specialization(entry));
  }
  return specializations;
}

std::map<std::string, ElementType> parse_io_precision(const Document& file) {
  std::map<std::string, ElementType> types;
  for (const Document& entry : file.as_list()) {
    entry.allow_only({"IOName", "Precision"});
    const std::string& name = entry.at("IOName").as_text();
    const ElementType type = parse_precision(entry.at("Precision"));
    if (types.emplace(name, type).first->second != type) entry.refuse(quote(name) + " is given two precisions");
  }
  return types;
}

}  // namespace onnxc::driver
