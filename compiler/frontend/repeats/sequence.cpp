#include "compiler/frontend/repeats/sequence.h"

#include <algorithm>
#include <tuple>

#include "compiler/frontend/repeats/canonical_order.h"
#include "compiler/frontend/repeats/neighborhoods.h"
#include "compiler/frontend/repeats/operator_traits.h"

namespace onnxc::frontend {
namespace {

/// Between attention's scores and its softmax: a scale, a bias, a mask and a cast, of which Where has the most
/// operands.
constexpr int max_masking_steps = 4;
constexpr size_t max_masking_operands = 3;

/// What an operation is to its neighbours.
enum class Role : uint8_t {
  cheap,
  /// A contraction with a weight.
  layer,
  /// The bias or batch norm after a layer.
  bias,
  /// A product of two activations, or a softmax.
  attention,
};

std::vector<Role> find_roles(const Dataflow& flow) {
  std::vector<Role> roles;
  for (const Dataflow::Operation& operation : flow.operations) {
    const Node& node = *operation.exemplar;
    int computed = 0;
    bool after_layer = false;
    for (const Id operand : operation.operands) {
      const Id producer = flow.anchored_producer(operand);
      computed += producer != no_id ? 1 : 0;
      after_layer = after_layer || (producer != no_id && roles[producer] == Role::layer);
    }
    const bool adds_bias = is_standard(node, "Add") || is_standard(node, "BatchNormalization");
    if (is_standard(node, "Softmax") || (is_standard(node, "MatMul") && computed > 1)) {
      roles.push_back(Role::attention);
    } else if (is_contraction(node)) {
      roles.push_back(Role::layer);
    } else {
      roles.push_back(adds_bias && after_layer && computed == 1 ? Role::bias : Role::cheap);
    }
  }
  return roles;
}

Tear tear_after(const Dataflow& flow, const std::vector<Role>& roles, Id operation) {
  int users = 0;
  bool feeds_attention = false;
  for (const Id result : flow.operations[operation].results) {
    if (result == no_id) continue;
    for (const Id user : flow.values[result].users) {
      if (flow.operations[user].floating) continue;
      if (roles[user] == Role::layer) return Tear::none;
      feeds_attention = feeds_attention || roles[user] == Role::attention;
      ++users;
    }
  }
  if (users == 0) return Tear::none;
  if (feeds_attention || is_standard(*flow.operations[operation].exemplar, "Softmax")) return Tear::attention;
  if (roles[operation] != Role::cheap) return Tear::epilogue;
  return users == 1 ? Tear::chain : Tear::none;
}

/// The product of two activations that `operation` gets after at most `steps` of scaling and masking, or no_id.
Id scores_before(const Dataflow& flow, const std::vector<Role>& roles, Id operation, int steps) {
  const std::vector<Id>& operands = flow.operations[operation].operands;
  for (const Id operand : std::span(operands).first(std::min(operands.size(), max_masking_operands))) {
    const Id producer = flow.anchored_producer(operand);
    if (producer == no_id) continue;
    if (roles[producer] == Role::attention && is_contraction(*flow.operations[producer].exemplar)) return producer;
    const Id scores =
        roles[producer] == Role::cheap && steps > 0 ? scores_before(flow, roles, producer, steps - 1) : no_id;
    if (scores != no_id) return scores;
  }
  return no_id;
}

/// Whatever else is computed between the scores and their softmax, such as a position bias, a cut there tears
/// attention.
void mark_attention(const Dataflow& flow, const std::vector<Role>& roles, const Sequence& sequence,
                    std::vector<Cut>& cuts) {
  int32_t earliest_scores = sequence.size();
  for (int32_t position = sequence.size(); position-- > 0;) {
    const Id operation = sequence.operations[position];
    const bool is_softmax = is_standard(*flow.operations[operation].exemplar, "Softmax");
    const Id scores = is_softmax ? scores_before(flow, roles, operation, max_masking_steps) : no_id;
    if (scores != no_id) earliest_scores = std::min(earliest_scores, sequence.reach[scores]);
    if (position > earliest_scores) cuts[position].tear = Tear::attention;
  }
}

std::vector<Cut> measure_cuts(const Dataflow& flow, const Neighborhoods& around, const Sequence& sequence) {
  std::vector<Cut> cuts(sequence.size() + 1);
  for (Id id = 0; id < std::ssize(flow.values); ++id) {
    const Dataflow::Value& value = flow.values[id];
    if (value.constant != nullptr || around.shared[id] || value.producer != flow.anchored_producer(id)) continue;
    // An input of the graph is in nobody's way until it is first read.
    int32_t first = value.producer == no_id ? sequence.size() : sequence.reach[value.producer];
    int32_t last = -1;
    for (const Id user : value.users) {
      if (flow.operations[user].floating) continue;
      first = std::min(first, sequence.reach[user]);
      last = std::max(last, sequence.reach[user]);
    }
    if (first >= last) continue;
    ++cuts[first + 1].crossings;
    --cuts[last + 1].crossings;
  }
  const std::vector<Role> roles = find_roles(flow);
  for (int32_t i = 1; i <= sequence.size(); ++i) {
    cuts[i].crossings += cuts[i - 1].crossings;
    cuts[i].tear = tear_after(flow, roles, sequence.operations[i - 1]);
  }
  mark_attention(flow, roles, sequence, cuts);
  return cuts;
}

void order_commutative_operands(Dataflow& flow, const std::vector<int32_t>& reach) {
  const auto key = [&](Id id) {
    const Dataflow::Value& value = flow.values[id];
    if (value.producer == no_id) return std::tuple(-1, value.constant == nullptr ? 1 : 0, uint64_t{0}, 0);
    const Dataflow::Operation& producer = flow.operations[value.producer];
    return std::tuple(reach[value.producer], producer.floating ? 0 : 1, producer.hash, value.result);
  };
  for (Dataflow::Operation& operation : flow.operations) {
    if (operation.commutative && key(operation.operands[0]) < key(operation.operands[1])) {
      std::swap(operation.operands[0], operation.operands[1]);
      operation.swapped = true;
    }
  }
}

}  // namespace

Sequence::Sequence(Dataflow& flow) : reach(flow.operations.size(), -1) {
  const Neighborhoods around(flow);
  operations = canonical_order(flow, around);
  for (int32_t position = 0; position < size(); ++position) {
    reach[operations[position]] = position;
    const Dataflow::Operation& operation = flow.operations[operations[position]];
    labels.push_back(operation.label);
    plain_before.push_back(plain_before.back() + (operation.is_call ? 0 : 1));
  }
  for (size_t id = 0; id < reach.size(); ++id) {
    if (!flow.operations[id].floating) continue;
    for (const Id operand : flow.operations[id].operands) {
      if (flow.producer(operand) != no_id) reach[id] = std::max(reach[id], reach[flow.producer(operand)]);
    }
  }
  order_commutative_operands(flow, reach);
  cuts = measure_cuts(flow, around, *this);
  for (const Id operation : operations) {
    std::vector<int32_t>& made_at = sources.emplace_back();
    for (const Id operand : flow.operations[operation].operands) {
      if (flow.anchored_producer(operand) != no_id && !around.shared[operand])
        made_at.push_back(reach[flow.producer(operand)]);
    }
  }
}

}  // namespace onnxc::frontend
