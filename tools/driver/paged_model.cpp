#include "tools/driver/paged_model.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

using frontend::Dimension;
using frontend::ValueInfo;
using passes::refuse_paging;
using passes::SuppliedInput;

/// With heads of 64 floats, a head then has 8 KiB in a row, which a hardware prefetcher follows well.
constexpr int64_t default_page_size = 32;
/// Positions must provably fit 32 bits, in which some operators take them, even when two are added.
constexpr int64_t most_positions = int64_t{1} << 29;

std::vector<Dimension> shape_of(const ValueInfo& input) { return input.type.shape.value_or(std::vector<Dimension>()); }

bool is_open(const Dimension& axis) { return axis.size.value_or(-1) < 0; }

/// By the names that Transformers gives these arguments, which every exporter keeps.
std::optional<SuppliedInput> role_of(const ValueInfo& input) {
  const size_t rank = shape_of(input).size();
  if (rank == 2 && (input.name == "attention_mask" || input.name == "decoder_attention_mask"))
    return SuppliedInput::mask;
  if ((rank == 2 && input.name == "position_ids") || (rank == 1 && input.name == "cache_position"))
    return SuppliedInput::positions;
  return rank > 0 && input.name == "batch_index" ? std::optional(SuppliedInput::batch_index) : std::nullopt;
}

const ValueInfo& find_tokens(std::span<const ValueInfo* const> inputs) {
  const auto may_be_tokens = [](const ValueInfo* input) { return shape_of(*input).size() >= 2 && !role_of(*input); };
  auto found = std::ranges::find_if(inputs, [&](const ValueInfo* input) {
    return may_be_tokens(input) && (input->name.ends_with("input_ids") || input->name.ends_with("inputs_embeds"));
  });
  if (found == inputs.end()) found = std::ranges::find_if(inputs, may_be_tokens);
  if (found == inputs.end()) refuse_paging("it has no input of tokens, with the shape [batch, sequence, ...]");
  return **found;
}

std::optional<int64_t> batch_axis(const std::vector<Dimension>& shape, const Dimension& batch) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    // QEfficient's caches have a row for each sequence that may be under way, and not only for those of a run.
    const bool is_batch = shape[axis].name == batch.name || shape[axis].name == "full_batch_size";
    if (frontend::is_named(shape[axis]) && is_batch) return axis;
  }
  if (shape.empty() || frontend::is_named(shape[0])) return std::nullopt;
  return is_open(shape[0]) || (batch.size == 1 && shape[0].size == 1) ? std::optional<int64_t>(0) : std::nullopt;
}

/// An open first axis may be the batch under another name. Were the input shared, each sequence would see all its rows.
void check_shared(const ValueInfo& input, const Dimension& new_positions, const CompileOptions& options) {
  const std::vector<Dimension> shape = shape_of(input);
  if (shape.empty() || !is_open(shape[0]) || shape[0].name == new_positions.name) return;
  if (options.pins.dims.contains(shape[0].name) || options.pins.shapes.contains(input.name)) return;
  refuse_paging(
      fmt::format("the first axis {} of its input {} may or may not be the batch; if it is, name it as that "
                  "of the tokens, and if all sequences share the input, pin it with --dim",
                  quote(shape[0].name), quote(input.name)));
}

}  // namespace

void check_paging_options(const CompileOptions& options) {
  const StateOptions& state = options.state;
  if (!state.paged) {
    if (state.page_size != 0) throw UsageError("--page-size is given, and no state is paged", "add --paged-state");
    return;
  }
  if (options.target != "cpu")
    throw UsageError("--paged-state is for CPUs", "on a GPU, --retain-state keeps a batch of one length");
  if (!options.outputs.padding_mask.empty())
    throw UsageError("--skip-padding does not go with --paged-state, whose sequences have no padding");
  if (state.page_size < 0 || state.page_size > most_positions || state.capacity > most_positions)
    throw UsageError(fmt::format("--page-size and --state-capacity are at most {} with --paged-state", most_positions));
}

passes::Paging take_one_sequence(frontend::Graph& graph, const std::vector<frontend::StatePair>& pairs,
                                 int64_t loaded_inputs, const CompileOptions& options) {
  std::vector<const ValueInfo*> fed = frontend::fed_inputs(graph);
  fed.resize(fed.size() - pairs.size() - loaded_inputs);
  const ValueInfo& tokens = find_tokens(fed);
  const std::vector<Dimension> axes = shape_of(tokens);
  if (axes[0].size > 1)
    refuse_paging(fmt::format("the batch of {} is fixed at {}", quote(tokens.name), axes[0].size.value()));
  if (options.pins.dims.contains(axes[0].name)) {
    throw UsageError(
        fmt::format("--dim pins {}, and with --paged-state each run has its own batch", quote(axes[0].name)));
  }
  passes::Paging paging{.page_size = options.state.page_size > 0 ? options.state.page_size : default_page_size,
                        .tokens = tokens.name};
  const auto open = std::find_if(axes.begin() + 1, axes.end(), is_open);
  if (open != axes.end()) paging.token_axis = open - axes.begin();
  for (ValueInfo& input : graph.inputs) {
    const bool is_fed = std::ranges::count(fed, &input) > 0;
    if (!is_fed && std::ranges::count(pairs, input.name, &frontend::StatePair::input) == 0) continue;
    const std::optional<SuppliedInput> role = is_fed ? role_of(input) : std::nullopt;
    if (role) paging.supplied[input.name] = *role;
    // Some exporters name the length of the mask like that of the new tokens.
    if (role == SuppliedInput::mask && input.type.shape.value().back().name == axes[paging.token_axis].name)
      input.type.shape.value().back().name.clear();
    const std::optional<int64_t> axis = batch_axis(shape_of(input), axes[0]);
    if (!axis && is_fed && !role) check_shared(input, axes[paging.token_axis], options);
    if (!axis || (role == SuppliedInput::positions && shape_of(input).size() == 1)) continue;
    input.type.shape.value().at(*axis).size = 1;
    if (is_fed && !role) paging.batch_axes[input.name] = *axis;
  }
  return paging;
}

void describe_caches(passes::Paging& paging, const ir::Module& general,
                     const std::vector<passes::RetainedTensor>& states) {
  if (!general.input_bundles.empty() || !general.output_bundles.empty())
    refuse_paging("an input or an output is not a tensor of numbers");
  paging.caches.clear();
  paging.capacity = states.front().capacity;
  for (const passes::RetainedTensor& state : states) {
    const std::string name = quote(state.name);
    if (state.first_value) refuse_paging(fmt::format("the state {} has a first value", name));
    if (state.ignores_empty)
      refuse_paging(fmt::format("the state {} is filled once, as the cache of a cross-attention is", name));
    const std::optional<ir::Ints> shape = static_sizes(state.first_shape);
    if (!shape || shape->size() < 2) {
      refuse_paging(fmt::format("the state {} starts as {}, and a cache has positions and other axes of fixed sizes",
                                name, to_string(state.first_shape)));
    }
    // A cache that does not grow has room for its positions where attention has its keys.
    const int64_t axis = state.axis >= 0 ? state.axis : std::ssize(*shape) - 2;
    if (state.axis < 0) paging.capacity = std::min(paging.capacity, (*shape)[axis]);
    paging.caches.push_back({state.name, state.element, axis, *shape});
  }
}

}  // namespace onnxc::driver
