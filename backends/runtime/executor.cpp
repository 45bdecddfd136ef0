#include "backends/runtime/executor.h"

#include "backends/runtime/text.h"

namespace onnxc::runtime {
namespace {

constexpr int64_t bytes_per_copy_task = 4096;
constexpr int64_t copied_bytes_per_cycle = 16;

int32_t copy_kernel(void* const* buffers, const int64_t* scalars, int64_t first_task, int64_t end_task, void*) {
  const int64_t first = first_task * bytes_per_copy_task;
  const int64_t end = min(end_task * bytes_per_copy_task, scalars[0]);
  memcpy(static_cast<char*>(buffers[1]) + first, static_cast<const char*>(buffers[0]) + first, end - first);
  return 0;
}

onnxc_status no_memory(onnxc_error* error, int64_t bytes, const char* purpose) {
  return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate %ld bytes for %s", bytes, purpose);
}

}  // namespace

onnxc_status Executor::start(int64_t threads, onnxc_error* error) {
  if (!slots_.allocate(program_.initial_slots.count) || !cells_.allocate(program_.cell_count) ||
      !storages_.allocate(program_.storage_cells.count) || !buffers_.allocate(program_.most_buffers) ||
      !scalars_.allocate(program_.most_scalars) || !totals_.allocate(program_.launches.count)) {
    return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a session");
  }
  if (!pool_.start(threads)) return fail(error, ONNXC_OUT_OF_MEMORY, "cannot start %ld threads", threads);
  memcpy(slots_.begin(), program_.initial_slots.items, program_.initial_slots.count * sizeof(int64_t));
  slots_[program_.threads] = threads;
  cells_[weights_cell].data = const_cast<char*>(program_.weights.items);
  for (size_t k = 0; k < program_.storage_cells.count; ++k) cells_[program_.storage_cells[k]].storage = &storages_[k];
  return ONNXC_OK;
}

onnxc_status Executor::update_sizes(onnxc_error* error) {
  if (sizes_are_current_) return ONNXC_OK;
  for (const Formula& formula : program_.shape_formulas) {
    if (compute(formula, nullptr) != ONNXC_OK) {
      return fail(error, ONNXC_INVALID_ARGUMENT, "the inputs are too large: a size that follows from them overflows");
    }
  }
  for (const uint32_t index : program_.shape_checks) {
    if (check(program_.checks[index], error) != ONNXC_OK) return ONNXC_INVALID_ARGUMENT;
  }
  sizes_are_current_ = true;
  return ONNXC_OK;
}

onnxc_status Executor::run(onnxc_error* error) {
  const int64_t bytes = slots_[program_.arena_bytes];
  if (!arena_.reserve_fresh(bytes)) return no_memory(error, bytes, "intermediate tensors");
  cells_[arena_cell].data = arena_.data();
  pool_.restart_if_forked();
  return call(program_.functions[program_.functions.count - 1], error);
}

void Executor::set_profiling(bool enabled) {
  profiling_ = enabled;
  if (!enabled) return;
  for (Totals& totals : totals_) totals = {};
}

onnxc_status Executor::call(const Table<Step>& steps, onnxc_error* error) {
  for (size_t next = 0; next < steps.count;) {
    const Step& step = steps[next++];
    if (step.kind == Step::Kind::jump_unless) {
      if (slots_[step.slot] == 0) next = step.index;
    } else if (const onnxc_status status = take(step, error); status != ONNXC_OK) {
      return status;
    }
  }
  return ONNXC_OK;
}

onnxc_status Executor::take(const Step& step, onnxc_error* error) {
  int64_t& slot = slots_[step.slot];
  Pointer& target = cells_[step.target.cell];
  switch (step.kind) {
    using enum Step::Kind;
    case launch:
      return profiling_ ? timed_launch(step.index, error) : this->launch(program_.launches[step.index], error);
    case call:
      return this->call(program_.functions[step.index], error);
    case check:
      return this->check(program_.checks[step.index], error);
    case compute:
      return this->compute(program_.varying_formulas[step.index], error);
    case point:
      target = {resolve(step.source), nullptr};
      break;
    case share:
      target = cells_[step.source.cell];
      break;
    case allocate:
      if (target.storage == nullptr) break;
      if (!target.storage->reserve(slot)) return no_memory(error, slot, "a tensor");
      target.data = target.storage->data();
      break;
    case copy:
      this->copy(resolve(step.target), resolve(step.source), slot);
      break;
    case assign:
      slot = slots_[step.index];
      break;
    case load_int:
      __builtin_memcpy(&slot, resolve(step.source), sizeof slot);
      break;
    case load_flag:
      slot = *resolve(step.source) != 0 ? 1 : 0;
      break;
    case store_int:
      __builtin_memcpy(resolve(step.target), &slot, sizeof slot);
      break;
    case jump_unless:
      break;
  }
  return ONNXC_OK;
}

onnxc_status Executor::compute(const Formula& formula, onnxc_error* error) {
  if (apply(formula.op, slots_[formula.left], slots_[formula.right], slots_[formula.result])) return ONNXC_OK;
  return fail(error, ONNXC_RUN_FAILED, "a size that depends on the data overflows");
}

onnxc_status Executor::check(const Check& check, onnxc_error* error) const {
  const int64_t left = slots_[check.left];
  const int64_t right = slots_[check.right];
  if (check.at_most != 0 ? left <= right : left == right) return ONNXC_OK;
  const char* relation = check.at_most != 0 ? "is more than" : "and";
  return fail(error, ONNXC_RUN_FAILED, "%s (%ld %s %ld)", check.message, left, relation, right);
}

onnxc_status Executor::launch(const Launch& launch, onnxc_error* error) {
  const int64_t tasks = slots_[launch.sizes.tasks];
  if (tasks <= 0) return ONNXC_OK;
  // The stride never shrinks, so each thread's scratch memory stays in its own cache from launch to launch.
  if (const int64_t bytes = slots_[launch.sizes.scratch_bytes]; bytes > scratch_stride_) {
    constexpr int64_t page = 4096;
    scratch_stride_ = 0;
    if (bytes > INT64_MAX / (2 * most_threads) || !scratch_.reserve_fresh(round_up(bytes, page) * threads())) {
      return no_memory(error, bytes, "each thread's scratch memory");
    }
    scratch_stride_ = round_up(bytes, page);
  }
  for (size_t k = 0; k < launch.buffers.count; ++k) buffers_[k] = resolve(launch.buffers[k]);
  for (size_t k = 0; k < launch.scalars.count; ++k) scalars_[k] = slots_[launch.scalars[k]];
  const Job job{launch.kernel, buffers_.begin(), scalars_.begin(), tasks, scratch_.data(), scratch_stride_};
  const int32_t failure = pool_.run(job, slots_[launch.sizes.cycles]);
  return failure == 0 ? ONNXC_OK : fail(error, ONNXC_RUN_FAILED, "%s", launch.failures[failure - 1]);
}

onnxc_status Executor::timed_launch(size_t index, onnxc_error* error) {
  const Launch& timed = program_.launches[index];
  const int64_t start = now_in_nanoseconds();
  const onnxc_status status = launch(timed, error);
  Totals& totals = totals_[index];
  totals.nanoseconds += now_in_nanoseconds() - start;
  totals.count += 1;
  totals.flops += static_cast<double>(slots_[timed.sizes.flops]);
  totals.bytes += static_cast<double>(slots_[timed.sizes.bytes]);
  return status;
}

void Executor::copy(char* target, char* source, int64_t bytes) {
  if (bytes <= 0) return;
  void* const buffers[] = {source, target};
  const int64_t tasks = (bytes - 1) / bytes_per_copy_task + 1;
  pool_.run({copy_kernel, buffers, &bytes, tasks, nullptr, 0}, bytes / copied_bytes_per_cycle);
}

}  // namespace onnxc::runtime
