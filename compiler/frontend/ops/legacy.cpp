// Opsets 1 to 6, and the experimental operators that ONNX has retired. Most entries here adapt a node and hand it to
// the entry of a later opset.

#include <algorithm>
#include <array>

#include "compiler/frontend/ops/activation.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

/// The second operand lines up with the first from `axis` on, not from the end.
void align_second_operand(Op& op) {
  const bool broadcasts = op.flag("broadcast");
  if (op.find<int64_t>("axis") == nullptr || !broadcasts) return;
  const Value b = op.input(1);
  const int64_t rank = op.input(0).rank();
  if (product(b.shape()) == 1 && b.rank() <= rank) return;
  const int64_t trailing = rank - op.axis(rank, 0) - b.rank();
  if (trailing < 0) fail("{} does not fit the first operand at that axis", b.type().to_string());
  op.set_item(1, regroup(b, joined(b.shape(), Shape(trailing, 1))));
}

/// A vector of slopes has one for each channel, as in Caffe.
void align_slopes(Op& op) {
  const Value slopes = op.input(1);
  if (slopes.rank() == 1 && slopes.dim(0) != 1 && op.input(0).rank() > 2)
    op.set_item(1, along_axis(slopes, op.input(0), 1));
}

void require_test_mode(Op& op) {
  if (!op.flag("is_test", true) && op.attribute("ratio", 0.5F) > 0)
    unimplemented("attribute \"is_test\" is 0, and training is not supported before opset 12");
}

/// Gives CastLike an example of the type that the attribute names.
void add_example_of_type(Op& op) {
  using enum ElementType;
  constexpr std::array<std::pair<std::string_view, ElementType>, 12> types = {{{"FLOAT", f32},
                                                                               {"DOUBLE", f64},
                                                                               {"FLOAT16", f16},
                                                                               {"BOOL", boolean},
                                                                               {"INT8", i8},
                                                                               {"INT16", i16},
                                                                               {"INT32", i32},
                                                                               {"INT64", i64},
                                                                               {"UINT8", u8},
                                                                               {"UINT16", u16},
                                                                               {"UINT32", u32},
                                                                               {"UINT64", u64}}};
  const auto& name = op.required<std::string>("to");
  const auto* found = std::ranges::find(types, name, &std::pair<std::string_view, ElementType>::first);
  if (found == types.end()) unimplemented("attribute \"to\" asks for type {}, which is not supported", quote(name));
  op.set_item(1, zeros(op.function(), found->second, {}));
}

/// The inputs are one count and its axis.
void spread_repeats(Op& op) {
  const int64_t rank = op.input(0).rank();
  const Axes axis(op.function(), cast(as_scalar(op.input(2)), ElementType::i64), rank);
  const Dim count = size_in(cast(op.input(1), ElementType::i64), "tiles");
  op.set_item(1, int_list(op.function(), axis.spread({count}, Shape(rank, 1), any_size)));
}

void add_image_scales(Op& op) {
  op.set_item(1,
              float_list(op.function(), {1, 1, op.required<float>("height_scale"), op.required<float>("width_scale")}));
}

Value image_scaler(Op& op) {
  const Value x = widened(op.input(0, 4));
  const Value scaled = x * op.attribute("scale", 1.0F);
  const std::vector<float> biases = op.floats("bias");
  const Value bias = biases.empty() ? Value() : cast(float_list(op.function(), biases), x.element());
  return cast(plus_optional(scaled, along_axis(bias, x, 1)), op.input(0).element());
}

Value crop(Op& op) {
  Value x = op.input(0, 4);
  const Shape border = sizes_in(int_list(op.function(), op.required<Ints>("border")), "border");
  const Shape sizes = sizes_in(int_list(op.function(), op.attribute("scale", Ints())), "scale");
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2))
    fail("attribute \"border\" must have 4 values, and \"scale\" 2");
  for (const int64_t axis : {2, 3}) {
    // The borders are left, top, right and bottom.
    const Dim& start = border[3 - axis];
    const Dim size = sizes.empty() ? x.dim(axis) - start - border[5 - axis] : sizes[axis - 2];
    require_at_most(op.function(), 0, size, "the borders are wider than the image");
    require_at_most(op.function(), start + size, x.dim(axis), "the crop reaches outside the image");
    x = slice(x, axis, start, size);
  }
  return x;
}

Value parametric_softplus(Op& op) {
  const Value x = widened(op.input(0));
  const Value y = activation_named("Softplus").apply(x * op.required<float>("beta"), 0, 0);
  return cast(y * op.required<float>("alpha"), op.input(0).element());
}

void add_retired(Table& table) {
  table.add("ImageScaler", since(1), image_scaler);
  table.add("Crop", since(1), crop);
  table.add("Scale", since(1), [](Op& op) { return op.input(0) * op.attribute("scale", 1.0F); });
  table.add("ParametricSoftplus", since(1), parametric_softplus);
}

}  // namespace

void add_legacy(Table& table) {
  // These have lost only harmless attributes, or their importers know the difference.
  for (const char* name : {"Abs",
                           "BatchNormalization",
                           "Ceil",
                           "Clip",
                           "Elu",
                           "Exp",
                           "Floor",
                           "GRU",
                           "GlobalLpPool",
                           "HardSigmoid",
                           "InstanceNormalization",
                           "LSTM",
                           "LeakyRelu",
                           "Log",
                           "LpPool",
                           "Max",
                           "Mean",
                           "MeanVarianceNormalization",
                           "Min",
                           "Neg",
                           "Pad",
                           "RNN",
                           "Reciprocal",
                           "Relu",
                           "Selu",
                           "Sigmoid",
                           "Sqrt",
                           "Sum",
                           "Tanh",
                           "ThresholdedRelu"}) {
    table.versions("", name).front().since = 1;
  }
  const auto builder_of = [&](std::string_view name, int64_t opset) { return table.find("", name, opset)->build; };
  const auto adapt = [&](std::string_view name, void (*prepare)(Op&), const Builder& build) -> Operator& {
    return table.add(name, since(1), [prepare, build](Op& op) {
      prepare(op);
      return build(op);
    });
  };
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"})
    adapt(name, align_second_operand, builder_of(name, 7));
  adapt("Gemm", [](Op& op) { static_cast<void>(op.flag("broadcast")); }, builder_of("Gemm", 7));
  adapt("PRelu", align_slopes, builder_of("PRelu", 7));
  adapt("Dropout", require_test_mode, builder_of("Dropout", 7));
  adapt("Cast", add_example_of_type, builder_of("CastLike", 15));
  adapt("Tile", spread_repeats, builder_of("Tile", 6)).shaped_by({1, 2});
  adapt("Upsample", add_image_scales, builder_of("Upsample", 9));
  adapt(
      "Reshape", [](Op& op) { op.set_item(1, int_list(op.function(), op.required<Ints>("shape"))); },
      builder_of("Reshape", 5));
  table.add("Concat", since(1), [](Op& op) { return concat(op.inputs(), op.attribute("axis", 1)); });
  const auto split = [by_attribute = builder_of("Split", 2)](Op& op) -> Results {
    const Value sizes = op.optional_input(1);
    if (!sizes) return by_attribute(op);
    const Value x = op.input(0);
    return split_into(x, op.axis(x.rank(), 0), sizes_in(cast(sizes, ElementType::i64), "split"));
  };
  table.add("Split", since(1), split).shaped_by({1});
  add_retired(table);
}

}  // namespace onnxc::frontend::ops
