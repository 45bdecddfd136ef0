#include "passes/simplify/merge_columns.h"

#include <algorithm>
#include <map>

#include "compiler/ir/build.h"
#include "compiler/ir/operands.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

// This is SLP vectorization, with the parts of a Concat as the lanes. Each part of width 1 is a tree of element-wise
// nodes. Trees with one signature become one tree over [outer, lanes, inner], in which constants that differ are a
// vector, and slices of one tensor are a lookup. A last lookup puts the lanes of all groups back in order.

namespace onnxc::passes {
namespace {

using namespace ir;

/// Fewer columns fuse into the Concat as they are.
constexpr int64_t fewest_lanes = 8;
/// Deeper work becomes a leaf. Scalers and imputers are a few nodes each.
constexpr int deepest_tree = 24;

Value index_list(Function& function, const Ints& indices) {
  return constant(function, Tensor::from_ints(ElementType::i64, {std::ssize(indices)}, indices));
}

class ColumnMerger {
 public:
  ColumnMerger(Value joined, int64_t axis)
      : joined_(joined),
        axis_(axis),
        outer_(product(std::span(joined.shape()).first(axis))),
        inner_(product(std::span(joined.shape()).subspan(axis + 1))),
        count_(outer_ * inner_) {}

  Value merge() {
    const Values& parts = joined_.node().operands();
    const std::vector<std::vector<size_t>> groups = find_groups();
    int64_t lanes = 0;
    for (const std::vector<size_t>& group : groups) lanes += group.size() > 1 ? std::ssize(group) : 0;
    if (lanes == 0) return {};
    const int64_t width = joined_.dim(axis_).value();
    Ints starts = {0};
    for (const Value part : parts) starts.push_back(starts.back() + part.dim(axis_).value());
    Ints order(width);
    int64_t place = 0;
    for (const std::vector<size_t>& group : groups) {
      for (const size_t k : group) {
        for (int64_t column = starts[k]; column < starts[k + 1]; ++column) order[column] = place++;
      }
    }
    if (2 * lanes < width && !std::ranges::is_sorted(order)) {
      remark_missed({joined_}, "keeps its columns apart, because like ones are few and lie among wider parts");
      return {};
    }
    Values pieces;
    for (const std::vector<size_t>& group : groups) {
      Values members;
      for (const size_t k : group) members.push_back(parts[k]);
      pieces.push_back(group.size() > 1 ? merged(members, 0) : as_block(members.front(), members.front().dim(axis_)));
    }
    remark_applied({joined_}, "works on " + std::to_string(lanes) + " like columns at once");
    return reshaped(picked(concat(pieces, 1), order), joined_.shape());
  }

 private:
  enum class Role : uint8_t { constant, column, map, other };

  [[nodiscard]] Value as_block(Value value, const Dim& width) const { return reshaped(value, {outer_, width, inner_}); }

  /// The one axis along which a Slice takes one element at a fixed place, if that axis lies where the joined one does.
  [[nodiscard]] std::optional<int64_t> sliced_axis(Value value) const {
    const auto* slice = value.as<Slice>();
    if (slice == nullptr) return std::nullopt;
    const Shape& whole = value.operand(0).shape();
    const int64_t axis = std::ranges::mismatch(whole, value.shape()).in1 - whole.begin();
    if (axis == value.rank() || value.dim(axis) != 1 || !slice->starts[axis].is_constant()) return std::nullopt;
    for (int64_t k = 0; k < value.rank(); ++k) {
      if (k != axis && (slice->starts[k] != 0 || slice->steps[k] != 1 || value.dim(k) != whole[k])) return std::nullopt;
    }
    const bool fits =
        product(std::span(whole).first(axis)) == outer_ && product(std::span(whole).subspan(axis + 1)) == inner_;
    return fits ? std::optional(axis) : std::nullopt;
  }

  static bool is_number(Value value) {
    return without_reshapes(value).as<Constant>() != nullptr && value.type().element_count() == 1;
  }

  [[nodiscard]] Role role_of(Value value, int depth) const {
    if (is_number(value)) return Role::constant;
    const Value source = without_reshapes(value);
    if (sliced_axis(source)) return Role::column;
    const auto is_lane = [&](Value operand) {
      return bit_width(operand.element()) >= 8 && (is_number(operand) || operand.type().element_count() == count_);
    };
    const bool is_inner = source.as<Map>() != nullptr && depth < deepest_tree && is_sole_use(value) &&
                          std::ranges::all_of(source.node().operands(), is_lane) &&
                          !std::ranges::all_of(source.node().operands(), is_number);
    return is_inner ? Role::map : Role::other;
  }

