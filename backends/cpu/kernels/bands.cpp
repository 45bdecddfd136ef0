#include <algorithm>

#include "backends/cpu/kernels/generators.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// A task is one band. It calls the kernel of each node of the body for all that kernel's tasks.
class BandGenerator {
 public:
  BandGenerator(Frame& frame, const PartMaker& make_part)
      : frame_(frame), builder_(frame.builder()), emitter_(frame, 1), op_(*frame.node().as<ir::Bands>()) {
    for (const auto& node : op_.body->nodes()) {
      auto [launch, routine] = make_part(*node);
      ONNXC_ASSERT(launch.closing_tasks == 0 && launch.common_bytes == 0);
      parts_.push_back({node.get(), std::move(launch), std::move(routine)});
    }
  }

  void generate() {
    KernelLaunch& launch = frame_.launch();
    launch.tasks = product(op_.counts);
    for (const Part& part : parts_) {
      launch.cycles = launch.cycles + launch.tasks * in_task(part.launch.cycles);
      launch.flops = launch.flops + launch.tasks * in_task(part.launch.flops);
    }
    allocate_scratch();
    const ir::Values& parameters = op_.body->parameters();
    for (int64_t k = 0; k < std::ssize(parameters); ++k) places_[parameters[k]] = frame_.operand(k);
    const ir::Value result = op_.body->results().front();
    const Value bytes = frame_.size(result.type().bytes());
    const Value overlap = frame_.size(op_.overlap * (bit_width(result.element()) / 8));
    // Two threads must not write to one place, so a band that overlaps goes through scratch space.
    const Value spare = op_.overlap == 0 ? Value() : frame_.scratch(result.type().bytes(), Base::i8);
    frame_.for_each_task([&](const Value& task) {
      const Values index = frame_.unflatten(task, op_.counts);
      const Value count = frame_.size(op_.counts.back());
      const Value place = offset(frame_.result(), task * bytes - quotient(task, count) * overlap, Base::i8);
      const Value overlaps = spare ? 0 < select(equal(index.back() + 1, count), overlap, 0) : Value(0);
      places_[result] = select(overlaps, spare, place);
      emitter_.with_indices(0, index, [&] {
        for (const Part& part : parts_) call(part);
      });
      builder_.when(overlaps, [&] { builder_.copy(place, offset(spare, overlap, Base::i8), bytes - overlap); });
    });
  }

 private:
  struct Part {
    const ir::Node* node;
    KernelLaunch launch;
    std::string routine;
  };

  /// A size of a part's launch, for one thread and the current band.
  [[nodiscard]] Dim in_task(const Dim& size) const {
    return substitute(size, [&](const Atom& atom) -> std::optional<Dim> {
      if (atom.name == thread_count().as_atom()->name) return 1;
      const int64_t k =
          std::ranges::find(op_.binds, atom.name, [](const Dim& d) { return d.as_atom()->name; }) - op_.binds.begin();
      return k == std::ssize(op_.binds) ? std::nullopt : std::optional(Dim::index(k, op_.counts[k]));
    });
  }

  /// A value takes the place of one that is no longer needed, so that a band stays small.
  void allocate_scratch() {
    struct Slot {
      Dim bytes;
      ir::Values values;
    };
    std::vector<Slot> slots;
    for (auto part = parts_.begin(); part + 1 < parts_.end(); ++part) {
      const auto is_free = [&](const Slot& slot) {
        return std::none_of(part, parts_.end(), [&](const Part& reader) {
          return std::ranges::count(reader.node->operands(), slot.values.back()) > 0;
        });
      };
      auto slot = std::ranges::find_if(slots, is_free);
      if (slot == slots.end()) slot = slots.emplace(slot);
      slot->bytes = max(slot->bytes, part->node->result().type().bytes());
      slot->values.push_back(part->node->result());
    }
    for (const auto& [bytes, values] : slots) {
      const Value place = frame_.scratch(bytes, Base::i8);
      for (const ir::Value value : values) places_[value] = place;
    }
    Dim bytes;
    for (const Part& part : parts_) bytes = max(bytes, in_task(part.launch.scratch_bytes));
    scratch_ = frame_.scratch(bytes, Base::i8);
  }

  Value array_of(const Values& items, Base base) {
    const Value array = frame_.scratch(std::ssize(items), base);
    for (int64_t k = 0; k < std::ssize(items); ++k) builder_.store(offset(array, k, base), items[k]);
    return array;
  }

  void call(const Part& part) {
    Values buffers;
    for (const ir::Value operand : part.node->operands()) buffers.push_back(places_.at(operand));
    buffers.push_back(places_.at(part.node->result()));
    Values scalars;
    for (const Dim& scalar : part.launch.scalars) scalars.push_back(emitter_.emit(in_task(scalar)));
    const Values arguments{array_of(buffers, Base::pointer), array_of(scalars, Base::i64), 0,
                           emitter_.emit(in_task(part.launch.tasks)), scratch_};
    const Value status = builder_.call(Op::call, part.routine, {Base::i32}, arguments);
    for (int64_t k = 0; k < std::ssize(part.launch.failures); ++k) {
      builder_.when(equal(status, k + 1), [&] { frame_.fail(part.launch.failures[k]); });
    }
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const ir::Bands& op_;
  std::vector<Part> parts_;
  ir::ValueMap<Value> places_;
  Value scratch_;
};

}  // namespace

void generate_bands(Frame& frame, const PartMaker& make_part) { BandGenerator(frame, make_part).generate(); }

}  // namespace onnxc::backends::cpu
