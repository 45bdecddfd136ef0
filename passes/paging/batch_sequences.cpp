#include "passes/paging/batch_sequences.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/ragged_attention.h"
#include "compiler/support/text.h"
#include "passes/analysis/load_indices.h"
#include "passes/lower/lower_attention.h"
#include "passes/paging/batching_rules.h"
#include "passes/paging/sequence_rows.h"
#include "passes/pipeline/remarks.h"

// The nodes of the single sequence are taken in order, and each is one of three kinds.
//
// - Shared: it depends on no sequence, and is copied. Weights are.
// - Deferred: it follows from sizes alone, or is pointwise work on a cache or along a ragged axis. It is written out
//   only if a reader cannot take it as a formula. So attention reads the pages themselves, through any views.
// - Any other gains the axis of the rows, as the same operation if there is a rule for that, or else as a formula.
//
// The next value of a cache is written into the pool where it is made, and is read from there afterwards.

namespace onnxc::passes {
namespace {

using namespace ir;
using Expansion = SequenceFormulas::Expansion;
using ValueSet = std::unordered_set<Value, ValueHash>;

/// A key whose score is this or less is hidden. It is the mildest fill that exporters use.
constexpr double hiding_bias = -1e4;

SequenceSizes sizes_of(const Module& module, const Paging& paging) {
  return {module.entry->parameters().back().dim(paging.caches.back().axis), paging.new_positions(module),
          paging.capacity};
}

[[noreturn]] void refuse(const Node& node, std::string_view reason) {
  const std::string nodes = describe(node.origins());
  refuse_paging(fmt::format("{}{}{}", nodes, nodes.empty() ? "" : ": ", reason));
}

class Batcher {
 public:
  Batcher(Module& module, const Paging& paging)
      : module_(module),
        paging_(paging),
        source_(*module.entry),
        target_(module.add_function("paged")),
        sizes_(sizes_of(module, paging)),
        formulas_(sizes_),
        rows_(target_, paging, sizes_) {}

  std::vector<RetainedTensor> run() {
    source_.sweep();
    const size_t caches = paging_.caches.size();
    const size_t first_cache = source_.parameters().size() - caches;
    for (size_t k = 0; k < first_cache; ++k) add_input(source_.parameters()[k], module_.input_names[k]);
    pasts_.assign(source_.parameters().end() - std::ssize(paging_.caches), source_.parameters().end());
    nexts_.assign(source_.results().end() - std::ssize(paging_.caches), source_.results().end());
    for (size_t k = 0; k < caches; ++k) {
      pools_.push_back(target_.add_parameter(rows_.pool_type(paging_.caches[k])));
      hold(pasts_[k], k);
    }
    const Values tables = rows_.add_tables();
    // Formulas are worked out in the source, which grows meanwhile.
    for (size_t k = 0, count = source_.nodes().size(); k < count; ++k) visit(*source_.nodes()[k]);
    Values results;
    for (size_t k = 0; k + caches < source_.results().size(); ++k)
      results.push_back(output(source_.results()[k], module_.output_names[k]));
    results.insert(results.end(), pools_.begin(), pools_.end());
    results.insert(results.end(), tables.begin(), tables.end());
    target_.set_origins({});
    target_.set_results(results);
    target_.sweep();
    module_.entry = &target_;
    for (auto* names : {&module_.input_names, &module_.output_names})
      names->insert(names->end(), {"[page table]", "[positions]"});
    module_.remove_unused_functions();
    return states(static_cast<int64_t>(first_cache));
  }

 private:
  [[nodiscard]] std::vector<RetainedTensor> states(int64_t first) const {
    std::vector<RetainedTensor> all;
    for (int64_t k = first; k < std::ssize(target_.parameters()); ++k) {
      const Type& type = target_.parameters()[k].type();
      all.push_back({.name = module_.input_names[k],
                     .element = type.element,
                     .capacity = paging_.capacity,
                     .rewind = RetainedTensor::Rewind::by_sequence,
                     .first_shape = type.shape,
                     .shape = type.shape,
                     .next_shape = type.shape,
                     .parameter = k});
    }
    return all;
  }

  void add_input(Value input, const std::string& name) {
    const auto axis = paging_.batch_axes.find(name);
    if (axis == paging_.batch_axes.end()) {
      shared_[input] = target_.add_parameter(input.type());
      return;
    }
    Type type = input.type();
    type.shape[axis->second] = rows_.count();
    Ints order = identity_permutation(input.rank());
    std::rotate(order.begin(), order.begin() + axis->second, order.begin() + axis->second + 1);
    batched_[input] = reshape(transpose(target_.add_parameter(type), order), rows_.padded(input.shape()));
  }

