#include "backends/gpu/kernels/printer.h"

#include <algorithm>

#include "backends/gpu/kernels/c_expressions.h"
#include "backends/gpu/kernels/index_bound.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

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

bool has_barrier(const kernel::Block& block) {
  return std::ranges::any_of(block, [](const Instruction& instruction) {
    return instruction.name == barrier_call || std::ranges::any_of(instruction.blocks, has_barrier);
  });
}

/// The text of a 32-bit word that holds `lanes`, lowest first.
std::string word_of(std::span<const CValue> lanes) {
  if (lanes.size() == 2 && !lanes[0].half.empty() && lanes[0].half == lanes[1].half)
    return fmt::format("pack_{}({}, {})", lanes[0].half, lanes[0].converted_from, lanes[1].converted_from);
  std::string text;
  for (size_t k = 0; k < lanes.size(); ++k) {
    text += fmt::format("{}(uint)(u{}){} << {}", k == 0 ? "" : " | ", c_name(lanes[k].base), lanes[k].text,
                        k * 32 / lanes.size());
  }
  return text;
}

class Printer {
 public:
  Printer(const KernelLaunch& launch, const KernelShape& shape, Dialect dialect, Indices indices)
      : launch_(launch), shape_(shape), dialect_(dialect), indices_(indices) {}

