#include "tools/provider/partition/settings.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <sstream>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/driver/cache/cache.h"

namespace onnxc::provider {
namespace {

using driver::Document;
using Names = std::set<std::string>;

/// The others name files to write, or change the model's inputs and outputs.
constexpr auto usable_options = std::to_array<std::string_view>(
    {"config",         "shapes",      "dim",        "typical-dim",  "specializations", "device",           "target",
     "backend-option", "no-fallback", "mcpu",       "weights",      "precision",       "quantize-weights", "keep-fp32",
     "skip-padding",   "prefer-size", "no-outline", "disable-pass", "cache-dir",       "cache-size",       "jobs"});

void refuse_unusable(const driver::Layer& layer) {
  for (const auto& [key, value] : layer) {
    if (std::ranges::count(usable_options, key) > 0) continue;
    value.refuse(fmt::format("the option {} is not for an execution provider", quote(key)),
                 "its options are " + join(usable_options, ", ", std::identity()));
  }
}

/// Makes a list of the value of an option that may be given several times.
void split_values(driver::Layer& layer) {
  using Form = driver::CompileOption::Form;
  for (const driver::CompileOption& option : driver::compile_options()) {
    if (!layer.contains(option.key) || (option.form != Form::list && option.form != Form::keyed)) continue;
    Document list{.kind = Document::Kind::list, .key = std::string(option.key)};
    std::istringstream text(layer.at(option.key).text);
    for (std::string item; std::getline(text, item, ';');) list.items.push_back(driver::argument(option.key, item));
    layer.at(option.key) = std::move(list);
  }
}

struct InputNames {
  Names inputs;
  Names dimensions;

  void add(const ClusterModel& cluster) {
    for (const frontend::ValueInfo& input : cluster.model.graph.inputs) {
      inputs.insert(input.name);
      for (const frontend::Dimension& dimension : input.type.shape.value_or(std::vector<frontend::Dimension>())) {
        if (frontend::is_named(dimension)) dimensions.insert(dimension.name);
      }
    }
  }
};

/// Gives the names that it has removed.
Names keep_known_names(driver::CompileOptions& options, const InputNames& known) {
  Names removed;
  const auto keep = [&](auto& by_name, const Names& names) {
    std::erase_if(by_name, [&](const auto& entry) {
      if (!names.contains(entry.first)) removed.insert(entry.first);
      return !names.contains(entry.first);
    });
  };
  keep(options.pins.shapes, known.inputs);
  keep(options.pins.dims, known.dimensions);
  keep(options.pins.typical_dims, known.dimensions);
  std::vector<driver::Specialization> distinct;
  for (driver::Specialization& specialization : options.specializations) {
    keep(specialization.dims, known.dimensions);
    if (!specialization.dims.empty() &&
        std::ranges::count(distinct, specialization.dims, &driver::Specialization::dims) == 0) {
      distinct.push_back(specialization);
    }
  }
  options.specializations = std::move(distinct);
  return removed;
}

}  // namespace

Settings read_settings(const ProviderOptions& options) {
  Settings settings;
  Document given{.kind = Document::Kind::map};
  for (const auto& [key, text] : options) {
    const Document value = driver::argument(key, text);
    if (driver::same_key(key, "min_cluster_size")) {
      settings.least_cluster_size = value.as_integer(0);
    } else {
      given.items.push_back(value);
    }
  }
  driver::Layer layer = driver::to_layer(given);
  refuse_unusable(layer);
  refuse_unusable(driver::split_config(layer).first);
  split_values(layer);
  settings.job = driver::make_job("", std::vector{layer});
  std::string& cache = settings.job.cache_folder;
  cache = std::filesystem::absolute(cache.empty() ? driver::default_cache_folder() : cache);
  return settings;
}

driver::CompileOptions options_for(const ClusterModel& cluster, driver::CompileOptions options) {
  InputNames known;
  known.add(cluster);
  keep_known_names(options, known);
  if (!cluster.is_whole_model) options.outputs.padding_mask.clear();
  return options;
}

std::vector<Note> unused_options(const std::vector<ClusterModel>& clusters, const driver::CompileOptions& options) {
  InputNames known;
  for (const ClusterModel& cluster : clusters) known.add(cluster);
  driver::CompileOptions trial = options;
  std::vector<Note> notes;
  for (const std::string& name : keep_known_names(trial, known))
    notes.push_back({true, fmt::format("the options name {}, which no cluster has in its inputs", quote(name))});
  if (!options.outputs.padding_mask.empty() && std::ranges::none_of(clusters, &ClusterModel::is_whole_model))
    notes.push_back({true, "skip_padding has no effect, since the model is not one cluster"});
  return notes;
}

}  // namespace onnxc::provider
