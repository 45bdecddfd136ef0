#include <algorithm>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/task_counts.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Bands are shared only if threads would otherwise wait for over a quarter of the time. Then a thread has parts of at
/// most three, which stay near its cache.
constexpr int64_t tolerated_wait = 4;
/// The pool's own threshold. Shorter rounds would get fewer threads than whole bands do.
constexpr int64_t least_cycles_per_thread = 8'000;

/// A task is one band. It calls the kernel of each node of the body for all that kernel's tasks.
///
/// Where the bands are too few for the threads, several share each. Every node then takes a round of tasks, of which
/// one is a share of that node's tasks in one band, and the values between the nodes lie in common memory. The kernels
/// are the same either way, and so are the results.
class BandGenerator {
 public:
  BandGenerator(Frame& frame, const PartMaker& make_part)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, 1),
        op_(*frame.node().as<ir::Bands>()),
        bands_(product(op_.counts)) {
    for (const auto& node : op_.body->nodes()) {
      auto [launch, routine] = make_part(*node);
      ONNXC_ASSERT(launch.closing_tasks == 0 && launch.common_bytes == 0);
      parts_.push_back({node.get(), std::move(launch), std::move(routine)});
    }
  }

  void generate() {
    describe_launch();
    const ir::Values& parameters = op_.body->parameters();
    for (int64_t k = 0; k < std::ssize(parameters); ++k) places_[parameters[k]] = frame_.operand(k);
    const ir::Value result = op_.body->results().front();
    const Value bytes = frame_.size(result.type().bytes());
    const Value overlap = frame_.size(op_.overlap * (bit_width(result.element()) / 8));
    allocate_scratch();
    frame_.for_each_task([&](const Value& task) {
      const Value share = remainder(task, frame_.size(shares_));
      const Value band = remainder(quotient(task, frame_.size(shares_)), frame_.size(bands_));
      const Value round = quotient(task, frame_.size(frame_.launch().tasks));
      const Value alone = equal(frame_.size(is_shared_), 0);
      const Value memory =
          select(alone, own_memory_, offset(common_memory_, band * frame_.size(band_bytes_), Base::i8));
      for (const auto& [value, start] : starts_) places_[value] = offset(memory, frame_.size(start), Base::i8);
      const Values index = frame_.unflatten(band, op_.counts);
      const Value count = frame_.size(op_.counts.back());
      const Value place = offset(frame_.result(), band * bytes - quotient(band, count) * overlap, Base::i8);
      const Value spare = op_.overlap == 0 ? Value() : places_.at(result);
      const Value overlaps = spare ? 0 < select(equal(index.back() + 1, count), overlap, 0) : Value(0);
      places_[result] = select(overlaps, spare, place);
      emitter_.with_indices(0, index, [&] {
        for (int64_t k = 0; k < std::ssize(parts_); ++k) {
          builder_.when(alone | equal(round, k),
                        [&] { emitter_.with_indices(0, {}, [&] { call(parts_[k], share); }); });
        }
      });
      builder_.when(overlaps, [&] {
        builder_.when(alone | (equal(round, std::ssize(parts_)) & equal(share, 0)),
                      [&] { builder_.copy(place, offset(spare, overlap, Base::i8), bytes - overlap); });
      });
    });
  }

 private:
  struct Part {
    const ir::Node* node;
    KernelLaunch launch;
    std::string routine;
  };

  /// Decides on sharing, too.
  void describe_launch() {
    KernelLaunch& launch = frame_.launch();
    Dim cycles;
    for (const Part& part : parts_) {
      cycles = cycles + bands_ * in_task(part.launch.cycles);
      launch.flops = launch.flops + bands_ * in_task(part.launch.flops);
    }
    // A last round copies the bands that overlap.
    const int64_t rounds = std::ssize(parts_) + (op_.overlap == 0 ? 0 : 1);
    const Dim is_long = is_less(rounds * least_cycles_per_thread * min(thread_count(), 2 * bands_), cycles);
    is_shared_ = min(leaves_threads_idle(bands_, tolerated_wait), is_long);
    shares_ = max(is_shared_ * pieces_for_threads(bands_), 1);
    launch.closing_rounds = is_shared_ * (rounds - 1);
    launch.tasks = launch.closing_tasks = bands_ * shares_;
    launch.cycles = launch.closing_cycles = floor_div(cycles, launch.closing_rounds + 1);
  }

  /// A size of a part's launch, for the current band and as many threads as it has shares.
  [[nodiscard]] Dim in_task(const Dim& size) const {
    return substitute(size, [&](const Atom& atom) -> std::optional<Dim> {
      if (atom.name == thread_count().as_atom()->name) return shares_;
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
    // Two threads must not write to one place, so a band that overlaps is made aside.
    const ir::Value result = op_.body->results().front();
    if (op_.overlap != 0) slots.push_back({result.type().bytes(), {result}});
    for (const auto& [bytes, values] : slots) {
      for (const ir::Value value : values) starts_.emplace_back(value, band_bytes_);
      band_bytes_ = band_bytes_ + ceil_div(bytes, cache_line) * cache_line;
    }
    own_memory_ = frame_.scratch((1 - is_shared_) * band_bytes_, Base::i8);
    common_memory_ = frame_.common(is_shared_ * bands_ * floor_div(band_bytes_, bytes_of(Base::f32)));
    Dim bytes;
    for (const Part& part : parts_) bytes = max(bytes, in_task(part.launch.scratch_bytes));
    scratch_ = frame_.scratch(bytes, Base::i8);
  }

  Value array_of(const Values& items, Base base) {
    const Value array = frame_.scratch(std::ssize(items), base);
    for (int64_t k = 0; k < std::ssize(items); ++k) builder_.store(offset(array, k, base), items[k]);
    return array;
  }

  void call(const Part& part, const Value& share) {
    Values buffers;
    for (const ir::Value operand : part.node->operands()) buffers.push_back(places_.at(operand));
    buffers.push_back(places_.at(part.node->result()));
    Values scalars;
    for (const Dim& scalar : part.launch.scalars) scalars.push_back(emitter_.emit(in_task(scalar)));
    const Value tasks = emitter_.emit(in_task(part.launch.tasks));
    const Values arguments{array_of(buffers, Base::pointer), array_of(scalars, Base::i64),
                           part_start(share, tasks, frame_.size(shares_)),
                           part_start(share + 1, tasks, frame_.size(shares_)), scratch_};
    const Value status = builder_.call(Op::call, part.routine, {Base::i32}, arguments);
    for (int64_t k = 0; k < std::ssize(part.launch.failures); ++k) {
      builder_.when(equal(status, k + 1), [&] { frame_.fail(part.launch.failures[k]); });
    }
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const ir::Bands& op_;
  Dim bands_;
  /// 1 or 0, and the tasks for each band in a round.
  Dim is_shared_;
  Dim shares_ = 1;
  std::vector<Part> parts_;
  /// Where the values of a band lie in its memory, which is one of the two below.
  std::vector<std::pair<ir::Value, Dim>> starts_;
  Dim band_bytes_;
  Value own_memory_;
  Value common_memory_;
  ir::ValueMap<Value> places_;
  Value scratch_;
};

}  // namespace

void generate_bands(Frame& frame, const PartMaker& make_part) { BandGenerator(frame, make_part).generate(); }

}  // namespace onnxc::backends::cpu
