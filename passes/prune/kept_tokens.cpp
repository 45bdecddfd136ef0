#include "passes/prune/kept_tokens.h"

#include <algorithm>
#include <limits>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/pipeline/matcher.h"

// The biases are read as they are in the run, so it does not matter how an exporter spells them. A token is needed if
//
// - some query can see it, a selection picks it, or a gate lets it through;
// - or it starts with a NaN, an infinity or a huge number, which a weight of 0 would not hide.
//
// A needed query that can see no key weighs the hidden ones after all. Its sequence is then kept whole, as is one in
// which a hidden query gives NaN.

namespace onnxc::passes {
namespace {

using namespace ir;
using Step = TokenPlan::Step;

/// A key with a bias of at most this is hidden, beside one that is clearly visible. The mildest mask in use is -10000.
constexpr double hiding_bias = -9000;
/// The same where inputs can make the scores as large as they like. The next mildest is -1e9.
constexpr double hiding_bias_if_unbounded = -9e8;
/// Far below what position biases add to the nearest key, and far above a mask.
constexpr double clearly_visible_bias = -1000;
/// Above the embeddings of published models, and small enough that a layer makes nothing infinite of it.
constexpr double largest_calm_element = 4096;

Value negated(Value x) { return map(ScalarOp::bit_not, {x}); }
Value both(Value a, Value b) { return map(ScalarOp::bit_and, {a, b}); }
Value either(Value a, Value b) { return map(ScalarOp::bit_or, {a, b}); }
/// False for a NaN.
Value at_most(Value x, double limit) { return map(ScalarOp::less_equal, {x, scalar_like(x, limit)}); }
Value any_in_rows(Value truths, const Rows& rows) {
  return negated(at_most(greatest_in_rows(as_f32(truths), rows), 0));
}

/// Gives the early values of one call in the entry function.
class EarlyValues {
 public:
  explicit EarlyValues(Function& entry) : entry_(entry) {}
  EarlyValues(EarlyValues& caller, const Node& call) : entry_(caller.entry_), caller_(&caller), call_(&call) {
    for (const auto& node : call.as<Call>()->callee->nodes()) {
      if (node->as<Check>() != nullptr) copy_node(entry_, *node, {});
    }
  }

  Value operator()(Value value) {
    if (caller_ == nullptr) return value;
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    const Values& parameters = value.function().parameters();
    if (const auto place = std::ranges::find(parameters, value); place != parameters.end())
      return (*caller_)(call_->operand(place - parameters.begin()));
    Values operands = value.node().operands();
    for (Value& operand : operands) operand = (*this)(operand);
    return copies_[value] = copy_node(entry_, value.node(), operands)[value.index()];
  }

 private:
  Function& entry_;
  EarlyValues* caller_ = nullptr;
  const Node* call_ = nullptr;
  ValueMap<Value> copies_;
};

class TokenFinder {
 public:
  TokenFinder(Function& entry, const MaskedAttention& attention)
      : entry_(entry),
        shape_{attention.sequences, attention.length},
        hiding_bias_(attention.has_bounded_scores ? hiding_bias : hiding_bias_if_unbounded) {}

  void visit(const TokenPlan& plan, EarlyValues& early) {
    for (const Step& step : plan.steps) {
      for (size_t k = 0; k < step.operands.size(); ++k) {
        const Value operand = step.node->operand(k);
        if (!step.operands[k] || !plan.is_early(operand) || !is_float(operand.element())) continue;
        const Value sizes = map(ScalarOp::abs, {as_f32(early(operand))});
        add(needed_, negated(at_most(greatest_in_rows(sizes, step.operands[k].value()), largest_calm_element)));
      }
      if (step.kind == Step::Kind::attention && step.operands[1]) add_attention(step, early(step.node->operand(3)));
      if (step.selection) add_selection(step.selection.value(), plan.packed.at(step.selection.value().source()));
      if (const auto gate = plan.gates.find(step.node); gate != plan.gates.end()) add_gate(gate->second);
      if (step.callee == nullptr) continue;
      EarlyValues inner(early, *step.node);
      visit(*step.callee, inner);
    }
  }

  Value finish() {
    const Value needed = any_of(needed_);
    const Value spoilers = either(both(needed, any_of(blind_)), any_of(spoiling_));
    const Value whole = unsqueeze(any_in_rows(spoilers, {shape_, {{0, shape_[0]}}}), 1);
    Formula first(entry_, shape_);
    return either(either(needed, whole), first.finish(equal(flatten_index(first.index(), shape_), Dim(0))));
  }

 private:
  /// The layers mostly give the same value, since equal nodes are one.
  static void add(Values& values, Value value) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }

  Value any_of(const Values& values) {
    Value result = scalar(entry_, Scalar::from_int(ElementType::boolean, 0));
    for (const Value value : values) result = either(result, value);
    return stretched(result, shape_);
  }

  void add_attention(const Step& step, Value bias) {
    const int64_t rank = step.node->result().rank();
    Rows keys{step.node->operand(0).shape(), step.operands[1].value().indices};
    keys.shape.back() = shape_[1];
    keys.indices.back().axis = rank - 1;
    bias = as_f32(bias);
    add(needed_, negated(at_most(greatest_in_rows(bias, keys), hiding_bias_)));

    const Value greatest = reduce(ReduceKind::max, bias, {-1});
    const Value is_blind = negated(at_most(-greatest, -clearly_visible_bias));
    if (!step.operands[0]) return add(spoiling_, any_in_rows(is_blind, keys));
    const Rows queries{keys.shape, step.operands[0].value().indices};
    add(blind_, any_in_rows(is_blind, queries));
    if (step.node->as<Attention>()->zero_nan_rows) return;
    const Value is_finite = at_most(map(ScalarOp::abs, {greatest}), std::numeric_limits<float>::max());
    add(spoiling_, any_in_rows(negated(is_finite), queries));
  }

  void add_selection(const Selection& selection, Rows tokens) {
    Rows picked = selection.rows;
    for (int64_t axis = 0; axis < std::ssize(tokens.shape); ++axis) {
      if (!tokens.uses_axis(axis) && !picked.uses_axis(axis)) tokens.shape[axis] = picked.shape[axis] = 1;
    }
    const Value numbers = take_rows(row_numbers(entry_, tokens), picked, selection.make_choice());
    const auto flags = [&](int64_t flag, const Shape& shape) {
      return filled(entry_, Scalar::from_int(ElementType::i32, flag), shape);
    };
    add(needed_,
        cast(entry_.make(Scatter{}, {flags(0, shape_), numbers, flags(1, numbers.shape())}), ElementType::boolean));
  }

  void add_gate(const Gate& gate) {
    const Value is_set = cast(gate.mask, ElementType::boolean);
    add(needed_, any_in_rows(gate.inverted ? negated(is_set) : is_set, gate.rows));
  }

  Function& entry_;
  Shape shape_;
  double hiding_bias_;
  // Booleans that broadcast to the tokens.
  Values needed_;
  /// Queries that can see no key.
  Values blind_;
  /// Tokens whose whole sequence is needed.
  Values spoiling_;
};

}  // namespace

Value kept_tokens(const TokenPlan& entry, const MaskedAttention& attention) {
  Function& function = *entry.function->module().entry;
  TokenFinder finder(function, attention);
  EarlyValues early(function);
  finder.visit(entry, early);
  return finder.finish();
}

}  // namespace onnxc::passes
