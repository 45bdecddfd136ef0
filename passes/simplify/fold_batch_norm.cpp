#include "passes/simplify/fold_batch_norm.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "passes/analysis/fixed_values.h"
#include "passes/analysis/weight_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// The result of a Conv or MatMul with fixed weights, plus a fixed bias if there is one.
struct Layer {
  Value contraction;
  Value bias;

  [[nodiscard]] bool is_conv() const { return contraction.as<ir::Conv>() != nullptr; }
  /// Counted from the end.
  [[nodiscard]] int64_t channel_axis() const { return is_conv() ? 1 - contraction.rank() : -1; }
};

class Folder {
 public:
  Folder(const ir::Function& function, const WeightValues& values) : fixed_(function), values_(values) {}

  Value fold(Value value) {
    // Scaled weights of a narrower type would lose too much.
    if (value.as<ir::Map>() == nullptr || !is_float(value.element()) || bit_width(value.element()) < 32) return {};
    const ScalarOp op = value.as<ir::Map>()->op;
    const auto apply = [&](Value x, Value amount) {
      const std::optional<Layer> layer = x.type() == value.type() ? find_layer(x) : std::nullopt;
      const bool scales = op == ScalarOp::mul || op == ScalarOp::div;
      if (!layer && scales) remark_near_layer(value, x, amount);
      if (!layer || !is_per_channel(amount, *layer)) return Value();
      if (!stays_finite(*layer, op, amount)) {
        remark_missed({value, layer->contraction}, "stays apart, because the scaled weights would not be finite");
        return Value();
      }
      if (scales) remark_applied({value, layer->contraction}, "its scale for each channel went into the weights");
      return absorb(*layer, op, amount);
    };
    if (op == ScalarOp::add || op == ScalarOp::mul) return either_order(value, op, apply);
    return op == ScalarOp::sub || op == ScalarOp::div ? apply(value.operand(0), value.operand(1)) : Value();
  }

 private:
  /// For a scale of `x`, in which find_layer found none.
  void remark_near_layer(Value scaled, Value x, Value amount) {
    bool shared = x.uses() > 1;
    const bool biased = (is_map(x, ScalarOp::add) || is_map(x, ScalarOp::sub)) && fixed_.contains(x.operand(1));
    if (biased) x = x.operand(0);
    shared = shared || x.uses() > 1;
    if ((x.as<ir::Conv>() == nullptr && x.as<ir::MatMul>() == nullptr) || !is_per_channel(amount, {x})) return;
    if (!shared || !fixed_.contains(x.operand(1))) return;
    remark_missed({scaled, x}, "stays apart, because something else reads the result of " + name_in_model(x));
  }

  std::optional<Layer> find_bare_layer(Value x) {
    const bool contracts = x.as<ir::Conv>() != nullptr || x.as<ir::MatMul>() != nullptr;
    if (!contracts || x.uses() != 1 || !fixed_.contains(x.operand(1))) return std::nullopt;
    // Quantized weights that were scaled would be expanded in every run. In the epilogue the scale costs nothing.
    return dequantized_source(x.operand(1)) ? std::nullopt : std::optional(Layer{x, {}});
  }

  std::optional<Layer> find_layer(Value x) {
    if (x.uses() != 1) return std::nullopt;
    const auto biased = [&](Value product, Value bias) -> std::optional<Layer> {
      const std::optional<Layer> layer = product.type() == x.type() ? find_bare_layer(product) : std::nullopt;
      if (!layer || !is_per_channel(bias, *layer)) return std::nullopt;
      return Layer{product, is_map(x, ScalarOp::sub) ? -bias : bias};
    };
    if (is_map(x, ScalarOp::sub)) return biased(x.operand(0), x.operand(1));
    return is_map(x, ScalarOp::add) ? either_order(x, ScalarOp::add, biased) : find_bare_layer(x);
  }

  /// One factor for all channels is left alone: it is free in an epilogue, and saves a pass over the weights.
  bool is_per_channel(Value amount, const Layer& layer) {
    const int64_t axis = layer.channel_axis();
    return amount.rank() >= -axis && amount.dim(axis) == layer.contraction.dim(axis) &&
           amount.type().element_count() == amount.dim(axis) && fixed_.contains(amount);
  }

  /// A product divided by zero is infinite, but a product with infinite weights of both signs is NaN.
  [[nodiscard]] bool stays_finite(const Layer& layer, ScalarOp op, Value amount) const {
    if (op == ScalarOp::add || op == ScalarOp::sub) return true;
    const double factor = values_.largest(op == ScalarOp::div ? 1.0 / amount : amount);
    if (factor <= 1) return true;
    // Half the range leaves room for rounding.
    const double limit = (amount.element() == ElementType::f32 ? std::numeric_limits<float>::max()
                                                               : std::numeric_limits<double>::max()) /
                         2;
    const auto fits = [&](Value scaled) { return !scaled || values_.largest(scaled) * factor < limit; };
    return fits(layer.bias) && fits(layer.contraction.operand(1));
  }

  static Value absorb(const Layer& layer, ScalarOp op, Value amount) {
    const Value bias = layer.bias ? map(op, {layer.bias, amount}) : Value();
    if (op == ScalarOp::add || op == ScalarOp::sub) return bias ? layer.contraction + bias : Value();
    const Value weights = layer.contraction.operand(1);
    Shape along_channels(layer.is_conv() ? weights.rank() : 1, 1);
    along_channels.front() = amount.dim(layer.channel_axis());
    const Value scaled =
        weights.function().make(layer.contraction.node().operation(),
                                {layer.contraction.operand(0), map(op, {weights, reshaped(amount, along_channels)})});
    return bias ? scaled + bias : scaled;
  }

  FixedValues fixed_;
  const WeightValues& values_;
};

}  // namespace

bool fold_batch_norm(ir::Module& module) {
  for (ir::Function* function : module.functions()) function->sweep();
  const WeightValues values(module);
  bool changed = false;
  for (ir::Function* function : module.functions()) {
    Folder folder(*function, values);
    changed |= rewrite_values(*function, [&](Value value) { return folder.fold(value); });
  }
  return changed;
}

}  // namespace onnxc::passes
