#include "compiler/ir/expr.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/ir/positions.h"
#include "compiler/support/error.h"
#include "compiler/support/hash.h"
#include "compiler/symbolic/long_sizes.h"

namespace onnxc::ir {

struct Expr::Data {
  Kind kind;
  ElementType type;
  std::vector<Expr> arguments;
  /// The operand of a load, the ScalarOp or ReduceKind, or a constant's bits.
  int64_t detail = 0;
  /// The value of a dim, or the extent of a reduction.
  Dim dim;
  std::string message;
  uint64_t index_mask = 0;
  int reduction_depth = 0;
  uint64_t hash = 0;
};

namespace {

using Kind = Expr::Kind;
constexpr int deepest_reduction = 30;

bool is_dim(const Expr& expr) { return expr.kind() == Kind::dim; }
Expr boolean(bool value) { return Expr::constant(Scalar::from_int(ElementType::boolean, value ? 1 : 0)); }

std::optional<bool> known_truth(const Expr& expr) {
  if (expr.kind() != Kind::constant || expr.type() != ElementType::boolean) return std::nullopt;
  return expr.value().bits() != 0;
}

/// Whether symbolic arithmetic on `expr` is safe from overflow; a model's own integers may wrap.
bool is_modest_dim(const Expr& expr) {
  constexpr int64_t limit = int64_t{1} << 52;
  return is_dim(expr) && expr.dim().offset() < limit && expr.dim().offset() > -limit;
}

bool is_small_dim(const Expr& expr) {
  const auto small = [](int64_t value) { return value < (int64_t{1} << 31) && value > -(int64_t{1} << 31); };
  return is_dim(expr) && small(expr.dim().offset()) &&
         std::ranges::all_of(expr.dim().terms(), small, &Term::coefficient);
}

std::optional<Expr> fold_dims(ScalarOp op, const Dim& a, const Dim& b) {
  if (op == ScalarOp::add) return a + b;
  if (op == ScalarOp::sub) return a - b;
  if (op == ScalarOp::min) return min(a, b);
  if (op == ScalarOp::max) return max(a, b);
  if (op == ScalarOp::div && a.range().min >= 0 && b.range().min > 0) return floor_div(a, b);
  if (op == ScalarOp::mod && b.range().min > 0) return mod(a, b);
  if (op == ScalarOp::less || op == ScalarOp::less_equal) {
    const Dim limit = op == ScalarOp::less ? b - 1 : b;
    if (provably_at_most(a, limit)) return boolean(true);
    if (provably_at_most(limit + 1, a)) return boolean(false);
  }
  if (op == ScalarOp::equal && (a - b).is_constant()) return boolean(a == b);
  return std::nullopt;
}

std::optional<Expr> fold_binary(ScalarOp op, const Expr& a, const Expr& b) {
  if (op == ScalarOp::mul && is_small_dim(a) && is_small_dim(b)) return a.dim() * b.dim();
  if (is_modest_dim(a) && is_modest_dim(b)) return fold_dims(op, a.dim(), b.dim());
  if (op == ScalarOp::add && is_dim(a) && !is_dim(b)) return b + a;
  if (is_dim(b) && ((op == ScalarOp::add && b.dim() == 0) || (op == ScalarOp::mul && b.dim() == 1))) return a;
  // Keeps the symbolic part of a position together, where its stride can be seen.
  if (op == ScalarOp::add && is_modest_dim(b) && a.kind() == Kind::apply && a.op() == op &&
      is_modest_dim(a.argument(1))) {
    return a.argument(0) + Expr(a.argument(1).dim() + b.dim());
  }
  if (op == ScalarOp::bit_and || op == ScalarOp::bit_or) {
    const bool neutral = op == ScalarOp::bit_and;
    if (const std::optional<bool> truth = known_truth(a)) return *truth == neutral ? b : a;
    if (const std::optional<bool> truth = known_truth(b)) return *truth == neutral ? a : b;
  }
  return std::nullopt;
}

std::optional<Expr> fold(ScalarOp op, const std::vector<Expr>& arguments, ElementType type) {
  const Expr& first = arguments.front();
  if (arguments.size() == 2) return fold_binary(op, first, arguments[1]);
  if ((op == ScalarOp::cast || op == ScalarOp::bitcast) && first.type() == type) return first;
  if (op == ScalarOp::cast && first.kind() == Kind::constant) return Expr::constant(first.value().cast(type));
  if (op == ScalarOp::cast && is_dim(first) && first.dim().is_constant()) {
    return Expr::constant(Scalar::from_int(type, first.dim().value()));
  }
  if (op == ScalarOp::select && arguments[1] == arguments[2]) return arguments[1];
  if (const std::optional<bool> truth = known_truth(first)) {
    if (op == ScalarOp::select) return arguments[*truth ? 1 : 2];
    if (op == ScalarOp::bit_not) return boolean(!*truth);
  }
  return std::nullopt;
}

/// Rebuilds a formula with a substitution, and then a replacement, applied to each part.
class Rebuilder {
 public:
  using Replace = std::function<std::optional<Expr>(const Expr&)>;
  Rebuilder(Substitution substitution, const Replace& replace, bool only_indices = false)
      : substitution_(std::move(substitution)), replace_(replace), only_indices_(only_indices || !substitution_) {}

