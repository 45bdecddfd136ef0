#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/symbolic/shape.h"

namespace onnxc::interpreter {

/// The values that symbols have during a run.
class Symbols {
 public:
  /// Throws UserError if `value` is outside the symbol's range.
  void bind(const Dim& symbol, int64_t value);
  [[nodiscard]] bool is_bound(const Atom& symbol) const { return values_.contains(symbol.name); }

  [[nodiscard]] int64_t value_of(const Atom& symbol) const;
  [[nodiscard]] int64_t value_of(const Dim& dim) const;
  [[nodiscard]] std::vector<int64_t> values_of(std::span<const Dim> dims) const;

 private:
  std::unordered_map<std::string, int64_t> values_;
};

}  // namespace onnxc::interpreter
