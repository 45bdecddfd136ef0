#include "backends/cpu/kernels/attention_hidden_keys.h"
#include "backends/cpu/kernels/block_rounding.h"
#include "backends/cpu/target/rounding_costs.h"
#include "backends/kernel/maths.h"
#include "compiler/ir/positions.h"

// Flash attention with the queries along the lanes. A task is one block of a few registers of queries, of one head:
//
//     scores[key][query]     = sum over d of keys[key][d] * queries[d][query]
//     outputs[column][query] = sum over key of values[key][column] * weights[key][query]
//
// Both products broadcast an element of a key or a value as it lies, so only the queries and the outputs are
// transposed, and the running softmax needs no reduction across lanes. Keys and values are evaluated once for all the
// tasks that share them and that a thread takes in a row.
//
// On 16-bit integers, a block is a query, a key, or a step of keys in one query's weights or one column of the values.
// Each is rounded where it lies, so that a word holds two terms of a sum.

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// The scores of so many keys exist at a time, and stay in the first-level cache.
constexpr int64_t keys_per_step = 96;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// The register tile of both products: keys or columns, by registers of queries.
struct TileShape {
  int64_t rows;
  int64_t most_vectors;
};

/// Its rows divide a register, so whatever is padded to registers holds whole tiles.
TileShape tile_shape(const CpuTarget& target, const Microkernel& microkernel) {
  const int64_t rows = target.registers >= 32 && target.lanes >= 8 ? 8 : 4;
  const int64_t free = target.registers - 1 - microkernel.spare_registers;
  return {rows, std::min<int64_t>(free / (rows + 1), 4)};
}

class TiledAttention {
 public:
  TiledAttention(AttentionParts& parts, const CpuTarget& target, Microkernels& microkernels)
      : parts_(parts),
        frame_(parts.frame),
        builder_(parts.builder),
        microkernels_(microkernels),
        rounds_(rounds_attention(frame_.node(), target)),
        microkernel_(target.microkernel_for(rounds_ ? ElementType::i16 : ElementType::f32)),
        op_(parts.op),
        lanes_(target.lanes),
        tile_(tile_shape(target, microkernel_)),
        blocks_(ceil_div(parts.queries, lanes_), tile_.most_vectors),
        heights_(parts.lengths.queries.empty() ? blocks_ : RowTiles(Dim::symbol("any"), blocks_.heights().front())),
        pitch_(blocks_.heights().front() * lanes_),
        depth_(padded(op_.depth)),
        width_(padded(parts.width)),
        keys_lie_across_(scattered_loads(op_.key, parts.row_axis + 1) > scattered_loads(op_.key, parts.row_axis)),
        // An odd number of registers keeps the rows from falling into the same cache sets.
        key_pitch_(keys_lie_across_ ? (2 * ceil_div(op_.keys, 2 * lanes_) + 1) * lanes_ : depth_),
        hidden_(parts) {}

