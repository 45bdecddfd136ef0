#include "compiler/interpreter/elementwise.h"

#include <algorithm>
#include <cmath>

#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/scalar_math.h"

namespace onnxc::interpreter {
namespace {

using ir::ScalarOp;

/// Fills one row of the result. Position 0 is the result's, and the operands' follow.
using RowKernel = std::function<void(const Positions& start, const JointAxis& row)>;

template <class Op, class T = float>
RowKernel arithmetic(std::span<const View> operands, Tensor& result) {
  return [operands, &result](const Positions& start, const JointAxis& row) {
    T* out = place_in<T>(result) + start[0];
    const std::byte* a = operands[0].base.bytes().data() + start[1] * int64_t{sizeof(T)};
    const std::byte* b = operands[1].base.bytes().data() + start[2] * int64_t{sizeof(T)};
    const auto loop = [=, count = row.size](auto a_step, auto b_step) {
      for (int64_t i = 0; i < count; ++i) out[i] = Op()(read<T>(a, i * a_step), read<T>(b, i * b_step));
    };
    // Known steps let the loop be vectorized.
    constexpr std::integral_constant<int64_t, 0> still;
    constexpr std::integral_constant<int64_t, 1> unit;
    if (row.strides[1] == 1 && row.strides[2] == 1) return loop(unit, unit);
    if (row.strides[1] == 1 && row.strides[2] == 0) return loop(unit, still);
    if (row.strides[1] == 0 && row.strides[2] == 1) return loop(still, unit);
    loop(row.strides[1], row.strides[2]);
  };
}

struct Lesser {
  float operator()(float a, float b) const { return a < b || std::isnan(a) ? a : b; }
};
struct Greater {
  float operator()(float a, float b) const { return a > b || std::isnan(a) ? a : b; }
};

/// Widens narrow weights of `type` to f32 through a table of all their values. `operand` has each in one `Bits`.
template <class Bits>
RowKernel table_lookup(const ir::Map& map, ElementType type, const View& operand, Tensor& result) {
  std::vector<float> table(size_t{1} << (8 * sizeof(Bits)));
  for (size_t bits = 0; bits < table.size(); ++bits) {
    const std::array argument{Scalar::from_bits(type, bits)};
    table[bits] = static_cast<float>(apply_op(map.op, argument, map.target).as_double());
  }
  return [table = std::move(table), operand, &result](const Positions& start, const JointAxis& row) {
    float* out = place_in<float>(result) + start[0];
    const std::byte* in = operand.base.bytes().data();
    for (int64_t i = 0; i < row.size; ++i) out[i] = table[read<Bits>(in, start[1] + i * row.strides[1])];
  };
}

template <class From, class To, class Convert>
RowKernel converted(const View& operand, Tensor& result, Convert convert) {
  return [&operand, &result, convert](const Positions& start, const JointAxis& row) {
    To* out = place_in<To>(result) + start[0];
    const std::byte* in = operand.base.bytes().data() + start[1] * int64_t{sizeof(From)};
    const auto loop = [=, count = row.size](auto step) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here, and keeps its sign.
      for (int64_t i = 0; i < count; ++i) out[i] = static_cast<To>(convert(read<From>(in, i * step)));
    };
    row.strides[1] == 1 ? loop(std::integral_constant<int64_t, 1>()) : loop(row.strides[1]);
  };
}

template <class From>
RowKernel widened_integers(const View& operand, Tensor& result) {
  if (result.type() == ElementType::i16) return converted<From, int16_t>(operand, result, std::identity());
  return result.type() == ElementType::i32 ? converted<From, int32_t>(operand, result, std::identity()) : nullptr;
}

/// What quantized weights go through on their way to a kernel. Empty for anything else.
RowKernel on_small_integers(const ir::Map& map, std::span<const View> operands, Tensor& result) {
  const View& x = operands[0];
  if (x.type() == ElementType::i16) {
    if (map.op == ScalarOp::cast) return widened_integers<int16_t>(x, result);
    if (map.op == ScalarOp::add) return arithmetic<std::plus<>, int16_t>(operands, result);
    if (map.op == ScalarOp::sub) return arithmetic<std::minus<>, int16_t>(operands, result);
    if (map.op == ScalarOp::mul) return arithmetic<std::multiplies<>, int16_t>(operands, result);
  }
  if (x.type() != ElementType::u8 && x.type() != ElementType::i8) return nullptr;
  if (map.op == ScalarOp::bit_xor) return arithmetic<std::bit_xor<>, uint8_t>(operands, result);
  if (map.op == ScalarOp::bitcast) return converted<uint8_t, uint8_t>(x, result, std::identity());
  if (map.op != ScalarOp::cast) return nullptr;
  return x.type() == ElementType::u8 ? widened_integers<uint8_t>(x, result) : widened_integers<int8_t>(x, result);
}

/// `element` gets the position in each operand.
template <class To, class Element>
RowKernel strided(Tensor& result, Element element) {
  return [&result, element](const Positions& start, const JointAxis& row) {
    To* out = place_in<To>(result) + start[0];
    for (int64_t i = 0; i < row.size; ++i) {
      out[i] = element(start[1] + i * row.strides[1], start[2] + i * row.strides[2], start[3] + i * row.strides[3]);
    }
  };
}

/// The comparison and the choice of f32 elements. Empty for anything else.
RowKernel on_choices(const ir::Map& map, std::span<const View> operands, Tensor& result) {
  if (operands.back().type() != ElementType::f32) return nullptr;
  std::array<const std::byte*, 3> in{};
  std::ranges::transform(operands, in.begin(), [](const View& x) { return x.base.bytes().data(); });
  if (map.op == ScalarOp::less) {
    return strided<bool>(result,
                         [in](int64_t a, int64_t b, int64_t) { return read<float>(in[0], a) < read<float>(in[1], b); });
  }
  if (map.op != ScalarOp::select) return nullptr;
  return strided<uint32_t>(result, [in](int64_t test, int64_t a, int64_t b) {
    return read<uint8_t>(in[0], test) != 0 ? read<uint32_t>(in[1], a) : read<uint32_t>(in[2], b);
  });
}

RowKernel one_by_one(const ir::Map& map, std::span<const View> operands, Tensor& result) {
  return [map, operands, &result](const Positions& start, const JointAxis& row) {
    std::array<Scalar, 3> arguments;
    for (int64_t i = 0; i < row.size; ++i) {
      for (size_t k = 0; k < operands.size(); ++k) {
        arguments.at(k) = operands[k].base.at(start[k + 1] + i * row.strides[k + 1]);
      }
      result.set(start[0] + i, apply_op(map.op, std::span(arguments).first(operands.size()), map.target));
    }
  };
}

RowKernel choose_kernel(const ir::Map& map, std::span<const View> operands, Tensor& result) {
  const int width = bit_width(operands[0].type());
  if (RowKernel kernel = on_small_integers(map, operands, result)) return kernel;
  if (RowKernel kernel = on_choices(map, operands, result)) return kernel;
  if (result.type() != ElementType::f32) return one_by_one(map, operands, result);
  if (map.op == ScalarOp::add) return arithmetic<std::plus<>>(operands, result);
  if (map.op == ScalarOp::sub) return arithmetic<std::minus<>>(operands, result);
  if (map.op == ScalarOp::mul) return arithmetic<std::multiplies<>>(operands, result);
  if (map.op == ScalarOp::div) return arithmetic<std::divides<>>(operands, result);
  if (map.op == ScalarOp::min) return arithmetic<Lesser>(operands, result);
  if (map.op == ScalarOp::max) return arithmetic<Greater>(operands, result);
  if (map.op == ScalarOp::cast && operands[0].type() == ElementType::bf16) {
    return converted<uint16_t, uint32_t>(operands[0], result, [](uint32_t bits) { return bits << 16; });
  }
  if (map.op == ScalarOp::cast && width <= 16 && result.size() > int64_t{1} << width) {
    const View& x = operands[0];
    if (width == 16) return table_lookup<uint16_t>(map, x.type(), x, result);
    // Spreading a base of narrower elements pays only if much of it is read.
    if (width == 8 || ((width == 4 || width == 2) && x.base.size() <= 16 * result.size())) {
      return table_lookup<uint8_t>(map, x.type(), one_in_each_byte(x, BufferPool()), result);
    }
  }
  return one_by_one(map, operands, result);
}

}  // namespace

void evaluate_map(const ir::Map& map, std::span<const View> operands, Tensor& result) {
  if (map.op == ScalarOp::cast && result.type() == ElementType::u8 && is_unsigned_integer(operands[0].type()) &&
      bit_width(operands[0].type()) < 8) {
    return evaluate_map({ScalarOp::bitcast, ElementType::u8}, std::array{one_in_each_byte(operands[0], BufferPool())},
                        result);
  }
  std::vector<View> views{result};
  for (const View& operand : operands) views.push_back(operand.broadcast(result.shape()));
  if (result.size() == 0) return;
  std::vector<JointAxis> axes = joint_axes(views);
  const JointAxis row = axes.back();
  axes.pop_back();
  const RowKernel kernel = choose_kernel(map, operands, result);
  for_each_position(axes, offsets_of(views), [&](const Positions& start) { kernel(start, row); });
}

}  // namespace onnxc::interpreter
