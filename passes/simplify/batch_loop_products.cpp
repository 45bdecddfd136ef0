#include "passes/simplify/batch_loop_products.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/analysis/loop_counters.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/simplify/invariant_work.h"

// A product of a few rows is bound by reading its matrix. For all trips at once, it reads the matrix once.
//
// The *batch* of a value in the body is a tensor outside with one more axis in front. For `x[i]` it is `x`, and for a
// stacked result it is the stack. Any operation that treats rows alike takes batches to a batch. A product whose batch
// exists before the loop becomes a lookup at `i`, which is right for any sequence of indices.

namespace onnxc::passes {
namespace {

using namespace ir;

/// From about this many rows on, a product is bound by arithmetic, and gains nothing.
constexpr double most_rows = 48;

Shape behind(const Dim& count, Shape shape) {
  shape.insert(shape.begin(), count);
  return shape;
}

bool is_thin_product(Value value) {
  return value.as<MatMul>() != nullptr && value.operand(1).rank() == 2 &&
         typical(product(std::span(value.shape()).first(value.rank() - 1))) <= most_rows;
}

/// Whether a node is safe without the checks of the body, which a loop of no trips never passes.
bool needs_no_check(const Node& node) {
  if (node.as<Reshape>() != nullptr) return node.types()[0].element_count() == node.operand(0).type().element_count();
  if (node.as<Slice>() != nullptr) return is_static(node.operation()) && static_sizes(node.operand(0).shape());
  return is_any_of<Constant, Dims, Map, Transpose, Concat, MatMul, Softmax, Dequantize, SplitBytes>(node.operation());
}

class Batcher {
 public:
  Batcher(const Node& node, const Loop& loop)
      : node_(node), loop_(loop), body_(*loop.body), outer_(node.function()), invariants_(invariants_of(loop)) {
    for (size_t k = 1 + loop.carried; k < body_.parameters().size(); ++k)
      copies_[body_.parameters()[k]] = node.operand(1 + k);
    for (const auto& inner : body_.nodes()) visit(*inner);
  }

  /// Gives `h W1 + x W2` for `[h, x] W`, where only `x` has a batch.
  bool split_joined_products() {
    ValueMap<std::vector<bool>> has_batch;
    for (const auto& inner : body_.nodes()) {
      if (inner->as<MatMul>() == nullptr || !joins_parts(inner->result())) continue;
      std::vector<bool> parts;
      for (const Value part : inner->operand(0).node().operands()) parts.push_back(batches_.contains(part));
      if (std::ranges::count(parts, true) > 0) has_batch[inner->result()] = parts;
    }
    return !has_batch.empty() && rewrite_values(body_, [&](Value value) {
      return has_batch.contains(value) ? in_parts(value, has_batch.at(value)) : Value();
    });
  }

  std::optional<Values> finish() {
    Values operands = node_.operands();
    const ValueMap<Value> lookups = look_up_products(operands);
    const std::vector<Values> tails = find_tails(lookups);
    if (lookups.empty() && std::ranges::all_of(tails, &Values::empty)) return std::nullopt;
    Values results = body_.results();
    for (size_t k = 0; k < tails.size(); ++k) {
      if (!tails[k].empty()) results[1 + k] = tails[k].front();
    }
    body_.set_results(results);
    Values outputs = copy_node(outer_, node_, operands);
    for (size_t k = 0; k < tails.size(); ++k) {
      for (size_t step = 1; step < tails[k].size(); ++step) {
        batches_[tails[k][step - 1]].all = outputs[k];
        outputs[k] = make_batch(tails[k][step].node());
        if (tails[k][step].as<MatMul>() != nullptr)
          remark_applied({tails[k][step]}, "is one product for all trips, after the loop");
      }
    }
    rewrite_values(body_, [&](Value value) {
      return lookups.contains(value) ? gather(lookups.at(value), reshaped(batches_.at(value).index, {}), 0) : Value();
    });
    return outputs;
  }