  Expr rebuild(const Expr& expr) {
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    Expr result = rebuild_part(expr);
    // A part that simplified to one of its arguments has been through the replacement already.
    const bool fresh = result.identity() == expr.identity() ||
                       (result.kind() == expr.kind() && !finished_.contains(result.identity()));
    if (replace_ && fresh) result = replace_(result).value_or(result);
    // What has not changed stays shared with the original, so a long chain of fusions copies little.
    if (expr.kind() == Kind::load && result == expr) result = expr;
    if (replace_) finished_.insert(result.identity());
    return done_[expr] = result;
  }

 private:
  Dim rebuild(const Dim& dim) {
    if (!substitution_) return dim;
    return recombine_digits(only_indices_ ? substitute_indices(dim, substitution_) : substitute(dim, substitution_));
  }

  Expr rebuild_part(const Expr& expr) {
    if (is_dim(expr)) {
      const Dim dim = rebuild(expr.dim());
      return dim == expr.dim() ? expr : Expr(dim);
    }
    if (expr.kind() == Kind::reduce) return rebuild_reduction(expr);
    std::vector<Expr> arguments;
    for (const Expr& argument : expr.arguments()) arguments.push_back(rebuild(argument));
    if (std::ranges::equal(arguments, expr.arguments(), {}, &Expr::identity, &Expr::identity)) return expr;
    if (expr.kind() == Kind::load) return Expr::load(expr.operand(), expr.type(), arguments[0]);
    if (expr.kind() == Kind::checked) return Expr::checked(arguments[0], arguments[1], expr.message());
    return expr.kind() == Kind::apply ? Expr::apply(expr.op(), std::move(arguments), expr.type()) : expr;
  }

  Expr rebuild_reduction(const Expr& expr) {
    return Expr::reduce(expr.reduce_kind(), rebuild(expr.extent()), [&](const Dim& index) {
      const Substitution bound = index_to(expr.bound_index(), index);
      const auto inside = [&](const Atom& atom) {
        std::optional<Dim> value = bound(atom);
        return value || !substitution_ ? value : substitution_(atom);
      };
      return Rebuilder(inside, replace_, only_indices_).rebuild(expr.argument(0));
    });
  }

