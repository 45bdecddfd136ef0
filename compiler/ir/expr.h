#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/scalar_op.h"
#include "compiler/symbolic/dim.h"

namespace onnxc::ir {

/// Loop indices below this number are the axes of a result. From here up they belong to reductions.
inline constexpr int64_t first_reduction_index = 32;

/// An immutable formula for one element, in terms of loop indices and loads from a node's operands.
/// `select` is lazy: the loads and checks of the side not taken do not happen.
class Expr {
 public:
  enum class Kind : uint8_t {
    constant,
    dim,          ///< A symbolic integer, as i64.
    load,         ///< The element of operand() at the row-major position given by argument 0.
    accumulator,  ///< In an epilogue, the sum for this element, with the matrix numbered operand().
    apply,
    reduce,   ///< Argument 0, combined over all values of the loop index dim().
    checked,  ///< Argument 1. The run fails with message() unless argument 0 holds.
  };

  Expr() = default;
  /// Lets an index or a size stand wherever an i64 formula is expected.
  Expr(const Dim& dim);
  static Expr constant(Scalar value);
  static Expr constant(ElementType type, double value) { return constant(Scalar::from_double(type, value)); }
  static Expr load(int64_t operand, ElementType type, const Expr& position);
  static Expr accumulator(ElementType type = ElementType::f32, int64_t matrix = 0);
  static Expr apply(ScalarOp op, std::vector<Expr> arguments, ElementType target = ElementType::f32);
  /// `body` is given the reduction's loop index.
  static Expr reduce(ReduceKind kind, const Dim& extent, const std::function<Expr(const Dim&)>& body);
  static Expr checked(const Expr& condition, const Expr& value, std::string message);

  /// There is no conversion to bool, since `!` and `&&` make formulas.
  [[nodiscard]] bool empty() const { return data_ == nullptr; }
  [[nodiscard]] Kind kind() const;
  [[nodiscard]] ElementType type() const;
  [[nodiscard]] const std::vector<Expr>& arguments() const;
  [[nodiscard]] const Expr& argument(size_t k) const { return arguments()[k]; }
  /// The arguments that are evaluated whenever this is: all but the sides of a select.
  [[nodiscard]] std::span<const Expr> eager_arguments() const;
  [[nodiscard]] bool is(ScalarOp wanted) const { return kind() == Kind::apply && op() == wanted; }
  [[nodiscard]] bool depends_on(int64_t index) const { return (index_mask() & index_bit(index)) != 0; }
  [[nodiscard]] Scalar value() const;
  [[nodiscard]] const Dim& dim() const;
  [[nodiscard]] int64_t operand() const;
  [[nodiscard]] ScalarOp op() const;
  [[nodiscard]] ReduceKind reduce_kind() const;
  /// The number and the extent of a reduction's index.
  [[nodiscard]] int64_t bound_index() const;
  [[nodiscard]] const Dim& extent() const;
  [[nodiscard]] const std::string& message() const;

  /// The loop indices that the value depends on, as in Dim::index_mask.
  [[nodiscard]] uint64_t index_mask() const;
  /// How deep reductions nest in this formula; 0 if it has none.
  [[nodiscard]] int reduction_depth() const;
  [[nodiscard]] uint64_t hash() const;
  /// The same for all copies of one formula; a cheap key for caches.
  [[nodiscard]] const void* identity() const { return data_.get(); }
  bool operator==(const Expr& other) const;

 private:
  struct Data;
  explicit Expr(Data data);

  std::shared_ptr<const Data> data_;
};

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr.hash(); }
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
Expr equal(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr cast(const Expr& a, ElementType type);
Expr apply(ScalarOp op, const Expr& a);

/// Whether `0 <= index < extent`.
Expr in_bounds(const Expr& index, const Dim& extent);
/// An integer `index` as i64, counted from the end if negative. The run fails if it is out of range.
Expr checked_index(const Expr& index, const Dim& extent);

/// Calls `visitor` once on each distinct part of `expr`, arguments first.
void for_each_part(const Expr& expr, const std::function<void(const Expr&)>& visitor);

/// Rebuilds `expr` from the leaves up. `replace` sees each rebuilt part and may give another in its place.
Expr transform(const Expr& expr, const std::function<std::optional<Expr>(const Expr&)>& replace);
/// Replaces symbols and free loop indices.
Expr substitute(const Expr& expr, const Substitution& replacement);
/// Puts `index[k]` in the place of loop index k.
Expr at_index(const Expr& expr, std::span<const Dim> index);

}  // namespace onnxc::ir