 private:
  struct Batch {
    Value all;
    /// Which item of it the body has.
    Value index;
  };

  void visit(const Node& node) {
    if (is_control(node.operation()) || !invariants_.hold_for(node.operation())) return;
    const Value value = node.result();
    if (const auto* lookup = node.as<Gather>()) return visit_lookup(value, lookup->axis);
    if (!needs_no_check(node)) return;
    if (std::ranges::all_of(node.operands(), [&](Value operand) { return copies_.contains(operand); })) {
      Values operands = node.operands();
      for (Value& operand : operands) operand = copies_.at(operand);
      copies_[value] = copy_node(outer_, node, operands).front();
      return;
    }
    const Batch* first = nullptr;
    for (const Value operand : node.operands()) {
      if (copies_.contains(operand)) continue;
      if (!batches_.contains(operand)) return;
      const Batch& batch = batches_.at(operand);
      if (first == nullptr) first = &batch;
      if (batch.index != first->index || batch.all.dim(0) != first->all.dim(0)) return;
    }
    if (first != nullptr && treats_rows_alike(node)) batches_[value] = {make_batch(node), first->index};
  }

  void visit_lookup(Value value, int64_t axis) {
    const Value index = without_reshapes(value.operand(1));
    if (!copies_.contains(value.operand(0)) || index.type().element_count() != 1 || !steps_by_one(index, loop_)) return;
    const Value data = copies_.at(value.operand(0));
    if (!likely_covers(node_, data.dim(axis))) return;
    Ints order = identity_permutation(data.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    batches_[value] = {reshaped(transpose(data, order), behind(data.dim(axis), value.shape())), index};
  }

  [[nodiscard]] bool treats_rows_alike(const Node& node) const {
    const auto is_invariant = [&](Value operand) { return copies_.contains(operand); };
    if (node.result().rank() >= largest_rank) return false;
    if (node.as<MatMul>() != nullptr) return is_thin_product(node.result()) && is_invariant(node.operand(1));
    if (node.as<Concat>() != nullptr) return std::ranges::none_of(node.operands(), is_invariant);
    return is_any_of<Map, Reshape, Transpose, Softmax>(node.operation());
  }

  Value make_batch(const Node& node) {
    const Value value = node.result();
    Values operands = node.operands();
    for (Value& operand : operands) {
      if (copies_.contains(operand)) {
        operand = copies_.at(operand);
        continue;
      }
      Shape item = operand.shape();
      if (node.as<Map>() != nullptr) item.insert(item.begin(), value.rank() - operand.rank(), 1);
      const Value all = batches_.at(operand).all;
      operand = reshaped(all, behind(all.dim(0), item));
    }
    Operation operation = node.operation();
    if (auto* op = std::get_if<Reshape>(&operation)) op->shape = behind(operands[0].dim(0), op->shape);
    if (auto* op = std::get_if<Concat>(&operation)) ++op->axis;
    if (auto* op = std::get_if<Softmax>(&operation)) ++op->axis;
    if (auto* op = std::get_if<Transpose>(&operation)) {
      for (int64_t& axis : op->order) ++axis;
      op->order.insert(op->order.begin(), 0);
    }
    Origins outer_origins = outer_.set_origins(node.origins());
    const Value all = outer_.make(std::move(operation), std::move(operands));
    outer_.set_origins(std::move(outer_origins));
    return all;
  }

  /// Adds a parameter for the batch of each product that has one.
  ValueMap<Value> look_up_products(Values& operands) {
    ValueMap<Value> parameters;
    for (const auto& inner : body_.nodes()) {
      const Value value = inner->result();
      if (inner->as<MatMul>() == nullptr) continue;
      if (batches_.contains(value)) {
        parameters[value] = body_.add_parameter(operands.emplace_back(batches_.at(value).all).type());
        remark_applied({value}, "is one product for all trips, before the loop");
      } else if (const Value left = without_reshapes(value.operand(0));
                 left.as<Gather>() != nullptr && treats_rows_alike(*inner) && copies_.contains(left.operand(0))) {
        remark_missed({value}, "is a product in each trip, because the loop is not known to go through all that " +
                                   name_in_model(left) + " reads");
      }
    }
    return parameters;
  }

  /// For each stacked result, the values that lead to it alone, from the left operand of a product on.
  [[nodiscard]] std::vector<Values> find_tails(const ValueMap<Value>& lookups) const {
    std::vector<Values> tails(node_.types().size());
    for (size_t k = loop_.carried; k < tails.size(); ++k) {
      Values chain = {body_.results()[1 + k]};
      while (chain.back().uses() == 1 && !lookups.contains(chain.back())) {
        const Node& node = chain.back().node();
        Values changing = node.operands();
        std::erase_if(changing, [&](Value operand) { return copies_.contains(operand); });
        if (changing.size() != 1 || !needs_no_check(node) || !treats_rows_alike(node)) break;
        if (!invariants_.hold_for(Reshape{changing.front().shape()})) break;
        chain.push_back(changing.front());
        if (node.as<MatMul>() != nullptr) tails[k].assign(chain.rbegin(), chain.rend());
      }
    }
    return tails;
  }

  [[nodiscard]] bool joins_parts(Value product) const {
    const Value left = product.operand(0);
    const auto* join = left.as<Concat>();
    if (join == nullptr || join->axis != left.rank() - 1 || batches_.contains(left)) return false;
    // Slices of quantized weights might not be packed as such.
    Value matrix = product.operand(1);
    while (is_view(matrix)) matrix = matrix.operand(0);
    return treats_rows_alike(product.node()) && product.element() == ElementType::f32 &&
           matrix.node().operands().empty() &&
           std::ranges::all_of(left.node().operands(), [](Value part) { return part.dim(-1).is_constant(); });
  }

  static Value in_parts(Value product, const std::vector<bool>& has_batch) {
    Values terms;
    Dim start = 0;
    for (size_t k = 0; k < has_batch.size(); ++k) {
      const Value part = product.operand(0).operand(k);
      const Value term = matmul(part, slice(product.operand(1), 0, start, part.dim(-1)));
      terms.insert(has_batch[k] ? terms.end() : terms.begin(), term);
      start = start + part.dim(-1);
    }
    Value sum = terms.front();
    for (size_t k = 1; k < terms.size(); ++k) sum = sum + terms[k];
    return sum;
  }

  const Node& node_;
  const Loop& loop_;
  Function& body_;
  Function& outer_;
  Invariants invariants_;
  /// Outside the loop, of values that no trip changes. Those that stay unused are swept away.
  ValueMap<Value> copies_;
  ValueMap<Batch> batches_;
};

bool has_thin_product(const Function& body) {
  return std::ranges::any_of(body.nodes(), [](const auto& node) { return is_thin_product(node->result()); });
}

}  // namespace

bool batch_loop_products(Module& module) {
  const auto sites = find_call_sites(module);
  const auto is_candidate = [&](const Node& node) {
    const auto* loop = node.as<Loop>();
    return loop != nullptr && sites.at(loop->body).size() == 1 && has_thin_product(*loop->body);
  };
  bool changed = false;
  for (Function* function : module.functions()) {
    if (std::ranges::none_of(function->nodes(), [&](const auto& node) { return is_candidate(*node); })) continue;
    changed |= function->rewrite([&](const Node& node) -> std::optional<Values> {
      if (!is_candidate(node)) return std::nullopt;
      const Loop& loop = *node.as<Loop>();
      loop.body->sweep();
      changed |= Batcher(node, loop).split_joined_products();
      return Batcher(node, loop).finish();
    });
  }
  return changed;
}

}  // namespace onnxc::passes
