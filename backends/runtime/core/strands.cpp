// The part of Executor that runs the strands of a fork at once. Each has a copy of the slots and the cells, so that no
// line of the cache goes back and forth, and an engine of one thread, with scratch memory of its own.

#include "backends/runtime/core/executor.h"

namespace onnxc::runtime {
namespace {

/// A launch of more cycles streams over a megabyte of weights, which stay in the cache only if threads divide them.
constexpr int64_t most_cycles_of_launch = 100'000;
/// What a trip spends on sharing out its largest launch, and on the small ones that only one thread runs.
constexpr int64_t serial_cycles_of_trip = 4'000;

}  // namespace

struct Executor::Strand {
  Engine engine;
  Executor executor;
  size_t first = 0;
  size_t end = 0;
  onnxc_status status = ONNXC_OK;
  onnxc_error error{};
};

Executor::Executor() = default;
Executor::~Executor() = default;

bool Executor::start_strands() {
  size_t most = 0;
  for (const Table<Step>& steps : program_->functions) {
    size_t count = 0;
    for (const Step& step : steps) {
      if (step.kind == Step::Kind::fork) count = 0;
      if (step.kind == Step::Kind::strand) most = max(most, ++count);
    }
  }
  if (most == 0 || engine_->threads() == 1) return true;
  if (!strands_.allocate(most)) return false;
  for (Strand& strand : strands_) {
    if (strand.engine.start(1, nullptr, nullptr) != ONNXC_OK) return false;
    if (!strand.executor.allocate_tables(*program_, strand.engine)) return false;
  }
  return true;
}

bool Executor::pays_to_fork(const Table<Step>& steps, size_t position) const {
  const int64_t launch = slots_[steps[position].slot];
  // A profile times one launch at a time.
  if (strands_.begin() == strands_.end() || engine_->profile().enabled || launch > most_cycles_of_launch) return false;
  int64_t total = 0;
  int64_t longest = 0;
  for (size_t at = position + 1; at < steps[position].index; at = steps[at].index) {
    total += slots_[steps[at].slot];
    longest = max(longest, slots_[steps[at].slot]);
  }
  if (ThreadPool::sharers_for(total, engine_->threads()) <= 1) return false;
  const int64_t sharers = ThreadPool::sharers_for(launch, engine_->threads());
  const int64_t at_once = max(longest, total / engine_->threads());
  const int64_t in_turn = sharers <= 1 ? total : total / sharers + total / launch * serial_cycles_of_trip;
  return at_once < in_turn;
}

onnxc_status Executor::fork(const Table<Step>& steps, size_t position, onnxc_error* error) {
  int64_t count = 0;
  int64_t cycles = 0;
  for (size_t at = position + 1; at < steps[position].index; at = steps[at].index) {
    strands_[count].first = at + 1;
    strands_[count++].end = steps[at].index;
    cycles += slots_[steps[at].slot];
  }
  void* const buffers[] = {this};
  engine_->run({run_strands, buffers, nullptr, count, nullptr, 0}, cycles);
  for (int64_t k = 0; k < count; ++k) {
    if (strands_[k].status == ONNXC_OK) continue;
    if (error != nullptr) *error = strands_[k].error;
    return strands_[k].status;
  }
  return ONNXC_OK;
}

int32_t Executor::run_strands(void* const* buffers, const int64_t*, int64_t first_task, int64_t end_task, void*) {
  const Executor& parent = *static_cast<const Executor*>(buffers[0]);
  const Program& program = *parent.program_;
  for (int64_t k = first_task; k < end_task; ++k) {
    Strand& strand = parent.strands_[k];
    Executor& executor = strand.executor;
    memcpy(executor.slots_.begin(), parent.slots_.begin(), program.initial_slots.count * sizeof(int64_t));
    memcpy(executor.cells_.begin(), parent.cells_.begin(), program.cell_count * sizeof(Pointer));
    executor.path_ = parent.path_;
    strand.status = executor.follow(program.functions[parent.path_->function], strand.first, strand.end, &strand.error);
  }
  return 0;
}

}  // namespace onnxc::runtime
