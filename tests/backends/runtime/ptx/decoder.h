#pragma once

#include <initializer_list>

#include "tests/backends/runtime/ptx/machine.h"
#include "tests/backends/runtime/ptx/syntax.h"

namespace onnxc::ptx {

/// Calls are inlined.
Kernel decode(const Syntax& syntax, const Routine& routine);

struct Symbol {
  /// None for a register.
  std::optional<Space> space;
  /// Or the register.
  uint64_t address = 0;
  bool is_predicate = false;
};

struct Address {
  Space space;
  Register base;
  int64_t offset;
};

/// One instruction while it is decoded. A modifier that nobody takes makes it unknown.
class Decoding {
 public:
  using Resolver = std::function<Symbol(std::string_view)>;

  Decoding(const Statement& statement, Kernel& kernel, const Resolver& resolve);

  [[nodiscard]] bool is(std::string_view opcode) const { return opcode == opcode_; }
  bool take(std::string_view modifier);
  /// Empty if it has none of them.
  std::string_view take_any(std::initializer_list<std::string_view> modifiers);
  /// The first that is left.
  Type take_type();
  [[nodiscard]] bool has_float_type() const;
  [[nodiscard]] bool is_complete() const { return modifiers_.empty(); }

  [[nodiscard]] size_t operand_count() const { return statement_.operands.size(); }
  [[nodiscard]] const Operand& operand(size_t k) const { return statement_.operands.at(k); }
  [[nodiscard]] std::vector<Register> registers(size_t k) const;
  [[nodiscard]] Register at(size_t k) const;
  [[nodiscard]] bool is_predicate(size_t k) const { return resolve_(operand(k).names.at(0)).is_predicate; }
  /// An access in `space`, unless the operand is a symbol, which knows its own.
  [[nodiscard]] Address address(size_t k, Space space) const;
  [[nodiscard]] Register constant(uint64_t value) const;

  /// Sets operand 0 to a function of the next three. Those that are absent are 0.
  template <class Function>
  Action lanewise(Function function) const {
    const auto source = [&](size_t k) { return k < operand_count() ? at(k) : constant(0); };
    return [function, d = at(0), a = source(1), b = source(2), c = source(3)](Warp& warp, Mask mask) {
      // Copies, which no store to a register can change.
      const Function apply = function;
      uint64_t* result = warp[d].data();
      const uint64_t *x = warp[a].data(), *y = warp[b].data(), *z = warp[c].data();
      for_lanes(mask, [&](uint32_t lane) { result[lane] = apply(x[lane], y[lane], z[lane]); });
    };
  }

  Instruction instruction;

 private:
  const Statement& statement_;
  Kernel& kernel_;
  const Resolver& resolve_;
  std::string_view opcode_;
  Words modifiers_;
};

// Each gives no action for an instruction that is not of its family.

Action decode_access(Decoding& op);
Action decode_collective(Decoding& op);
Action decode_move(Decoding& op);
Action decode_float(Decoding& op);
Action decode_integer(Decoding& op);

}  // namespace onnxc::ptx
