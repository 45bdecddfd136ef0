#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/ir/type.h"
#include "compiler/support/tensor.h"

// The IR's operations. Each lists its attributes once, in ONNXC_OPERATION, which gives it equality and lets the
// printer and the parser visit them. Axes are never negative.

#define ONNXC_OPERATION(Struct, text, ...)                      \
  static constexpr std::string_view name = text;                \
  static constexpr std::string_view field_names = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }               \
  auto fields() const { return std::tie(__VA_ARGS__); }         \
  bool operator==(const Struct&) const = default

namespace onnxc::ir {

class Function;
using Ints = std::vector<int64_t>;

// Sources.

/// An argument of the function. A weight is fixed at compile time, but may differ at each call site.
struct Parameter {
  Type type;
  bool weight = false;
  ONNXC_OPERATION(Parameter, "parameter", type, weight);
};

struct Constant {
  Tensor tensor;
  ONNXC_OPERATION(Constant, "constant", tensor);
};

/// A small integer or boolean tensor whose elements are symbolic, such as the result of ONNX's Shape.
struct Dims {
  ElementType element = ElementType::i64;
  Ints shape;
  std::vector<Dim> values;
  ONNXC_OPERATION(Dims, "dims", element, shape, values);
};

// Primitives.

/// Element-wise. Shapes are aligned on the right, and each dimension is the result's or the constant 1.
struct Map {
  ScalarOp op = ScalarOp::add;
  ElementType target = ElementType::f32;  ///< Of cast and bitcast; else left as it is.
  /// During import, marks a cast that the model spells out, whose rounding must stay.
  bool spelled_out = false;
  ONNXC_OPERATION(Map, "map", op, target, spelled_out);
};

/// The element counts must be equal at run time; whoever cannot prove that adds a Check.
struct Reshape {
  Shape shape;
  ONNXC_OPERATION(Reshape, "reshape", shape);
};

/// Axis k of the result is axis order[k] of the operand.
struct Transpose {
  Ints order;
  ONNXC_OPERATION(Transpose, "transpose", order);
};

/// Along each axis, element i of the result is element `start + i * step`, which must exist.
struct Slice {
  std::vector<Dim> starts;
  std::vector<Dim> steps;
  Shape shape;
  ONNXC_OPERATION(Slice, "slice", starts, steps, shape);
};

/// Aligned on the right. Each dimension of the operand is the result's or 1, which may be settled only at run time.
struct Broadcast {
  Shape shape;
  ONNXC_OPERATION(Broadcast, "broadcast", shape);
};

struct Concat {
  int64_t axis = 0;
  ONNXC_OPERATION(Concat, "concat", axis);
};

/// (data, scalar fill), with an amount for each axis. Negative amounts crop, by no more than there is.
struct Pad {
  std::vector<Dim> before;
  std::vector<Dim> after;
  ONNXC_OPERATION(Pad, "pad", before, after);
};

/// (data, indices), as ONNX's Gather. Negative indices count from the end; one out of range fails the run.
struct Gather {
  int64_t axis = 0;
  ONNXC_OPERATION(Gather, "gather", axis);
};

/// (data, positions, updates): a copy of data in which each update, in order, replaces or is combined with the
/// element at its row-major position. Positions are i64, shaped as the updates, and in range or negative, which drops
/// the update. Those of a `distinct` scatter are never negative.
///
/// After fusion, the positions and the updates may be formulas over `shape` instead, which read the operands.
struct Scatter {
  std::optional<ReduceKind> combine;
  bool distinct = false;  ///< No two positions are equal, so the order of the updates does not matter.
  bool in_place = false;  ///< The result has the memory of data, which nothing reads later. No pass may follow this.
  Shape shape;
  Expr position;
  Expr update;
  ONNXC_OPERATION(Scatter, "scatter", combine, distinct, in_place, shape, position, update);
};

/// The axes, in ascending order, stay in the result with size 1.
struct Reduce {
  ReduceKind kind = ReduceKind::sum;
  Ints axes;
  ONNXC_OPERATION(Reduce, "reduce", kind, axes);
};

/// The running reduction along an axis.
struct Scan {
  ReduceKind kind = ReduceKind::sum;
  int64_t axis = 0;
  bool exclusive = false;  ///< Each result leaves out the element at its own place.
  bool reverse = false;    ///< Runs from the end of the axis.
  ONNXC_OPERATION(Scan, "scan", kind, axis, exclusive, reverse);
};

/// The i64 indices that put the last axis in order. Ties keep their order, and NaN is the greatest value.
struct Sort {
  bool descending = false;
  ONNXC_OPERATION(Sort, "sort", descending);
};

/// The first `count` indices in the order of Sort along an axis, which must have as many.
struct TopK {
  int64_t axis = 0;
  Dim count;
  bool descending = false;
  ONNXC_OPERATION(TopK, "top_k", axis, count, descending);
};

/// The i64 index of the first, or the `last`, minimum or maximum along an axis, which stays with size 1. A NaN wins.
struct ArgReduce {
  ReduceKind kind = ReduceKind::max;
  int64_t axis = 0;
  bool last = false;
  ONNXC_OPERATION(ArgReduce, "arg_reduce", kind, axis, last);
};

/// The i64 positions at which a boolean vector holds, in order. There must be exactly `count`.
struct TruePositions {
  Dim count;
  ONNXC_OPERATION(TruePositions, "true_positions", count);
};

/// (boxes [batches, n, 4], scores [batches, classes, n], greatest overlap, and optionally a score to exceed), all f32,
/// to i64 [batches, classes, limit]. A box is its lower and then its upper corner. Each class goes through the boxes by
/// descending score, ties in order and NaN left out, and takes those whose intersection over union with none taken
/// before exceeds the greatest overlap. The indices of the taken boxes are followed by -1.
struct SuppressBoxes {
  Dim limit;
  ONNXC_OPERATION(SuppressBoxes, "suppress_boxes", limit);
};

/// The discrete Fourier transform of f32 or f64 [lines, samples, parts] along axis 1, which is cut or padded
/// with zeros to `length`. The parts are a real one, or a real and an imaginary one; the result has both. A `onesided`
/// transform gives `length / 2 + 1` bins. Its inverse takes those, and gives real parts only.
struct Fourier {
  Dim length;
  bool inverse = false;  ///< Also divides by the length.
  bool onesided = false;
  ONNXC_OPERATION(Fourier, "fourier", length, inverse, onesided);
};

/// [batch..., M, K] times [K, N], or times [batch..., K, N] of equal rank, whose batch axes broadcast as in Map.
struct MatMul {
  ONNXC_OPERATION(MatMul, "matmul");
};

/// (input [N, C, spatial...], weights [M, C / groups, kernel...]), without bias. Padding is zeros.
struct Conv {
  Ints strides;
  Ints dilations;
  std::vector<Dim> pads_before;
  std::vector<Dim> pads_after;
  int64_t groups = 1;
  ONNXC_OPERATION(Conv, "conv", strides, dilations, pads_before, pads_after, groups);
};

/// Each element of the result is `element` at its indices. See Formula for making one.
struct Compute {
  Shape shape;
  Expr element;
  ONNXC_OPERATION(Compute, "compute", shape, element);
};

// Control. Branches and loop bodies are functions of their own, which get what they capture as arguments.
// Symbols are shared by the whole module, and each is bound in one place: by an input or by one of these nodes.

/// Arguments have exactly the types of the parameters.
struct Call {
  Function* callee = nullptr;
  ONNXC_OPERATION(Call, "call", callee);
};

/// (boolean scalar, arguments...). Both branches take all the arguments. Each dimension in `results` is either the
/// same as in both branches, or a symbol listed in `binds`, which takes the size that the branch gave.
struct If {
  Function* then_branch = nullptr;
  Function* else_branch = nullptr;
  std::vector<Type> results;
  std::vector<Dim> binds;
  ONNXC_OPERATION(If, "if", then_branch, else_branch, results, binds);
};

/// (i64 trip limit, boolean go, carried..., captured...) to (carried..., stacked...). While trips remain and go holds,
/// `body` takes (i64 trip number, carried..., captured...) to (go, carried..., items to stack...); all three are
/// scalars. A dimension of a carried parameter that changes between trips is a symbol listed in `binds`; after the loop
/// it holds the last size. The stacked results have `trips` as their first dimension: a symbol in `binds`, or else an
/// expression known to be the number of trips. The shapes of stacked items are known before the loop starts.
struct Loop {
  Function* body = nullptr;
  int64_t carried = 0;
  Dim trips;
  std::vector<Dim> binds;
  ONNXC_OPERATION(Loop, "loop", body, carried, trips, binds);
};

/// Gives `symbol` the value of an i64 tensor of one element. A value outside the symbol's range fails the run.
/// No results. This is how sizes come to depend on data.
struct Bind {
  Dim symbol;
  ONNXC_OPERATION(Bind, "bind", symbol);
};

/// Fails the run unless `left == right`, or with `at_most`, unless `left <= right`. No operands and no results.
struct Check {
  Dim left;
  Dim right;
  bool at_most = false;
  std::string message;
  ONNXC_OPERATION(Check, "check", left, right, at_most, message);
};

/// u64 [2], from which all random numbers follow: a hash of the session's seed and of the number of the run, and that
/// number alone. It is the same throughout a run. No operands.
struct RunKey {
  ONNXC_OPERATION(RunKey, "run_key");
};

// Composites, each defined by its decomposition.

struct Softmax {
  int64_t axis = 0;
  ONNXC_OPERATION(Softmax, "softmax", axis);
};

/// `y / sqrt(mean(y * y) + epsilon)` over the axes from `first_axis` on. In a layer norm, which is `centered`, y is the
/// operand less its mean; in an RMS norm it is the operand. Scale and bias are separate Map nodes.
struct Normalize {
  int64_t first_axis = 0;
  double epsilon = 0;
  bool centered = true;
  ONNXC_OPERATION(Normalize, "normalize", first_axis, epsilon, centered);
};

/// (query [batch..., S, D], key [batch..., T, D], value [batch..., T, E], and optionally a bias that broadcasts to
/// [batch..., S, T] as in Map): `softmax(scale * query * transpose(key) + bias) * value`. Batch axes are equal.
/// A boolean mask, which broadcasts likewise, may follow the bias. Where it is false the score is the bias alone, even
/// if the product is NaN.
struct Attention {
  double scale = 1;
  bool zero_nan_rows = false;  ///< Probabilities that are NaN, as in a wholly masked row, count as 0.
  ONNXC_OPERATION(Attention, "attention", scale, zero_nan_rows);
};

/// Casts floats to f16 or bf16. Finite values beyond that type's range are clipped to it; infinities stay.
struct Narrow {
  ElementType element = ElementType::f16;
  ONNXC_OPERATION(Narrow, "narrow", element);
};

/// u8 [..., n] to the integers of 4 or 2 bits in those bytes, lowest first: [..., 2 * n] or [..., 4 * n].
struct SplitBytes {
  ElementType element = ElementType::u4;
  ONNXC_OPERATION(SplitBytes, "split_bytes", element);
};

// Quantization at every granularity. Scales and zero points have the rank of the values. Each of their dimensions is 1,
// which broadcasts, or that of the values, except that along `axis` one entry serves a `block` of values.

/// (numbers of at most 8 bits, float scales, and optionally zero points of any type) to f32:
/// `(value - zero point) * scale`.
struct Dequantize {
  int64_t axis = 0;
  int64_t block = 1;
  bool round_left = false;  ///< A product with the result may round its left operand to 8 bits, block by block.
  /// A codebook, as for NF4. If there is one, the values are u4, each stands for its entry, and there are no zero
  /// points.
  std::vector<double> levels;
  /// If 5 or 6, the values are i8 that fit so many bits, in which they may be stored. There are no zero points then.
  int64_t bits = 0;
  ONNXC_OPERATION(Dequantize, "dequantize", axis, block, round_left, levels, bits);
};

/// The reverse, from f32: `round(x / scale) + zero point`, clipped to the range of the integer `element`, which is also
/// the type of the zero points. NaN gives its lowest value.
struct Quantize {
  int64_t axis = 0;
  int64_t block = 1;
  ElementType element = ElementType::u8;
  int64_t bits = 0;  ///< If 5 or 6, `element` is i8, and the range is that of so many bits.
  ONNXC_OPERATION(Quantize, "quantize", axis, block, element, bits);
};

/// f32 to a bf16 scale for each block, with which signed integers of so many `bits` come close to it. See
/// fit_scales.h.
struct FitScales {
  int64_t axis = 0;
  int64_t block = 1;
  int64_t bits = 8;
  ONNXC_OPERATION(FitScales, "fit_scales", axis, block, bits);
};

/// (data, and for each of the ascending `axes` i32 positions and float weights, both [taps, size]): a separable filter.
/// Along each axis, element i becomes the weighted sum of the elements at column i of the positions, which must exist.
/// The data is cast to the type of the weights.
struct Resample {
  Ints axes;
  ONNXC_OPERATION(Resample, "resample", axes);
};

/// (float images [N, C, spatial...], i64 [G] that says which image each group of points reads, and for each spatial
/// axis i32 positions and weights, both [G, points..., taps]) to [G, C, points...]. Each point combines one term for
/// every choice of a tap on each axis: the element there times their weights. A term with a negative position is left
/// out. The tables' axes over points broadcast as in Map.
struct SamplePoints {
  ReduceKind combine = ReduceKind::sum;
  bool channels_last = false;  ///< The images are [N, spatial..., C].
  ONNXC_OPERATION(SamplePoints, "sample_points", combine, channels_last);
};

/// (unsigned keys [rows, columns], nodes, trees [groups, count, 2], float votes [leaves, width]) to [rows, groups,
/// width]: for each group of trees, the combined votes of the leaves that a row reaches. See decision_trees.h.
struct DecisionTrees {
  ReduceKind combine = ReduceKind::sum;
  int64_t depth = 0;        ///< The most steps from a root to a leaf.
  int64_t usual_depth = 0;  ///< The mean of that over the leaves, for cost models.
  ONNXC_OPERATION(DecisionTrees, "decision_trees", combine, depth, usual_depth);
};

/// (u8 or i8, and optionally zero points of that type) to the i32 `value - zero point`, as integer products take it.
struct Center {
  ONNXC_OPERATION(Center, "center");
};

// Lowered forms, which back ends take whole. An epilogue gives each element of the result from the accumulator, the
// result's indices and loads from the operands after the matrices. The first two operands of a contraction are:
//
// - f32, and f32, f16, bf16 or the result of PackBlocks. The accumulator is f32. With `round_left`, a kernel may round
//   the left operand: to the type of a narrow right operand, or to 8 bits block by block for a quantized one.
// - bf16 and bf16, or f16 and f16, in pairs as below; or one of those and the result of PackBlocks.
//   The accumulator is f32.
// - i16 and i8 or i16, or else u8 or i8 and i8. The accumulator is the exact i32 sum. The n = 2 or 4 elements on the
//   left that share 32 bits meet n neighbours on the right: the matrix that went through Pack is [K / n, N * n].
//
// If `left` is not empty, the left operand is that formula over `left_shape`, and the first operand gives only its
// element type. The formula must be a view, which left_operand.h defines.

/// [batch..., K, N] to [batch..., ceil(N / panel), K, panel], padded with zeros.
struct Pack {
  int64_t panel = 1;
  ONNXC_OPERATION(Pack, "pack", panel);
};

/// A quantized [K, N] matrix as u32 [ceil(N / panel), ceil(K / block), words]. The words of a record hold, lowest bits
/// first: `panel` scales, `panel` zero points if there are any, and then for each 32 / bits rows a word for each
/// column. Values are unsigned. Without zero points, the middle of their range stands for zero. Padding is all zero
/// bits. Values of 5 or 6 bits are split in two, as packing.h shows.
struct BlockFormat {
  int64_t panel = 0;
  int64_t bits = 0;
  int64_t block = 0;
  ElementType scale = ElementType::f32;
  std::optional<ElementType> zero_point;
  std::vector<double> levels;  ///< As in Dequantize.
  bool operator==(const BlockFormat&) const = default;
};

/// The operands of a Dequantize of a matrix along axis 0, to `format`. The values are unsigned, or else they are
/// signed, have no zero points, and are moved up by half their range. For 16 bits, see rounded_blocks.h instead.
struct PackBlocks {
  BlockFormat format;
  ONNXC_OPERATION(PackBlocks, "pack_blocks", format);
};

/// A MatMul whose right operand went through Pack, or with `format`, through PackBlocks. If it is `paired`, the third
/// operand is another such matrix, whose sums are the second accumulator. After the batch axes, rows may have several.
///
/// With a `choice`, it is a grouped GEMM, as for a mixture of experts. The left operand is [batch, M, K], the right one
/// is a stack of packed matrices, and that i64 formula over the batch index says which of them each batch takes.
///
/// With a `prologue`, `left` need not be a view, and may be a norm. There is then one right matrix for all rows.
struct PackedMatMul {
  Dim columns;
  Expr epilogue;
  bool round_left = false;
  std::optional<BlockFormat> format;
  bool paired = false;
  Shape left_shape;
  Expr left;
  Expr choice;
  bool prologue = false;
  ONNXC_OPERATION(PackedMatMul, "packed_matmul", columns, epilogue, round_left, format, paired, left_shape, left,
                  choice, prologue);
};

/// A Conv from [N, spatial..., C] to [N, spatial..., channels], whose weights went through Pack in one of the
/// forms of conv_weights.h. The plain one is [groups, kernel... * C / groups, channels / groups].
struct PackedConv {
  Ints kernel;
  Ints strides;
  Ints dilations;
  std::vector<Dim> pads_before;
  std::vector<Dim> pads_after;
  int64_t channels = 0;
  Expr epilogue;
  bool round_left = false;
  Shape left_shape;
  Expr left;
  ONNXC_OPERATION(PackedConv, "packed_conv", kernel, strides, dilations, pads_before, pads_after, channels, epilogue,
                  round_left, left_shape, left);
};

// The next two pack nothing beforehand, and read their operands where they lie. Both operands are f32 or both are f64,
// and so is the accumulator. An operand whose formula is not empty is that formula over its shape, as with `left`
// above, but any formula without a reduction will do.

/// A MatMul with an epilogue.
struct DirectMatMul {
  Expr epilogue;
  Shape left_shape;
  Expr left;
  Shape right_shape;
  Expr right;
  ONNXC_OPERATION(DirectMatMul, "direct_matmul", epilogue, left_shape, left, right_shape, right);
};

/// A Conv with an epilogue. The channels stay first, and vectors run along the last spatial axis.
struct PlanarConv {
  Ints strides;
  Ints dilations;
  std::vector<Dim> pads_before;
  std::vector<Dim> pads_after;
  int64_t groups = 1;
  Expr epilogue;
  Shape left_shape;
  Expr left;
  ONNXC_OPERATION(PlanarConv, "planar_conv", strides, dilations, pads_before, pads_after, groups, epilogue, left_shape,
                  left);
};

/// An Attention that reads its inputs through formulas, over the indices of their shapes there. `bias` and `mask`
/// may be empty. `shape` is [batch..., S, E], and the result is that transposed by `order`, which keeps E last.
struct FusedAttention {
  Shape shape;
  Ints order;
  Dim keys;
  Dim depth;
  bool zero_nan_rows = false;
  Expr query;  ///< Includes the scale.
  Expr key;
  Expr value;
  Expr bias;
  Expr mask;
  /// Of the result. If it is f16 or bf16, a kernel may round the factors of its products to that too.
  ElementType element = ElementType::f32;
  ONNXC_OPERATION(FusedAttention, "fused_attention", shape, order, keys, depth, zero_nan_rows, query, key, value, bias,
                  mask, element);
};

/// A Fourier of the formula `signal` over `shape`, which reads the operands.
struct Fft {
  Dim length;
  bool inverse = false;
  bool onesided = false;
  Shape shape;
  Expr signal;
  ONNXC_OPERATION(Fft, "fft", length, inverse, onesided, shape, signal);
};

/// Formulas and contractions that run as one kernel, band by band. `body` takes the operands, and gives one band of the
/// result for each value of the symbols in `binds`, which run over `counts`. The bands follow each other in row-major
/// order. Only the body knows those symbols, and none of its shapes depends on them.
struct Bands {
  Function* body = nullptr;
  std::vector<Dim> binds;
  Shape counts;
  Shape shape;
  /// Where bands do not divide an axis, the last one along it starts this many elements early, and repeats them.
  Dim overlap;
  ONNXC_OPERATION(Bands, "bands", body, binds, counts, shape, overlap);
};

/// The query, key, value and any bias and mask, each with the shape that its formula runs over.
std::vector<Compute> inputs_of(const FusedAttention& attention);

using Operation =
    std::variant<Parameter, Constant, Dims, Map, Reshape, Transpose, Slice, Broadcast, Concat, Pad, Gather, Scatter,
                 Reduce, Scan, Sort, TopK, ArgReduce, TruePositions, SuppressBoxes, Fourier, Fft, MatMul, Conv, Compute,
                 Call, If, Loop, Bind, Check, RunKey, Softmax, Resample, SamplePoints, DecisionTrees, Normalize,
                 Attention, Narrow, SplitBytes, Dequantize, Quantize, FitScales, Center, Pack, PackBlocks, PackedMatMul,
                 PackedConv, DirectMatMul, PlanarConv, FusedAttention, Bands>;

std::string_view name_of(const Operation& operation);
/// The places where an operation names functions, and where it holds formulas; empty formulas are left out.
std::vector<Function**> callees_of(Operation& operation);
std::vector<Function*> callees_of(const Operation& operation);
std::vector<Expr*> formulas_of(Operation& operation);
std::vector<Expr> formulas_of(const Operation& operation);
/// The symbols that an operation gives values to, for the nodes after it.
std::vector<Dim> symbols_bound_by(const Operation& operation);
/// The operation with symbols replaced in all its attributes.
Operation substitute(Operation operation, const Substitution& replacement);

}  // namespace onnxc::ir
