#pragma once

#include <list>
#include <string>
#include <unordered_set>

#include "passes/prune/masked_attention.h"
#include "passes/prune/row_wise.h"
#include "passes/prune/selection.h"

// The proof that a model can do without some tokens. From the first product on, a value is *packed*: only some of its
// tokens exist. One token may then reach other tokens, or an output, in three ways alone:
//
// - as a key of attention, whose bias can hide it;
// - through a selection, such as that of the first token;
// - through a *gate*: a product with the mask, or a choice by it.
//
// The biases, the selections and the gates must be *early*, that is, follow from nothing packed. The run can then work
// out from them which tokens matter, before it computes any. What is neither early nor packed is *late*.

namespace onnxc::passes {

/// Lets a token through where an element of `mask`, which broadcasts to `rows`, is not zero; or if `inverted`, is zero.
struct Gate {
  ir::Value mask;
  Rows rows;
  bool inverted = false;
  /// The packed operand that it holds back.
  size_t operand = 0;
};

/// For one function, with some of its parameters packed. The rows of a packed value are numbered by the sequence,
/// unless there is just one, and by the position.
struct TokenPlan {
  /// A node that is not early.
  struct Step {
    enum class Kind : uint8_t { row_wise, attention, call, selection, on_all_tokens };
    Kind kind = Kind::on_all_tokens;
    const ir::Node* node = nullptr;
    /// The operands that it takes packed, whether they are yet or not.
    OperandRows operands;
    const TokenPlan* callee = nullptr;
    std::optional<Selection> selection;
  };

  const ir::Function* function = nullptr;
  std::vector<Step> steps;
  ir::ValueMap<Rows> packed;
  std::unordered_set<ir::Value, ir::ValueHash> late;
  /// By the node that has it. Where all tokens of a packed value are read, it is computed again from its gates on.
  std::unordered_map<const ir::Node*, Gate> gates;
  bool has_packed_keys = false;

  [[nodiscard]] bool is_early(ir::Value value) const { return !packed.contains(value) && !late.contains(value); }
};

struct TokenPlans {
  /// The entry function's is the first. Empty if there is no proof.
  std::list<TokenPlan> plans;
  /// Then, the node at fault and what it does.
  ir::Value obstacle;
  std::string reason;
};

TokenPlans plan_tokens(const ir::Module& module, const MaskedAttention& attention);

}  // namespace onnxc::passes
