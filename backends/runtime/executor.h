#pragma once

#include "backends/runtime/program.h"
#include "backends/runtime/thread_pool.h"

namespace onnxc::runtime {

/// Follows a program's steps, with the memory and threads of one session.
class Executor {
 public:
  struct Pointer {
    char* data;
    /// Null if the memory cannot grow.
    Storage* storage;
  };

  struct Totals {
    int64_t count;
    int64_t nanoseconds;
    double flops;
    double bytes;
  };

  explicit Executor(const Program& program) : program_(program) {}
  onnxc_status start(int64_t threads, onnxc_error* error);

  /// Sets a dimension of an input.
  void set_size(Slot slot, int64_t size) {
    if (slots_[slot] != size) sizes_are_current_ = false;
    slots_[slot] = size;
  }
  /// Works out and checks all that follows from the inputs' shapes, if they have changed.
  onnxc_status update_sizes(onnxc_error* error);
  /// Requires that the sizes are current, and that the cells of inputs and outputs are set.
  onnxc_status run(onnxc_error* error);

  [[nodiscard]] int64_t value(Slot slot) const { return slots_[slot]; }
  [[nodiscard]] Pointer& cell(Cell cell) { return cells_[cell]; }
  [[nodiscard]] int64_t threads() const { return pool_.threads(); }

  void set_profiling(bool enabled);
  [[nodiscard]] const Totals& totals(size_t launch) const { return totals_[launch]; }

 private:
  [[nodiscard]] char* resolve(Address address) const { return cells_[address.cell].data + slots_[address.offset]; }
  onnxc_status call(const Table<Step>& steps, onnxc_error* error);
  onnxc_status take(const Step& step, onnxc_error* error);
  onnxc_status compute(const Formula& formula, onnxc_error* error);
  onnxc_status check(const Check& check, onnxc_error* error) const;
  onnxc_status launch(const Launch& launch, onnxc_error* error);
  onnxc_status timed_launch(size_t index, onnxc_error* error);
  void copy(char* target, char* source, int64_t bytes);

  const Program& program_;
  Array<int64_t> slots_;
  Array<Pointer> cells_;
  Array<Storage> storages_;
  Array<void*> buffers_;
  Array<int64_t> scalars_;
  Array<Totals> totals_;
  Storage arena_;
  Storage scratch_;
  int64_t scratch_stride_ = 0;
  bool sizes_are_current_ = false;
  bool profiling_ = false;
  ThreadPool pool_;
};

}  // namespace onnxc::runtime
