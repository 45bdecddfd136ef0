#include "backends/gpu/kernels/early_loads.h"

#include <unordered_set>

#include "backends/kernel/elements.h"
#include "compiler/ir/positions.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using ir::ScalarOp;

void collect(const Expr& part, std::unordered_set<Expr, ir::ExprHash>& seen, std::vector<Expr>& loads) {
  if (part.kind() == Expr::Kind::reduce || !seen.insert(part).second) return;
  if (part.kind() == Expr::Kind::load) return loads.push_back(part);
  for (const Expr& argument : part.eager_arguments()) collect(argument, seen, loads);
}

bool is_multiple(const Expr& position, int64_t alignment) {
  if (position.kind() == Expr::Kind::dim) return mod(position.dim(), alignment) == 0;
  const auto is_aligned = [&](const Expr& argument) { return is_multiple(argument, alignment); };
  if (position.is(ScalarOp::add)) return std::ranges::all_of(position.arguments(), is_aligned);
  return position.is(ScalarOp::mul) && std::ranges::any_of(position.arguments(), is_aligned);
}

/// OpenCL's formulas convert float16 bit by bit, which is too slow for the weights of a product.
Value elements_of(ThreadBlock& block, ElementType type, const Value& words) {
  const Value stored = split_words(words, kernel::storage_base(type));
  if (type != ElementType::f16) return decode(type, stored);
  Values lanes;
  for (int64_t k = 0; k < stored.lanes(); ++k)
    lanes.push_back(block.call("widen_f16", {Base::f32}, {extract(stored, k, 1)}));
  return joined(lanes);
}

}  // namespace

bool reads_aligned_run(const Expr& load, int64_t index, int64_t alignment) {
  const Expr& position = load.argument(0);
  return ir::constant_stride(position, index) == 1 &&
         is_multiple(substitute(position, ir::index_to(index, 0)), alignment);
}

EarlyLoads::EarlyLoads(ThreadBlock& block, const std::vector<Expr>& formulas, uint64_t varying, int64_t index,
                       int64_t lanes)
    : block_(&block), index_(index), lanes_(lanes) {
  std::unordered_set<Expr, ir::ExprHash> seen;
  std::vector<Expr> found;
  for (const Expr& formula : formulas) collect(formula, seen, found);
  for (const Expr& load : found) {
    // Loads from beyond the added operand stand for values that the generator defines.
    if ((load.index_mask() & varying) == 0 || load.operand() > std::ssize(block.node().operands())) continue;
    const int64_t in_word = 32 / bit_width(load.type());
    const bool in_words =
        (in_word == 2 || in_word == 4) && lanes % in_word == 0 && reads_aligned_run(load, index, in_word);
    const kernel::Type type =
        in_words ? kernel::Type{Base::i32, lanes / in_word}
                 : kernel::Type{kernel::register_base(load.type()), load.depends_on(index) ? lanes : 1};
    loads_.push_back({load, in_words, Variable(block.builder(), type)});
  }
}

void EarlyLoads::start() const {
  kernel::FormulaEmitter& emitter = block_->emitter();
  for (const auto& [expr, in_words, value] : loads_) {
    if (!in_words) {
      value.set(emitter.emit(expr));
      continue;
    }
    const Base base = kernel::storage_base(expr.type());
    const ir::LinearPosition position = as_linear(expr.argument(0), index_).value();
    Value address = block_->memory_of(expr.operand());
    if (!position.uniform.empty()) address = offset(address, emitter.emit(position.uniform), base);
    address = offset(address, emitter.first_lane(position.symbolic), base);
    value.set(block_->builder().load({Base::i32, lanes_ * bytes_of(base) / 4}, address));
  }
}

void EarlyLoads::finish() const {
  for (const auto& [expr, in_words, value] : loads_) {
    const Value held = value.get();
    block_->emitter().define(expr, in_words ? elements_of(*block_, expr.type(), held) : held);
  }
}

}  // namespace onnxc::backends::gpu
