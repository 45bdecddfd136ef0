#pragma once

#include "compiler/ir/function.h"

// Tensor operations with NumPy's meaning, which append nodes to the function of their operands. They make no node for
// an operation that changes nothing, and add a Check for each condition on shapes that they cannot prove.
// What can never hold throws UserError. Negative axes count from the end.

namespace onnxc::ir {

Value constant(Function& function, Tensor tensor);
Value scalar(Function& function, Scalar value);
/// A scalar of the element type of `like`.
Value scalar_like(Value like, double value);
/// A Dims node, or a Constant if all values are constant.
Value dims(Function& function, std::vector<Dim> values, Ints shape, ElementType element = ElementType::i64);
Value filled(Function& function, Scalar value, const Shape& shape);

/// The elements of a Dims node, or of an integer or boolean Constant of at most `largest_tracked` elements.
std::optional<std::vector<Dim>> known_elements(Value value);
inline constexpr int64_t largest_tracked = 1024;
/// The one value that all elements have, if they are a constant, or a view of a constant, of one element.
std::optional<Scalar> uniform_value(Value value);

/// `what` is the message for when the condition fails; both values are added to it.
void require_equal(Function& function, const Dim& a, const Dim& b, std::string_view what);
void require_at_most(Function& function, const Dim& a, const Dim& b, std::string_view what);
/// The value of an integer tensor of one element: known, or else a new symbol bound at run time.
Dim to_dim(Value value, std::string_view name_hint, Range range = {0, largest_dimension});
/// Throws UserError unless `-rank <= axis < rank`.
int64_t normalized_axis(int64_t axis, int64_t rank);

Value reshape(Value x, Shape shape);
/// Requires that `x` has `shape` axis by axis, and gives it that spelling.
Value with_shape(Value x, const Shape& shape, std::string_view what);
Value unsqueeze(Value x, int64_t axis);
Value transpose(Value x, Ints order);
Value swap_axes(Value x, int64_t a, int64_t b);
/// The caller ensures that the elements exist.
Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1);
Shape broadcast_shapes(Function& function, const Shape& a, const Shape& b);
Value broadcast_to(Value x, const Shape& shape);
Value concat(Values parts, int64_t axis);
Value gather(Value data, Value indices, int64_t axis);
/// Pads with a scalar. Negative amounts crop.
Value pad(Value x, std::span<const Dim> before, std::span<const Dim> after, Value fill);
Value pad(Value x, std::span<const Dim> before, std::span<const Dim> after, Scalar fill);
/// A Dequantize, Quantize or Center of `x`. The `parameters` are aligned on the right, and empty ones are left out.
Value quantization(Operation operation, Value x, const Values& parameters);

Value map(ScalarOp op, Values operands);
Value cast(Value x, ElementType type);
inline Value as_f32(Value x) { return cast(x, ElementType::f32); }
Value bitcast(Value x, ElementType type);
Value select(Value condition, Value if_true, Value if_false);
Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
inline Value operator+(Value a, double b) { return a + scalar_like(a, b); }
inline Value operator-(Value a, double b) { return a - scalar_like(a, b); }
inline Value operator*(Value a, double b) { return a * scalar_like(a, b); }
inline Value operator/(Value a, double b) { return a / scalar_like(a, b); }
inline Value operator-(double a, Value b) { return scalar_like(b, a) - b; }
inline Value operator/(double a, Value b) { return scalar_like(b, a) / b; }

/// The axes stay, with size 1.
Value reduce(ReduceKind kind, Value x, Ints axes);
/// A sum divided by the count.
Value mean(Value x, const Ints& axes);
Value matmul(Value a, Value b);

}  // namespace onnxc::ir
