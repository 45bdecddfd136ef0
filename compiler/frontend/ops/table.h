#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/ops/op.h"

namespace onnxc::frontend::ops {

inline constexpr std::string_view microsoft_domain = "com.microsoft";
inline constexpr std::string_view ml_domain = "ai.onnx.ml";
inline constexpr std::string_view preview_domain = "ai.onnx.preview";
inline constexpr std::string_view training_domain = "ai.onnx.preview.training";

/// The first version of a domain for which an entry holds. It holds until another entry of its name takes over.
struct Since {
  int64_t opset = 1;
  std::string_view domain;
};

constexpr Since since(int64_t opset, std::string_view domain = "") { return {opset, domain}; }
inline constexpr Since microsoft = since(1, microsoft_domain);

using Builder = std::function<Results(Op&)>;

struct Operator {
  /// Names the inputs whose values, not only shapes, are worth knowing at compile time. A function is instantiated
  /// once for each value of an argument that reaches one.
  Operator& shaped_by(std::vector<size_t> inputs);
  /// Says, for the documentation, what part of the operator is refused.
  Operator& except(std::string_view text);

  int64_t since = 1;
  /// Empty for the operators that hold graphs, which the importer translates itself.
  Builder build;
  std::vector<size_t> shape_inputs;
  std::string_view limits;
};

class Table {
 public:
  /// By domain and name, oldest entry first.
  using Entries = std::map<std::pair<std::string_view, std::string_view>, std::vector<Operator>>;

  Operator& add(std::string_view name, Since first, Builder build);
  /// The entries of an operator that has been added, to extend them.
  std::vector<Operator>& versions(std::string_view domain, std::string_view name) {
    return entries_.at({domain, name});
  }
  /// Null if the operator is not supported in that version of its domain.
  [[nodiscard]] const Operator* find(std::string_view domain, std::string_view name, int64_t opset) const;
  [[nodiscard]] const Entries& entries() const { return entries_; }

 private:
  Entries entries_;
};

const Table& operator_table();

/// The newest version of a domain whose meaning the table follows; nothing for a domain that it has no part of.
std::optional<int64_t> newest_opset(std::string_view domain);

}  // namespace onnxc::frontend::ops
