#pragma once

#include "backends/gpu/kernels/early_loads.h"
#include "backends/gpu/kernels/shared_matrix.h"

namespace onnxc::backends::gpu {

/// Brings tiles of a formula into shared memory, one for each step of a loop. Neighbouring threads take neighbouring
/// chunks of a row. A formula that only reads aligned chunks or zeros goes by cp.async where the device has that. Any
/// other passes through registers: start() loads, and finish() computes and stores.
class TileCopy {
 public:
  /// The loop indices from here up to the reductions' are this class's own. Formulas may use the first, for the step.
  static constexpr int64_t step_index = ir::first_reduction_index - 4;
  /// The element of a tile in a row, a chunk of it, and a lane of that. It is cast to the type of the tile.
  using Formula = std::function<ir::Expr(const Dim& row, const Dim& chunk, const Dim& lane)>;

  /// The indices of the formula other than the step must stay bound from here on. `by_lane` is for a formula in which
  /// the lanes of a chunk share their loads, as quantized weights do.
  TileCopy(ThreadBlock& block, const SharedMatrix& layout, int64_t rows, int64_t chunks, const Formula& formula,
           bool by_lane = false);

  /// Whether the tiles would pass through no registers.
  static bool is_asynchronous(const KernelOptions& options, ElementType element, int64_t chunks,
                              const Formula& formula);

  /// Stores each row elsewhere in the tile. `order` must only move the bits of a row's number around.
  void shuffle_rows(const std::function<Value(const Value&)>& order);

  /// Unless `active`, it reads nothing and writes zeros.
  void start(const Value& step, const Value& active, const Value& target);
  /// Follows start() in the same scope. The tile is there after this, a wait for the copies and a barrier.
  void finish();

 private:
  /// A chunk that this thread copies.
  struct Part {
    Value row;
    Value chunk;
    /// How far `row` is below that of the first part, if that is known and they have one chunk; else 0.
    int64_t rows_down = 0;
    Value target_row = row;
    /// The terms of each of `dims_` that are the same in all steps.
    Values fixed_terms;
    /// Likewise for the conditions and the address.
    Value fixed_condition;
    Value fixed_address;
    /// Where the formula is linear in the row, all parts share the registers of the first, and add these.
    std::vector<int64_t> term_distances;
    int64_t address_distance = 0;
    std::optional<EarlyLoads> loads;
    std::optional<Variable> words;
    /// Of the current step.
    Value exists;
  };

  void prepare(Part& part);
  void with_part(const Part& part, const ThreadBlock::Body& body);
  void copy(const Part& part);
  void store(const Part& part);

  ThreadBlock& block_;
  SharedMatrix layout_;
  int64_t rows_;
  int64_t lanes_;
  /// Where one fails, the chunk is zeros.
  std::vector<ir::Expr> conditions_;
  /// One for the vector of lanes, or one for each lane.
  std::vector<ir::Expr> elements_;
  /// Of the chunk, if it is a plain copy; else empty.
  ir::Expr position_;
  /// Those in the conditions that change with the step.
  std::vector<Dim> dims_;
  std::vector<Part> parts_;
  Value step_;
};

/// Whether `chunk * lanes + lane` is below `limit`, spelled without the lane if that does not matter.
ir::Expr lies_below(const Dim& chunk, int64_t lanes, const Dim& lane, const Dim& limit);

}  // namespace onnxc::backends::gpu
