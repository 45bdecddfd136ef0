#include "passes/prune/trim_outputs.h"

#include <algorithm>
#include <cctype>

#include "compiler/ir/build.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "passes/prune/mask_polarity.h"

namespace onnxc::passes {
namespace {

using namespace ir;

bool is_bundled(const std::vector<Bundle>& bundles, size_t part) {
  return std::ranges::any_of(bundles, [part = static_cast<int64_t>(part)](const Bundle& bundle) {
    return bundle.first_part <= part && part < bundle.first_part + bundle.part_count;
  });
}

size_t find_tensor(std::string_view option, std::string_view kind, const std::string& name,
                   const std::vector<std::string>& names, const std::vector<Bundle>& bundles) {
  const auto place = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
  if (place == names.size()) {
    throw UserError(fmt::format("{}: there is no {} {}", option, kind, quote(name)),
                    fmt::format("the {}s are {}", kind, join(names, ", ", quote)));
  }
  if (is_bundled(bundles, place)) fail("{}: the {} {} is not a tensor of numbers", option, kind, quote(name));
  return place;
}

bool is_named_batch(const Dim& size) {
  std::string name = size.to_string();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return size.as_atom() != nullptr && name.find("batch") != std::string::npos;
}

/// Axis 1, unless the open sizes show another: as in [batch, heads, sequence, 64] or [sequence, batch, 512].
int64_t sequence_axis(const Shape& shape) {
  Ints open;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].is_constant() && !is_named_batch(shape[axis])) open.push_back(axis);
  }
  if (std::ranges::none_of(shape, is_named_batch)) std::erase(open, 0);
  return open.size() == 1 ? open.front() : 1;
}

/// An output's size may be spelled otherwise than the mask's, as after a slice of a table of positions.
bool may_be_same(const Dim& size, const Dim& of_mask) {
  return size == of_mask || (!size.is_constant() && symbols_in(size) == symbols_in(of_mask));
}

}  // namespace

OutputTrimmer::OutputTrimmer(const Module& general, const OutputOptions& options, int64_t states) {
  if (!options.padding_mask.empty()) find_masked_outputs(general, options.padding_mask, states);
  for (const std::string& name : options.last_position) {
    const size_t k = find_tensor("--last-position", "output", name, general.output_names, general.output_bundles);
    const Shape& shape = general.entry->results()[k].shape();
    if (shape.size() < 2 || is_named_batch(shape[sequence_axis(shape)]))
      fail("--last-position: the output {} has no sequence axis; its shape is {}", quote(name), to_string(shape));
    sequence_axes_[k] = sequence_axis(shape);
  }
}

void OutputTrimmer::find_masked_outputs(const Module& general, const std::string& mask, int64_t states) {
  mask_ = find_tensor("--skip-padding", "input", mask, general.input_names, general.input_bundles);
  const Shape& positions = general.entry->parameters()[mask_].shape();
  if (positions.size() != 2) {
    fail("--skip-padding: the input {} has the shape {}, and a mask is [batch, sequence]", quote(mask),
         to_string(positions));
  }
  hides_where_set_ = hides_where_set(general.entry->parameters()[mask_]);
  for (size_t k = 0; k + states < general.output_names.size(); ++k) {
    const Shape& shape = general.entry->results()[k].shape();
    // A pooled [batch, 128] has no positions, though sequences may be pinned to 128.
    const bool is_ambiguous = shape.size() == 2 && shape[1].is_constant();
    if (shape.size() >= 2 && !is_ambiguous && !is_bundled(general.output_bundles, k) &&
        std::ranges::equal(std::span(shape).first(2), positions, may_be_same)) {
      masked_outputs_.push_back(k);
    }
  }
  if (!masked_outputs_.empty()) return;
  throw UserError(fmt::format("--skip-padding: no output has a value at each position of {}, which is {}", quote(mask),
                              to_string(positions)),
                  "leave the option out: padding that no output depends on is skipped anyway");
}

void OutputTrimmer::apply(Module& module) const {
  Function& entry = *module.entry;
  Values results = entry.results();
  for (const size_t k : masked_outputs_) {
    entry.set_origins({module.output_names[k]});
    Value& output = results[k];
    Shape shape(output.rank(), 1);
    std::copy_n(output.shape().begin(), 2, shape.begin());
    const Value mask = with_shape(entry.parameters()[mask_], {shape[0], shape[1]}, "the mask does not fit the output");
    const Value is_set = reshape(cast(mask, ElementType::boolean), shape);
    const Value zero = scalar_like(output, 0);
    output = hides_where_set_ ? select(is_set, zero, output) : select(is_set, output, zero);
  }
  for (const auto& [k, axis] : sequence_axes_) {
    entry.set_origins({module.output_names[k]});
    const Dim length = results[k].dim(axis);
    require_at_most(entry, 1, length, "an empty sequence has no last position");
    results[k] = slice(results[k], axis, length - 1, 1);
  }
  entry.set_origins({});
  entry.set_results(results);
}

}  // namespace onnxc::passes
