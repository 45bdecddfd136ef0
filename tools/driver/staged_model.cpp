#include "tools/driver/staged_model.h"

#include <algorithm>
#include <set>

#include "compiler/frontend/repeats/set_apart.h"
#include "compiler/frontend/staging/init_ops.h"
#include "compiler/frontend/staging/shared_names.h"
#include "compiler/ir/classify.h"
#include "compiler/support/text.h"
#include "passes/lower/split_weights.h"
#include "passes/paging/batch_sequences.h"
#include "passes/paging/one_sequence.h"
#include "passes/pipeline/stages.h"
#include "passes/precision/precision.h"
#include "passes/prune/skip_padding.h"
#include "passes/prune/trim_outputs.h"
#include "passes/state/describe_state.h"
#include "passes/state/keep_in_buffers.h"
#include "passes/state/update_in_place.h"
#include "tools/driver/paged_model.h"

namespace onnxc::driver {
namespace {

/// The context of many small decoders. The room in a large state costs the CPU no memory until it is used.
constexpr int64_t default_state_capacity = 4096;

std::set<std::string> dimension_names(const frontend::Graph& graph) {
  std::set<std::string> names;
  for (const frontend::ValueInfo* input : frontend::fed_inputs(graph)) {
    for (const frontend::Dimension& dimension : input->type.shape.value_or(std::vector<frontend::Dimension>())) {
      if (frontend::is_named(dimension)) names.insert(dimension.name);
    }
  }
  return names;
}

std::string list_dimensions(const std::set<std::string>& names) {
  return names.empty() ? "the inputs have no named dimensions" : "the named dimensions are " + join(names, ", ", quote);
}

void check_typical_dims(const Pins& pins, const frontend::Graph& graph) {
  const std::set<std::string> names = dimension_names(graph);
  for (const auto& [name, size] : pins.typical_dims) {
    if (!names.contains(name)) {
      throw UserError(fmt::format("a typical size is given for {}, which is not a dimension of any input", quote(name)),
                      list_dimensions(names));
    }
    if (size < 1 || size > largest_dimension) {
      throw UserError(fmt::format("the typical size {} for dimension {} is out of range", size, quote(name)),
                      fmt::format("give a size from 1 to {}", largest_dimension));
    }
  }
}

std::string name_of(const Specialization& specialization) {
  if (!specialization.name.empty()) return specialization.name;
  return join(specialization.dims, ",", [](const auto& dim) { return fmt::format("{}={}", dim.first, dim.second); });
}

/// Fixes the size of an axis of an input, and of all that have its name.
void pin_axis(frontend::Graph& graph, frontend::ValueInfo& input, int64_t axis, int64_t size) {
  frontend::Dimension& pinned = input.type.shape.value().at(axis);
  pinned.size = size;
  for (frontend::ValueInfo& other : graph.inputs) {
    for (size_t k = 0; other.type.shape && k < other.type.shape.value().size(); ++k) {
      frontend::Dimension& dimension = other.type.shape.value()[k];
      if (frontend::is_named(dimension) && dimension.name == pinned.name) dimension.size = size;
    }
  }
}

/// Whether one check of the module's mentions the symbols of both names.
bool is_checked_against(const ir::Module& module, const std::string& first, const std::string& second) {
  const auto mentions_both = [&](const std::unique_ptr<ir::Node>& node) {
    if (node->as<ir::Check>() == nullptr) return false;
    std::set<std::string> names;
    ir::for_each_symbol(node->operation(), [&](const Atom& symbol) { names.insert(symbol.name); });
    return names.contains(first) && names.contains(second);
  };
  return std::ranges::any_of(module.functions(), [&](const ir::Function* function) {
    return std::ranges::any_of(function->nodes(), mentions_both);
  });
}

}  // namespace

std::vector<frontend::StatePair> find_state_pairs(const frontend::Graph& graph, const CompileOptions& options) {
  const StateOptions& state = options.state;
  const bool by_convention = state.by_convention || (state.paged && state.pairs.empty());
  return frontend::find_state_pairs(graph, by_convention, state.pairs, options.init_ops);
}

void StagedModule::adapt(passes::Pipeline& pipeline) {
  using namespace passes;
  if (kind == Kind::loader) std::ranges::find(pipeline, "split-weights", &Pass::name)->run = keep_weight_work;
  if (variant.states.empty() && !paging) return;
  const auto to_buffers = [this](ir::Module& imported) { return keep_in_buffers(imported, variant.states); };
  const auto to_one = [this](ir::Module& imported) { return specialize_for_one_sequence(imported, paging.value()); };
  const auto to_pages = [this](ir::Module& raised) {
    variant.states = batch_sequences(raised, paging.value());
    return true;
  };
  const auto in_place = [this](ir::Module& lowered) { return update_in_place(lowered, variant.states); };
  const Pass first = paging ? Pass{"one-sequence", to_one, true} : Pass{"keep-in-buffers", to_buffers, true};
  pipeline.insert(pipeline.begin(), in_stages({{state_stage, {first}}}).front());
  // The lower stage starts there.
  if (paging)
    pipeline.insert(std::ranges::find(pipeline, skip_padding_name, &Pass::name), {"batch-sequences", to_pages, true});
  pipeline.push_back(in_stages({{in_place_stage, {{"update-in-place", in_place, true}}}}).front());
}

std::string StagedModule::describe() const {
  if (kind == Kind::untied) return "with sizes of one name that differ";
  return kind == Kind::loader ? "the init operations" : "specialization " + quote(variant.name);
}

StagedModel::StagedModel(frontend::Model model, const CompileOptions& options,
                         const std::function<void(const std::string&)>& warn)
    : model_(std::move(model)), options_(options), pins_(options.pins), warn_(warn) {
  check_paging_options(options);
  pairs_ = find_state_pairs(model_.graph, options);
  for (const frontend::StatePair& pair : pairs_) {
    if (std::ranges::count(options.outputs.last_position, pair.output) > 0)
      fail("--last-position: the output {} is retained state", quote(pair.output));
  }
  if (pairs_.empty() && options.state.capacity != 0) {
    throw UsageError("--state-capacity is given, and no state is retained", "add --retain-state or --state IN=OUT");
  }
  if (pairs_.empty() && options.state.precision != ElementType::f32) {
    throw UsageError("--state-precision is given, and no state is retained", "add --retain-state or --state IN=OUT");
  }
  if (std::optional<frontend::InitOps> split = frontend::split_init_ops(model_, options.init_ops, pairs_)) {
    loader_ = std::move(split->model);
    loaded_inputs_ = split->inputs;
  }
  if (!pairs_.empty()) frontend::share_cache_buffers(model_.graph, pairs_);
  frontend::move_state_last(model_.graph, pairs_);
  check_typical_dims(pins_, model_.graph);
  check_specializations(warn);
  if (options.state.paged) paging_ = take_one_sequence(model_.graph, pairs_, loaded_inputs_, options);
}

void StagedModel::check_specializations(const std::function<void(const std::string&)>& warn) const {
  const std::set<std::string> names = dimension_names(model_.graph);
  const std::string hint = list_dimensions(names);
  for (const Specialization& specialization : options_.specializations) {
    const auto is_known = [&](const auto& dim) { return names.contains(dim.first); };
    if (std::ranges::none_of(specialization.dims, is_known)) {
      throw UserError(fmt::format("specialization {} names no dimension of an input", quote(name_of(specialization))),
                      hint);
    }
    // QEfficient writes one set of symbols for models that have only some of them.
    for (const auto& dim : specialization.dims) {
      if (!is_known(dim)) warn(fmt::format("a specialization sets {}, which no input has; {}", quote(dim.first), hint));
    }
  }
}

std::vector<frontend::Block> StagedModel::find_repeats() {
  // A mask or a view of a cache must reach attention as a formula, which no call passes. Equal kernels are still
  // shared.
  if (paging_) return {};
  if (const auto classes = passes::precision_classes(options_.precision)) frontend::set_apart(model_, classes);
  return frontend::find_repeats(model_);
}

Pins StagedModel::pins_of(const Specialization& specialization) const {
  const std::set<std::string> names = dimension_names(model_.graph);
  Pins pins = pins_;
  for (const auto& [name, size] : specialization.dims) {
    if (!names.contains(name)) continue;
    if (const int64_t pinned = pins.dims.emplace(name, size).first->second; pinned != size) {
      fail("it sets {} to {}, which is pinned to {}", quote(name), size, pinned);
    }
  }
  return pins;
}

/// For an axis of state that neither grows nor follows an input, such as the length of a cache that is scattered into.
int64_t StagedModel::size_of_state(const frontend::ValueInfo& input, int64_t axis) const {
  const std::string& name = input.type.shape.value().at(axis).name;
  std::set<int64_t> sizes;
  for (const Specialization& specialization : options_.specializations) {
    if (const auto dim = specialization.dims.find(name); dim != specialization.dims.end()) sizes.insert(dim->second);
  }
  if (sizes.size() > 1) {
    fail("the specializations share the state {}, but set its dimension {} to both {} and {}", quote(input.name),
         quote(name), *sizes.begin(), *sizes.rbegin());
  }
  if (!sizes.empty()) return *sizes.begin();
  if (options_.state.capacity > 0) return options_.state.capacity;
  if (paging_) return default_state_capacity;
  throw UserError(fmt::format("state {}: nothing gives the size of its axis {}{}", quote(input.name), axis,
                              name.empty() ? "" : ", " + quote(name)),
                  "pin it with --dim or --shapes");
}

std::optional<ElementType> StagedModel::stored_element(const frontend::StatePair& pair) const {
  const std::map<std::string, ElementType>& io = options_.precision.io;
  const auto input = io.find(pair.input);
  const auto output = io.find(pair.output);
  if (input != io.end() && output != io.end() && input->second != output->second) {
    fail("{} and {} are one state, and are given different precisions", quote(pair.input), quote(pair.output));
  }
  if (input != io.end() || output != io.end()) return (input != io.end() ? input : output)->second;
  const std::optional<ElementType> declared =
      std::ranges::find(model_.graph.inputs, pair.input, &frontend::ValueInfo::name)->type.element_type();
  const bool is_wide = declared == ElementType::f32 || declared == ElementType::f64;
  return is_wide && options_.state.precision != ElementType::f32 ? std::optional(options_.state.precision)
                                                                 : std::nullopt;
}

std::unique_ptr<ir::Module> StagedModel::import_general(std::vector<passes::RetainedTensor>& states) {
  passes::StateRequest request{
      .loaded_inputs = loaded_inputs_,
      .capacity = options_.state.capacity > 0 ? options_.state.capacity : default_state_capacity};
  for (const frontend::StatePair& pair : pairs_) request.elements.push_back(stored_element(pair));
  while (true) {
    std::unique_ptr<ir::Module> module = frontend::import_model(model_, pins_, warn_);
    passes::StateDescription description = passes::describe_state(*module, request);
    const auto input_of = [&](int64_t state) -> frontend::ValueInfo& {
      return *std::ranges::find(model_.graph.inputs, pairs_[state].input, &frontend::ValueInfo::name);
    };
    for (const auto& [state, axis] : description.tied_axes) {
      std::string& name = input_of(state).type.shape.value().at(axis).name;
      const bool grows = axis == description.states[state].axis;
      std::string own_name = name + (grows ? passes::growing_suffix : passes::cached_suffix);
      if (!grows) cache_lengths_[own_name] = name;
      pins_.share_typical_size(name, own_name);
      name = std::move(own_name);
    }
    if (!description.tied_axes.empty()) continue;
    for (const auto& [state, axis] : description.unsized_axes) {
      frontend::ValueInfo& input = input_of(state);
      pin_axis(model_.graph, input, axis, size_of_state(input, axis));
    }
    // An open head size, as ONNX Runtime's model builder declares it, would hide that the cache is only appended to.
    for (const auto& [state, axis] : description.fixed_axes)
      pin_axis(model_.graph, input_of(state), axis, description.states[state].first_shape[axis].value());
    if (!description.unsized_axes.empty() || !description.fixed_axes.empty()) continue;
    states = std::move(description.states);
    for (size_t k = 0; k < states.size(); ++k) states[k].first_value = pairs_[k].first_value;
    return module;
  }
}

/// T5 adds the encoder's mask to the scores of its cached keys. That is one fused attention only if their lengths are
/// known to be equal, as they are in every step but the first.
std::optional<StagedModule> StagedModel::import_for_filled_caches(const ir::Module& general) const {
  const auto meet = [&](const auto& names) { return is_checked_against(general, names.first, names.second); };
  if (std::ranges::none_of(cache_lengths_, meet)) return std::nullopt;
  frontend::Model tied = model_;
  for (frontend::ValueInfo& input : tied.graph.inputs) {
    for (size_t axis = 0; input.type.shape && axis < input.type.shape.value().size(); ++axis) {
      std::string& name = input.type.shape.value()[axis].name;
      if (const auto names = cache_lengths_.find(name); names != cache_lengths_.end()) name = names->second;
    }
  }
  return StagedModule{
      StagedModule::Kind::specialization, frontend::import_model(tied, pins_), {.name = "filled caches"}};
}

void StagedModel::finish(StagedModule& staged, std::vector<passes::RetainedTensor> states) const {
  // A buffer has its own type, and the module still computes in the model's.
  passes::PrecisionOptions precision = options_.precision;
  for (size_t k = 0; k < states.size(); ++k) {
    if (!stored_element(pairs_[k])) continue;
    for (const std::string& name : {pairs_[k].input, pairs_[k].output}) {
      precision.io[name] = states[k].element;
      if (states[k].has_buffer || paging_) precision.io.erase(name);
    }
  }
  passes::set_io_types(*staged.module, precision);
  staged.variant.module = staged.module.get();
  staged.variant.loaded_inputs = loaded_inputs_;
  staged.paging = paging_;
  if (!paging_) staged.variant.states = std::move(states);
}

std::vector<StagedModule> StagedModel::import() {
  std::vector<passes::RetainedTensor> states;
  StagedModule general{.module = import_general(states)};
  if (paging_) describe_caches(*paging_, *general.module, states);
  const passes::OutputTrimmer trimmer(*general.module, options_.outputs, std::ssize(pairs_));
  // State and the results of init operations get their sizes through the names.
  StagedModule untied{.kind = StagedModule::Kind::untied};
  if (pairs_.empty() && !loader_) untied.module = frontend::import_untied(model_, pins_, *general.module);
  std::optional<StagedModule> filled = import_for_filled_caches(*general.module);
  finish(general, states);
  std::vector<StagedModule> modules;
  for (passes::RetainedTensor& state : states) state.first_shape.clear();
  for (const Specialization& specialization : options_.specializations) {
    StagedModule& staged = modules.emplace_back(StagedModule{.kind = StagedModule::Kind::specialization});
    staged.variant.name = name_of(specialization);
    staged.in_context([&] {
      staged.module = frontend::import_model(model_, pins_of(specialization));
      finish(staged, states);
    });
  }
  if (filled) finish(modules.emplace_back(std::move(*filled)), states);
  modules.push_back(std::move(general));
  if (untied.module) finish(modules.emplace_back(std::move(untied)), {});
  for (const StagedModule& staged : modules) trimmer.apply(*staged.module);
  if (loader_) {
    StagedModule& loader = modules.emplace_back(StagedModule{.kind = StagedModule::Kind::loader});
    loader.module = loader.in_context([&] { return frontend::import_model(*loader_); });
    loader.variant.module = loader.module.get();
  }
  return modules;
}

}  // namespace onnxc::driver