  std::string print(const kernel::Routine& routine) {
    values_.resize(routine.value_count);
    values_[scratch_space] = {aligned_pointer("scratch")};
    table_entries_ = {{buffer_table, {buffer_table, 0}}, {scalar_table, {scalar_table, 0}}};
    print_parameters();
    if (shape_.dynamic_shared_bytes(dialect_) > 0) {
      line("extern SHARED_ARRAY int4 dynamic_memory[];");
      line("int4* memory = dynamic_memory;");
    } else if (shape_.shared_bytes > 0) {
      line("SHARED_ARRAY int4 memory[{}];", (shape_.shared_bytes + 15) / 16);
    }
    print(routine.body);
    return text_ + "}\n";
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  void print_parameters() {
    std::vector<std::string> addresses;
    for (int64_t k = 0; k < shape_.buffers; ++k) addresses.push_back(fmt::format("b{}", k));
    addresses.insert(addresses.end(), {"scratch", "failure"});
    text_ = "(";
    for (int64_t k = 0; k < std::ssize(addresses); ++k) {
      // With `restrict` on what a kernel writes, accesses could move across barriers.
      const std::string_view promise = k + 1 < shape_.buffers ? " __restrict__" : "";
      text_ += dialect_ == Dialect::cuda ? fmt::format("char*{} {}, ", promise, addresses[k])
                                         : fmt::format("GLOBAL char* {0}, long {0}_offset, ", addresses[k]);
    }
    std::vector<std::string> changing = addresses;
    for (size_t k = 0; k < launch_.scalars.size(); ++k)
      text_ += fmt::format("long {}, ", changing.emplace_back(fmt::format("s{}", k)));
    if (dialect_ == Dialect::opencl) {
      text_ += "int first_failure) {\n";
      for (const std::string& address : addresses) line("{0} += {0}_offset;", address);
      return;
    }
    // A replayed graph keeps its arguments, so what changes from run to run comes through memory.
    text_ += "int first_failure, const long* __restrict__ changes) {\n";
    line("if (changes) {{");
    line("  if (BLOCK_INDEX >= changes[0]) return;");
    for (size_t k = 0; k < changing.size(); ++k) line("  {} += changes[{}];", changing[k], k + 1);
    line("}}");
  }

  /// Of a size or an index.
  [[nodiscard]] Facts of_size(const Facts& facts) const {
    return indices_ == Indices::small && counts_as_size(facts.range) ? assumed_small(facts) : facts;
  }

  [[nodiscard]] CValue constant(Base base, int64_t bits) const {
    CValue value = c_constant(base, bits);
    if (!is_real(base)) value.facts = of_size(value.facts);
    return value;
  }

  std::string new_name() { return fmt::format("v{}", names_++); }

  /// Gives an expression a name, unless it is a known number.
  CValue named(CValue value) {
    if (value.facts.is_constant()) {
      CValue number = c_constant(value.base, value.facts.range.min);
      number.facts.is_small = value.facts.is_small;
      return number;
    }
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
    // A step of a pipeline is long enough, and its copies would only slow the compiler down.
    if (dialect_ == Dialect::cuda && has_barrier(instruction.blocks[0])) line("#pragma unroll 1");
    line("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", counter.c_type(), counter.text, begin.text, end.text,
         step.text);
    const int64_t multiple = std::min(begin.facts.multiple, step.facts.multiple);
    int64_t last = std::max(begin.facts.range.min, end.facts.range.max - 1);
    if (begin.facts.is_constant() && step.facts.is_constant()) {
      last -= (last - begin.facts.range.min) % step.facts.range.min;
    }
    const bool is_wide = !counter.facts.fits(Base::i32);
    counter.facts = {{begin.facts.range.min, last}, multiple, counter.facts.is_small};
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
      const Facts facts = of_size(Facts::of(launch_.scalars[entry]));
      values_[instruction.result] = {named({fmt::format("s{}", entry), Base::i64, facts})};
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
        return constant(base, instruction.immediate);
      case Op::iota:
        return constant(base, lane);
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

  /// Remembers where the result came from: converting it back is free, and two are narrowed by one instruction.
  CValue print_half_conversion(const Instruction& instruction, const CValue& from) {
    const std::string half = instruction.name.substr(instruction.name.find('_') + 1);
    if (is_real(from.base) && from.half == half) {
      const auto known = halves_.find(from.converted_from);
      return known != halves_.end() ? known->second : CValue{from.converted_from, Base::i16, Facts::of(Base::i16)};
    }
    CValue result = named(c_expression(instruction, {&from, 1}));
    result.half = half;
    result.converted_from = from.text;
    if (is_real(from.base)) halves_[result.text] = result;
    return result;
  }

  /// The lanes of vector arguments are passed one by one.
  Lanes print_call(const Instruction& instruction) {
    const std::string& name = instruction.name;
    if (name == thread_index_call) return {named({"THREAD_INDEX", Base::i64, of_size({{0, shape_.threads - 1}})})};
    if (name == block_index_call) {
      const int64_t blocks = std::clamp<int64_t>(launch_.blocks[0].range().max, 1, Facts::of(Base::i32).range.max);
      return {named({"BLOCK_INDEX", Base::i64, {{0, blocks - 1}, 1, indices_ == Indices::small}})};
    }
    if (name == shared_memory_call) return {named(aligned_pointer("(SHARED char*)memory", true))};
    Lanes arguments;
    for (const int32_t id : instruction.operands)
      arguments.insert(arguments.end(), values_[id].begin(), values_[id].end());
    if (name == at_most_call) {
      const Facts& limit = arguments[1].facts;
      return {named({arguments[0].text, Base::i64, {{0, std::max<int64_t>(limit.range.max, 0)}, 1, limit.is_small}})};
    }
    if (dialect_ == Dialect::cuda && (name.starts_with("widen_") || name.starts_with("narrow_")))
      return {print_half_conversion(instruction, arguments[0])};
    if (instruction.type.base == Base::none) {
      line("{}({});", name, join(arguments, ", ", [](const CValue& argument) { return argument.text; }));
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
    const int64_t in_word = 4 / bytes_of(base);
    if (!masked && instruction.op != Op::gather && in_word > 1 && lanes % in_word == 0 && pointer.facts.multiple >= 4)
      return access_words(pointer, base, lanes, stores ? operand(instruction, 1) : Lanes());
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

  /// Small elements go to and from memory in words, so that an access can have 16 bytes. Loads if `stored` is empty.
  Lanes access_words(const CValue& pointer, Base base, int64_t lanes, const Lanes& stored) {
    const int64_t in_word = 4 / bytes_of(base);
    const int64_t words = lanes / in_word;
    int64_t width = std::ssize(components);
    while (words % width != 0 || 4 * width > pointer.facts.multiple) width /= 2;
    Lanes loaded;
    for (int64_t first = 0; first < words; first += width) {
      const std::string place = memory_at(pointer, Base::i32, width, std::to_string(first / width));
      if (stored.empty()) {
        for (const CValue& word : split(place, Base::i32, width)) {
          for (int64_t k = 0; k < in_word; ++k)
            loaded.push_back(named(fmt::format("(uint){} >> {}", word.text, k * 32 / in_word), base));
        }
        continue;
      }
      Lanes packed;
      for (int64_t word = first; word < first + width; ++word)
        packed.push_back(named(word_of(std::span(stored).subspan(word * in_word, in_word)), Base::i32));
      line("{} = {};", place, joined(packed));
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
  Dialect dialect_;
  Indices indices_;
  std::vector<Lanes> values_;
  /// The results of narrowing, by their names.
  std::unordered_map<std::string, CValue> halves_;
  /// The values that point into a table of the frame.
  std::unordered_map<int32_t, std::pair<Parameter, int64_t>> table_entries_;
  std::string text_;
  int64_t names_ = 0;
  size_t depth_ = 1;
};

}  // namespace

std::string print_kernel(const kernel::Routine& routine, const KernelLaunch& launch, const KernelShape& shape,
                         Dialect dialect, Indices indices) {
  return Printer(launch, shape, dialect, indices).print(routine);
}

}  // namespace onnxc::backends::gpu
