#include "backends/program/control_steps.h"

#include <algorithm>

#include "backends/program/failure_messages.h"
#include "backends/runtime/device/device.h"
#include "compiler/ir/build.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

using runtime::Address;
using runtime::Cell;
using runtime::Sides;
using Kind = StepWriter::Kind;
using Op = SlotTable::Op;

bool is_among(const Dim& dim, const std::vector<Dim>& symbols) {
  return std::ranges::find(symbols, dim) != symbols.end();
}

/// Gives each of `binds` that is a dimension in `declared` the size at that place in `actual`, all at the same moment.
void bind_sizes(StepWriter& writer, const ir::Node& node, const std::vector<Dim>& binds,
                std::span<const ir::Value> declared, std::span<const ir::Value> actual) {
  SlotTable& slots = writer.slots();
  std::vector<std::pair<Slot, Slot>> assignments;
  for (size_t k = 0; k < declared.size(); ++k) {
    for (int64_t axis = 0; axis < declared[k].rank(); ++axis) {
      if (!is_among(declared[k].dim(axis), binds)) continue;
      const Slot symbol = slots.of(declared[k].dim(axis));
      const Slot size = slots.variable();
      writer.assign(size, slots.of(actual[k].dim(axis)));
      const auto earlier = std::ranges::find(assignments, symbol, &std::pair<Slot, Slot>::first);
      if (earlier == assignments.end()) {
        assignments.emplace_back(symbol, size);
      } else {
        writer.check({earlier->second, size, false}, {&node, "two sizes that must be equal differ"});
      }
    }
  }
  for (const auto& [symbol, size] : assignments) writer.assign(symbol, size);
}

/// Brings `arguments`, which are those of `callee` from `first` on, to where it reads them.
void need_arguments(StepWriter& writer, const ir::Function& callee, std::span<const ir::Value> arguments,
                    size_t first = 0) {
  for (size_t k = 0; k < arguments.size(); ++k)
    writer.need(arguments[k], writer.scheduled(callee).parameter_sides[first + k]);
}

/// The i64 or boolean `value`, in a new variable.
Slot load(StepWriter& writer, Kind kind, ir::Value value) {
  writer.need(value, runtime::on_host);
  return writer.load(kind, writer.address(value));
}

void write_call(StepWriter& writer, const ir::Node& node, const ir::Function& callee) {
  need_arguments(writer, callee, node.operands());
  const std::vector<Address> arguments = writer.addresses(node.operands());
  writer.call(callee, node, arguments, writer.addresses(node.results()));
  for (const ir::Value result : node.results())
    writer.made(result, writer.scheduled(callee).result_sides[result.index()]);
  writer.add_shape_checks_of(callee);
}

void write_if(StepWriter& writer, const ir::Node& node, const ir::If& branch) {
  const ir::Values results = node.results();
  const std::span<const ir::Value> operands = std::span(node.operands()).subspan(1);
  need_arguments(writer, *branch.then_branch, operands);
  need_arguments(writer, *branch.else_branch, operands);
  const auto given = [&](const ir::Function& callee, ir::Value result) {
    return writer.scheduled(callee).result_sides[result.index()];
  };
  for (const ir::Value result : results) {
    const Sides common = given(*branch.then_branch, result) & given(*branch.else_branch, result);
    writer.made(result, common != 0 ? common : runtime::on_device);
  }
  const auto take = [&](const ir::Function& callee) {
    const std::vector<Address> arguments = writer.addresses(operands);
    writer.call(callee, node, arguments, writer.addresses(results));
    bind_sizes(writer, node, branch.binds, results, callee.results());
    for (const ir::Value result : results) {
      writer.transfer(writer.address(result), writer.bytes(result), given(callee, result),
                      writer.sides_holding(result));
    }
  };
  const uint32_t to_else = writer.jump_unless(load(writer, Kind::load_flag, node.operand(0)));
  take(*branch.then_branch);
  const uint32_t to_end = writer.jump_unless(SlotTable::zero);
  writer.land(to_else);
  take(*branch.else_branch);
  writer.land(to_end);
}

void write_bind(StepWriter& writer, const ir::Node& node, const ir::Bind& bind) {
  SlotTable& slots = writer.slots();
  const Slot value = load(writer, Kind::load_int, node.operand(0));
  const Range range = bind.symbol.range();
  const ScheduledFailure failure{&node, quote(bind.symbol.as_atom()->name) + " is out of range"};
  writer.check({slots.constant(range.min), value, true}, failure);
  writer.check({value, slots.constant(range.max), true}, failure);
  writer.assign(slots.of(bind.symbol), value);
}

/// The body reads each carried value where the trip before left it, and writes stacked items straight into the results.
class LoopWriter {
 public:
  LoopWriter(StepWriter& writer, const ir::Node& node, const ir::Loop& loop)
      : writer_(writer),
        slots_(writer.slots()),
        node_(node),
        loop_(loop),
        body_(writer.scheduled(*loop.body)),
        results_(node.results()),
        workspace_(writer.workspace(node)),
        counts_trips_(is_among(loop.trips, loop.binds)),
        trip_(slots_.variable()),
        next_trip_(slots_.add(trip_, slots_.constant(1))) {}

