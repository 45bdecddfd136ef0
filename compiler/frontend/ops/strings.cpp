#include "compiler/frontend/ops/strings.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/frontend/ops/key_lookup.h"
#include "compiler/frontend/ops/number_text.h"
#include "compiler/ir/operands.h"
#include "compiler/support/hash.h"

namespace onnxc::frontend::ops {
namespace {

constexpr ElementType byte = ElementType::u8;

/// A hash that tells all the keys apart: the sum of each byte times a factor for its place.
struct HashedKeys {
  Ints factors;
  Ints hashes;
};

HashedKeys hash_keys(const std::vector<std::string>& keys, int64_t width) {
  const auto unpadded = [](std::string_view text) { return text.substr(0, text.find_last_not_of('\0') + 1); };
  for (uint64_t seed = 0;; ++seed) {
    HashedKeys result;
    for (int64_t place = 0; place < width; ++place)
      result.factors.push_back(static_cast<int64_t>(hash_combine(seed, place)));
    std::unordered_map<uint64_t, std::string_view> owners;
    bool distinct = true;
    for (const std::string& key : keys) {
      uint64_t hash = 0;
      for (size_t k = 0; k < key.size(); ++k)
        hash += static_cast<uint64_t>(result.factors[k]) * static_cast<uint8_t>(key[k]);
      result.hashes.push_back(static_cast<int64_t>(hash));
      distinct = distinct && owners.try_emplace(hash, unpadded(key)).first->second == unpadded(key);
    }
    if (distinct) return result;
  }
}

/// Runs `build` on numbers that stand for the strings among inputs `first` to `last`, and looks its results up again.
Results move_strings(Op& op, const Builder& build, size_t first, size_t last) {
  last = std::min(last, op.input_count() - 1);
  Dim width = 0;
  for (size_t k = first; k <= last; ++k) width = max(width, string_input(op, k).dim(-1));
  Values rows;
  Dim count = 0;
  for (size_t k = first; k <= last; ++k) {
    const Value bytes = string_input(op, k);
    const Dim more = product(string_shape(bytes));
    rows.push_back(regroup(with_width(bytes, width), {more, width}));
    op.set_item(k, regroup(iota(op.function(), more) + int_scalar(op.function(), count), string_shape(bytes)));
    count = count + more;
  }
  const Value in_order = without_reshapes(op.input(first));
  Results results = build(op);
  for (Item& item : results.items) {
    const Value numbers = item.tensor();
    item = as_strings(first == last && without_reshapes(numbers) == in_order
                          ? regroup(rows.front(), joined(numbers.shape(), {width}))
                          : gather(concat(rows, 0), numbers, 0));
  }
  return results;
}

void when_strings(Table& table, std::string_view name, size_t input,
                  const std::function<Results(Op&, const Builder&)>& build, std::string_view domain = "") {
  for (Operator& entry : table.versions(domain, name)) {
    entry.build = [=, plain = entry.build](Op& op) {
      return op.item(input).kind == Item::Kind::strings ? build(op, plain) : plain(op);
    };
  }
}

/// Input 0 as `type`, where either or both are strings. `plain` casts between numbers.
Results cast_with_strings(Op& op, const Builder& plain, ElementType type) {
  const bool from_strings = op.item(0).kind == Item::Kind::strings;
  if (type == ElementType::string) return from_strings ? op.item(0) : as_strings(format_numbers(op.input(0)));
  const ElementType wide = is_float(type)            ? ElementType::f64
                           : is_signed_integer(type) ? ElementType::i64
                                                     : ElementType::u64;
  if (from_strings) op.set_item(0, parse_numbers(string_input(op, 0), wide));
  return plain(op);
}

void add_string_casts(Table& table) {
  for (Operator& entry : table.versions("", "Cast")) {
    entry.build = [plain = entry.build](Op& op) {
      const bool to_strings = element_type_from_onnx(op.required<int64_t>("to")) == ElementType::string;
      return cast_with_strings(op, plain, to_strings ? ElementType::string : op.element_type("to"));
    };
  }
  for (Operator& entry : table.versions("", "CastLike")) {
    entry.build = [plain = entry.build](Op& op) {
      const bool to_strings = op.item(1).kind == Item::Kind::strings;
      return cast_with_strings(op, plain, to_strings ? ElementType::string : op.input(1).element());
    };
  }
}

}  // namespace

Item as_strings(Value bytes) {
  Item item = bytes;
  item.kind = Item::Kind::strings;
  return item;
}

Value string_input(Op& op, size_t k) {
  const Item item = op.item(k);
  if (item.kind != Item::Kind::strings || item.optional)
    fail("input {} must hold strings, but is {}", k, item.describe());
  return item.values.front();
}

Value string_list(ir::Function& function, const std::vector<std::string>& strings) {
  size_t width = 0;
  for (const std::string& text : strings) width = std::max(width, text.size());
  Tensor bytes = Tensor::zeros(byte, {std::ssize(strings), static_cast<int64_t>(width)});
  for (size_t k = 0; k < strings.size(); ++k) {
    std::ranges::copy(std::as_bytes(std::span(strings[k])), bytes.mutable_bytes().subspan(k * width).begin());
  }
  return constant(function, bytes);
}

Value bytes_of_constant(Value strings) {
  if (const auto* op = strings.as<Gather>())
    return gather(bytes_of_constant(strings.operand(0)), strings.operand(1), op->axis);
  const auto* source = strings.as<Constant>();
  if (source == nullptr && strings.as<Reshape>() == nullptr) fail("the operator does not support strings");
  const Value bytes = source != nullptr ? string_list(strings.function(), source->tensor.strings())
                                        : bytes_of_constant(strings.operand(0));
  return regroup(bytes, joined(strings.shape(), {bytes.dim(-1)}));
}

Shape string_shape(Value bytes) { return axes_of(bytes.shape(), 0, bytes.rank() - 1); }

Value string_lengths(Value bytes) {
  const Value ends = select(is_above(bytes, 0), iota(bytes.function(), bytes.dim(-1)) + 1, 0);
  return maximum(reduce(ReduceKind::max, ends, {-1}), 0);
}

Value with_width(Value bytes, const Dim& width) {
  const Shape none(bytes.rank(), 0);
  return pad(bytes, none, replacing(none, bytes.rank() - 1, width - bytes.dim(-1)), Scalar::from_int(byte, 0));
}

Value same_strings(Value a, Value b) {
  const Dim width = max(a.dim(-1), b.dim(-1));
  return squeeze(reduce(ReduceKind::min, is_same(with_width(a, width), with_width(b, width)), {-1}), -1);
}

Value find_strings(Value bytes, const std::vector<std::string>& keys) {
  ir::Function& function = bytes.function();
  if (keys.empty()) return zeros(function, ElementType::i64, string_shape(bytes)) - 1;
  const Value table = string_list(function, keys);
  const HashedKeys hashed = hash_keys(keys, table.dim(1).value());
  const Dim shared = min(bytes.dim(-1), table.dim(1));
  const Value factors = slice(int_list(function, hashed.factors), 0, 0, shared);
  const Value terms = cast(slice(bytes, -1, 0, shared), ElementType::i64) * factors;
  const Value positions = find_integers(squeeze(reduce(ReduceKind::sum, terms, {-1}), -1), hashed.hashes);
  // Only the strings whose hash is that of a key are compared with it.
  Formula formula(function, positions.shape());
  const Expr position = formula.read(positions, formula.index());
  const auto own = [&](const Dim& k) { return formula.read(bytes, joined(formula.index(), {k})); };
  const auto listed = [&](const Dim& k) { return formula.read_at(table, {position, k}); };
  const auto all_zero = [&](const Dim& first, const Dim& end, const std::function<Expr(const Dim&)>& byte_at) {
    const Expr largest = Expr::reduce(ReduceKind::max, end - first, [&](const Dim& k) { return byte_at(first + k); });
    return equal(largest, like(largest, 0));
  };
  const Expr same_start = all_zero(0, shared, [&](const Dim& k) { return own(k) - listed(k); });
  const Expr same_end = all_zero(shared, bytes.dim(-1), own);
  const Expr same = same_start && same_end && all_zero(shared, table.dim(1), listed);
  return formula.finish(select(less(position, Dim(0)), position, select(same, position, Dim(-1))));
}

void add_string_views(Table& table) {
  const auto moves = [&](std::string_view name, size_t first, size_t last, std::string_view domain = "") {
    when_strings(
        table, name, first, [=](Op& op, const Builder& plain) { return move_strings(op, plain, first, last); }, domain);
  };
  for (const char* name : {"Compress", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape", "Slice",
                           "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}) {
    moves(name, 0, 0);
  }
  moves("ArrayFeatureExtractor", 0, 0, ml_domain);
  moves("Concat", 0, SIZE_MAX);
  moves("Where", 1, 2);
  for (const char* name : {"Shape", "Size"}) {
    when_strings(table, name, 0, [](Op& op, const Builder& plain) {
      op.set_item(0, zeros(op.function(), byte, string_shape(string_input(op, 0))));
      return plain(op);
    });
  }
  when_strings(table, "Equal", 0,
               [](Op& op, const Builder&) { return same_strings(string_input(op, 0), string_input(op, 1)); });
  add_string_casts(table);
}

}  // namespace onnxc::frontend::ops
