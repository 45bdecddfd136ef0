#include "backends/cpu/passes/pair_products.h"

#include <algorithm>

#include "compiler/ir/formula.h"
#include "compiler/ir/operands.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

bool is_plain(const PackedMatMul* op) { return op != nullptr && !op->paired && op->left.empty() && op->choice.empty(); }

bool can_pair(Value product, Value other) {
  const auto *op = product.as<PackedMatMul>(), *other_op = other.as<PackedMatMul>();
  return is_plain(other_op) && is_sole_use(other) && other.operand(0) == product.operand(0) &&
         other.operand(1).type() == product.operand(1).type() && other_op->columns == op->columns &&
         other_op->round_left == op->round_left && other_op->format == op->format;
}

/// Null unless `product` reads `other` only at its own index.
Value paired(Value product, Value other) {
  Formula formula(product.function(), product.shape(), {product.operand(0), product.operand(1), other.operand(1)});
  const Expr second =
      transform(formula.adopt(other.as<PackedMatMul>()->epilogue, other.node().operands()), [](const Expr& part) {
        return part.kind() == Expr::Kind::accumulator ? std::optional(Expr::accumulator(part.type(), 1)) : std::nullopt;
      });
  const Expr own_position = flatten_index(formula.index(), product.shape());
  bool in_step = true;
  PackedMatMul op = *product.as<PackedMatMul>();
  op.paired = true;
  op.epilogue = transform(op.epilogue, [&](const Expr& part) -> std::optional<Expr> {
    if (part.kind() != Expr::Kind::load) return std::nullopt;
    if (product.operand(part.operand()) != other)
      return formula.read_flat(product.operand(part.operand()), part.argument(0));
    in_step = in_step && part.argument(0) == own_position;
    return second;
  });
  return in_step ? product.function().make(std::move(op), formula.operands()) : Value();
}

}  // namespace

bool pair_products(Function& function) {
  return rewrite_values(function, [](Value product) {
    if (!is_plain(product.as<PackedMatMul>())) return Value();
    const auto read_by_epilogue = std::span(product.node().operands()).subspan(2);
    const auto other =
        std::ranges::find_if(read_by_epilogue, [&](Value operand) { return can_pair(product, operand); });
    const Value both = other == read_by_epilogue.end() ? Value() : paired(product, *other);
    if (both) remark_applied({product, *other}, "are one kernel, which computes both products of a gated layer");
    return both;
  });
}

}  // namespace onnxc::passes
