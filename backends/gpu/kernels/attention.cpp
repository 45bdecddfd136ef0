#include <algorithm>
#include <numbers>

#include "backends/gpu/kernels/attention_parts.h"
#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/tile_copy.h"
#include "backends/kernel/elements.h"
#include "backends/kernel/maths.h"
#include "compiler/ir/packing.h"

namespace onnxc::backends::gpu {

using ir::Expr;

OnlineSoftmax::OnlineSoftmax(ThreadBlock& block, bool is_rough)
    : block_(&block),
      is_rough_(is_rough),
      largest_(block.builder(), {Base::f32}, minus_infinity),
      total_(block.builder(), {Base::f32}, 0) {}

void OnlineSoftmax::clear() const {
  largest_.set(minus_infinity);
  total_.set(0);
}

// The difference comes first: a mask of the lowest float would overflow if it were scaled.
Value OnlineSoftmax::weights_of(const Value& scores) const {
  const Value exponents = scores - shift_;
  if (!is_rough_) return exp_of_nonpositive(exponents);
  Values weights;
  for (int64_t lane = 0; lane < scores.lanes(); ++lane)
    weights.push_back(block_->call("fast_exp2", {Base::f32}, {extract(exponents, lane, 1) * std::numbers::log2e}));
  return joined(weights);
}

Value OnlineSoftmax::raise_to(const Value& bound) {
  const Value before = largest_.get();
  const Value after = larger(bound, before);
  shift_ = select(equal(after, minus_infinity), 0, after);
  const Value factor = weights_of(before);
  largest_.set(after);
  total_.set(total_.get() * factor);
  return factor;
}

Value OnlineSoftmax::weigh(const Value& scores) {
  const Value weights = weights_of(scores);
  const Value sum = fold_lanes(weights, std::plus());
  total_.set(total_.get() + sum);
  return weights;
}

Value OnlineSoftmax::weigh(const Value& largest, const Value& total) {
  const Value factor = weights_of(largest);
  total_.set(mul_add(total, factor, total_.get()));
  return factor;
}

Value larger(const Value& a, const Value& b) { return kernel::library_function("fmax", {a, b}); }

Value largest_of(const Values& vectors) {
  Value largest;
  for (const Value& vector : vectors) {
    const Value own = fold_lanes(vector, larger);
    largest = largest ? larger(largest, own) : own;
  }
  return largest;
}

AttentionParts::AttentionParts(ThreadBlock& block)
    : op(*block.node().as<ir::FusedAttention>()),
      row_axis(std::ssize(op.shape) - 2),
      heads(product(std::span(op.shape).first(row_axis))),
      queries(op.shape[row_axis]),
      width(op.shape.back()),
      query{block.bounded(op.query), queries, op.depth},
      key{block.bounded(op.key), op.keys, op.depth},
      value{block.bounded(op.value), op.keys, width},
      bias{op.bias.empty() ? Expr::constant(ElementType::f32, 0) : block.bounded(op.bias), queries, op.keys,
           minus_infinity},
      mask{op.mask.empty() ? Expr() : block.bounded(op.mask), queries, op.keys},
      block_(block) {
  block.frame().launch().flops = 2 * heads * queries * op.keys * (op.depth + width);
}

void AttentionParts::with_head(const Shape& inner, int64_t threads,
                               const std::function<void(const Values&)>& body) const {
  Shape grid(op.shape.begin(), op.shape.begin() + row_axis);
  grid.insert(grid.end(), inner.begin(), inner.end());
  block_.set_grid(product(grid), threads);
  const Values index = block_.frame().unflatten(block_.block_index(), grid);
  const auto middle = index.begin() + row_axis;
  block_.emitter().with_indices(0, {index.begin(), middle}, [&] { body({middle, index.end()}); });
}

Expr AttentionParts::element_of(const Input& input, const Dim& row, const Dim& chunk, int64_t lanes,
                                const Dim& lane) const {
  std::vector<Dim> index = indices_over(op.shape);
  index[row_axis] = row;
  index.back() = chunk * lanes + lane;
  const Expr zero = Expr::constant(ElementType::f32, 0);
  const Expr in_row = select(lies_below(chunk, lanes, lane, input.columns), at_index(input.element, index), zero);
  return select(ir::less(row, input.rows), in_row, zero);
}

Value AttentionParts::read(const Input& input, const Value& row, const Value& column, int64_t lanes) const {
  Value result;
  block_.emitter().with_indices(row_axis, {row}, [&] {
    result = block_.evaluate(input.element, row_axis + 1, column, lanes, input.columns, row < block_.size(input.rows),
                             input.fill);
  });
  return result;
}

Value AttentionParts::read_row(const Input& input, const Value& row, const Value& column, int64_t lanes) const {
  Value result;
  block_.emitter().with_indices(row_axis, {row}, [&] {
    result = block_.evaluate(input.element, row_axis + 1, column, lanes, input.columns, 1, input.fill);
  });
  return result;
}

Value AttentionParts::read_inside(const Input& input, const Value& row, const Value& column, int64_t lanes) const {
  kernel::FormulaEmitter& emitter = block_.emitter();
  Value result;
  emitter.with_indices(row_axis, {row}, [&] {
    emitter.with_vector(row_axis + 1, column, lanes, {}, [&] { result = emitter.emit(input.element); });
  });
  return block_.builder().as(result, {result.base(), lanes});
}

Value AttentionParts::score(Value products, const Value& query_row, const Value& first_key) const {
  const int64_t lanes = products.lanes();
  if (!op.mask.empty()) products = select(read(mask, query_row, first_key, lanes), products, 0);
  return products + read(bias, query_row, first_key, lanes);
}

void AttentionParts::write(const Value& query_row, const Value& column, const Value& sums, const Value& total,
                           const Value& active) const {
  std::vector<Dim> index = indices_over(op.shape);
  index.back() = 0;
  const Dim start = flatten_index(permuted(index, op.order), block_.node().result().shape());
  const Value is_defined = op.zero_nan_rows ? 0 < total : 0 < block_.size(op.keys);
  const Value output = encode(op.element, block_.builder().as(select(is_defined, sums * (1 / total), 0), sums.type()));
  kernel::FormulaEmitter& emitter = block_.emitter();
  emitter.with_indices(row_axis, {query_row}, [&] {
    block_.with_lanes(row_axis + 1, column, sums.lanes(), width, active & (query_row < block_.size(queries)), [&] {
      const Value position = emitter.emit(start) + column;
      block_.builder().store(offset(block_.frame().result(), position, output.base()), output, emitter.mask());
    });
  });
}

std::vector<Method> attention_methods(const ir::Node& node, const KernelOptions& options) {
  const ir::FusedAttention& op = *node.as<ir::FusedAttention>();
  const ElementType type = options.tensor_cores && ir::is_half(op.element) ? op.element : options.precision_of(node);
  const Generator decoding{"attention", generate_decoding_attention};
  const Method few_queries{{decoding}, is_less(op.shape.end()[-2], most_single_rows + 1)};
  if (ir::is_half(type) && suits_flash_attention(op, options)) {
    const auto flash = [type](bool short_tiles) {
      return Generator{"attention", [=](ThreadBlock& block) { generate_flash_attention(block, type, short_tiles); }};
    };
    // With heads of 128, indices of 64 bits would spill on sm_90.
    const bool is_long = std::max(op.depth.value(), op.shape.back().value()) > 64;
    return {few_queries, Method{{flash(false)}}, Method{{flash(is_long)}, 1, false}};
  }
  if (!suits_tiled_attention(op, options)) return {Method{{decoding}}};
  return {few_queries, Method{{Generator{"attention", generate_tiled_attention}}}};
}

}  // namespace onnxc::backends::gpu
