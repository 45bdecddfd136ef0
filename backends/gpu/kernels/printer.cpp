#include "backends/gpu/kernels/printer.h"

#include <algorithm>

#include "backends/gpu/kernels/c_expressions.h"
#include "compiler/support/error.h"

namespace onnxc::backends::gpu {
namespace {

using kernel::Base;
using kernel::Instruction;
using kernel::Op;
using Lanes = std::vector<CValue>;

/// The parameters of a kernel::Frame.
enum Parameter : int32_t { buffer_table = 0, scalar_table = 1, scratch_space = 4 };
/// Of buffers, and the most that a thread loads at once.
constexpr int64_t alignment = 16;
constexpr std::string_view components = "xyzw";

CValue aligned_pointer(std::string name, bool in_shared_memory = false) {
  return {std::move(name), Base::pointer, {{}, alignment}, in_shared_memory};
}

class Printer {
 public:
  Printer(const KernelLaunch& launch, const KernelShape& shape) : launch_(launch), shape_(shape) {}

  std::string print(const kernel::Routine& routine, Dialect dialect) {
    values_.resize(routine.value_count);
    values_[scratch_space] = {aligned_pointer("scratch")};
    table_entries_ = {{buffer_table, {buffer_table, 0}}, {scalar_table, {scalar_table, 0}}};
    print_parameters(dialect);
    if (shape_.shared_bytes > 0) line("SHARED_ARRAY int4 memory[{}];", (shape_.shared_bytes + 15) / 16);
    print(routine.body);
    return text_ + "}\n";
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  void print_parameters(Dialect dialect) {
    std::vector<std::string> addresses;
    for (int64_t k = 0; k < shape_.buffers; ++k) addresses.push_back(fmt::format("b{}", k));
    addresses.insert(addresses.end(), {"scratch", "failure"});
    text_ = "(";
    for (int64_t k = 0; k < std::ssize(addresses); ++k) {
      // With `restrict` on what a kernel writes, accesses could move across barriers.
      const std::string_view promise = k + 1 < shape_.buffers ? " __restrict__" : "";
      text_ += dialect == Dialect::cuda ? fmt::format("char*{} {}, ", promise, addresses[k])
                                        : fmt::format("GLOBAL char* {0}, long {0}_offset, ", addresses[k]);
    }
    for (size_t k = 0; k < launch_.scalars.size(); ++k) text_ += fmt::format("long s{}, ", k);
    text_ += "int first_failure) {\n";
    if (dialect == Dialect::cuda) return;
    for (const std::string& address : addresses) line("{0} += {0}_offset;", address);
  }

  std::string new_name() { return fmt::format("v{}", names_++); }

  /// Gives an expression a name, unless it is a known number.
  CValue named(CValue value) {
    if (value.facts.is_constant()) return c_constant(value.base, value.facts.range.min);
    const std::string name = new_name();
    line("{} {} = {};", value.c_type(), name, value.text);
    value.text = name;
    return value;
  }

  CValue named(std::string text, Base base) { return named({std::move(text), base, Facts::of(base)}); }

  [[nodiscard]] const Lanes& operand(const Instruction& instruction, size_t k) const {
    return values_[instruction.operands[k]];
  }

  void print(const kernel::Block& block) {
    for (const Instruction& instruction : block) {
      if (!instruction.blocks.empty()) {
        print_control(instruction);
      } else if (!instruction.operands.empty() && table_entries_.contains(instruction.operands[0])) {
        read_table(instruction);
      } else {
        values_[instruction.result] = print(instruction);
      }
    }
  }

  void print_nested(const kernel::Block& block) {
    ++depth_;
    print(block);
    --depth_;
  }

  void print_control(const Instruction& instruction) {
    if (instruction.op == Op::loop) return print_loop(instruction);
    if (instruction.op == Op::repeat) {
      line("for (;;) {{");
      print_nested(instruction.blocks[0]);
      line("  if (!{}) break;", operand(instruction, 0)[0].text);
      print_nested(instruction.blocks[1]);
      return line("}}");
    }
    const CValue& condition = operand(instruction, 0)[0];
    if (condition.facts.is_constant()) return print(instruction.blocks[condition.facts.range.min != 0 ? 0 : 1]);
    line("if ({}) {{", condition.text);
    print_nested(instruction.blocks[0]);
    if (!instruction.blocks[1].empty()) {
      line("}} else {{");
      print_nested(instruction.blocks[1]);
    }
    line("}}");
  }

  void print_loop(const Instruction& instruction) {
    const CValue& begin = operand(instruction, 0)[0];
    const CValue& end = operand(instruction, 1)[0];
    const CValue& step = operand(instruction, 2)[0];
    const Facts beyond = exact_result(Op::add, Base::i64, end.facts, step.facts).value_or(Facts{});
    CValue counter{new_name(), Base::i64, either(begin.facts, beyond)};
    line("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", counter.c_type(), counter.text, begin.text, end.text,
         step.text);
    const int64_t multiple = std::min(begin.facts.multiple, step.facts.multiple);
    int64_t last = std::max(begin.facts.range.min, end.facts.range.max - 1);
    if (begin.facts.is_constant() && step.facts.is_constant()) {
      last -= (last - begin.facts.range.min) % step.facts.range.min;
    }
    const bool is_wide = !counter.facts.fits(Base::i32);
    counter.facts = {{begin.facts.range.min, last}, multiple};
    if (is_wide && counter.facts.fits(Base::i32)) counter.text = "(int)" + counter.text;
    values_[instruction.result] = {counter};
    print_nested(instruction.blocks[0]);
    line("}}");
  }

  void read_table(const Instruction& instruction) {
    const auto [table, entry] = table_entries_.at(instruction.operands[0]);
    if (instruction.op == Op::offset) {
      table_entries_[instruction.result] = {table, operand(instruction, 1)[0].facts.range.min};
    } else if (table == buffer_table) {
      values_[instruction.result] = {aligned_pointer(fmt::format("b{}", entry))};
    } else {
      values_[instruction.result] = {named({fmt::format("s{}", entry), Base::i64, Facts::of(launch_.scalars[entry])})};
    }
  }

  Lanes print(const Instruction& instruction) {
    switch (instruction.op) {
      case Op::load:
      case Op::store:
      case Op::gather:
        return print_access(instruction);
      case Op::call:
        return print_call(instruction);
      case Op::write:
        for (size_t lane = 0; lane < operand(instruction, 0).size(); ++lane)
          line("{} = {};", operand(instruction, 0)[lane].text, operand(instruction, 1)[lane].text);
        return {};
      case Op::leave:
        if (const int64_t code = operand(instruction, 0)[0].facts.range.min; code != 0)
          line("report(failure, first_failure + {});", code - 1);
        return {};
      case Op::prefetch:
        return {};
      default: {
        Lanes lanes;
        for (int64_t lane = 0; lane < instruction.type.lanes; ++lane) lanes.push_back(print_lane(instruction, lane));
        return lanes;
      }
    }
  }

  CValue print_lane(const Instruction& instruction, int64_t lane) {
    const Base base = instruction.type.base;
    switch (instruction.op) {
      case Op::constant:
        return c_constant(base, instruction.immediate);
      case Op::iota:
        return c_constant(base, lane);
      case Op::splat:
        return operand(instruction, 0)[0];
      case Op::extract:
        return operand(instruction, 0)[instruction.immediate + lane];
      case Op::join:
        return operand(instruction, lane)[0];
      case Op::interleave:
        return operand(instruction, lane % 2)[instruction.immediate + lane / 2];
      case Op::variable:
        return named("0", base);
      case Op::read:
        return named(operand(instruction, 0)[lane]);
      case Op::any: {
        std::string text;
        for (const CValue& part : operand(instruction, 0)) text += (text.empty() ? "" : " | ") + part.text;
        return named(text, base);
      }
      default: {
        Lanes operands;
        for (const int32_t id : instruction.operands)
          operands.push_back(values_[id][values_[id].size() > 1 ? lane : 0]);
        return named(c_expression(instruction, operands));
      }
    }
  }

  /// The lanes of an expression whose type is a vector of C.
  Lanes split(const std::string& text, Base base, int64_t count) {
    if (count == 1) return {named(text, base)};
    const std::string name = new_name();
    line("{}{} {} = {};", c_name(base), count, name, text);
    Lanes lanes;
    for (int64_t k = 0; k < count; ++k) lanes.push_back({name + '.' + components[k], base, Facts::of(base)});
    return lanes;
  }

  /// The lanes of vector arguments are passed one by one.
  Lanes print_call(const Instruction& instruction) {
    if (instruction.name == thread_index_call) return {named({"THREAD_INDEX", Base::i64, {{0, shape_.threads - 1}}})};
    if (instruction.name == block_index_call) {
      const int64_t blocks = std::clamp<int64_t>(launch_.blocks[0].range().max, 1, Facts::of(Base::i32).range.max);
      return {named({"BLOCK_INDEX", Base::i64, {{0, blocks - 1}}})};
    }
    if (instruction.name == shared_memory_call) return {named(aligned_pointer("(SHARED char*)memory", true))};
    Lanes arguments;
    for (const int32_t id : instruction.operands)
      arguments.insert(arguments.end(), values_[id].begin(), values_[id].end());
    if (instruction.type.base == Base::none) {
      line("{}();", instruction.name);
      return {};
    }
    return split(c_expression(instruction, arguments).text, instruction.type.base, instruction.type.lanes);
  }

  static std::string memory_at(const CValue& pointer, Base base, int64_t count, std::string_view position) {
    const std::string type = count == 1 ? c_element(base) : fmt::format("{}{}", c_name(base), count);
    return fmt::format("(({} {}*){})[{}]", pointer.in_shared_memory ? "SHARED" : "GLOBAL", type, pointer.text,
                       position);
  }

  Lanes print_access(const Instruction& instruction) {
    const CValue& pointer = operand(instruction, 0)[0];
    const bool stores = instruction.op == Op::store;
    const size_t mask_place = instruction.op == Op::load ? 1 : 2;
    const auto always = [](const CValue& lane) { return lane.facts.range.min == 1; };
    const bool masked =
        instruction.operands.size() > mask_place && !std::ranges::all_of(operand(instruction, mask_place), always);
    const Base base = stores ? operand(instruction, 1)[0].base : instruction.type.base;
    const int64_t lanes = stores ? std::ssize(operand(instruction, 1)) : instruction.type.lanes;
    int64_t width = masked || instruction.op == Op::gather ? 1 : std::ssize(components);
    while (width > 1 && (lanes % width != 0 || width * bytes_of(base) > pointer.facts.multiple)) width /= 2;
    Lanes loaded;
    for (int64_t lane = 0; lane < lanes; lane += width) {
      const std::string place =
          memory_at(pointer, base, width,
                    instruction.op == Op::gather ? operand(instruction, 1)[lane].text : std::to_string(lane / width));
      const std::string mask = masked ? operand(instruction, mask_place)[lane].text : "";
      if (stores) {
        line("{}{} = {};", masked ? "if (" + mask + ") " : "", place,
             joined(std::span(operand(instruction, 1)).subspan(lane, width)));
      } else {
        std::ranges::copy(split(masked ? fmt::format("{} ? {} : 0", mask, place) : place, base, width),
                          std::back_inserter(loaded));
      }
    }
    return loaded;
  }

  std::string joined(std::span<const CValue> lanes) {
    if (lanes.size() == 1) return lanes[0].text;
    std::string name = new_name();
    std::string text = fmt::format("{}{} {};", c_name(lanes[0].base), lanes.size(), name);
    for (size_t k = 0; k < lanes.size(); ++k) text += fmt::format(" {}.{} = {};", name, components[k], lanes[k].text);
    line("{}", text);
    return name;
  }

  const KernelLaunch& launch_;
  const KernelShape& shape_;
  std::vector<Lanes> values_;
  /// The values that point into a table of the frame.
  std::unordered_map<int32_t, std::pair<Parameter, int64_t>> table_entries_;
  std::string text_;
  int64_t names_ = 0;
  size_t depth_ = 1;
};

}  // namespace

std::string print_kernel(const kernel::Routine& routine, const KernelLaunch& launch, const KernelShape& shape,
                         Dialect dialect) {
  return Printer(launch, shape).print(routine, dialect);
}

}  // namespace onnxc::backends::gpu
