#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/ir/function.h"

namespace onnxc::ir {

/// An input or an output that is not a tensor of numbers. The entry function has it as consecutive plain tensors:
///
/// - Strings: u8 with one more axis, along which each string is padded with zeros.
/// - A sequence: all elements as one vector, and an i64 layout with a row for each item: where its elements start, its
///   rank, and largest_item_rank places for its shape.
/// - Maps: the keys, and f32 values with a row for each map. An input map has a vector of values, of its own type.
/// - An optional: what it holds, which is zeros if nothing, and a boolean scalar that says whether it is there.
struct Bundle {
  int64_t first_part = 0;
  int64_t part_count = 1;
  /// The shape of a sequence is empty.
  Type type;
};
inline constexpr int64_t largest_item_rank = 8;

/// What a rule did, or nearly did and why not.
struct Remark {
  enum class Kind : uint8_t { applied, missed };
  /// The pass manager fills this in.
  std::string pass;
  Kind kind = Kind::applied;
  /// ONNX names.
  std::vector<std::string> nodes;
  std::string message;
  bool operator==(const Remark&) const = default;
};

/// A whole model.
class Module {
 public:
  /// Gives a value to use in place of a new one-result node, or nothing.
  using Folder = std::optional<Value> (*)(Function&, const Operation&, const Values& operands, const Type& result);

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// The name is made a unique identifier.
  Function& add_function(std::string_view name);
  /// An empty function of the same name, which must take the place of `function` everywhere.
  Function& add_replacement(const Function& function);
  /// The functions that the entry and the initializer need, callees before their callers.
  [[nodiscard]] std::vector<Function*> functions() const;
  /// Deletes the others.
  void remove_unused_functions();

  /// A symbol whose name, made from `hint`, no other symbol of the module has.
  Dim add_symbol(std::string_view hint, Range range = {0, largest_dimension}, std::optional<int64_t> typical = {});
  /// All symbols, in the order in which they were added.
  [[nodiscard]] const std::vector<Dim>& symbols() const { return symbols_; }

  /// Its first parameters are the model's inputs. Any others are weights: the results of `initializer`.
  /// Each dimension of an input is a constant or a bare symbol, which the first input that has it binds.
  Function* entry = nullptr;
  /// Takes nothing, and runs at compile time. Null until weight work is split off.
  Function* initializer = nullptr;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// In order. Each has the name of its first part.
  std::vector<Bundle> input_bundles;
  std::vector<Bundle> output_bundles;
  Folder folder = nullptr;
  /// No pass reads them.
  std::vector<Remark> remarks;

 private:
  std::vector<std::unique_ptr<Function>> functions_;
  std::vector<Dim> symbols_;
  std::unordered_map<std::string, int> function_names_;
  std::unordered_map<std::string, int> symbol_names_;
};

}  // namespace onnxc::ir
