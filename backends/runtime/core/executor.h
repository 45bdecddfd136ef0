#pragma once

#include "backends/runtime/core/engine.h"

namespace onnxc::runtime {

/// Follows the steps of one program.
class Executor {
 public:
  Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// False if there is no memory.
  [[nodiscard]] bool start(const Program& program, Engine& engine, const Pointer& weights);
  [[nodiscard]] const Program& program() const { return *program_; }

  /// Sets a dimension of an input.
  void set_size(Slot slot, int64_t size) {
    if (slots_[slot] != size) sizes_are_current_ = false;
    slots_[slot] = size;
  }
  /// Works out and checks all that follows from the inputs' shapes, if they have changed.
  onnxc_status update_sizes(onnxc_error* error);
  /// Requires that the sizes are current, and that the cells of inputs and outputs are set.
  onnxc_status run(onnxc_error* error);
  /// The two halves of run(). The device is still at work between them, so transfers that start there share the wait.
  onnxc_status start_run(onnxc_error* error);
  onnxc_status wait_for_device(onnxc_error* error);

  [[nodiscard]] int64_t value(Slot slot) const { return slots_[slot]; }
  [[nodiscard]] Pointer& cell(Cell cell) { return cells_[cell]; }

 private:
  struct Strand;

  [[nodiscard]] bool allocate_tables(const Program& program, Engine& engine);
  [[nodiscard]] bool start_strands();
  /// These take the position of a fork. If it does not pay, its strands simply follow each other.
  [[nodiscard]] bool pays_to_fork(const Table<Step>& steps, size_t position) const;
  onnxc_status fork(const Table<Step>& steps, size_t position, onnxc_error* error);
  static int32_t run_strands(void* const* buffers, const int64_t*, int64_t first_task, int64_t end_task, void*);

  [[nodiscard]] Pointer resolve(Address address) const { return cells_[address.cell].plus(slots_[address.offset]); }
  onnxc_status call(const CallPath& path, onnxc_error* error);
  onnxc_status follow(const Table<Step>& steps, size_t first, size_t end, onnxc_error* error);
  onnxc_status take(const Step& step, onnxc_error* error);
  onnxc_status compute(const SlotOperation& operation, onnxc_error* error);
  onnxc_status check(const Check& check, uint32_t first_message, onnxc_error* error) const;
  onnxc_status allocate(Pointer& cell, int64_t bytes, onnxc_error* error);
  onnxc_status transfer(const Step& step, onnxc_error* error);
  onnxc_status launch(const Launch& launch, onnxc_error* error);
  onnxc_status launch_on_device(const Launch& launch, onnxc_error* error);
  onnxc_status timed_launch(size_t index, onnxc_error* error);

  const Program* program_ = nullptr;
  /// That of the function that is running.
  const CallPath* path_ = nullptr;
  Engine* engine_ = nullptr;
  Array<int64_t> slots_;
  Array<Pointer> cells_;
  Array<Mirror> storages_;
  Array<void*> buffers_;
  Array<int64_t> scalars_;
  Array<Strand> strands_;
  bool sizes_are_current_ = false;
};

}  // namespace onnxc::runtime
