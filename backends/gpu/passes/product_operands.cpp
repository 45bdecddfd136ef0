#include "backends/gpu/passes/product_operands.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "backends/gpu/kernels/generators.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/positions.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using ir::Node;
using ir::ScalarOp;
using ir::Value;
using ir::Values;

/// With fewer, the padding would be most of the work.
constexpr int64_t fewest_padded_channels = 3;
/// The operations on each element of a layer norm with a scale and a bias, and on casts around it.
constexpr int64_t most_prologue_operations = 10;
/// Q, K and V. With many rows, each repeats the prologue as a kernel.
constexpr int most_prologue_readers = 3;

/// A slice of a product's columns, and the sum of that and a bias if there is one.
struct Columns {
  Value slice;
  Value sum;
  Value bias;

  [[nodiscard]] int64_t start() const { return slice.as<ir::Slice>()->starts.back().value(); }
};

bool slices_columns(Value value) {
  const auto* op = value.as<ir::Slice>();
  if (op == nullptr || value.operand(0).as<ir::MatMul>() == nullptr) return false;
  const Value whole = value.operand(0);
  for (int64_t axis = 0; axis + 1 < value.rank(); ++axis) {
    if (op->starts[axis] != 0 || op->steps[axis] != 1 || op->shape[axis] != whole.dim(axis)) return false;
  }
  return op->starts.back().is_constant() && op->steps.back() == 1 && value.dim(-1).is_constant();
}

bool is_stored(Value value) {
  const auto* parameter = value.as<ir::Parameter>();
  return value.as<ir::Constant>() != nullptr || (parameter != nullptr && parameter->weight);
}

/// For each product whose only uses are slices that follow each other, some of them with a bias.
ir::ValueMap<std::vector<Columns>> biased_slices(const ir::Function& function) {
  ir::ValueMap<std::vector<Columns>> found;
  for (const auto& node : function.nodes()) {
    if (node->as<ir::Slice>() != nullptr && slices_columns(node->result()))
      found[node->operand(0)].push_back({node->result()});
    if (node->as<ir::Map>() == nullptr || !passes::is_map(node->result(), ScalarOp::add)) continue;
    for (const size_t k : {0, 1}) {
      const Value part = node->operand(k);
      const Value bias = node->operand(1 - k);
      if (!slices_columns(part) || part.uses() != 1 || !is_stored(bias) || bias.shape() != Shape{part.dim(-1)})
        continue;
      *std::ranges::find(found.at(part.operand(0)), part, &Columns::slice) = {part, node->result(), bias};
    }
  }
  for (auto& [product, parts] : found) std::ranges::sort(parts, {}, &Columns::start);
  std::erase_if(found, [](const auto& entry) {
    Dim end;
    for (const Columns& part : entry.second) end = end == part.start() ? end + part.slice.dim(-1) : -1;
    return end != entry.first.dim(-1) || entry.first.uses() != std::ssize(entry.second) ||
           std::ranges::none_of(entry.second, [](const Columns& part) { return static_cast<bool>(part.bias); });
  });
  return found;
}

Value pad_last_axis(Value value, int64_t count) {
  const Shape before(value.rank(), 0);
  Shape after = before;
  after.back() = count;
  return pad(value, before, after, Scalar::from_int(value.element(), 0));
}

/// Whether each element costs a GEMV so little that all its teams may repeat it.
bool suits_prologue(const ir::Compute& left) {
  const int64_t last = std::ssize(left.shape) - 1;
  int64_t operations = 0;
  bool suits = left.shape.back().is_constant() && scattered_loads(left.element, last) == 0;
  for_each_part(left.element, [&](const Expr& part) {
    if (!part.depends_on(last) || part.kind() == Expr::Kind::load || part.kind() == Expr::Kind::dim) return;
    const auto is = [&](ScalarOp op) { return part.is(op); };
    suits = suits && ++operations <= most_prologue_operations &&
            std::ranges::any_of(std::array{ScalarOp::add, ScalarOp::sub, ScalarOp::mul, ScalarOp::cast}, is);
  });
  return suits;
}

}  // namespace

