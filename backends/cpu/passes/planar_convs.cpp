#include "backends/cpu/passes/planar_convs.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/passes/merge_groups.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/module.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/precision/half_values.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;

// In cycles, measured on a Xeon with AVX-512.

/// For each element of a kernel that changes the layout.
constexpr double transpose_cycles = 0.6;
/// For each vector that a planar convolution copies as it is, and transposed. With a stride it takes one for each lane.
constexpr double copy_cycles = 3;
constexpr double transposing_copy_cycles = 8;
/// For each pixel and tap of a packed convolution, which finds the input through a table.
constexpr double pointer_cycles = 2;
/// Loads that are not aligned slow the products of a planar one by this factor, and by more with one row of weights.
constexpr double unaligned_factor = 1.08;
constexpr double single_row_factor = 2;
/// Likewise for adding up the diagonals of narrow groups, with the channels last.
constexpr double diagonal_factor = 1.5;

/// Which values propagate_layouts() would find with their channels last, and which it would be asked for so, if all
/// convolutions were packed. Whatever crosses a call counts as both.
class Layouts {
 public:
  explicit Layouts(const Function& function) {
    if (&function != function.module().entry) {
      arrive_last_.insert(function.parameters().begin(), function.parameters().end());
      wanted_last_.insert(function.results().begin(), function.results().end());
    }
    for (const auto& node : function.nodes()) {
      const auto leads = [&](Value operand) { return keeps_layout(*node, operand) && arrives_last(operand); };
      if (!fixes_layout(*node) && std::ranges::none_of(node->operands(), leads)) continue;
      for (const Value result : node->results()) arrive_last_.insert(result);
    }
    for (const auto& node : function.nodes() | std::views::reverse) {
      for (const Value operand : node->operands()) {
        if (fixes_layout(*node) || (keeps_layout(*node, operand) && is_wanted_last(node->result())))
          wanted_last_.insert(operand);
      }
    }
  }

  [[nodiscard]] bool arrives_last(Value value) const { return arrive_last_.contains(value); }
  [[nodiscard]] bool is_wanted_last(Value value) const { return wanted_last_.contains(value); }

 private:
  static bool fixes_layout(const Node& node) {
    if (const auto* op = node.as<Transpose>(); op != nullptr && op->order.size() >= 3) {
      const Ints last = to_channels_last(std::ssize(op->order));
      return op->order == last || op->order == inverse_permutation(last);
    }
    return is_any_of<Conv, PackedConv, Call, If, Loop>(node.operation());
  }

  static bool keeps_layout(const Node& node, Value operand) {
    return node.types().size() == 1 && node.result().rank() == operand.rank() &&
           !is_any_of<MatMul, Transpose>(node.operation());
  }

  std::unordered_set<Value, ValueHash> arrive_last_;
  std::unordered_set<Value, ValueHash> wanted_last_;
};

/// The cycles for one image, either way.
class ConvCosts {
 public:
  ConvCosts(const Node& node, const TargetFacts& target, bool arrives_last, bool wanted_last)
      : op_(*node.as<Conv>()),
        target_(target),
        has_diagonals_(suits_diagonals(node, target)),
        arrives_last_(arrives_last),
        wanted_last_(wanted_last),
        input_(node.operand(0).shape()),
        weights_(node.operand(1).shape()),
        output_(node.result().shape()),
        outputs_(floor_div(weights_[0], op_.groups)),
        step_cycles_(count_from(weights_, 1) / target.products_per_lane) {}

  [[nodiscard]] double packed() const {
    const int64_t panel = choose_panel(outputs_, target_.panels);
    const double columns = has_diagonals_ ? typical(weights_[0]) * diagonal_factor
                                          : typical(ceil_div(outputs_, panel) * panel * op_.groups) *
                                                std::ranges::find(target_.panels, panel, &Panel::columns)->cost;
    const double of_pixel = columns / lanes() * step_cycles_ + count_from(weights_, 2) * pointer_cycles;
    return count_from(output_, 2) * of_pixel + transpose_cycles * ((arrives_last_ ? 0 : count_from(input_, 1)) +
                                                                   (wanted_last_ ? 0 : count_from(output_, 1)));
  }