  Value output(Value result, const std::string& name) {
    if (is_ragged(result))
      refuse_paging(fmt::format("its output {} grows with the past; leave that out with --outputs", quote(name)));
    target_.set_origins({name});
    Shape shape = rows_.padded(result.shape());
    if (result.rank() > 0 && result.dim(0) == 1) shape.erase(shape.begin() + 1);
    return reshape(batched(result), shape);
  }

  [[nodiscard]] bool is_ragged(Value value) const { return sizes_.follows_past(value.shape()); }
  [[nodiscard]] bool has_ragged_operand(const Node& node) const {
    return std::ranges::any_of(node.operands(), [&](Value operand) { return is_ragged(operand); });
  }

  void hold(Value value, size_t cache) {
    in_pool_[value] = cache;
    from_cache_.insert(value);
  }

  /// Whether `value` may have an element for each position of a cache.
  [[nodiscard]] bool spans_cache(Value value) const {
    return is_ragged(value) || std::ranges::any_of(paging_.caches, [&](const PagedCache& cache) {
             return std::ranges::count(value.shape(), Dim(cache.shape[cache.axis])) > 0;
           });
  }

  void visit(const Node& node) {
    target_.set_origins(node.origins());
    const Values& operands = node.operands();
    if (std::ranges::all_of(operands, [&](Value operand) { return shared_.contains(operand); }) &&
        (node.as<Constant>() != nullptr || !sizes_.follows_past(node.operation()))) {
      const Values results = target_.make_results(node.operation(), counterparts(operands));
      for (const Value result : node.results()) shared_[result] = results[result.index()];
    } else if (const auto* check = node.as<Check>()) {
      require_at_most_in_each_row(check->left, check->right, check->message);
      if (!check->at_most) require_at_most_in_each_row(check->right, check->left, check->message);
    } else if (is_control(node.operation())) {
      refuse(node, node.as<Bind>() != nullptr ? "a size depends on the data of a sequence"
                                              : "a branch or a loop depends on a sequence, or works on one");
    } else {
      visit_value(node.result());
    }
    for (size_t k = 0; k < nexts_.size(); ++k) {
      if (&nexts_[k].node() == &node) append(k);
    }
  }

  void visit_value(Value value) {
    const auto is_from_cache = [&](Value operand) { return from_cache_.contains(operand); };
    if (is_pointwise(value) && spans_cache(value) && std::ranges::any_of(value.node().operands(), is_from_cache)) {
      from_cache_.insert(value);
    } else if (!formulas_.is_closed(value) && (!is_pointwise(value) || !is_ragged(value))) {
      batched(value);
    }
  }

  void require_at_most_in_each_row(const Dim& a, const Dim& b, const std::string& message) {
    const Dim base = sizes_.follows_past(b) ? 0 : b;
    if (!provably_at_most(a, b)) target_.make_results(Check{rows_.largest(a - b) + base, base, true, message});
  }

  Values counterparts(Values values) {
    for (Value& value : values) value = shared_.contains(value) ? shared_.at(value) : batched(value);
    return values;
  }

  /// With the axis of the rows, and padded.
  Value batched(Value value) {
    if (shared_.contains(value)) return broadcast_to(shared_.at(value), rows_.padded(value.shape()));
    if (const auto found = batched_.find(value); found != batched_.end()) return found->second;
    const Origins outer = target_.set_origins(value.node().origins());
    const Value result = make_batched(value);
    target_.set_origins(outer);
    return batched_[value] = result;
  }

  Value make_batched(Value value) {
    const Node& node = value.node();
    if (in_pool_.contains(value)) return padded_with(value, Scalar::from_int(value.element(), 0));
    if (node.as<Attention>() != nullptr) return attend(node);
    if (node.as<Scatter>() != nullptr) return scatter(node);
    if (const Value result = by_rule(node)) return result;
    const std::optional<Expansion> formula = SequenceFormulas::definition(value);
    if (!formula) refuse(node, fmt::format("its {} cannot run for each sequence", name_of(node.operation())));
    return computed(expand(*formula), value.shape(), Scalar::from_int(value.element(), 0));
  }