  void generate(const Dim& used) {
    frame_.launch().tasks = frame_.launch().tasks + used * parts_.heads * blocks_.count();
    allocate_scratch(used);
    const Variable evaluated_unit(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& task) {
      const Value head = quotient(task, size(blocks_.count()));
      const Value block = remainder(task, size(blocks_.count()));
      vectors_ = blocks_.height(frame_, block);
      rows_.first = blocks_.first_row(frame_, block) * lanes_;
      rows_.end = lesser(rows_.first + vectors_ * lanes_, size(parts_.queries));
      with_queries(head, [&] {
        const Value unit = quotient(head, parts_.group);
        builder_.when(not_equal(evaluated_unit.get(), unit), [&] {
          evaluate_keys_and_values();
          if (rounds_) round_keys_and_values();
        });
        evaluated_unit.set(unit);
        attend();
      });
    });
  }

 private:
  using Store = HiddenKeys::Store;

  /// The bias or the mask over a step of keys: [key][query], or only [key] if all queries have the same.
  struct ScoreTerm {
    Expr element;
    Value memory;
    /// For the keys that pad the last tile.
    double fill = 0;
  };

  Value size(const Dim& dim) { return frame_.size(dim); }
  [[nodiscard]] Dim padded(const Dim& count) const { return ceil_div(count, lanes_) * lanes_; }
  [[nodiscard]] Type vector() const { return parts_.vector(); }
  Value load(const Value& place) { return builder_.load(vector(), place); }
  /// In a buffer whose rows run along the queries.
  [[nodiscard]] Value place(const Value& buffer, const Value& row, const Value& vector) const {
    return offset(buffer, row * pitch_ + vector * lanes_);
  }
  Store store_at(const Value& row) {
    return [this, row](const Value& at, const Value& value) { builder_.store(offset(row, at), value); };
  }

  /// Binds the head, and runs `body` for the queries of the task that lie within their sequence, if there are any.
  void with_queries(const Value& head, const std::function<void()>& body) {
    parts_.emitter.with_indices(0, parts_.head_indices(head), [&] {
      if (parts_.lengths.queries.empty()) return body();
      const Value end = greater(lesser(parts_.query_count(), rows_.end), rows_.first);
      // The others are wholly hidden.
      const Value no_total = builder_.as(std::numeric_limits<double>::quiet_NaN(), {Base::f32});
      builder_.loop(end, rows_.end, 1, [&](const Value& row) { parts_.write_output(row, staged_, no_total); });
      rows_.end = end;
      vectors_ = quotient(end - rows_.first + (lanes_ - 1), lanes_);
      builder_.when(0 < vectors_, body);
    });
  }

  void allocate_scratch(const Dim& used) {
    queries_ = frame_.scratch(depth_ * pitch_);
    outputs_ = frame_.scratch(width_ * pitch_);
    scores_ = frame_.scratch(keys_per_step * pitch_);
    shifts_ = frame_.scratch(pitch_);
    totals_ = frame_.scratch(pitch_);
    staged_ = frame_.scratch(lanes_ * max(max(depth_, width_), keys_per_step));
    if (!op_.bias.empty()) {
      bias_ = {op_.bias, parts_.differs_by_row(op_.bias) ? scores_ : frame_.scratch(keys_per_step), -infinity};
    }
    if (!op_.mask.empty()) {
      mask_ = {cast(op_.mask, ElementType::f32), frame_.scratch(keys_per_step * pitch_)};
    }
    keys_ = frame_.scratch(used * (keys_lie_across_ ? op_.depth : padded(op_.keys)) * key_pitch_);
    values_ = frame_.scratch(used * op_.keys * width_);
    if (!rounds_) return;
    query_units_ = frame_.scratch(pitch_);
    weight_units_ = frame_.scratch(pitch_);
    key_units_ = frame_.scratch(used * (padded(op_.keys) + lanes_));
    value_units_ = frame_.scratch(used * ceil_div(op_.keys, keys_per_step) * width_);
    key_table_ = frame_.scratch(tile_.rows, Base::pointer);
  }

  Value key_element(const Value& key, const Value& d) {
    return keys_lie_across_ ? offset(offset(keys_, d * size(key_pitch_)), key)
                            : offset(offset(keys_, key * size(key_pitch_)), d);
  }

  void evaluate_keys_and_values() {
    hidden_.start_head();
    const Value count = parts_.key_count();
    const auto evaluate_row = [&](const Expr& element, const Value& key, const Dim& length) {
      return [=, this](const Store& use) { parts_.evaluate_row(element, key, 0, size(length), length, 0, use); };
    };
    builder_.loop(count, [&](const Value& key) {
      if (!keys_lie_across_)
        hidden_.observe(true, evaluate_row(op_.key, key, op_.depth), store_at(key_element(key, 0)));
      hidden_.observe(false, evaluate_row(op_.value, key, parts_.width), store_at(offset(values_, key * size(width_))));
    });
    // The keys that pad the last tile are NaN, which cannot become the greatest score.
    const Value padding = builder_.as(std::numeric_limits<double>::quiet_NaN(), vector());
    if (keys_lie_across_) {
      builder_.loop(size(op_.depth), [&](const Value& d) {
        const auto evaluate = [&](const Store& use) { parts_.evaluate_column(op_.key, d, use); };
        hidden_.observe(true, evaluate, store_at(key_element(0, d)));
        builder_.store(key_element(count, d), padding);
      });
      return;
    }
    builder_.loop(count, quotient(count + (tile_.rows - 1), tile_.rows) * tile_.rows, 1, [&](const Value& key) {
      builder_.loop(0, size(depth_), lanes_, [&](const Value& d) { builder_.store(key_element(key, d), padding); });
    });
  }

  Value value_units_at(const Value& key, const Value& column) {
    return offset(value_units_, quotient(key, keys_per_step) * size(width_) + column);
  }

  void round_keys_and_values() {
    const Value count = parts_.key_count();
    builder_.loop(0, count, keys_lie_across_ ? lanes_ : tile_.rows, [&](const Value& key) {
      const Value start = key_element(key, 0);
      const Value units = offset(key_units_, key);
      if (keys_lie_across_)
        return round_columns(builder_, microkernels_, lanes_, {start, size(key_pitch_), size(op_.depth)}, units);
      for (int64_t row = 0; row < tile_.rows; ++row)
        builder_.store(offset(key_table_, row, Base::pointer), key_element(key + row, 0));
      round_rows(builder_, microkernels_, lanes_, tile_.rows,
                 {.row_table = key_table_,
                  .depth = size(depth_),
                  .count = tile_.rows,
                  .block = size(depth_),
                  .words = start,
                  .pitch = size(key_pitch_),
                  .units = units});
    });
    builder_.loop(0, count, keys_per_step, [&](const Value& key) {
      builder_.loop(0, size(width_), lanes_, [&](const Value& column) {
        const Value start = offset(values_, key * size(width_) + column);
        round_columns(builder_, microkernels_, lanes_, {start, size(width_), lesser(count - key, keys_per_step)},
                      value_units_at(key, column));
      });
    });
  }

  /// Transposes a square of registers. It is a routine, since it is long.
  void transpose(const Value& from, const Value& from_pitch, const Value& to, const Value& to_pitch) {
    const Type type = vector();
    microkernels_.call(builder_, "transpose_square", {from, from_pitch, to, to_pitch},
                       [type](Builder& inner, const Values& given) {
                         Values square;
                         for (int64_t k = 0; k < type.lanes; ++k)
                           square.push_back(inner.load(type, offset(given[0], given[1] * k)));
                         square = transposed(square);
                         for (int64_t k = 0; k < type.lanes; ++k)
                           inner.store(offset(given[2], given[3] * k), square[k]);
                       });
  }

  /// Fills `count` rows of `buffer` from `evaluate`, which gives a query's elements. Lanes without a query get zeros.
  void evaluate_across_lanes(const Value& buffer, const Value& count, const Value& staged_pitch,
                             const std::function<void(Value row, Store)>& evaluate) {
    builder_.loop(vectors_, [&](const Value& v) {
      builder_.loop(lanes_, [&](const Value& lane) {
        const Value row = rows_.first + v * lanes_ + lane;
        const Store store = store_at(offset(staged_, lane * staged_pitch));
        builder_.when(
            row < rows_.end, [&] { evaluate(row, store); },
            [&] { builder_.loop(0, count, lanes_, [&](const Value& at) { store(at, builder_.as(0, vector())); }); });
      });
      builder_.loop(0, count, lanes_, [&](const Value& at) {
        transpose(offset(staged_, at), staged_pitch, place(buffer, at, v), pitch_);
      });
    });
  }

  Value query_norm() {
    const Variable largest(builder_, vector(), 0);
    const Variable poison(builder_, vector(), 0);
    builder_.loop(vectors_, [&](const Value& v) {
      const Variable norm(builder_, vector(), 0);
      builder_.loop(size(op_.depth),
                    [&](const Value& d) { norm.set(norm.get() + unary(Op::abs, load(place(queries_, d, v)))); });
      largest.set(greater(norm.get(), largest.get()));
      poison.set(mul_add(norm.get(), 0, poison.get()));
    });
    return fold_lanes(largest.get(), greater) + fold_lanes(poison.get(), std::plus());
  }

  void attend() {
    evaluate_across_lanes(queries_, size(op_.depth), size(depth_), [&](const Value& row, const Store& store) {
      parts_.evaluate_row(op_.query, row, 0, size(op_.depth), op_.depth, 0, store);
    });
    builder_.loop(vectors_, [&](const Value& v) {
      builder_.store(place(shifts_, 0, v), builder_.as(AttentionParts::lowest_shift, vector()));
      builder_.store(place(totals_, 0, v), builder_.as(0, vector()));
      builder_.loop(size(width_),
                    [&](const Value& column) { builder_.store(place(outputs_, column, v), builder_.as(0, vector())); });
    });
    const HiddenKeys::Range visible = hidden_.visible(rows_, [&] { return query_norm(); });
    if (rounds_) {
      builder_.loop(vectors_, [&](const Value& v) {
        round_columns(builder_, microkernels_, lanes_, {place(queries_, 0, v), pitch_, size(op_.depth)},
                      place(query_units_, 0, v));
      });
    }
    // A step stays within one block of rounded values.
    const Value origin = rounds_ ? visible.first - remainder(visible.first, keys_per_step) : visible.first;
    builder_.loop(origin, visible.end, keys_per_step, [&](const Value& start) {
      const Value first = rounds_ ? greater(start, visible.first) : start;
      const Value count = lesser(visible.end, start + keys_per_step) - first;
      evaluate_term(bias_, first, count);
      evaluate_term(mask_, first, count);
      heights_.for_each_height(builder_, vectors_, [&](int64_t vectors) {
        const Values shifts = compute_scores(vectors, first, count);
        add_weighted_values(first, count, exponentiate(shifts, count));
      });
    });
    write_outputs();
  }

  void evaluate_term(const ScoreTerm& term, const Value& first, const Value& count) {
    if (term.element.empty()) return;
    const auto evaluate = [&](const Value& row, const Store& store) {
      parts_.evaluate_row(term.element, row, first, count, parts_.key_extent, term.fill,
                          [&](const Value& at, const Value& value) { store(at - first, value); });
    };
    if (parts_.differs_by_row(term.element)) {
      evaluate_across_lanes(term.memory, count, keys_per_step, evaluate);
    } else {
      evaluate(rows_.first, store_at(term.memory));
    }
  }

  Value term_at(const ScoreTerm& term, const Value& key, int64_t v) {
    return parts_.differs_by_row(term.element) ? load(place(term.memory, key, v))
                                               : builder_.load({Base::f32}, offset(term.memory, key));
  }

  /// Where the units of the rows of a rounded product lie, and those of its queries.
  struct Units {
    Value rows;
    Value queries;
  };

  /// Gives `finish` each sum of `terms` products: over `k`, the word at `left(row, k)` times row `k` of `right`.
  void multiply(int64_t vectors, const Value& terms, const std::function<Value(int64_t row, Value k)>& left,
                const Value& right, const Units& units,
                const std::function<void(int64_t row, int64_t v, Value sum)>& finish) {
    const Type words{microkernel_.sum_base(), lanes_};
    std::vector<Variable> sums;
    for (int64_t k = 0; k < tile_.rows * vectors; ++k) sums.emplace_back(builder_, words, 0);
    builder_.loop(rounds_ ? quotient(terms + 1, 2) : terms, [&](const Value& k) {
      Values factors;
      for (int64_t v = 0; v < vectors; ++v) factors.push_back(builder_.load(words, place(right, k, v)));
      for (int64_t row = 0; row < tile_.rows; ++row) {
        const Value element = builder_.as(builder_.load({words.base}, left(row, k)), words);
        for (int64_t v = 0; v < vectors; ++v) {
          const Variable& sum = sums[row * vectors + v];
          sum.set(microkernel_.multiply(sum.get(), element, factors[v]));
        }
      }
    });
    for (int64_t v = 0; v < vectors; ++v) {
      const Value of_queries = rounds_ ? load(place(units.queries, 0, v)) : Value();
      for (int64_t row = 0; row < tile_.rows; ++row) {
        Value sum = sums[row * vectors + v].get();
        if (rounds_) {
          const Value of_row = builder_.load({Base::f32}, offset(units.rows, row));
          sum = convert(sum, Base::f32) * of_queries * of_row;
        }
        finish(row, v, sum);
      }
    }
  }

  /// Returns the shifts so far. The new ones, which are the greatest scores, are in memory, to spare registers.
  Values compute_scores(int64_t vectors, const Value& first, const Value& count) {
    Values earlier;
    for (int64_t v = 0; v < vectors; ++v) earlier.push_back(load(place(shifts_, 0, v)));
    builder_.loop(0, count, tile_.rows, [&](const Value& key) {
      Value largest;
      multiply(
          vectors, size(op_.depth), [&](int64_t row, const Value& d) { return key_element(first + key + row, d); },
          queries_, rounds_ ? Units{offset(key_units_, first + key), query_units_} : Units{},
          [&](int64_t row, int64_t v, Value score) {
            if (!mask_.element.empty()) score = select(0 < term_at(mask_, key + row, v), score, 0);
            if (!bias_.element.empty()) score = score + term_at(bias_, key + row, v);
            builder_.store(place(scores_, key + row, v), score);
            // This maximum passes over a NaN, which reaches the total all the same.
            largest = greater(score, row == 0 ? load(place(shifts_, 0, v)) : largest);
            if (row + 1 == tile_.rows) builder_.store(place(shifts_, 0, v), largest);
          });
    });
    return earlier;
  }

  /// Turns the scores into weights, and returns the factors that bring earlier sums to the new shifts.
  Values exponentiate(const Values& earlier_shifts, const Value& count) {
    const int64_t vectors = std::ssize(earlier_shifts);
    Values shifts;
    std::vector<Variable> totals;
    std::vector<BlockSizes> sizes;
    for (int64_t v = 0; v < vectors; ++v) {
      shifts.push_back(load(place(shifts_, 0, v)));
      totals.emplace_back(builder_, vector(), 0);
      if (rounds_) sizes.emplace_back(builder_, lanes_);
    }
    builder_.loop(count, [&](const Value& key) {
      for (int64_t v = 0; v < vectors; ++v) {
        const Value weight = exp_of_nonpositive(load(place(scores_, key, v)) - shifts[v]);
        builder_.store(place(scores_, key, v), weight);
        totals[v].set(totals[v].get() + weight);
        if (rounds_) sizes[v].add(weight);
      }
    });
    for (int64_t v = 0; v < std::ssize(sizes); ++v) {
      const Value unit = unit_of(sizes[v].largest(), sizes[v].squares());
      builder_.store(place(weight_units_, 0, v), unit);
      round_columns_to(builder_, {place(scores_, 0, v), pitch_, count}, unit);
    }
    Values factors;
    for (int64_t v = 0; v < vectors; ++v) {
      factors.push_back(exp_of_nonpositive(earlier_shifts[v] - shifts[v]));
      builder_.store(place(totals_, 0, v), mul_add(load(place(totals_, 0, v)), factors[v], totals[v].get()));
    }
    return factors;
  }

  void add_weighted_values(const Value& first, const Value& count, const Values& factors) {
    // The words of a block of rounded values take the first half of its rows.
    const Value first_row = rounds_ ? first - quotient(remainder(first, keys_per_step), 2) : first;
    builder_.loop(0, size(parts_.width), tile_.rows, [&](const Value& column) {
      const Value values = offset(values_, first_row * size(width_) + column);
      multiply(
          std::ssize(factors), count,
          [&](int64_t row, const Value& key) { return offset(values, key * size(width_) + row); }, scores_,
          rounds_ ? Units{value_units_at(first, column), weight_units_} : Units{},
          [&](int64_t row, int64_t v, const Value& sum) {
            const Value output = place(outputs_, column + row, v);
            builder_.store(output, mul_add(load(output), factors[v], sum));
          });
    });
  }

  void write_outputs() {
    builder_.loop(vectors_, [&](const Value& v) {
      builder_.loop(0, size(width_), lanes_, [&](const Value& at) {
        transpose(place(outputs_, at, v), pitch_, offset(staged_, at), size(width_));
      });
      const Value first = rows_.first + v * lanes_;
      builder_.loop(lesser(rows_.end - first, lanes_), [&](const Value& lane) {
        const Value total = builder_.load({Base::f32}, offset(totals_, v * lanes_ + lane));
        parts_.write_output(first + lane, offset(staged_, lane * size(width_)), total);
      });
    });
  }

  AttentionParts& parts_;
  Frame& frame_;
  Builder& builder_;
  Microkernels& microkernels_;
  /// Whether both products run on 16-bit integers.
  bool rounds_;
  const Microkernel& microkernel_;
  const ir::FusedAttention& op_;
  int64_t lanes_;
  TileShape tile_;
  /// Deals out the registers of queries.
  RowTiles blocks_;
  /// The end of a sequence can cut a block to any height.
  RowTiles heights_;
  /// The most queries in a block.
  int64_t pitch_;
  // Padded to whole registers.
  Dim depth_;
  Dim width_;
  /// Whether the keys are read, and so kept, as [d][key].
  bool keys_lie_across_;
  Dim key_pitch_;
  HiddenKeys hidden_;

  // Scratch space.
  Value queries_;
  Value outputs_;
  Value scores_;
  Value shifts_;
  Value totals_;
  /// One register of queries, a row for each, before or after they are transposed.
  Value staged_;
  ScoreTerm bias_;
  ScoreTerm mask_;
  Value keys_;
  Value values_;
  Value query_units_;
  Value weight_units_;
  Value key_units_;
  Value value_units_;
  Value key_table_;
  // Of the current task.
  Value vectors_;
  HiddenKeys::Range rows_;
};

}  // namespace

void generate_tiled_attention(AttentionParts& parts, const CpuTarget& target, Microkernels& microkernels,
                              const Dim& used) {
  TiledAttention(parts, target, microkernels).generate(used);
}

}  // namespace onnxc::backends::cpu
