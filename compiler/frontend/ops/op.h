#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/frontend/unimplemented.h"
#include "compiler/ir/function.h"

namespace onnxc::frontend::ops {

/// What an ONNX name stands for: plain tensors, which for the last four kinds are laid out as in ir::Bundle.
/// Where the compiler can know, a sequence is a list of its tensors, and an optional is what it holds, or absent.
struct Item {
  enum class Kind : uint8_t { absent, tensor, sequence, packed_sequence, strings, maps, map };

  Item() = default;
  /// Absent if the value is null.
  Item(ir::Value value) : kind(value ? Kind::tensor : Kind::absent), values(value ? 1 : 0, value) {}
  static Item sequence(ir::Values values);

  /// Throws UserError for the other kinds.
  [[nodiscard]] ir::Value tensor() const;
  [[nodiscard]] bool is_tensor() const { return kind == Kind::tensor && !optional; }
  /// For messages, such as "a sequence".
  [[nodiscard]] std::string describe() const;

  Kind kind = Kind::absent;
  ir::Values values;
  /// One more value says at run time whether the others are there.
  bool optional = false;
  /// Of a sequence that may have no tensor to show them. The rank is checked when a tensor is taken out.
  std::optional<ElementType> item_element;
  std::optional<int64_t> item_rank;
  /// Of a packed sequence: the size that all its tensors have along each axis, or -1. Empty if nothing is known, and
  /// nothing at all until it has had a tensor.
  std::optional<ir::Ints> item_sizes = ir::Ints();
};

using Items = std::vector<Item>;

/// A node's outputs. Those that the node does not name may be null or left off.
struct Results {
  Results(ir::Value value) : items{value} {}
  Results(const ir::Values& values) : items(values.begin(), values.end()) {}
  Results(Item item) : items{std::move(item)} {}
  Results(Items list) : items(std::move(list)) {}

  Items items;
};

/// An attribute whose reference, if it was one, has been followed.
struct BoundAttribute {
  std::string_view name;
  const AttributeValue* value = nullptr;
  bool operator==(const BoundAttribute&) const = default;
};

using BoundAttributes = std::vector<BoundAttribute>;

/// One ONNX node, as its operator's table entry sees it. Whatever is missing or has the wrong type throws UserError.
/// It notes which inputs and attributes are asked for, so that none is silently ignored.
class Op {
 public:
  Op(ir::Function& function, const Node& node, int64_t opset, Items inputs, BoundAttributes attributes);

  [[nodiscard]] ir::Function& function() const { return *function_; }
  /// The version of the operator's domain.
  [[nodiscard]] int64_t opset() const { return opset_; }

  ir::Value input(size_t k);
  /// Also requires that the input has this rank.
  ir::Value input(size_t k, int64_t rank);
  /// Null if the input is omitted.
  ir::Value optional_input(size_t k);
  /// All from `first` on, of which there must be one at least.
  ir::Values inputs(size_t first = 0);
  Item item(size_t k);
  /// Replaces or adds an input, for an entry that adapts a node and hands it to another.
  void set_item(size_t k, Item item);
  [[nodiscard]] size_t input_count() const { return inputs_.size(); }
  /// Throws Unimplemented for an input or an attribute that nothing asked for, unless the attribute is harmless.
  void require_all_read() const;

  /// See random.h. It is made only for a node that asks.
  [[nodiscard]] ir::Value random_key() const { return make_random_key_(); }
  void set_random_key(std::function<ir::Value()> make) { make_random_key_ = std::move(make); }

  [[nodiscard]] size_t output_count() const { return node_->outputs.size(); }
  [[nodiscard]] bool wants_output(size_t k) const { return k < output_count() && !node_->outputs[k].empty(); }

  /// Null if the attribute is omitted.
  template <class T>
  [[nodiscard]] const T* find(std::string_view name) const {
    return std::get_if<T>(find_like(name, AttributeValue(std::in_place_type<T>).index()));
  }
  template <class T>
  [[nodiscard]] const T& required(std::string_view name) const {
    const T* value = find<T>(name);
    if (value == nullptr) missing(name);
    return *value;
  }
  [[nodiscard]] float attribute(std::string_view name, float fallback) const;
  [[nodiscard]] int64_t attribute(std::string_view name, int64_t fallback) const;
  [[nodiscard]] int64_t attribute(std::string_view name, int fallback) const;
  [[nodiscard]] ir::Ints attribute(std::string_view name, const ir::Ints& fallback) const;
  [[nodiscard]] bool flag(std::string_view name, bool fallback = false) const;
  /// Empty if the attribute is omitted.
  [[nodiscard]] std::vector<float> floats(std::string_view name) const;
  /// For integer attributes that turn on something that is not supported.
  void refuse_flags(std::initializer_list<std::string_view> names) const;
  /// A string that must be one of `choices`, of which the first is the default.
  [[nodiscard]] std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// An attribute that holds ONNX's number for a type; 0 counts as omitted.
  [[nodiscard]] ElementType element_type(std::string_view name, std::optional<ElementType> fallback = {}) const;
  /// The attribute "axis", checked and made non-negative.
  [[nodiscard]] int64_t axis(int64_t rank, int64_t fallback) const;
  /// A list of integers that was the attribute `name` until it became input `k` in opset `moved`. Null if omitted.
  ir::Value list(std::string_view name, size_t k, int64_t moved);
  ir::Value required_list(std::string_view name, size_t k, int64_t moved);

 private:
  [[nodiscard]] const AttributeValue* find_like(std::string_view name, size_t alternative) const;
  [[noreturn]] static void missing(std::string_view name);

  ir::Function* function_;
  const Node* node_;
  int64_t opset_;
  Items inputs_;
  BoundAttributes attributes_;
  std::function<ir::Value()> make_random_key_;
  std::vector<bool> inputs_read_;
  mutable std::vector<bool> attributes_read_;
};

}  // namespace onnxc::frontend::ops
