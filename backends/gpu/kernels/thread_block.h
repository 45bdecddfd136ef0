#pragma once

#include "backends/gpu/kernels/index_bound.h"
#include "backends/gpu/kernels/printer.h"
#include "backends/kernel/formula_emitter.h"

namespace onnxc::backends::gpu {

using kernel::Base;
using kernel::Value;
using kernel::Values;
using kernel::Variable;

inline constexpr int64_t warp_size = 32;
/// What every OpenCL GPU can run.
inline constexpr int64_t most_threads = 256;
/// The widest access, which is called a chunk, and the f32 elements in it.
inline constexpr int64_t chunk_bytes = 16;
inline constexpr int64_t vector_lanes = 4;
inline int64_t lanes_in_chunk(ElementType type) { return 8 * chunk_bytes / bit_width(type); }

/// Threads that work on one result. They are `stride` apart. Both numbers are powers of two.
struct Team {
  int64_t size = 1;
  int64_t stride = 1;
};

/// A kernel under construction, as one thread of a block sees it. Every thread of the block must reach each call of
/// sync(), combine(), any_thread(), arrives_last() and exchange_space().
class ThreadBlock {
 public:
  using Body = std::function<void()>;
  using Combiner = std::function<Value(const Value&, const Value&)>;

  ThreadBlock(const ir::Node& node, const KernelOptions& options);

  [[nodiscard]] const ir::Node& node() const { return frame_.node(); }
  [[nodiscard]] const KernelOptions& options() const { return options_; }
  kernel::Frame& frame() { return frame_; }
  kernel::Builder& builder() { return frame_.builder(); }
  kernel::FormulaEmitter& emitter() { return emitter_; }
  Value size(const Dim& dim) { return frame_.size(dim); }
  /// Lets formulas load from `pointer` as from one more operand, and returns its number.
  int64_t add_operand(const Value& pointer);
  /// Of an operand, or of the added one.
  Value memory_of(int64_t operand);

  /// No block is launched if the result is empty.
  void set_grid(const Dim& blocks, int64_t threads);
  [[nodiscard]] const KernelShape& shape() const { return shape_; }
  [[nodiscard]] const Value& block_index() const { return block_index_; }
  [[nodiscard]] const Value& thread() const { return thread_; }
  /// This thread's place in its team, and its team's among those of the launch.
  [[nodiscard]] Value member(Team team) const;
  [[nodiscard]] Value team_index(Team team) const;

  Value allocate_shared(int64_t bytes);
  /// Shared memory that is free between uses. Each use must end with sync().
  Value exchange_space(int64_t bytes);
  /// A barrier for shared memory, or also for buffers.
  void sync() { call(barrier_call, {}); }
  void sync_buffers() { call("sync_global", {}); }
  /// Ends a group of asynchronous copies, and waits until at most `pending` groups of this thread are under way.
  /// Both do nothing on a device without such copies.
  void commit_copies();
  void wait_for_copies(int64_t pending);
  /// A barrier that tells whether `holds` in some thread.
  Value any_thread(const Value& holds);
  /// Whether this is the last of the `blocks` that share a counter to get here. It then sees all that they have
  /// written. Needs KernelOptions::blocks_can_meet().
  Value arrives_last(const Value& counter, const Value& blocks);
  /// Tells the printer that `value` lies between 0 and `limit`, which it cannot see of a variable.
  Value at_most(const Value& value, const Value& limit) { return call(at_most_call, {Base::i64}, {value, limit}); }
  /// A function of the prelude.
  Value call(std::string_view name, kernel::Type result, const Values& arguments = {});

  /// Gives each member of a team the same combination of the members' scalars, which have one type.
  Values combine(Values values, Team team, const Combiner& combiner);

  /// If `active`, runs `body` with `index` bound to those of the `lanes` values from `first` that are below `extent`.
  /// `first` is a multiple of `lanes`.
  void with_lanes(int64_t index, const Value& first, int64_t lanes, const Dim& extent, const Value& active,
                  const Body& body);
  /// The values of `expr` in those lanes. The others have `fill` if they are floats, and else 0.
  Value evaluate(const ir::Expr& expr, int64_t index, const Value& first, int64_t lanes, const Dim& extent,
                 const Value& active, double fill = 0);

  /// A formula that reads nothing out of bounds though a check has failed, in it or in an earlier kernel.
  /// The bound covers it.
  ir::Expr bounded(const ir::Expr& expr);
  /// Must cover each formula that the kernel evaluates.
  IndexBound& index_bound() { return index_bound_; }

 private:
  Values combine_in_shared_memory(const Values& values, Team team, const Combiner& combiner);

  const KernelOptions& options_;
  kernel::Frame frame_;
  kernel::FormulaEmitter emitter_;
  KernelShape shape_;
  IndexBound index_bound_;
  Value added_operand_;
  Value thread_;
  Value block_index_;
  Value shared_memory_;
  int64_t exchange_start_ = 0;
  int64_t exchange_bytes_ = 0;
};

/// Scalars as the lanes of a vector.
Value joined(const Values& scalars);

/// The elements of `base`, which is i8 or i16, that a vector of i32 holds.
Value split_words(const Value& words, Base base);

/// The largest power of two up to `most` that is known to divide `size`.
int64_t power_of_two_in(const Dim& size, int64_t most);
/// The least power of two that is at least `count`, kept between two others.
int64_t power_of_two_for(double count, int64_t least, int64_t most);
inline int64_t round_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

}  // namespace onnxc::backends::gpu