  Value by_rule(const Node& node) {
    if (node.as<Compute>() != nullptr || sizes_.follows_past(node.operation()) || formulas_.is_closed(node.result()))
      return {};
    const auto is_from_cache = [&](Value operand) { return from_cache_.contains(operand); };
    if (is_pointwise(node.result()) && std::ranges::any_of(node.operands(), is_from_cache)) return {};
    if (!has_ragged_operand(node)) return with_row_axis(node, counterparts(node.operands()), rows_.count());
    // These give the same with padding, if it holds the right number.
    const ElementType type = node.operand(0).element();
    std::optional<Scalar> fill;
    if (const auto* reduce = node.as<Reduce>()) fill = identity_of(reduce->kind, type);
    if (const auto* scan = node.as<Scan>()) fill = identity_of(scan->kind, type);
    if (node.as<Softmax>() != nullptr) fill = identity_of(ReduceKind::max, type);
    if (node.as<MatMul>() != nullptr) fill = Scalar::from_int(type, 0);
    if (!fill) return {};
    Values operands = node.operands();
    for (Value& operand : operands)
      operand = is_ragged(operand) ? padded_with(operand, *fill) : counterparts({operand})[0];
    return with_row_axis(node, operands, rows_.count());
  }

  [[nodiscard]] bool is_inlined(Value value) const {
    if (in_pool_.contains(value)) return false;
    return from_cache_.contains(value) || (is_view(value.node().operation()) && is_ragged(value));
  }

  Expansion expand(const Expansion& expansion) {
    return formulas_.expand(expansion, [this](Value value) { return is_inlined(value); });
  }

  Expansion element_at(Value value, const std::vector<Dim>& index) {
    return formulas_.element_at(value, index, [this](Value source) { return is_inlined(source); });
  }

  /// An index that is a sum does not come back from a row-major position, so it is put in after the expansion.
  Expansion element_in_part(Value value, const std::vector<Dim>& index) {
    Expansion whole = element_at(value, indices_over(value.shape()));
    whole.element = at_index(whole.element, index);
    return expand(whole);
  }

  /// The element, reading from the rows and the pages through `formula`. It is not lifted yet.
  Expr relocated(Formula& formula, const Expansion& expansion) {
    return rewrite_loads(expansion.element, [&](const Expr& load, const IndicesIn& indices_in) {
      const Value source = expansion.formula.operands()[load.operand()];
      const Expr& position = load.argument(0);
      if (shared_.contains(source)) return formula.read_flat(shared_.at(source), position);
      if (position.kind() != Expr::Kind::dim || !is_ragged(source))
        return formula.read_flat(batched(source), rows_.place(source.shape(), position));
      const std::vector<Dim> index = indices_in(source.shape());
      if (!in_pool_.contains(source)) return formula.read_flat(batched(source), rows_.place(source.shape(), index));
      const size_t k = in_pool_.at(source);
      return cast(formula.read_flat(pools_[k], rows_.place_in_pool(formula, paging_.caches[k], index)), load.type());
    });
  }

  Value finish(Formula& formula, const Expr& element, const Shape& shape, Scalar fill) {
    const Expr lifted = rows_.lifted(formula, element, shape);
    return formula.finish(select(rows_.is_inside(formula, shape), lifted, Expr::constant(fill)));
  }

  Value computed(const Expansion& expansion, const Shape& shape, Scalar fill) {
    Formula formula(target_, rows_.padded(shape));
    return finish(formula, relocated(formula, expansion), shape, fill);
  }

  Value padded_with(Value value, Scalar fill) {
    return computed(element_at(value, indices_over(value.shape())), value.shape(), fill);
  }

  Value scatter(const Node& node) {
    const Value data = node.operand(0);
    const Shape& shape = node.operand(1).shape();
    const Scalar dropped = Scalar::from_int(ElementType::i64, -1);
    Formula formula(target_, rows_.padded(shape));
    const Expr position = relocated(formula, element_at(node.operand(1), indices_over(shape)));
    const Expr place = select(less(position, Dim(0)), Dim(-1), rows_.place(data.shape(), position));
    Scatter op = *node.as<Scatter>();
    op.distinct = op.distinct && !sizes_.follows_past(shape);
    return target_.make(op, {batched(data), finish(formula, place, shape, dropped), batched(node.operand(2))});
  }