bool join_biases(ir::Function& function) {
  function.sweep();
  // What replaces each sum, and each slice that has none. The rule sees a node's first result as it was.
  ir::ValueMap<std::pair<const std::vector<Columns>*, const Columns*>> replaced;
  const ir::ValueMap<std::vector<Columns>> products = biased_slices(function);
  for (const auto& [product, parts] : products) {
    for (const Columns& part : parts) replaced[part.bias ? part.sum : part.slice] = {&parts, &part};
  }
  return !replaced.empty() && passes::rewrite_values(function, [&](ir::Value value) {
    const auto found = replaced.find(value);
    if (found == replaced.end()) return ir::Value();
    const auto [parts, own] = found->second;
    ir::Values biases;
    for (const Columns& part : *parts)
      biases.push_back(part.bias ? part.bias : passes::zeros(function, {value.element(), {part.slice.dim(-1)}}));
    return function.make(*own->slice.as<ir::Slice>(), {own->slice.operand(0) + concat(biases, 0)});
  });
}

bool pad_channels(ir::Function& function, const KernelOptions& options) {
  return options.copies_asynchronously() && passes::rewrite_values(function, [&](ir::Value value) {
           const auto* op = value.as<ir::PackedConv>();
           if (op == nullptr || value.node().operands().size() != 2 || value.operand(1).dim(0) != 1) return ir::Value();
           const ir::Value input = value.operand(0);
           const ir::Value packed = value.operand(1);
           const int64_t lanes = lanes_in_chunk(op->round_left ? packed.element() : input.element());
           if (!input.dim(-1).is_constant()) return ir::Value();
           const int64_t channels = input.dim(-1).value();
           if (channels % lanes == 0 || channels < fewest_padded_channels) return ir::Value();
           const int64_t added = round_up(channels, lanes) - channels;
           const ir::Value by_tap =
               pad_last_axis(reshape(packed, {packed.dim(1), element_count(op->kernel), channels}), added);
           Shape shape = packed.shape();
           shape[2] = floor_div(by_tap.dim(1) * by_tap.dim(2), shape[3]);
           return function.make(*op, {pad_last_axis(input, added), reshape(by_tap, shape)});
         });
}

bool absorb_prologues(ir::Function& function) {
  function.sweep();
  // Several products may each take the formula, as projections do that could not be merged, if nothing else needs it.
  ir::ValueMap<int> readers;
  for (const auto& node : function.nodes()) {
    if (node->as<ir::PackedMatMul>() != nullptr) ++readers[node->operand(0)];
  }
  std::unordered_set<const Node*> takers;
  for (const auto& node : function.nodes()) {
    if (node->as<ir::PackedMatMul>() == nullptr) continue;
    const ir::Value left = node->operand(0);
    if (left.uses() == readers.at(left) && left.uses() <= most_prologue_readers &&
        (left.as<ir::Reshape>() == nullptr || is_sole_use(left.operand(0)))) {
      takers.insert(node.get());
    }
  }
  return passes::rewrite_values(function, [&](ir::Value value) {
    const auto* op = takers.contains(&value.node()) ? value.as<ir::PackedMatMul>() : nullptr;
    if (op == nullptr || !op->left.empty() || value.operand(1).rank() != 3) return ir::Value();
    const ir::Value left = value.operand(0);
    const Node& source = without_reshapes(left).node();
    const auto* compute = source.as<ir::Compute>();
    if (compute == nullptr || compute->shape.empty() || compute->shape.back() != left.dim(-1) ||
        product(std::span(left.shape()).first(left.rank() - 1)).range().min > most_single_rows ||
        !suits_prologue(*compute)) {
      return ir::Value();
    }
    const ir::Values& operands = value.node().operands();
    ir::Values fixed(operands.begin(), operands.begin() + static_cast<ptrdiff_t>(fixed_operands(*op)));
    fixed[0] = scalar_like(left, 0);
    ir::Formula formula(function, left.shape(), fixed);
    ir::PackedMatMul fused = *op;
    fused.epilogue = formula.adopt(op->epilogue, operands);
    fused.prologue = true;
    fused.left_shape = left.shape();
    fused.left = formula.adopt(compute->element, source.operands());
    if (compute->shape != left.shape())
      fused.left = at_index(fused.left, unflatten_index(flatten_index(formula.index(), left.shape()), compute->shape));
    passes::remark_applied({value, left}, "are one kernel when there are few rows");
    return function.make(std::move(fused), formula.operands());
  });
}

}  // namespace onnxc::backends::gpu
