#pragma once

#include "backends/runtime/core/arguments.h"
#include "backends/runtime/core/executor.h"
#include "backends/runtime/core/model.h"

namespace onnxc::runtime {

/// The tensors that a session keeps from run to run. One that a program does not update in place has two buffers, which
/// change roles when a run has succeeded.
class States {
 public:
  States(const Model& model, Engine& engine)
      : model_(model),
        library_(model.library()),
        engine_(engine),
        arguments_("state", library_.state_ports, library_.info.states) {}
  [[nodiscard]] bool allocate();

  /// The shape that state `k` would bring to a run. A new state takes its sizes from the inputs that `general` was
  /// given.
  const int64_t* shape(size_t k, const Executor& general);
  /// Gives the program its state, and memory for the next.
  onnxc_status lend(Executor& executor, onnxc_error* error);
  /// Takes what a run that succeeded has made.
  void take_back(const Executor& executor);

  void reset();
  onnxc_status get(const Executor& general, onnxc_value* values, size_t count, onnxc_error* error);
  onnxc_status set(const onnxc_value* values, size_t count, onnxc_error* error);
  onnxc_status rewind(int64_t length, onnxc_error* error);
  [[nodiscard]] int64_t length() const;

  // For the state of a paged model, which is dense and on the host, and which Sequences looks after.

  /// Keeps the bytes that it has.
  onnxc_status resize(size_t k, const int64_t* shape, onnxc_error* error);
  /// Moves the first `kept` bytes into new memory of `room` bytes. Without that memory, it stays where it is.
  void relocate(size_t k, int64_t kept, int64_t room);
  [[nodiscard]] int64_t room(size_t k) { return held_[k].memory().host().capacity(); }
  [[nodiscard]] char* data(size_t k) { return held_[k].memory().host().data(); }

 private:
  struct Held {
    Mirror buffers[2];
    int current;
    Sides sides;
    /// False until a run or the caller has given it a value.
    bool is_set;
    int64_t shape[most_axes];

    Mirror& memory() { return buffers[current]; }
    Mirror& spare() { return buffers[1 - current]; }
  };

  /// A state's memory: `count` rows, each `used` bytes long and `pitch` bytes after the one before.
  struct Rows {
    int64_t count;
    int64_t used;
    int64_t pitch;

    [[nodiscard]] int64_t bytes() const { return count * pitch; }
  };

  /// The count is negative if the size overflows.
  [[nodiscard]] Rows rows_of(size_t k, const int64_t* shape) const;
  onnxc_status reserve(size_t k, const int64_t* shape, onnxc_error* error);
  /// Gives a state that is not set its first value, and brings it to the `wanted` sides.
  onnxc_status bring(size_t k, Sides wanted, onnxc_error* error);
  onnxc_status get(size_t k, onnxc_value& value, onnxc_error* error);
  onnxc_status check(size_t k, const onnxc_value& value, onnxc_error* error) const;
  [[nodiscard]] bool is_longer(size_t k, int64_t length) const;

  const Model& model_;
  const Library& library_;
  Engine& engine_;
  Arguments arguments_;
  Array<Held> held_;
};

}  // namespace onnxc::runtime
