#include "tools/cli/compile_flags.h"

#include <fmt/core.h>

namespace onnxc::cli {

std::vector<Option> CompileFlags::between(std::vector<Option> first, int uses, const std::vector<Option>& last) {
  using Form = driver::CompileOption::Form;
  for (const driver::CompileOption& option : driver::compile_options()) {
    if ((option.uses & uses) != uses) continue;
    Value& value = values_[option.key];
    Option flag{
        .names = fmt::format("{}--{}", option.letter == 0 ? "" : fmt::format("-{},", option.letter), option.key),
        .target = &value.texts,
        .value_name = std::string(option.value_name),
        .help = std::string(option.help),
        .choices = option.choices(),
        .implied_value = std::string(option.implied_value)};
    if (option.form == Form::flag) flag.target = &value.set;
    if (option.form == Form::single) flag.target = &value.text;
    first.push_back(std::move(flag));
  }
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

driver::Layer CompileFlags::layer() const {
  driver::Layer layer;
  for (const auto& [key, value] : values_) {
    if (value.set || !value.text.empty()) layer[key] = driver::argument(key, value.set ? "true" : value.text);
    for (const std::string& text : value.texts) {
      const driver::Document list{.kind = driver::Document::Kind::list, .key = std::string(key)};
      layer.try_emplace(key, list).first->second.items.push_back(driver::argument(key, text));
    }
  }
  return layer;
}

driver::Job CompileFlags::job(const std::string& model) const { return driver::make_job(model, std::vector{layer()}); }

}  // namespace onnxc::cli