  /// Whether a cache of a fixed size hides all its room from the queries.
  bool hides_room(const Node& attention) {
    const Values& operands = attention.operands();
    if (operands.size() < 4 || is_ragged(operands[1]) || !from_cache_.contains(operands[1]) ||
        !provably_at_most(paging_.capacity, operands[1].dim(-2))) {
      return false;
    }
    Shape scores = operands[0].shape();
    scores.back() = operands[1].dim(-2);
    std::vector<Dim> index = indices_over(scores);
    Formula formula(source_, {});
    const Expr load = formula.read_broadcast(operands[3], index);
    Expansion whole = formulas_.expand({formula, load}, [&](Value x) { return is_pointwise(x) && spans_cache(x); });
    index.back() = sizes_.total() + index.back();
    whole.element = at_index(whole.element, index);
    const Expr bias = formulas_.expand(whole).element;
    return bias.kind() == Expr::Kind::constant && bias.value().as_double() <= hiding_bias;
  }

  Value attend(const Node& node) {
    if (node.result().element() == ElementType::f64) refuse(node, "there is no attention kernel for float64");
    Formula inputs(source_, {});
    FusedAttention op = fused_form(*node.as<Attention>(), node.operands(), inputs);
    if (hides_room(node)) op.keys = sizes_.total();
    const bool has_lengths = sizes_.follows_past(op.keys);
    if (is_ragged(node.result()) || sizes_.follows_past(op.depth) || (has_lengths && !provably_at_most(1, op.keys)))
      refuse(node, "its attention is not that of the new positions to the past and themselves");
    const std::vector<Compute> parts = inputs_of(op);
    Formula formula(target_, {});
    auto part = parts.begin();
    for (Expr* element : {&op.query, &op.key, &op.value, &op.bias, &op.mask}) {
      if (element->empty()) continue;
      const Expansion expansion = expand({inputs, at_index(part->element, indices_over(part->shape))});
      *element = rows_.lifted(formula, relocated(formula, expansion), (part++)->shape);
    }
    const Expr length = rows_.lifted(formula, op.keys, {});
    op.shape = rows_.padded(op.shape);
    op.order = identity_permutation(std::ssize(op.shape));
    op.keys = rows_.padded(op.keys);
    Operation operation = has_lengths ? with_lengths(op, {.keys = length}) : op;
    Values operands = formula.operands();
    drop_unread_operands(operation, operands);
    if (has_lengths) {
      remark_applied({node.result()}, "runs as flash attention over the pages of each sequence");
    } else if (from_cache_.contains(node.operand(1))) {
      remark_missed({node.result()},
                    "goes through all the room of its cache, because its mask is not seen to hide that");
    }
    return cast(target_.make(operation, operands), node.result().element());
  }

  /// Casts between floats round each position once, however often they are repeated.
  void require_old_positions_stay(size_t k) {
    const std::vector<Dim> index = indices_over(pasts_[k].shape());
    auto [formula, element] = element_in_part(nexts_[k], index);
    while (element.is(ScalarOp::cast) && is_float(element.type())) element = Expr(element.argument(0));
    if (element != formula.read(pasts_[k], index))
      refuse_paging(fmt::format("a run changes or moves the old positions of {}", quote(paging_.caches[k].name)));
  }

  void append(size_t k) {
    const PagedCache& cache = paging_.caches[k];
    require_old_positions_stay(k);
    Shape shape = pasts_[k].shape();
    shape[cache.axis] = sizes_.added;
    std::vector<Dim> index = indices_over(shape);
    index[cache.axis] = sizes_.past + index[cache.axis];
    const Value added = computed(element_in_part(nexts_[k], index), shape, Scalar::from_int(nexts_[k].element(), 0));
    Formula formula(target_, added.shape());
    const Value places = formula.finish(rows_.lifted(formula, rows_.place_in_pool(formula, cache, index), shape));
    pools_[k] = target_.make(Scatter{.distinct = true}, {pools_[k], places, cast(added, cache.element)});
    hold(nexts_[k], k);
  }

  Module& module_;
  const Paging& paging_;
  Function& source_;
  Function& target_;
  SequenceSizes sizes_;
  SequenceFormulas formulas_;
  SequenceRows rows_;
  // For each cache: in the source, and its latest pool in the target.
  Values pasts_;
  Values nexts_;
  Values pools_;
  // For values of the source.
  ValueMap<Value> shared_;
  ValueMap<Value> batched_;
  ValueMap<size_t> in_pool_;
  /// Those in a pool, and the deferred ones that read them.
  ValueSet from_cache_;
};

}  // namespace

std::vector<RetainedTensor> batch_sequences(Module& module, const Paging& paging) {
  const Module::Folder folder = std::exchange(module.folder, nullptr);
  std::vector<RetainedTensor> states = Batcher(module, paging).run();
  module.folder = folder;
  return states;
}

}  // namespace onnxc::passes