  void sign(Value value, int depth, Ints& signature) {
    const Role role = role_of(value, depth);
    const Value source = without_reshapes(value);
    signature.insert(signature.end(), {static_cast<int64_t>(role), static_cast<int64_t>(value.element())});
    if (role == Role::column) {
      const auto table = tables_.try_emplace(source.operand(0), std::ssize(tables_)).first;
      signature.insert(signature.end(), {table->second, sliced_axis(source).value_or(0)});
    }
    if (role != Role::map) return;
    signature.push_back(static_cast<int64_t>(source.as<Map>()->op));
    for (const Value operand : source.node().operands()) sign(operand, depth + 1, signature);
  }

  /// In the order of their first parts. A part that stays as it is has a group to itself.
  std::vector<std::vector<size_t>> find_groups() {
    const Values& parts = joined_.node().operands();
    std::map<Ints, std::vector<size_t>> alike;
    std::vector<std::vector<size_t>> groups;
    for (size_t k = 0; k < parts.size(); ++k) {
      const Role role = parts[k].dim(axis_) == 1 ? role_of(parts[k], 0) : Role::other;
      if (role == Role::column || role == Role::map) {
        Ints signature;
        sign(parts[k], 0, signature);
        alike[signature].push_back(k);
      } else {
        groups.push_back({k});
      }
    }
    for (const auto& [signature, members] : alike) {
      if (std::ssize(members) >= fewest_lanes) {
        groups.push_back(members);
      } else {
        for (const size_t k : members) groups.push_back({k});
      }
    }
    std::ranges::sort(groups);
    return groups;
  }

  static Value picked(Value block, const Ints& columns) {
    const auto is_gap = [](int64_t column, int64_t next) { return next != column + 1; };
    if (std::ranges::adjacent_find(columns, is_gap) == columns.end())
      return slice(block, 1, columns.front(), std::ssize(columns));
    return gather(block, index_list(block.function(), columns), 1);
  }

  static Value merged_numbers(const Values& lanes) {
    Tensor numbers = Tensor::zeros(lanes.front().element(), {std::ssize(lanes), 1});
    bool are_equal = true;
    for (int64_t k = 0; k < std::ssize(lanes); ++k) {
      numbers.set(k, without_reshapes(lanes[k]).as<Constant>()->tensor.at(0));
      are_equal = are_equal && numbers.at(k) == numbers.at(0);
    }
    Function& function = lanes.front().function();
    return are_equal ? scalar(function, numbers.at(0)) : constant(function, numbers);
  }

  Value merged(Values lanes, int depth) const {
    const Role role = role_of(lanes.front(), depth);
    const Value first = without_reshapes(lanes.front());
    if (role == Role::constant) return merged_numbers(lanes);
    if (role == Role::other) {
      for (Value& lane : lanes) lane = as_block(lane, 1);
      return concat(lanes, 1);
    }
    if (role == Role::column) {
      const int64_t axis = sliced_axis(first).value_or(0);
      Ints columns;
      for (const Value lane : lanes) columns.push_back(without_reshapes(lane).as<Slice>()->starts[axis].value());
      return picked(as_block(first.operand(0), first.operand(0).dim(axis)), columns);
    }
    Values operands;
    for (size_t k = 0; k < first.node().operands().size(); ++k) {
      Values across;
      for (const Value lane : lanes) across.push_back(without_reshapes(lane).operand(k));
      operands.push_back(merged(across, depth + 1));
    }
    return first.function().make(first.node().operation(), operands);
  }

  Value joined_;
  int64_t axis_;
  Dim outer_;
  Dim inner_;
  Dim count_;
  /// Numbers the tensors that columns come from.
  ValueMap<int64_t> tables_;
};

bool is_wide(Value value) {
  const auto* join = value.as<Concat>();
  return join != nullptr && std::ssize(value.node().operands()) >= fewest_lanes && bit_width(value.element()) >= 8 &&
         value.element() != ElementType::string && value.dim(join->axis).is_constant() &&
         // The order of the columns is a table.
         value.dim(join->axis).value() <= 1024 * std::ssize(value.node().operands()) &&
         std::ranges::all_of(value.node().operands(), [&](Value part) { return part.dim(join->axis).is_constant(); });
}

}  // namespace

bool merge_columns(Function& function) {
  if (std::ranges::none_of(function.nodes(), [](const auto& node) { return is_wide(node->result()); })) return false;
  return rewrite_values(function, [](Value value) {
    return is_wide(value) ? ColumnMerger(value, value.as<Concat>()->axis).merge() : Value();
  });
}

}  // namespace onnxc::passes
