#include "passes/raise/lookups.h"

#include <cmath>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

bool all_elements(Value value, const std::function<bool(int64_t place, double element)>& test) {
  const auto* stored = value.as<Constant>();
  for (int64_t k = 0; stored != nullptr && k < stored->tensor.size(); ++k) {
    if (!test(k, stored->tensor.at(k).as_double())) return false;
  }
  return stored != nullptr;
}

/// A number, or an element of a constant.
bool is_number(const Expr& part, const Node& node, double number) {
  if (part.kind() == Expr::Kind::constant) return part.value().as_double() == number;
  if (part.kind() != Expr::Kind::load || part.argument(0).kind() != Expr::Kind::dim) return false;
  const Dim& position = part.argument(0).dim();
  return position.is_constant() && all_elements(node.operand(part.operand()), [&](int64_t place, double element) {
           return place != position.value() || element == number;
         });
}

// These give the place of the 1 in each row, with a last axis of size 1. A row of zeros has one out of range.

/// cast(equal(places, [0, 1, 2, ...]))
Value compared_places(Value rows) {
  if (!is_map(rows, ScalarOp::cast)) return {};
  return either_order(rows.operand(0), ScalarOp::equal, [&](Value places, Value range) {
    const bool fits = is_signed_integer(places.element()) && places.rank() == rows.rank() && places.dim(-1) == 1 &&
                      range.type().element_count() == rows.dim(-1) && range.rank() > 0 &&
                      range.dim(-1) == rows.dim(-1) &&
                      all_elements(range, [](int64_t k, double element) { return element == static_cast<double>(k); });
    return fits ? cast(places, ElementType::i64) : Value();
  });
}

/// The formula select(equal(place, last index), 1, 0), as OneHot is imported.
Value formula_places(Value rows) {
  const auto* compute = rows.as<Compute>();
  if (compute == nullptr || !compute->element.is(ScalarOp::select)) return {};
  const Expr& hot = compute->element.argument(0);
  if (!hot.is(ScalarOp::equal) || !is_number(compute->element.argument(1), rows.node(), 1) ||
      !is_number(compute->element.argument(2), rows.node(), 0)) {
    return {};
  }
  const int64_t last = rows.rank() - 1;
  const size_t side = hot.argument(0).depends_on(last) ? 1 : 0;
  const Expr& place = hot.argument(side);
  if (!is_signed_integer(place.type()) || bit_width(place.type()) < 32 || place.depends_on(last) ||
      hot.argument(1 - side) != cast(Expr(Dim::index(last, rows.dim(-1))), place.type())) {
    return {};
  }
  Shape shape = rows.shape();
  shape.back() = 1;
  Formula formula(rows.function(), shape);
  return formula.finish(cast(formula.adopt(place, rows.node().operands()), ElementType::i64));
}

Value as_lookup(Value product) {
  if (product.as<MatMul>() == nullptr || !is_float(product.element())) return {};
  const Value rows = product.operand(0);
  const Value table = product.operand(1);
  if (table.rank() != 2 || table.as<Constant>() == nullptr || table.dim(0) == 0) return {};
  const Value places = rows.as<Compute>() != nullptr ? formula_places(rows) : compared_places(rows);
  if (!places) return {};
  if (!all_elements(table, [](int64_t /*place*/, double element) { return std::isfinite(element); })) {
    remark_missed({product}, "multiplies one-hot rows in full, because its matrix is not finite");
    return {};
  }
  remark_applied({product}, "looks up the rows that its one-hot operand picks");
  const Value last = scalar_like(places, static_cast<double>(table.dim(0).value() - 1));
  const Value nearest = map(ScalarOp::min, {map(ScalarOp::max, {places, scalar_like(places, 0)}), last});
  const Value found = gather(table, reshape(nearest, Shape(places.shape().begin(), places.shape().end() - 1)), 0);
  return select(map(ScalarOp::equal, {nearest, places}), found, scalar_like(table, 0));
}

}  // namespace

bool raise_lookups(Function& function) { return rewrite_values(function, as_lookup); }

}  // namespace onnxc::passes
