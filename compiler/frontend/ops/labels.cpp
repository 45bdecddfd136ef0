// The operators of ai.onnx.ml that translate between labels, which may be numbers or strings.

#include <bit>
#include <cmath>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/key_lookup.h"
#include "compiler/frontend/ops/ml.h"
#include "compiler/frontend/ops/strings.h"

namespace onnxc::frontend::ops {
namespace {

using Strings = std::vector<std::string>;

/// The list `name`, or nothing if it is omitted or empty.
template <class T>
std::optional<Tensor> list_attribute(const Op& op, const std::string& name) {
  const auto* list = op.find<std::vector<T>>(name);
  if (list == nullptr || list->empty()) return std::nullopt;
  if constexpr (std::is_same_v<T, std::string>) return Tensor::from_strings({std::ssize(*list)}, *list);
  if constexpr (std::is_same_v<T, float>) return Tensor::from_floats({std::ssize(*list)}, *list);
  if constexpr (std::is_same_v<T, int64_t>) return Tensor::from_ints(ElementType::i64, {std::ssize(*list)}, *list);
}

/// The attribute that starts with `prefix`, whichever type it has.
Tensor labels_named(const Op& op, const std::string& prefix) {
  if (const auto* tensor = op.find<Tensor>(prefix + "_tensor")) return tensor->reshaped({tensor->size()});
  for (const std::optional<Tensor>& list :
       {list_attribute<std::string>(op, prefix + "_strings"), list_attribute<int64_t>(op, prefix + "_int64s"),
        list_attribute<int64_t>(op, prefix + "_ints"), list_attribute<float>(op, prefix + "_floats")}) {
    if (list) return *list;
  }
  fail("an attribute that lists the {} is required, but is missing", prefix);
}

/// Comparing with up to this many keys, a vector at a time, is quicker than a hash table's scattered loads.
constexpr int64_t most_compared_keys = 8;

/// Integers that are equal where the numbers match.
Value as_hash_keys(Value x) {
  if (!is_float(x.element())) return cast(x, ElementType::i64);
  const Value bits = bitcast(cast(x, ElementType::f64) + 0.0, ElementType::i64);
  return select(unary(ScalarOp::is_nan, x), scalar_like(bits, -1), bits);
}

int64_t as_hash_key(Scalar key) {
  if (!is_float(key.type())) return key.as_int();
  return std::isnan(key.as_double()) ? -1 : std::bit_cast<int64_t>(key.as_double() + 0.0);
}

bool needs_table(Op& op, const Tensor& keys) {
  return keys.type() != ElementType::string && keys.size() > most_compared_keys && op.input(0).element() == keys.type();
}

/// Of equal keys, the last counts.
Value look_up(Value x, const Tensor& keys, const Tensor& values, Scalar fallback) {
  Ints last_first;
  Tensor their_values = Tensor::zeros(values.type(), values.shape());
  for (int64_t k = keys.size(); k-- > 0;) {
    their_values.set(std::ssize(last_first), values.at(k));
    last_first.push_back(as_hash_key(keys.at(k)));
  }
  return look_up_integers(as_hash_keys(x), last_first, their_values, fallback);
}

/// For each element of input 0, its last position among `keys`, or -1.
Value positions_in(Op& op, const Tensor& keys) {
  if (keys.type() == ElementType::string) return find_strings(string_input(op, 0), keys.strings());
  if (needs_table(op, keys)) {
    const Tensor positions = Tensor::from_ints(ElementType::i64, {keys.size()}, axis_range(0, keys.size()));
    return look_up(op.input(0), keys, positions, Scalar::from_int(ElementType::i64, -1));
  }
  const Value hits = matches(unsqueeze(op.input(0), -1), constant(op.function(), keys));
  return squeeze(maximum(reduce(ReduceKind::max, select(hits, iota(op.function(), keys.size()), -1), {-1}), -1), -1);
}

Item translate(Op& op, const Tensor& keys, const Tensor& values) {
  if (keys.size() != values.size()) fail("there must be a value for each key");
  const auto* given = op.find<Tensor>("default_tensor");
  if (given != nullptr && (given->size() != 1 || given->type() != values.type())) {
    fail("attribute \"default_tensor\" must hold one value of the type of the others");
  }
  // The default goes last, where position -1 finds it.
  if (values.type() == ElementType::string) {
    Strings table = values.strings();
    const auto* fallback = given != nullptr ? &given->strings().front() : op.find<std::string>("default_string");
    table.push_back(fallback != nullptr ? *fallback : "_Unused");
    return as_strings(gather(string_list(op.function(), table), positions_in(op, keys), 0));
  }
  const Scalar fallback = given != nullptr ? given->at(0)
                          : is_float(values.type())
                              ? Scalar::from_double(values.type(), op.attribute("default_float", -0.0F))
                              : Scalar::from_int(values.type(), op.attribute("default_int64", -1));
  if (needs_table(op, keys)) return look_up(op.input(0), keys, values, fallback);
  const Value table =
      concat({constant(op.function(), values), constant(op.function(), Tensor::filled(fallback, {1}))}, 0);
  return gather(table, positions_in(op, keys), 0);
}

/// From strings to numbers or back, as the input's type says.
Item translate_either_way(Op& op, const Tensor& strings, const Tensor& numbers) {
  return op.item(0).kind == Item::Kind::strings ? translate(op, strings, numbers) : translate(op, numbers, strings);
}

Item category_mapper(Op& op) {
  const Ints& numbers = op.required<Ints>("cats_int64s");
  return translate_either_way(op, labels_named(op, "cats"),
                              Tensor::from_ints(ElementType::i64, {std::ssize(numbers)}, numbers));
}

Item first_label_encoder(Op& op) {
  const Tensor classes = labels_named(op, "classes");
  return translate_either_way(op, classes,
                              Tensor::from_ints(ElementType::i64, classes.shape(), axis_range(0, classes.size())));
}

Value one_hot_encoder(Op& op) {
  const Tensor categories = labels_named(op, "cats");
  if (categories.type() != ElementType::string) op.set_item(0, cast(op.input(0), categories.type()));
  const Value positions = unsqueeze(positions_in(op, categories), -1);
  Formula formula(op.function(), replacing(positions.shape(), positions.rank() - 1, categories.size()));
  const Expr position = formula.read_broadcast(positions);
  const Expr known = op.flag("zeros", true) ? truth(true) : less_equal(Dim(0), position);
  return formula.finish(
      Expr::checked(known, cast(equal(position, formula.index(-1)), ElementType::f32), "a category is unknown"));
}

Item zip_map(Op& op) {
  const Value keys = class_labels(op);
  const Value scores = feature_rows(op.input(0), ElementType::f32);
  Item maps = keys.element() == ElementType::string ? bytes_of_constant(keys) : keys;
  maps.kind = Item::Kind::maps;
  maps.values.push_back(with_shape(scores, {scores.dim(0), keys.dim(0)}, "there must be a label for each score"));
  return maps;
}

}  // namespace

Value class_labels(const Op& op) { return constant(op.function(), labels_named(op, "classlabels")); }

void add_labels(Table& table) {
  constexpr Since ml = since(1, ml_domain);
  table.add("CategoryMapper", ml, category_mapper);
  table.add("LabelEncoder", ml, first_label_encoder);
  table.add("LabelEncoder", since(2, ml_domain),
            [](Op& op) { return translate(op, labels_named(op, "keys"), labels_named(op, "values")); });
  table.add("OneHotEncoder", ml, one_hot_encoder);
  table.add("ZipMap", ml, zip_map);
}

}  // namespace onnxc::frontend::ops
