#pragma once

#include "backends/runtime/core/sequences.h"

namespace onnxc::runtime {

/// Checks what a caller passes, chooses the program for its shapes, and gives it to that program's executor.
class Session {
 public:
  /// `model` must outlive the session.
  explicit Session(const Model& model)
      : model_(model),
        library_(model.library()),
        inputs_("input", library_.inputs, library_.input_infos),
        outputs_("output", library_.outputs, library_.output_infos),
        states_(model, engine_),
        sequences_(library_, states_) {}
  onnxc_status start(int64_t threads, onnxc_error* error);

  /// Without `run`, it only describes the outputs.
  onnxc_status call(bool run, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs, size_t output_count,
                    onnxc_error* error);

  [[nodiscard]] Engine& engine() { return engine_; }
  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] States& states() { return states_; }
  [[nodiscard]] const States& states() const { return states_; }
  [[nodiscard]] Sequences& sequences() { return sequences_; }
  [[nodiscard]] const Sequences& sequences() const { return sequences_; }
  /// That of the program that takes every shape.
  [[nodiscard]] Executor& general() const { return executors_.end()[-1]; }

 private:
  onnxc_status accept_input(bool run, size_t position, onnxc_error* error);
  onnxc_status accept_shape(size_t position, const int64_t* shape, onnxc_error* error);
  onnxc_status refuse_input(size_t position, onnxc_type type, const int64_t* shape, size_t rank, const char* detail,
                            onnxc_error* error) const;
  /// Gives an executor the sizes of the inputs, if its program takes them.
  bool offer_shapes(Executor& executor) const;
  Executor& choose_program();
  onnxc_status prepare_untied(onnxc_error* error);
  onnxc_status execute(Executor& executor, onnxc_error* error);
  /// Points a port's cell at the caller's memory, which is on the side `given`, and at `mirror` on the other.
  onnxc_status place(Executor& executor, const Port& port, const void* memory, Sides given, Mirror& mirror,
                     onnxc_error* error);
  onnxc_status place_input(Executor& executor, size_t position, onnxc_error* error);
  onnxc_status place_output(Executor& executor, size_t position, onnxc_error* error);
  onnxc_status refuse_overlaps(Executor& executor, size_t output, onnxc_error* error);
  void describe_outputs(Executor& executor, bool after_run);

  const Model& model_;
  const Library& library_;
  Engine engine_;
  Arguments inputs_;
  Arguments outputs_;
  States states_;
  Sequences sequences_;
  Array<Executor> executors_;
  Executor untied_;
  /// Of the current call: whether dimensions of one name differ, and the first that does.
  bool names_differ_ = false;
  onnxc_error difference_;
  /// Of all the inputs of a program.
  Array<const int64_t*> input_shapes_;
  Array<Mirror> input_memory_;
  Array<Mirror> output_memory_;
  Array<int64_t> output_shapes_;
};

Session& session_of(onnxc_session* handle);

}  // namespace onnxc::runtime
