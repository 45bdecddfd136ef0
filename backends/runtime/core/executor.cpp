#include "backends/runtime/core/executor.h"

#include "backends/runtime/core/text.h"

namespace onnxc::runtime {
namespace {

/// Adds `rounds` rounds of tasks to a profile, as the pool would deal them out to threads of equal speed.
void count_rounds(Engine::Totals& totals, int64_t rounds, int64_t tasks, int64_t cycles, int64_t threads) {
  if (tasks <= 0) return;
  const int64_t sharers = max<int64_t>(ThreadPool::sharers_for(cycles, min(threads, tasks)), 1);
  const int64_t most_tasks = (tasks + sharers - 1) / sharers;
  const double all_cycles = static_cast<double>(rounds) * static_cast<double>(cycles);
  totals.tasks += rounds * tasks;
  totals.shared_rounds += sharers > 1 ? rounds : 0;
  totals.cycles += all_cycles;
  totals.busiest_cycles += all_cycles * static_cast<double>(most_tasks) / static_cast<double>(tasks);
}

}  // namespace

bool Executor::allocate_tables(const Program& program, Engine& engine) {
  program_ = &program;
  engine_ = &engine;
  return slots_.allocate(program.initial_slots.count) && cells_.allocate(program.cell_count) &&
         buffers_.allocate(program.most_buffers + 1) && scalars_.allocate(program.most_scalars);
}

bool Executor::start(const Program& program, Engine& engine, const Pointer& weights) {
  if (!allocate_tables(program, engine) || !storages_.allocate(program.storage_cells.count) || !start_strands()) {
    return false;
  }
  memcpy(slots_.begin(), program.initial_slots.items, program.initial_slots.count * sizeof(int64_t));
  slots_[program.threads] = engine.threads();
  cells_[weights_cell] = weights;
  for (size_t k = 0; k < program.storage_cells.count; ++k) cells_[program.storage_cells[k]] = storages_[k].pointer();
  return true;
}

onnxc_status Executor::update_sizes(onnxc_error* error) {
  if (sizes_are_current_) return ONNXC_OK;
  for (const SlotOperation& operation : program_->shape_operations) {
    if (compute(operation, nullptr) != ONNXC_OK) {
      return fail(error, ONNXC_INVALID_ARGUMENT, "the inputs are too large: a size that follows from them overflows");
    }
  }
  for (const uint32_t index : program_->shape_checks) {
    const Check& early = program_->checks[index];
    if (check(early, early.first_message, error) != ONNXC_OK) return ONNXC_INVALID_ARGUMENT;
  }
  sizes_are_current_ = true;
  return ONNXC_OK;
}

onnxc_status Executor::run(onnxc_error* error) {
  const onnxc_status status = start_run(error);
  return status == ONNXC_OK ? wait_for_device(error) : status;
}

onnxc_status Executor::start_run(onnxc_error* error) {
  if (const onnxc_status status = engine_->begin_run(slots_[program_->arena_bytes], cells_[arena_cell], error)) {
    return status;
  }
  onnxc_status status = ONNXC_OK;
  engine_->pool().keep_workers_for([&] { status = call(program_->call_paths[0], error); });
  return status;
}

onnxc_status Executor::call(const CallPath& path, onnxc_error* error) {
  const CallPath* caller = path_;
  path_ = &path;
  const Table<Step>& steps = program_->functions[path.function];
  const onnxc_status status = follow(steps, 0, steps.count, error);
  path_ = caller;
  return status;
}

onnxc_status Executor::follow(const Table<Step>& steps, size_t first, size_t end, onnxc_error* error) {
  for (size_t next = first; next < end;) {
    const Step& step = steps[next++];
    if (step.kind == Step::Kind::jump_unless) {
      if (slots_[step.slot] == 0) next = step.index;
    } else if (step.kind == Step::Kind::fork) {
      if (pays_to_fork(steps, next - 1)) {
        if (const onnxc_status status = fork(steps, next - 1, error)) return status;
        next = step.index;
      }
    } else if (const onnxc_status status = take(step, error); status != ONNXC_OK) {
      return status;
    }
  }
  return ONNXC_OK;
}

[[gnu::always_inline]] inline onnxc_status Executor::take(const Step& step, onnxc_error* error) {
  int64_t& slot = slots_[step.slot];
  Pointer& target = cells_[step.target.cell];
  switch (step.kind) {
    using enum Step::Kind;
    case launch:
      return engine_->profile().enabled ? timed_launch(step.index, error)
                                        : this->launch(program_->launches[step.index], error);
    case call:
      return this->call(program_->call_paths[path_->callees[step.index]], error);
    case check:
      return this->check(program_->checks[step.index], path_->first_message, error);
    case compute:
      return this->compute(program_->varying_operations[step.index], error);
    case point:
      target = resolve(step.source);
      break;
    case share:
      target = cells_[step.source.cell];
      break;
    case allocate:
      return this->allocate(target, slot, error);
    case copy:
      return engine_->copy(resolve(step.target), resolve(step.source), slot, step.index, error);
    case transfer:
      return this->transfer(step, error);
    case assign:
      slot = slots_[step.index];
      break;
    case load_int:
      __builtin_memcpy(&slot, resolve(step.source).host, sizeof slot);
      break;
    case load_flag:
      slot = *resolve(step.source).host != 0 ? 1 : 0;
      break;
    case store_int:
      __builtin_memcpy(resolve(step.target).host, &slot, sizeof slot);
      break;
    case store_run_key:
      engine_->seed().write_key(resolve(step.target).host);
      break;
    case jump_unless:
    case fork:
    case strand:
      break;
  }
  return ONNXC_OK;
}

onnxc_status Executor::compute(const SlotOperation& operation, onnxc_error* error) {
  if (apply(operation.op, slots_[operation.left], slots_[operation.right], slots_[operation.result])) return ONNXC_OK;
  return fail(error, ONNXC_RUN_FAILED, "a size that depends on the data overflows");
}

onnxc_status Executor::check(const Check& check, uint32_t first_message, onnxc_error* error) const {
  const int64_t left = slots_[check.left];
  const int64_t right = slots_[check.right];
  if (check.at_most != 0 ? left <= right : left == right) return ONNXC_OK;
  const char* relation = check.at_most != 0 ? "is more than" : "and";
  return fail(error, ONNXC_RUN_FAILED, "%s (%ld %s %ld)", program_->messages[first_message + check.failure], left,
              relation, right);
}

onnxc_status Executor::allocate(Pointer& cell, int64_t bytes, onnxc_error* error) {
  if (cell.mirror == nullptr) return ONNXC_OK;
  const onnxc_status status = engine_->reserve(*cell.mirror, bytes, on_both, Engine::Contents::keep, "a tensor", error);
  cell = cell.mirror->pointer();
  return status;
}

onnxc_status Executor::transfer(const Step& step, onnxc_error* error) {
  Sides held = on_both & ~step.index;
  if (const onnxc_status status =
          engine_->start_transfer(resolve(step.target), slots_[step.slot], held, step.index, error)) {
    return status;
  }
  // The host must not go on with what a failed kernel left.
  return step.index == on_host ? wait_for_device(error) : ONNXC_OK;
}

onnxc_status Executor::launch(const Launch& launch, onnxc_error* error) {
  for (size_t k = 0; k < launch.scalars.count; ++k) scalars_[k] = slots_[launch.scalars[k]];
  if (launch.kernel == nullptr) return launch_on_device(launch, error);
  const int64_t tasks = slots_[launch.sizes.tasks];
  if (tasks <= 0) return ONNXC_OK;
  for (size_t k = 0; k < launch.buffers.count; ++k) buffers_[k] = resolve(launch.buffers[k]).host;
  const LaunchSizes& sizes = launch.sizes;
  TaskSet work{launch.kernel, buffers_.begin(), scalars_.begin(), tasks};
  if (const onnxc_status status = engine_->prepare(work, slots_[sizes.scratch_bytes], slots_[sizes.common_bytes],
                                                   buffers_[launch.buffers.count], error)) {
    return status;
  }
  int32_t failure = engine_->run(work, slots_[sizes.cycles]);
  work.first_task = tasks;
  work.tasks = slots_[sizes.closing_tasks];
  for (int64_t round = 0; failure == 0 && work.tasks > 0 && round < slots_[sizes.closing_rounds]; ++round) {
    failure = engine_->run(work, slots_[sizes.closing_cycles]);
    work.first_task += work.tasks;
  }
  if (failure == 0) return ONNXC_OK;
  return fail(error, ONNXC_RUN_FAILED, "%s",
              program_->messages[path_->first_message + launch.first_failure + failure - 1]);
}

onnxc_status Executor::launch_on_device(const Launch& launch, onnxc_error* error) {
  device::Call call{.kernel = launch.device.kernel,
                    .first_failure = static_cast<int32_t>(path_->first_message + launch.first_failure + 1),
                    .buffers = {buffers_.begin(), launch.buffers.count},
                    .scalars = {scalars_.begin(), launch.scalars.count}};
  for (size_t axis = 0; axis < 3; ++axis) {
    call.blocks[axis] = slots_[launch.device.blocks[axis]];
    if (call.blocks[axis] <= 0) return ONNXC_OK;
  }
  for (size_t k = 0; k < launch.buffers.count; ++k) buffers_[k] = resolve(launch.buffers[k]).on_device();
  return engine_->launch(call, slots_[launch.sizes.scratch_bytes], launch.failure_count != 0, error);
}

onnxc_status Executor::wait_for_device(onnxc_error* error) {
  int32_t failure = 0;
  if (const onnxc_status status = engine_->take_failure(failure, error); status != ONNXC_OK || failure == 0) {
    return status;
  }
  if (failure > 0 && static_cast<uint64_t>(failure) <= program_->messages.count) {
    return fail(error, ONNXC_RUN_FAILED, "%s", program_->messages[failure - 1]);
  }
  return fail(error, ONNXC_DEVICE_FAILED, "the device reported failure %d, which no kernel has", failure);
}

onnxc_status Executor::timed_launch(size_t index, onnxc_error* error) {
  const Launch& timed = program_->launches[index];
  // Of a node's alternative kernels on a device, a run gives all but one no blocks.
  if (timed.kernel == nullptr && slots_[timed.device.blocks[0]] <= 0) return ONNXC_OK;
  if (const onnxc_status status = engine_->finish(error)) return status;
  const int64_t start = now_in_nanoseconds();
  onnxc_status status = launch(timed, error);
  if (status == ONNXC_OK) status = engine_->finish(error);
  const int64_t end = now_in_nanoseconds();
  const Engine::Profile& profile = engine_->profile();
  Engine::Totals& totals = profile.totals[program_->first_launch + index];
  totals.nanoseconds += end - start;
  totals.count += 1;
  totals.flops += static_cast<double>(slots_[timed.sizes.flops]);
  totals.bytes += static_cast<double>(slots_[timed.sizes.bytes]);
  if (const LaunchSizes& sizes = timed.sizes; timed.kernel != nullptr && slots_[sizes.tasks] > 0) {
    count_rounds(totals, 1, slots_[sizes.tasks], slots_[sizes.cycles], engine_->threads());
    count_rounds(totals, slots_[sizes.closing_rounds], slots_[sizes.closing_tasks], slots_[sizes.closing_cycles],
                 engine_->threads());
  }
  if (profile.trace != nullptr) profile.trace(profile.trace_context, program_->first_launch + index, start, end);
  return status;
}

}  // namespace onnxc::runtime
