#include "backends/cpu/passes/lower_sampling.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <span>

#include "compiler/ir/build.h"
#include "compiler/ir/sampling.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/layouts.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

// A formula runs its vectors along the last axis. That is best where many channels lie there, and it fuses with its
// neighbours. Where the last axis is one that is sampled, a formula needs a gather for each tap.

namespace onnxc::passes {
namespace {

using namespace ir;

/// The kernel of Resample may spread rows over its lanes. With fewer, gathers are as good.
constexpr double fewest_rows = 3;
/// Fewer channels fill so little of a vector that gathers along the points are as good.
constexpr double fewest_channels = 3;
/// An open number of channels gets the widest vectors, which need more to pay.
constexpr int64_t fewest_open_channels = 6;
/// Measured on Zen 5: moving an element of an image that exceeds the cache costs about a third of gathering one.
constexpr int64_t most_pixels_per_term = 3;

Value resample(const Ints& axes, Value data, std::span<const Value> tables) {
  Values operands{data};
  operands.insert(operands.end(), tables.begin(), tables.end());
  return data.function().make(Resample{axes}, operands);
}

std::span<const Value> tables_of(Value resampled) { return std::span(resampled.node().operands()).subspan(1); }

/// A transpose of an enlargement moves fewer elements if it comes first.
Value transpose_first(Value value) {
  const auto* op = value.as<Transpose>();
  const Value large = op != nullptr ? value.operand(0) : Value();
  if (!large || large.as<Resample>() == nullptr || large.uses() != 1) return {};
  const Ints axes = permuted(inverse_permutation(op->order), large.as<Resample>()->axes);
  const Value small = large.operand(0);
  if (!std::ranges::is_sorted(axes) || axes.back() + 1 != value.rank() ||
      typical(small.type().element_count()) > typical(large.type().element_count())) {
    return {};
  }
  return resample(axes, transpose(small, op->order), tables_of(large));
}

/// The tables of an axis that is joined with `count` elements after each of its own.
void spread_tables(Value& positions, Value& weights, int64_t count) {
  const Shape spread{positions.dim(0), positions.dim(1), count};
  const Shape joined{positions.dim(0), positions.dim(1) * count};
  const Value within =
      constant(positions.function(), Tensor::from_ints(ElementType::i32, {count}, identity_permutation(count)));
  positions = reshaped(unsqueeze(positions, 2) * static_cast<double>(count) + within, joined);
  weights = reshaped(stretched(unsqueeze(weights, 2), spread), joined);
}

/// Makes the last filtered axis the last axis, by joining it with a few channels, and leaves all but two of the
/// filtered axes to a node before.
Value lower_resample(Value value, const TargetFacts& target) {
  Ints axes = value.as<Resample>()->axes;
  const int64_t last = axes.back();
  const Dim channels = product(std::span(value.shape()).subspan(last + 1));
  if (!channels.is_constant() || channels == 0 || 2 * channels.value() >= target.lanes) return {};
  if (value.element() != ElementType::f32) {
    remark_missed({value}, "gathers each element, because only float32 has a kernel");
    return {};
  }
  Value data = value.operand(0);
  if (is_map(data, ScalarOp::cast) && data.element() == ElementType::f32 && data.uses() == 1 &&
      bit_width(data.operand(0).element()) >= 8 && data.operand(0).element() != ElementType::boolean) {
    data = data.operand(0);
  }
  Values tables(tables_of(value).begin(), tables_of(value).end());
  const int64_t kept = axes.size() > 1 && axes.end()[-2] + 1 == last ? 2 : 1;
  if (const int64_t earlier = std::ssize(axes) - kept; earlier > 0) {
    data = resample({axes.begin(), axes.begin() + earlier}, data, std::span(tables).first(2 * earlier));
    axes.erase(axes.begin(), axes.begin() + earlier);
    tables.erase(tables.begin(), tables.begin() + 2 * earlier);
  }
  if (last + 1 < value.rank()) {
    Shape shape(data.shape().begin(), data.shape().begin() + last + 1);
    shape.back() = shape.back() * channels;
    require_at_most(data.function(), shape.back(), std::numeric_limits<int32_t>::max(),
                    "an axis is too long to interpolate");
    data = reshaped(data, shape);
    spread_tables(tables.end()[-2], tables.back(), channels.value());
  }
  return data == value.operand(0) ? Value() : reshaped(resample(axes, data, tables), value.shape());
}

Value by_channels(const SamplePoints& op, Values operands, Value channels_last) {
  operands[0] = channels_last;
  return channels_last.function().make(SamplePoints{op.combine, true}, operands);
}

/// Gives each point its own entries in the tables, so that vectors run across the short rows of a region's bins.
Value by_gathers(const SamplePoints& op, Values operands, const Shape& shape) {
  for (Value& table : std::span(operands).subspan(positions_operand(op, 0))) {
    Shape whole = shape;
    whole.erase(whole.begin() + 1);
    whole.push_back(table.dim(-1));
    table = stretched(table, whole);
  }
  return operands[0].function().make(op, operands);
}

/// An If whose branches make a value of `type` from their own view of `operands`.
Value either(Value condition, Values operands, const Type& type,
             const std::function<Value(const Values&, bool)>& make) {
  const auto branch = [&](bool holds) {
    Function& function = condition.function().module().add_function(holds ? "dense_points" : "sparse_points");
    function.set_origins(condition.node().origins());
    for (const Value operand : operands) function.add_parameter(operand.type());
    function.set_results({make(function.parameters(), holds)});
    return &function;
  };
  const If choice{branch(true), branch(false), {type}};
  operands.insert(operands.begin(), condition);
  return condition.function().make(choice, operands);
}

/// Putting the channels last pays unless the points read little of the images. Open sizes leave that to each run.
Value lower_points(Value value) {
  const SamplePoints& op = *value.as<SamplePoints>();
  const Value images = value.operand(0);
  if (op.channels_last || high_estimate(images.dim(1)) < fewest_channels) return {};
  if (value.element() != ElementType::f32) {
    remark_missed({value}, "gathers each element, because only float32 has a kernel");
    return {};
  }
  const Values& operands = value.node().operands();
  const Ints order = to_channels_last(images.rank());
  if (images.as<Transpose>() != nullptr && images.as<Transpose>()->order == inverse_permutation(order))
    return by_channels(op, operands, images.operand(0));
  const auto lowered = [&](const Values& given, bool dense) {
    return dense ? by_channels(op, given, transpose(given[0], order)) : by_gathers(op, given, value.shape());
  };
  const auto per_channel = [](Value x) { return x.dim(0) * product(std::span(x.shape()).subspan(2)); };
  Dim terms = per_channel(value);
  for (size_t k = 0; k + 2 < images.shape().size(); ++k) terms = terms * operands[positions_operand(op, k)].dim(-1);
  Dim surplus = most_pixels_per_term * terms - per_channel(images);
  if (!images.dim(1).is_constant()) surplus = min(surplus, images.dim(1) - fewest_open_channels);
  if (surplus.range().min >= 0) return lowered(operands, true);
  if (surplus.range().max > 0) {
    const Value at_run_time = dims(value.function(), {surplus}, {});
    return either(map(ScalarOp::less_equal, {scalar_like(at_run_time, 0), at_run_time}), operands, value.type(),
                  lowered);
  }
  remark_missed({value}, "gathers each element, because it reads too little of its input to put the channels last");
  const Value gathered = lowered(operands, false);
  return gathered == value ? Value() : gathered;
}

}  // namespace

bool lower_sampling(Function& function, const TargetFacts& target) {
  const bool moved = rewrite_values(function, transpose_first);
  const bool lowered = rewrite_values(function, [&](Value value) {
    return value.as<Resample>() != nullptr       ? lower_resample(value, target)
           : value.as<SamplePoints>() != nullptr ? lower_points(value)
                                                 : Value();
  });
  return moved || lowered;
}

bool has_sampling_kernel(const Node& node) {
  if (const auto* op = node.as<SamplePoints>())
    return node.result().element() == ElementType::f32 && (op->channels_last || has_fixed_terms(node));
  const auto* op = node.as<Resample>();
  if (op == nullptr) return false;
  const Value result = node.result();
  return result.element() == ElementType::f32 && op->axes.size() <= 2 &&
         op->axes.front() + std::ssize(op->axes) == result.rank() &&
         high_estimate(product(std::span(result.shape()).first(result.rank() - 1))) >= fewest_rows;
}

}  // namespace onnxc::passes