  Substitution substitution_;
  const Replace& replace_;
  bool only_indices_;
  /// By structure, so that equal parts come out shared. Otherwise each fusion of a diamond would double the formula.
  std::unordered_map<Expr, Expr, ExprHash> done_;
  std::unordered_set<const void*> finished_;
};

void visit_parts(const Expr& expr, const std::function<void(const Expr&)>& visitor,
                 std::unordered_set<Expr, ExprHash>& seen) {
  if (!seen.insert(expr).second) return;
  for (const Expr& argument : expr.arguments()) visit_parts(argument, visitor, seen);
  visitor(expr);
}

}  // namespace

Expr::Expr(Data data) {
  data.hash = hash_combine(hash_combine(data.dim.hash(), data.detail),
                           static_cast<uint64_t>(data.kind) << 8 | static_cast<uint64_t>(data.type));
  data.index_mask = data.dim.index_mask();
  for (const Expr& argument : data.arguments) {
    data.hash = hash_combine(data.hash, argument.hash());
    data.index_mask |= argument.index_mask();
    data.reduction_depth = std::max(data.reduction_depth, argument.reduction_depth());
  }
  if (data.kind == Kind::reduce) data.index_mask &= ~index_bit(first_reduction_index + data.reduction_depth++);
  data_ = std::make_shared<const Data>(std::move(data));
}

Expr::Expr(const Dim& dim) : Expr(Data{.kind = Kind::dim, .type = ElementType::i64, .dim = dim}) {}

Expr Expr::constant(Scalar value) {
  if (value.type() == ElementType::i64) return Dim(value.as_int());
  return Expr(Data{.kind = Kind::constant, .type = value.type(), .detail = static_cast<int64_t>(value.bits())});
}

Expr Expr::load(int64_t operand, ElementType type, const Expr& position) {
  ONNXC_ASSERT(position.type() == ElementType::i64);
  return Expr(Data{.kind = Kind::load, .type = type, .arguments = {position}, .detail = operand});
}

Expr Expr::accumulator(ElementType type, int64_t matrix) {
  return Expr(Data{.kind = Kind::accumulator, .type = type, .detail = matrix});
}

Expr Expr::apply(ScalarOp op, std::vector<Expr> arguments, ElementType target) {
  std::vector<ElementType> types;
  for (const Expr& argument : arguments) types.push_back(argument.type());
  const ElementType type = result_type(op, types, target);
  if (std::optional<Expr> folded = fold(op, arguments, type)) return *folded;
  return Expr(
      Data{.kind = Kind::apply, .type = type, .arguments = std::move(arguments), .detail = static_cast<int64_t>(op)});
}

// A reduction's index is numbered by how deep reductions nest inside it. Equal reductions are then equal formulas
// wherever they stand, and an index never captures one of an outer reduction.
Expr Expr::reduce(ReduceKind kind, const Dim& extent, const std::function<Expr(const Dim&)>& body) {
  if (extent == 1) return body(0);
  // The depth is known only once the body is built. Until then, an address tells this index from all others.
  const char marker = 0;
  const auto provisional = static_cast<int64_t>(reinterpret_cast<uintptr_t>(&marker));
  const Expr draft = body(Dim::index(provisional, extent));
  if (extent == 0) return constant(identity_of(kind, draft.type()));
  if (draft.reduction_depth() >= deepest_reduction) fail("reductions nest more than {} deep", deepest_reduction);
  result_type(combiner_of(kind), std::vector{draft.type(), draft.type()}, draft.type());
  Expr element = draft;
  // Renaming can simplify an inner reduction away, which changes the depth.
  for (int64_t number = provisional; number != first_reduction_index + element.reduction_depth();) {
    const int64_t next = first_reduction_index + element.reduction_depth();
    element = substitute(element, index_to(std::exchange(number, next), Dim::index(next, extent)));
  }
  return Expr(Data{.kind = Kind::reduce,
                   .type = element.type(),
                   .arguments = {element},
                   .detail = static_cast<int64_t>(kind),
                   .dim = extent});
}

Expr Expr::checked(const Expr& condition, const Expr& value, std::string message) {
  ONNXC_ASSERT(condition.type() == ElementType::boolean);
  if (known_truth(condition) == true) return value;
  return Expr(Data{
      .kind = Kind::checked, .type = value.type(), .arguments = {condition, value}, .message = std::move(message)});
}

Kind Expr::kind() const { return data_->kind; }
ElementType Expr::type() const { return data_->type; }
const std::vector<Expr>& Expr::arguments() const { return data_->arguments; }
std::span<const Expr> Expr::eager_arguments() const {
  return std::span(arguments()).first(is(ScalarOp::select) ? 1 : arguments().size());
}
Scalar Expr::value() const { return Scalar::from_bits(type(), data_->detail); }
const Dim& Expr::dim() const { return data_->dim; }
int64_t Expr::operand() const { return data_->detail; }
ScalarOp Expr::op() const { return static_cast<ScalarOp>(data_->detail); }
ReduceKind Expr::reduce_kind() const { return static_cast<ReduceKind>(data_->detail); }
int64_t Expr::bound_index() const { return first_reduction_index + reduction_depth() - 1; }
const Dim& Expr::extent() const { return data_->dim; }
const std::string& Expr::message() const { return data_->message; }
uint64_t Expr::index_mask() const { return data_->index_mask; }
int Expr::reduction_depth() const { return data_->reduction_depth; }
uint64_t Expr::hash() const { return data_ ? data_->hash : 0; }

bool Expr::operator==(const Expr& other) const {
  if (data_ == other.data_) return true;
  if (!data_ || !other.data_ || hash() != other.hash()) return false;
  // Formulas share parts, so a plain recursion could take exponential time.
  using Pair = std::pair<const Data*, const Data*>;
  std::vector<Pair> pending{{data_.get(), other.data_.get()}};
  std::set<Pair> seen;
  while (!pending.empty()) {
    const auto [a, b] = pending.back();
    pending.pop_back();
    if (a == b || !seen.emplace(a, b).second) continue;
    if (a->kind != b->kind || a->type != b->type || a->detail != b->detail || a->dim != b->dim ||
        a->message != b->message) {
      return false;
    }
    for (size_t k = 0; k < a->arguments.size(); ++k) {
      pending.emplace_back(a->arguments[k].data_.get(), b->arguments[k].data_.get());
    }
  }
  return true;
}

Expr operator+(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::div, {a, b}); }
Expr operator&&(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::bit_and, {a, b}); }
Expr operator||(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::bit_or, {a, b}); }
Expr operator!(const Expr& a) { return Expr::apply(ScalarOp::bit_not, {a}); }
Expr equal(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::equal, {a, b}); }
Expr less(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::less, {a, b}); }
Expr less_equal(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::less_equal, {a, b}); }
Expr minimum(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::min, {a, b}); }
Expr maximum(const Expr& a, const Expr& b) { return Expr::apply(ScalarOp::max, {a, b}); }
Expr cast(const Expr& a, ElementType type) { return Expr::apply(ScalarOp::cast, {a}, type); }
Expr apply(ScalarOp op, const Expr& a) { return Expr::apply(op, {a}); }

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return Expr::apply(ScalarOp::select, {condition, if_true, if_false});
}

