#include "tests/backends/runtime/ptx/decoder.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

namespace onnxc::ptx {
namespace {

using Flow = Instruction::Flow;

int64_t align(int64_t offset, int64_t alignment) { return (offset + alignment - 1) / alignment * alignment; }

Register constant_in(Kernel& kernel, uint64_t value) {
  const auto [found, is_new] = kernel.constants.try_emplace(value, kernel.register_count);
  kernel.register_count += is_new ? 1 : 0;
  return found->second;
}

class Decoder {
 public:
  explicit Decoder(const Syntax& syntax) : syntax_(syntax) {}

  Kernel decode(const Routine& routine) {
    Scope parameters;
    for (const Variable& parameter : routine.parameters) {
      if (parameter.bytes > 8) throw Fault("a parameter is longer than a word");
      parameters[std::string(parameter.name)] = {Space::parameter, 8 * kernel_.signature.parameter_bytes.size()};
      kernel_.signature.parameter_bytes.push_back(parameter.bytes);
    }
    kernel_.signature.most_threads = routine.most_threads;
    add_body(routine, std::move(parameters));
    kernel_.code.push_back({.flow = Flow::exit});
    kernel_.dynamic_shared_start = kernel_.signature.static_shared_bytes;
    if (dynamic_shared_) {
      kernel_.dynamic_shared_start = align(kernel_.dynamic_shared_start, dynamic_alignment_);
      const Register start = constant_in(kernel_, kernel_.dynamic_shared_start);
      kernel_.code.front().action = [start, to = dynamic_shared_.value()](Warp& warp, Mask) { warp[to] = warp[start]; };
    }
    return std::move(kernel_);
  }

 private:
  using Scope = std::unordered_map<std::string, Symbol>;

  Symbol new_register() { return {std::nullopt, kernel_.register_count++}; }

  Symbol place(const Variable& variable) {
    const auto take = [&](Space space, int64_t& used) {
      used = align(used, variable.alignment) + variable.bytes;
      return Symbol{space, static_cast<uint64_t>(used - variable.bytes)};
    };
    if (variable.space == "reg") return {std::nullopt, new_register().address, variable.is_predicate};
    if (variable.space == "local" || variable.space == "param") return take(Space::local, kernel_.local_bytes);
    if (variable.space == "shared" && variable.bytes > 0)
      return take(Space::shared, kernel_.signature.static_shared_bytes);
    if (variable.space == "shared") {
      // It follows the static arrays, which are not all known yet. So the first instruction puts its address here.
      if (!dynamic_shared_) dynamic_shared_ = new_register().address;
      dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
      return {std::nullopt, dynamic_shared_.value()};
    }
    int64_t used = std::ssize(kernel_.tables);
    Symbol symbol = take(Space::table, used);
    kernel_.tables.resize(used);
    for (size_t k = 0; k < variable.initial_values.size(); ++k) {
      const uint64_t value = parse_number(variable.initial_values[k]);
      std::memcpy(&kernel_.tables.at(symbol.address + k * variable.element_bytes), &value, variable.element_bytes);
    }
    return {Space::global, symbol.address + window_of(Space::table)};
  }

  Symbol resolve(std::string_view name) {
    const std::string key(name);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(key); found != scope->end()) return found->second;
    }
    if (const auto found = globals_.find(key); found != globals_.end()) return found->second;
    if (const auto found = std::ranges::find(syntax_.variables, name, &Variable::name);
        found != syntax_.variables.end()) {
      return globals_[key] = place(*found);
    }
    if (name == "_") return globals_[key] = new_register();
    if (!name.starts_with('%')) return {std::nullopt, constant_in(kernel_, parse_number(name))};
    kernel_.special_registers[key] = kernel_.register_count;
    return globals_[key] = new_register();
  }

  void declare(const Variable& variable) {
    const std::string name(variable.name);
    if (variable.copies == 0) scopes_.back()[name] = place(variable);
    for (int64_t k = 0; k < variable.copies; ++k) scopes_.back()[name + std::to_string(k)] = place(variable);
  }

  void add_body(const Routine& routine, Scope parameters) {
    std::vector<Scope> outer = std::exchange(scopes_, {std::move(parameters)});
    std::unordered_map<std::string_view, size_t> labels;
    std::vector<std::pair<size_t, std::string_view>> branches;
    for (const Statement& statement : routine.body) {
      using enum Statement::Kind;
      if (statement.kind == open_scope) scopes_.emplace_back();
      if (statement.kind == close_scope) scopes_.pop_back();
      if (statement.kind == declaration) declare(statement.variable);
      if (statement.kind == label && !labels.emplace(statement.word, kernel_.code.size()).second) {
        throw Fault("two labels are called " + std::string(statement.word));
      }
      if (statement.kind != instruction) continue;
      if (statement.word == "call" || statement.word == "call.uni") {
        add_call(statement);
        continue;
      }
      kernel_.code.push_back(decode(statement));
      if (kernel_.code.back().flow != Flow::branch) continue;
      branches.emplace_back(kernel_.code.size() - 1,
                            statement.operands.empty() ? "" : statement.operands[0].names.at(0));
    }
    labels[""] = kernel_.code.size();
    for (const auto& [branch, label] : branches) kernel_.code[branch].target = labels.at(label);
    scopes_ = std::move(outer);
  }

