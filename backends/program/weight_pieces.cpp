#include "backends/program/weight_pieces.h"

#include <algorithm>
#include <map>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/rounded_blocks.h"

namespace onnxc::backends {
namespace {

using namespace ir;

/// The positions from `start` to `end` along an axis.
struct Part {
  int64_t axis;
  int64_t start;
  int64_t end;

  auto operator<=>(const Part&) const = default;
  [[nodiscard]] Part along(int64_t other) const { return {other, start, end}; }
};

/// Moves slices towards the constants, of which they are free views.
class Slicer {
 public:
  Value take(Value value, Part part) {
    if (part.start == 0 && value.dim(part.axis) == part.end) return value;
    Value& known = known_[value][part];
    if (known) return known;
    const std::optional<Value> pushed = depth_ < deepest ? from_operands(value, part) : std::nullopt;
    return known = pushed ? *pushed : slice(value, part.axis, part.start, part.end - part.start);
  }

 private:
  /// A longer chain of operations on one weight is evaluated whole.
  static constexpr int deepest = 64;

  std::optional<Value> from_operands(Value value, Part part) {
    const Node& node = value.node();
    if (const auto* concat = node.as<Concat>(); concat != nullptr && concat->axis == part.axis)
      return from_parts(node, part);
    const std::optional<Part> source = source_of(value, part);
    if (!source) return std::nullopt;
    Values operands = node.operands();
    for (Value& operand : operands) {
      const bool broadcasts = node.as<Map>() != nullptr || is_quantization(node.operation());
      const int64_t axis = broadcasts ? source->axis - value.rank() + operand.rank() : source->axis;
      if (broadcasts && (axis < 0 || operand.dim(axis) == 1)) continue;
      ++depth_;
      operand = take(operand, source->along(axis));
      --depth_;
    }
    Operation operation = node.operation();
    if (auto* reshape = std::get_if<Reshape>(&operation)) reshape->shape[part.axis] = part.end - part.start;
    Function& function = value.function();
    const Origins outer = function.set_origins(node.origins());
    const Value result = function.make(std::move(operation), std::move(operands));
    function.set_origins(outer);
    return result;
  }

  Value from_parts(const Node& concatenation, Part part) {
    Values parts;
    int64_t offset = 0;
    for (const Value operand : concatenation.operands()) {
      const int64_t size = operand.dim(part.axis).value();
      const Part inside{part.axis, std::max<int64_t>(part.start - offset, 0), std::min(part.end - offset, size)};
      if (inside.start < inside.end) parts.push_back(take(operand, inside));
      offset += size;
    }
    return concat(std::move(parts), part.axis);
  }

  /// The part of each operand from which the same operation gives `part` of `value`.
  static std::optional<Part> source_of(Value value, Part part) {
    const Node& node = value.node();
    const auto same_if = [&](bool independent) { return independent ? std::optional(part) : std::nullopt; };
    const auto columns = [&](int64_t panel) {
      return Part{part.axis + 1, part.start * panel, std::min(part.end * panel, node.operand(0).dim(-1).value())};
    };
    if (is_any_of<Map, Narrow, Center, Concat>(node.operation())) return part;
    if (const auto* transpose = node.as<Transpose>()) return part.along(transpose->order[part.axis]);
    if (const auto* reduce = node.as<Reduce>()) return same_if(std::ranges::count(reduce->axes, part.axis) == 0);
    if (const auto* quantize = node.as<Quantize>()) return same_if(quantize->block == 1 || quantize->axis != part.axis);
    if (const auto* dequantize = node.as<Dequantize>())
      return same_if(dequantize->block == 1 || dequantize->axis != part.axis);
    if (const auto* fit = node.as<FitScales>()) return same_if(fit->axis != part.axis);
    if (node.as<SplitBytes>() != nullptr) return same_if(part.axis != value.rank() - 1);
    if (const auto* pack = node.as<Pack>()) {
      return part.axis == value.rank() - 3 ? columns(pack->panel) : same_if(part.axis < value.rank() - 3);
    }
    if (const auto* pack = node.as<PackBlocks>()) {
      if (is_rounded(pack->format)) return same_if(part.axis < value.rank() - 2);
      if (part.axis == 0) return columns(pack->format.panel);
    }
    if (node.as<Reshape>() == nullptr) return std::nullopt;
    const Dim before = product(std::span(value.shape()).first(part.axis));
    const Shape& shape = node.operand(0).shape();
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == value.dim(part.axis) && product(std::span(shape).first(axis)) == before)
        return part.along(axis);
    }
    return std::nullopt;
  }

  ValueMap<std::map<Part, Value>> known_;
  int depth_ = 0;
};

}  // namespace

Values pieces_of(Value weight, int64_t piece_bytes) {
  const int64_t bytes = weight.type().bytes().value();
  if (bytes <= 2 * piece_bytes || bit_width(weight.element()) < 8) return {weight};
  const int64_t axis =
      std::ranges::find_if(weight.shape(), [](const Dim& dim) { return dim != 1; }) - weight.shape().begin();
  if (axis == weight.rank()) return {weight};
  const int64_t size = weight.dim(axis).value();
  const int64_t step = std::max<int64_t>(piece_bytes / (bytes / size), 1);
  Slicer slicer;
  Values pieces;
  for (int64_t start = 0; start < size; start += step)
    pieces.push_back(slicer.take(weight, {axis, start, std::min(start + step, size)}));
  return pieces;
}

}  // namespace onnxc::backends