Expr in_bounds(const Expr& index, const Dim& extent) { return less_equal(Dim(0), index) && less(index, extent); }

Expr checked_index(const Expr& index, const Dim& extent) {
  if (!is_integer(index.type())) fail("indices must be integers, not {}", long_name(index.type()));
  const Expr wide = cast(index, ElementType::i64);
  const Expr wrapped = select(less(wide, Dim(0)), wide + Expr(extent), wide);
  return Expr::checked(in_bounds(wrapped, extent), wrapped,
                       fmt::format("an index is out of range for an axis of size {}", extent.to_string()));
}

void for_each_part(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  std::unordered_set<Expr, ExprHash> seen;
  visit_parts(expr, visitor, seen);
}

Expr transform(const Expr& expr, const std::function<std::optional<Expr>(const Expr&)>& replace) {
  return Rebuilder(nullptr, replace).rebuild(expr);
}

Expr substitute(const Expr& expr, const Substitution& replacement) {
  const Rebuilder::Replace nothing;
  return Rebuilder(replacement, nothing).rebuild(expr);
}

Expr at_index(const Expr& expr, std::span<const Dim> index) {
  const Substitution replacement = [&](const Atom& atom) {
    const bool free = atom.kind == Atom::Kind::index && atom.number < std::ssize(index);
    return free ? std::optional(index[atom.number]) : std::nullopt;
  };
  const Rebuilder::Replace nothing;
  return Rebuilder(replacement, nothing, /*only_indices=*/true).rebuild(expr);
}

}  // namespace onnxc::ir
