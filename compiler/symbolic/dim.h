#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace onnxc {

/// Inclusive bounds. The limits of int64_t stand for "unbounded".
struct Range {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();
  bool operator==(const Range&) const = default;
};

/// No dimension may be larger. That lets `min(size, INT64_MAX)`, the end of most slices, simplify.
inline constexpr int64_t largest_dimension = int64_t{1} << 48;

struct Abbreviation;
struct Atom;
struct Term;

/// An integer expression in canonical form: a constant plus a sum of terms, each a product of atoms.
/// Equal forms have equal values. Unequal forms may still have equal values, which then takes a run-time check.
/// Arithmetic throws UserError when a constant overflows.
///
/// A chain of crops, pads or broadcasts mentions each size several times in the next, so written out it would grow
/// exponentially. An atom that passes a bound on its length is therefore *abbreviated*: it gets a name, and whatever
/// walks an expression either stops there or visits it once. A product is multiplied out only up to a bound too.
class Dim {
 public:
  Dim(int64_t constant = 0) : offset_(constant) {}

  /// An unknown, such as a named dimension of an input. Symbols of one name must have one range.
  /// `typical` is the size to tune for. It has no part in equality.
  static Dim symbol(std::string name, Range range = {0, largest_dimension}, std::optional<int64_t> typical = {});
  /// The loop index `number`, which runs from 0 to `extent` - 1.
  static Dim index(int64_t number, const Dim& extent);
  static Dim of(std::shared_ptr<const Atom> atom);

  [[nodiscard]] bool is_constant() const { return sum_ == nullptr; }
  /// Requires is_constant().
  [[nodiscard]] int64_t value() const;
  [[nodiscard]] Range range() const;

  [[nodiscard]] int64_t offset() const { return offset_; }
  [[nodiscard]] std::span<const Term> terms() const;
  /// The atom, if this is one atom and nothing more.
  [[nodiscard]] const Atom* as_atom() const;

  /// Has index_bit(n) set for each loop index n that occurs.
  [[nodiscard]] uint64_t index_mask() const;
  [[nodiscard]] uint64_t hash() const;
  /// Such as `2*batch + (sequence + 1)/2`, where / and % round down. Loop indices are `$0`, `$1`.
  /// A name that is not an identifier is quoted.
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Dim& other) const;

 private:
  friend struct DimFactory;
  struct Sum;

  int64_t offset_ = 0;
  std::shared_ptr<const Sum> sum_;
};

struct Atom {
  enum class Kind : uint8_t { symbol, index, floor_div, mod, min, max };
  Kind kind;
  std::string name;                ///< Of a symbol, or of an abbreviated atom.
  int64_t number = 0;              ///< Of an index.
  std::optional<int64_t> typical;  ///< Of a symbol.
  Dim left;                        ///< The first operand, or an index's extent.
  Dim right;
  Range range;
  uint64_t index_mask = 0;
  uint64_t hash = 0;
  /// How many atoms it takes to write this one.
  int64_t length = 1;
  /// Null unless the atom is abbreviated. One that has a loop index in it never is.
  std::shared_ptr<const Abbreviation> abbreviation;
};

struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// Indices from 63 up share a bit.
constexpr uint64_t index_bit(int64_t number) { return uint64_t{1} << (number < 63 ? number : 63); }

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Rounds down. A zero divisor gives 0 when evaluated, but simplification takes divisors not to be zero.
Dim floor_div(const Dim& a, const Dim& b);
/// `a - b * floor_div(a, b)`, and 0 for a zero divisor.
Dim mod(const Dim& a, const Dim& b);
/// For a positive divisor.
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

/// One abbreviated atom with the value of `dim`, which has no loop indices.
Dim abbreviated(const Dim& dim);
/// The text that the name of an abbreviated atom stands for.
std::string definition_of(const Atom& atom);

/// Conditions are the numbers 0 and 1.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
Dim choose(const Dim& condition, const Dim& if_true, const Dim& if_false);

/// True only if `a <= b` for all values of the symbols and indices.
bool provably_at_most(const Dim& a, const Dim& b);

/// Gives the replacement of a symbol, an index or an abbreviated atom, or nothing to keep it.
using Substitution = std::function<std::optional<Dim>(const Atom&)>;
Dim substitute(const Dim& dim, const Substitution& replacement);
/// `value_of` is asked for symbols and indices.
int64_t evaluate(const Dim& dim, const std::function<int64_t(const Atom&)>& value_of);
/// The same in floating point, for cost models: it cannot overflow.
double estimate(const Dim& dim, const std::function<int64_t(const Atom&)>& value_of);
/// The symbols that occur, each once. Those in the extents of indices do not count.
std::vector<Dim> symbols_in(const Dim& dim);

/// The `c` for which `dim` is `c * index + rest` with neither `c` nor `rest` depending on that index, if there is one.
std::optional<Dim> stride_along(const Dim& dim, int64_t index_number);
/// An equal expression in which `n * (x / n) + x % n` has become `x`.
Dim recombine_digits(const Dim& dim);

struct DimHash {
  size_t operator()(const Dim& dim) const { return dim.hash(); }
};

}  // namespace onnxc