  void write() {
    const Slot limit = load(writer_, Kind::load_int, node_.operand(0));
    const Slot go = load(writer_, Kind::load_flag, node_.operand(1));
    enter();
    const uint32_t when_stopped = writer_.jump_unless(go);
    const uint32_t top = writer_.position();
    const uint32_t when_out_of_trips = writer_.jump_unless(slots_.apply(Op::less, trip_, limit));
    call_body();
    const Slot stops = read_stop();
    advance();
    writer_.jump_unless(stops, top);
    writer_.land(when_stopped);
    writer_.land(when_out_of_trips);
    leave();
  }

 private:
  struct Carried {
    Cell current;
    Cell next;
    Cell spare;
    /// Those that hold it whenever a trip starts.
    Sides sides;
  };

  static Address at(Cell cell) { return {cell, SlotTable::zero}; }

  /// Gives the symbols of the body's carried parameters the sizes of `values` from `first` on.
  void bind_carried(const ir::Values& values, size_t first) {
    bind_sizes(writer_, node_, loop_.binds, std::span(loop_.body->parameters()).subspan(1, loop_.carried),
               std::span(values).subspan(first));
  }

  /// Whether the trip that has just ended was the last.
  Slot read_stop() {
    const std::optional<Scalar> known = ir::uniform_value(loop_.body->results().front());
    if (known) return slots_.constant(1 - known->as_int());
    const Address go = writer_.address(workspace_.go);
    writer_.transfer(go, slots_.constant(1), body_.result_sides[0], runtime::on_host);
    return slots_.apply(Op::less, writer_.load(Kind::load_flag, go), slots_.constant(1));
  }

  /// As the body takes them.
  std::vector<Address> arguments() {
    std::vector<Address> all{writer_.address(workspace_.trip_number)};
    for (const Carried& carried : carried_) all.push_back(at(carried.current));
    for (const ir::Value captured : std::span(node_.operands()).subspan(2 + loop_.carried))
      all.push_back(writer_.address(captured));
    return all;
  }

  void enter() {
    writer_.assign(trip_, SlotTable::zero);
    bind_carried(node_.operands(), 2);
    need_arguments(writer_, *loop_.body, std::span(node_.operands()).subspan(2 + loop_.carried), 1 + loop_.carried);
    for (int64_t k = 0; k < loop_.carried; ++k) {
      const Sides read = body_.parameter_sides[1 + k];
      carried_.push_back({writer_.add_shared_cell(), writer_.add_shared_cell(), writer_.add_shared_cell(),
                          read != 0 ? read : body_.result_sides[1 + k]});
      writer_.need(node_.operand(2 + k), carried_[k].sides);
      writer_.point(carried_[k].current, writer_.address(node_.operand(2 + k)));
      writer_.share(carried_[k].next, writer_.address(workspace_.carried[k][0]));
      writer_.share(carried_[k].spare, writer_.address(workspace_.carried[k][1]));
    }
    for (const ir::Value stacked : std::span(results_).subspan(loop_.carried)) {
      writer_.allocate(writer_.address(stacked), counts_trips_ ? SlotTable::zero : writer_.bytes(stacked));
    }
    writer_.pass_arguments(*loop_.body, node_, arguments());
  }

  [[nodiscard]] Dim bytes_of_item(ir::Value stacked) const {
    const Dim bits = product(std::span(stacked.shape()).subspan(1)) * bit_width(stacked.element());
    if (mod(bits, 8) != 0)
      fail("{}", failure_message(node_.origins(), "items that are not whole bytes cannot be stacked"));
    return floor_div(bits, 8);
  }

  /// Where this trip's item of a stacked result goes.
  Address item_address(ir::Value stacked) {
    const Slot item_bytes = slots_.size(bytes_of_item(stacked));
    const Address start = writer_.address(stacked);
    if (counts_trips_) writer_.allocate(start, slots_.apply(Op::multiply, next_trip_, item_bytes));
    const Cell item = writer_.schedule().add_cells(1);
    writer_.point(item, {start.cell, slots_.add(start.offset, slots_.apply(Op::multiply, trip_, item_bytes))});
    return at(item);
  }

  [[nodiscard]] bool stacks_into_fixed_memory() const { return !counts_trips_ && std::ssize(results_) > loop_.carried; }