  void add_call(const Statement& statement) {
    const std::vector<Operand>& operands = statement.operands;
    const size_t name = operands.size() == 3 ? 1 : 0;
    const auto callee = syntax_.routines.find(operands.at(name).names.at(0));
    if (callee == syntax_.routines.end() || !statement.guard.names.empty()) refuse(statement);
    Scope parameters;
    const auto bind = [&](const std::vector<Variable>& variables, size_t list) {
      for (size_t k = 0; k < variables.size(); ++k) {
        parameters[std::string(variables[k].name)] = resolve(operands.at(list).names.at(k));
      }
    };
    bind(callee->second.results, 0);
    bind(callee->second.parameters, name + 1);
    add_body(callee->second, std::move(parameters));
  }

  [[noreturn]] static void refuse(const Statement& statement) {
    throw Fault("unknown instruction: " + std::string(statement.text));
  }

  Instruction decode(const Statement& statement) {
    Decoding op(statement, kernel_, resolver_);
    Instruction& instruction = op.instruction;
    if (!statement.guard.names.empty()) instruction.guard = resolve(statement.guard.names[0]).address;
    instruction.guard_is_negated = statement.guard.negated;
    if (op.is("bra") || op.is("ret") || op.is("exit")) {
      op.take("uni");
      instruction.flow = op.is("exit") ? Flow::exit : Flow::branch;
    } else {
      for (const auto family : {decode_access, decode_collective, decode_move}) {
        if (!instruction.action) instruction.action = family(op);
      }
      if (!instruction.action) instruction.action = op.has_float_type() ? decode_float(op) : decode_integer(op);
      if (!instruction.action) refuse(statement);
    }
    if (!op.is_complete()) refuse(statement);
    return std::move(instruction);
  }

  const Syntax& syntax_;
  Kernel kernel_{.code = {{.action = [](Warp&, Mask) {}}}};
  std::vector<Scope> scopes_;
  Scope globals_;
  std::optional<Register> dynamic_shared_;
  int64_t dynamic_alignment_ = 1;
  const Decoding::Resolver resolver_ = [this](std::string_view name) { return resolve(name); };
};

}  // namespace

Kernel decode(const Syntax& syntax, const Routine& routine) { return Decoder(syntax).decode(routine); }

std::optional<Type> Type::named(std::string_view name) {
  using enum Kind;
  if (name == "pred") return Type{Kind::bits, 1};
  if (name == "f16x2" || name == "bf16x2") return Type{name[0] == 'f' ? floating : brain_floating, 16, 2};
  if (name == "bf16") return Type{brain_floating, 16};
  const size_t kind = name.empty() ? std::string_view::npos : std::string_view("bsuf").find(name[0]);
  for (const int width : {8, 16, 32, 64}) {
    if (kind != std::string_view::npos && name.substr(1) == std::to_string(width))
      return Type{static_cast<Kind>(kind), width};
  }
  return std::nullopt;
}

Decoding::Decoding(const Statement& statement, Kernel& kernel, const Resolver& resolve)
    : instruction{.text = statement.text},
      statement_(statement),
      kernel_(kernel),
      resolve_(resolve),
      modifiers_(split_at_dots(statement.word)) {
  opcode_ = modifiers_.at(0);
  modifiers_.erase(modifiers_.begin());
}

bool Decoding::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

std::string_view Decoding::take_any(std::initializer_list<std::string_view> modifiers) {
  const auto* found = std::ranges::find_if(modifiers, [&](std::string_view modifier) { return take(modifier); });
  return found == modifiers.end() ? "" : *found;
}

Type Decoding::take_type() {
  const auto found =
      std::ranges::find_if(modifiers_, [](std::string_view word) { return Type::named(word).has_value(); });
  if (found == modifiers_.end()) throw Fault("unknown instruction: " + std::string(statement_.text));
  const Type type = Type::named(*found).value();
  modifiers_.erase(found);
  return type;
}

bool Decoding::has_float_type() const {
  return std::ranges::any_of(modifiers_,
                             [](std::string_view word) { return Type::named(word).value_or(Type{}).is_float(); });
}

std::vector<Register> Decoding::registers(size_t k) const {
  std::vector<Register> all;
  for (const std::string_view name : operand(k).names) {
    const Symbol symbol = resolve_(name);
    all.push_back(symbol.space ? constant(symbol.address + operand(k).offset) : symbol.address);
    if (!symbol.space && operand(k).offset != 0) throw Fault("unknown operand in " + std::string(statement_.text));
  }
  return all;
}

Register Decoding::at(size_t k) const {
  if (operand(k).names.size() != 1 || operand(k).negated)
    throw Fault("unknown operand in " + std::string(statement_.text));
  return registers(k)[0];
}

Address Decoding::address(size_t k, Space space) const {
  const Symbol symbol = resolve_(operand(k).names.at(0));
  return {symbol.space.value_or(space), symbol.space ? constant(symbol.address) : static_cast<Register>(symbol.address),
          operand(k).offset};
}

Register Decoding::constant(uint64_t value) const { return constant_in(kernel_, value); }

}  // namespace onnxc::ptx
