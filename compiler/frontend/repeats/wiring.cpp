#include "compiler/frontend/repeats/wiring.h"

#include <algorithm>

#include "compiler/frontend/repeats/operator_traits.h"

namespace onnxc::frontend {
namespace {

enum Mark : int32_t { from_outside = -1, fixed_constant = -2, floating_inside = -3 };

class Encoder {
 public:
  Encoder(const Dataflow& flow, std::span<const int32_t> reach, int32_t start, std::vector<int32_t>& code)
      : flow_(flow), reach_(reach), start_(start), code_(code) {}

  void add(Id id) {
    const Dataflow::Operation& operation = flow_.operations[id];
    code_.push_back(operation.label);
    for (size_t slot = 0; slot < operation.operands.size(); ++slot) {
      const Id operand = operation.operands[slot];
      if (operand == no_id) continue;
      const Dataflow::Value& value = flow_.values[operand];
      if (value.content != no_id && decides_shape(*operation.node, slot)) {
        code_.insert(code_.end(), {fixed_constant, value.content});
      } else {
        add_operand(value);
      }
    }
    numbers_.emplace(id, static_cast<int32_t>(numbers_.size()));
  }

 private:
  void add_operand(const Dataflow::Value& value) {
    // Shape arithmetic on an inner value has to be inside: outside, it would both need the call and feed it.
    if (value.producer != no_id && !reach_.empty() && reach_[value.producer] >= start_ &&
        !numbers_.contains(value.producer)) {
      code_.push_back(floating_inside);
      add(value.producer);
    }
    const auto inner = numbers_.find(value.producer);
    if (inner == numbers_.end()) return code_.push_back(from_outside);
    code_.insert(code_.end(), {inner->second, value.result});
  }

  const Dataflow& flow_;
  std::span<const int32_t> reach_;
  int32_t start_;
  std::vector<int32_t>& code_;
  std::unordered_map<Id, int32_t> numbers_;
};

}  // namespace

Wiring::Wiring(const Dataflow& flow, std::span<const Id> members, std::span<const int32_t> reach) {
  Encoder encoder(flow, reach, reach.empty() ? 0 : reach[members.front()], code_);
  for (const Id member : members) {
    encoder.add(member);
    ends_.push_back(code_.size());
  }
}

size_t Wiring::first_difference(const Wiring& other) const {
  const size_t same = std::ranges::mismatch(code_, other.code_).in1 - code_.begin();
  return std::ranges::upper_bound(ends_, same) - ends_.begin();
}

}  // namespace onnxc::frontend
