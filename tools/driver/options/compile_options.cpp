#include "tools/driver/options/compile_options.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

const CompileOption& option_for(const Document& member) {
  std::string_view key = member.key;
  key.remove_prefix(std::min(key.size(), key.find_first_not_of('-')));
  for (const CompileOption& option : compile_options()) {
    if (same_key(key, option.key) || (!option.alias.empty() && same_key(key, option.alias))) return option;
  }
  member.refuse("there is no option " + quote(member.key),
                "the options are " + join(compile_options(), ", ", [](const auto& option) { return option.key; }));
}

/// Takes from `earlier` what `later` overrides, so that a file that it names is not even read.
void drop_overridden(Layer& earlier, const Layer& later) {
  if (earlier.contains("target") && later.contains("target")) {
    // A device and the back end's options mean nothing to another back end.
    if (backend_of(earlier.at("target")) != backend_of(later.at("target"))) {
      earlier.erase("device");
      earlier.erase("backend-option");
    }
  }
  if (later.contains("quiet")) earlier.erase("verbose");
  if (later.contains("verbose")) earlier.erase("quiet");
  for (const CompileOption& option : compile_options()) {
    if (option.form != CompileOption::Form::keyed && later.contains(option.key)) earlier.erase(option.key);
  }
}

void apply_environment(Job& job) {
  if (const char* folder = std::getenv("ONNX_COMPILE_CACHE_DIR")) job.cache_folder = folder;
  const char* size = std::getenv("ONNX_COMPILE_CACHE_SIZE");
  if (size == nullptr || *size == '\0') return;
  job.cache_bytes =
      with_context([] { return "ONNX_COMPILE_CACHE_SIZE"; }, [&] { return argument("cache-size", size).as_bytes(); });
}

/// In quotes unless that is needless, so that no two lists of values give one text.
std::string word(const std::string& text) {
  const bool plain = text.find(' ') == std::string::npos && !text.starts_with('-');
  return plain && quote(text).size() == text.size() + 2 ? text : quote(text);
}

}  // namespace

std::vector<std::string> CompileOption::choices() const {
  std::vector<std::string> names;
  if (value_name.find('|') == std::string_view::npos) return names;
  for (size_t start = 0; start < value_name.size(); start += names.back().size() + 1) {
    names.emplace_back(value_name.substr(start, value_name.find('|', start) - start));
  }
  return names;
}

std::string_view backend_of(const Document& target) {
  const std::string given = target.as_text().substr(0, target.text.find(':'));
  for (const std::string_view name : backend_names) {
    if (same_key(given, name)) return name;
  }
  target.refuse("there is no target " + quote(given), "the targets are: " + join(backend_names, ", ", std::identity()));
}

Layer to_layer(const Document& map) {
  Layer layer;
  if (map.kind == Document::Kind::null) return layer;
  for (const Document& member : map.as_map()) {
    if (is_comment(member)) continue;
    const CompileOption& option = option_for(member);
    if (member.kind == Document::Kind::null) continue;
    if (!layer.emplace(option.key, member).second) member.refuse(quote(option.key) + " is given twice");
  }
  return layer;
}

std::pair<Layer, Layer> split_config(Layer layer) {
  const auto named = layer.extract("config");
  Layer config = named ? to_layer(read_document(named.mapped().as_path())) : Layer();
  if (config.contains("config")) config.at("config").refuse("one configuration cannot name another");
  return {std::move(config), std::move(layer)};
}

Job make_job(const std::string& model, std::span<const Layer> layers) {
  Job job{.compile = {.model = model}};
  apply_environment(job);
  std::vector<Layer> expanded;
  for (const Layer& layer : layers) {
    auto [config, rest] = split_config(layer);
    if (layer.contains("config")) job.option_files.push_back(layer.at("config").as_path());
    for (Layer* next : {&config, &rest}) {
      for (Layer& earlier : expanded) drop_overridden(earlier, *next);
      expanded.push_back(std::move(*next));
    }
  }
  for (const Layer& layer : expanded) {
    for (const CompileOption& option : compile_options()) {
      if (layer.contains(option.key)) option.apply(layer.at(option.key), job);
    }
  }
  return job;
}

std::string describe_options(const CompileOptions& options) {
  std::vector<std::string> words;
  for (const CompileOption& option : compile_options()) {
    if (option.describe == nullptr) continue;
    for (const std::string& value : option.describe(options)) {
      words.push_back(fmt::format("--{}", option.key));
      if (option.form != CompileOption::Form::flag) words.push_back(word(value));
    }
  }
  return join(words, " ", std::identity());
}

}  // namespace onnxc::driver