  [[nodiscard]] double planar() const {
    const size_t last = output_.size() - 1;
    const auto halo = [&](size_t axis) {
      return typical(floor_div((weights_[axis] - 1) * op_.dilations[axis - 2], op_.strides[axis - 2]));
    };
    const double pitch = typical(output_[last]) + halo(last);
    const double rows = count_from(output_, 2) / std::max(typical(output_[last]), 1.0);
    const double channels = typical(output_[1]);
    const double products = std::ceil(rows * pitch / lanes()) * channels * step_cycles_ *
                            (outputs_ == 1 ? single_row_factor : unaligned_factor);
    double copied = typical(input_[1]) * std::ceil(pitch / lanes()) * (last > 2 ? rows + halo(last - 1) : rows);
    for (size_t axis = 2; axis <= last; ++axis)
      copied *= typical(axis + 1 < last ? weights_[axis] : min(weights_[axis], op_.strides[axis - 2]));
    const double of_copy = arrives_last_ ? transposing_copy_cycles : op_.strides.back() > 1 ? lanes() : copy_cycles;
    return products + copied * of_copy + channels * rows * std::ceil(pitch / lanes()) +
           (wanted_last_ && channels > 1 ? transpose_cycles * count_from(output_, 1) : 0);
  }

 private:
  static double count_from(const Shape& shape, size_t axis) {
    double count = 1;
    for (const Dim& extent : std::span(shape).subspan(axis)) count *= typical(extent);
    return count;
  }
  [[nodiscard]] double lanes() const { return static_cast<double>(target_.lanes); }

  const Conv& op_;
  const TargetFacts& target_;
  bool has_diagonals_;
  bool arrives_last_;
  bool wanted_last_;
  const Shape& input_;
  const Shape& weights_;
  const Shape& output_;
  /// The output channels of a group.
  Dim outputs_;
  /// For one vector of sums.
  double step_cycles_;
};

/// Why the convolution is better planar; null if it is not.
const char* reason_for_planar(const Node& node, const Layouts& layouts, const TargetFacts& target) {
  const Value weights = node.operand(1);
  const int64_t groups = node.as<Conv>()->groups;
  if (!is_float(weights.element()) || !static_sizes(weights.shape()) || weights.type().element_count() == 0 ||
      (groups > 1 && weights.dim(1) == 1)) {
    return nullptr;
  }
  if (weights.element() == ElementType::f64) return "it is in float64";
  const Dim outputs = floor_div(weights.dim(0), groups);
  // Packed weights may stay narrow.
  if (worth_packing(weights.dim(1), outputs) && (as_half(weights) || dequantized_source(weights))) return nullptr;
  const bool arrives_last = layouts.arrives_last(node.operand(0));
  const bool wanted_last = layouts.is_wanted_last(node.result());
  const bool is_narrow = outputs.value() < target.lanes;
  if (!is_narrow && (arrives_last || wanted_last)) return nullptr;
  const ConvCosts costs(node, target, arrives_last, wanted_last);
  if (costs.planar() >= costs.packed()) {
    if (is_narrow && !suits_diagonals(node, target))
      remark_missed({node.result()},
                    "keeps its vectors along its few output channels, because it has too few pixels in a row");
    return nullptr;
  }
  return is_narrow ? "it has few output channels in a group" : "no neighbour would share the transposes";
}

}  // namespace

bool use_planar_convs(Function& function, const TargetFacts& target) {
  const Layouts layouts(function);
  std::unordered_map<const Node*, const char*> reasons;
  for (const auto& node : function.nodes()) {
    if (const char* reason = node->as<Conv>() != nullptr ? reason_for_planar(*node, layouts, target) : nullptr)
      reasons[node.get()] = reason;
  }
  return rewrite_values(function, [&](Value value) -> Value {
    const auto reason = reasons.find(&value.node());
    if (reason == reasons.end()) return {};
    remark_applied({value}, std::string("runs with its channels first, because ") + reason->second);
    const Conv& op = *value.as<Conv>();
    const ElementType type = value.element() == ElementType::f64 ? ElementType::f64 : ElementType::f32;
    const PlanarConv planar{op.strides,    op.dilations, op.pads_before,
                            op.pads_after, op.groups,    Expr::accumulator(type)};
    return cast(function.make(planar, {cast(value.operand(0), type), cast(value.operand(1), type)}), value.element());
  });
}

}  // namespace onnxc::passes