  void call_body() {
    if (stacks_into_fixed_memory()) {
      writer_.check({next_trip_, slots_.of(loop_.trips), true}, {&node_, "too many trips"});
    }
    const Address trip = writer_.address(workspace_.trip_number);
    std::vector<Address> results{writer_.address(workspace_.go)};
    writer_.store(trip, trip_);
    writer_.transfer(trip, slots_.constant(sizeof(int64_t)), runtime::on_host, body_.parameter_sides[0]);
    for (uint32_t k = 0; k < carried_.size(); ++k) {
      writer_.point(body_.first_parameter + 1 + k, at(carried_[k].current));
      results.push_back(at(carried_[k].next));
    }
    // A device's kernels need aligned buffers, which the items of a stack may not be.
    ir::Values unaligned;
    for (const ir::Value stacked : std::span(results_).subspan(loop_.carried)) {
      if (!writer_.schedule().has_device || mod(bytes_of_item(stacked), runtime::device::buffer_alignment) == 0) {
        results.push_back(item_address(stacked));
        continue;
      }
      unaligned.push_back(stacked);
      results.push_back(at(writer_.schedule().storage_cells.emplace_back(writer_.add_shared_cell())));
    }
    writer_.run(*loop_.body, node_, arguments(), results);
    for (const ir::Value stacked : unaligned) {
      const int result = 1 + stacked.index();
      writer_.copy(item_address(stacked), results[result], slots_.size(bytes_of_item(stacked)),
                   body_.result_sides[result]);
    }
  }

  void advance() {
    bind_carried(loop_.body->results(), 1);
    for (int64_t k = 0; k < loop_.carried; ++k) {
      writer_.transfer(at(carried_[k].next), writer_.bytes(loop_.body->parameters()[1 + k]), body_.result_sides[1 + k],
                       carried_[k].sides);
    }
    for (const Carried& carried : carried_) {
      writer_.share(carried.current, at(carried.next));
      writer_.share(carried.next, at(carried.spare));
      writer_.share(carried.spare, at(carried.current));
    }
    writer_.assign(trip_, next_trip_);
  }

  void leave() {
    if (counts_trips_) writer_.assign(slots_.of(loop_.trips), trip_);
    if (stacks_into_fixed_memory()) {
      writer_.check({slots_.of(loop_.trips), trip_, true}, {&node_, "too few trips"});
    }
    for (int64_t k = 0; k < std::ssize(results_); ++k) {
      writer_.made(results_[k], k < loop_.carried ? carried_[k].sides : body_.result_sides[1 + k]);
      if (k >= loop_.carried) continue;
      writer_.copy(writer_.address(results_[k]), at(carried_[k].current), writer_.bytes(results_[k]),
                   carried_[k].sides);
    }
  }

  StepWriter& writer_;
  SlotTable& slots_;
  const ir::Node& node_;
  const ir::Loop& loop_;
  const ScheduledFunction& body_;
  const ir::Values results_;
  const passes::Workspace& workspace_;
  /// Whether the number of trips is known only afterwards.
  const bool counts_trips_;
  const Slot trip_;
  const Slot next_trip_;
  std::vector<Carried> carried_;
};

}  // namespace

void write_concurrent_loops(StepWriter& writer, std::span<const std::unique_ptr<ir::Node>> loops) {
  SlotTable& slots = writer.slots();
  // Enough for any choice, and safe from overflow.
  const auto capped = [&](Slot slot) {
    return slots.max(slots.apply(Op::min, slot, slots.constant(int64_t{1} << 24)), SlotTable::zero);
  };
  Slot largest = SlotTable::zero;
  std::vector<Slot> totals;
  for (const auto& node : loops) {
    const ir::Loop& loop = *node->as<ir::Loop>();
    Slot trip = SlotTable::zero;
    for (const runtime::Step& step : writer.scheduled(*loop.body).steps) {
      if (step.kind != Kind::launch) continue;
      const Slot cycles = capped(writer.schedule().launches[step.index].sizes.cycles);
      largest = slots.max(largest, cycles);
      trip = slots.add(trip, cycles);
    }
    totals.push_back(slots.apply(Op::multiply, capped(trip), capped(slots.of(loop.trips))));
  }
  writer.refresh(totals);
  writer.refresh(std::array{largest});
  const uint32_t fork = writer.position();
  writer.function().steps.push_back({.kind = Kind::fork, .slot = largest});
  for (size_t k = 0; k < loops.size(); ++k) {
    const uint32_t strand = writer.position();
    writer.function().steps.push_back({.kind = Kind::strand, .slot = totals[k]});
    LoopWriter(writer, *loops[k], *loops[k]->as<ir::Loop>()).write();
    writer.land(strand);
  }
  writer.land(fork);
  // A strand may have moved memory that can grow.
  for (const auto& node : loops) {
    for (const ir::Value result : node->results()) writer.allocate(writer.address(result), writer.bytes(result));
  }
}

bool write_control_steps(StepWriter& writer, const ir::Node& node) {
  if (const auto* call = node.as<ir::Call>()) {
    write_call(writer, node, *call->callee);
  } else if (const auto* branch = node.as<ir::If>()) {
    write_if(writer, node, *branch);
  } else if (const auto* loop = node.as<ir::Loop>()) {
    LoopWriter(writer, node, *loop).write();
  } else if (const auto* bind = node.as<ir::Bind>()) {
    write_bind(writer, node, *bind);
  } else if (const auto* check = node.as<ir::Check>()) {
    SlotTable& slots = writer.slots();
    writer.check({slots.of(check->left), slots.of(check->right), check->at_most}, {&node, check->message});
  } else if (node.as<ir::RunKey>() != nullptr) {
    writer.store_run_key(node.result());
  } else {
    return false;
  }
  return true;
}

}  // namespace onnxc::backends
