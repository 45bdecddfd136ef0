#include "backends/cpu/kernels/right_operand.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "backends/kernel/elements.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"
#include "compiler/support/error.h"
#include "compiler/support/hash.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr int64_t word_bits = 32;
constexpr int64_t word_bytes = 4;
constexpr int64_t byte_bits = 8;
constexpr int64_t each_byte = 0x01010101;
/// So many independent sums cover the latency of the multipliers.
constexpr size_t busy_sums = 6;
/// Rows are prepared so many elements at a time, which divides every block.
constexpr int64_t stretch = 16;
/// Two planes are not read in the order in which they lie. On Zen 5, fetching them so many words ahead makes a single
/// row 10 to 20% faster, whereas 8-bit values become slower.
constexpr int64_t planes_ahead = 1024;
constexpr int64_t line_words = 16;
/// After the elements of a prepared block come the size of their unit, and minus their sum in that unit.
constexpr int64_t block_totals = 2;

/// A vector of columns in one of the panels that a row goes through together.
struct Strip {
  size_t panel;
  int64_t column;
};

std::vector<Strip> strips_of(const Values& panels, int64_t width, int64_t lanes) {
  std::vector<Strip> strips;
  for (size_t panel = 0; panel < panels.size(); ++panel) {
    for (int64_t column = 0; column < width; column += lanes) strips.push_back({panel, column});
  }
  return strips;
}

std::vector<Variable> zeroed(Builder& builder, Type type, size_t count) {
  std::vector<Variable> sums;
  while (sums.size() < count) sums.emplace_back(builder, type, 0);
  return sums;
}

Values moved(Values pointers, const Value& count, Base element = Base::f32) {
  for (Value& pointer : pointers) pointer = offset(pointer, count, element);
  return pointers;
}

/// Loads a vector of f32, f16, bf16 or u8 elements as floats.
Value load_floats(Builder& builder, const CpuTarget& target, ElementType type, const Value& start, const Value& first) {
  const Base base = storage_base(type);
  const Value stored = builder.load({base, target.lanes}, offset(start, first, base));
  if (type == ElementType::f16 && (target.has("f16c") || target.has("neon"))) {
    return builder.emit(Op::widen_half, {Base::f32, target.lanes}, {stored});
  }
  return type == ElementType::u8 ? convert(convert_unsigned(stored, Base::i32), Base::f32) : decode(type, stored);
}

/// The entries of a codebook for the low bits of `codes`. As many bits as one permutation takes pick a lane of the
/// table, and each further bit picks between two halves of it.
Value look_up(Builder& builder, const CpuTarget& target, std::span<const double> levels, const Value& codes) {
  const Type floats{Base::f32, target.lanes};
  const bool permutes = target.has(target.lanes == 8 ? "avx2" : "avx512f") && target.lanes >= 8;
  if (levels.size() == 1) return builder.as(levels.front(), floats);
  if (permutes && std::ssize(levels) == target.lanes) {
    Values entries;
    for (const double level : levels) entries.push_back(builder.as(level, {Base::f32}));
    return builder.emit(Op::permute, floats, {builder.emit(Op::join, floats, entries), codes});
  }
  const size_t half = levels.size() / 2;
  const Value lower = look_up(builder, target, levels.first(half), codes);
  const Value upper = look_up(builder, target, levels.last(half), codes);
  return select((codes << (word_bits - std::bit_width(half))) < 0, upper, lower);
}

/// Routines on a panel from Pack.
struct PlainPanel {
  Builder& builder;
  const CpuTarget& target;
  ElementType left;
  ElementType element;
  int64_t panel;

  /// The vector of words from number `first` on.
  [[nodiscard]] Value words(const Value& start, const Value& first) const {
    if (left == ElementType::f32) return load_floats(builder, target, element, start, first);
    const Type type{storage_base(ir::sum_type(left)), target.lanes};
    if (bit_width(element) == bit_width(left)) return builder.load(type, offset(start, first));
    const Value bytes = builder.load({Base::i8, 2 * target.lanes}, offset(start, first, Base::i16));
    return builder.emit(Op::bitcast, type, {convert(bytes, Base::i16)});
  }

  void expand(const Value& from, const Value& steps, const Value& to) const {
    builder.loop(0, steps * panel, panel, [&](const Value& first) {
      for (int64_t k = 0; k < panel; k += target.lanes) builder.store(offset(to, first + k), words(from, first + k));
    });
  }

  /// A long sum is taken in slices, which bounds its rounding error.
  void multiply(const Microkernel& microkernel, const Value& row, const Value& steps, const Value& out,
                const Values& panels) const {
    constexpr int64_t slice = 1024;
    builder.loop(0, greater(steps, 1), slice, [&](const Value& start) {
      add_slice(microkernel, row, start, lesser(start + slice, steps), out, panels);
    });
  }

  void add_slice(const Microkernel& microkernel, const Value& row, const Value& start, const Value& end,
                 const Value& out, const Values& panels) const {
    constexpr int64_t unroll = 2;
    const Type type{microkernel.sum_base(), target.lanes};
    const std::vector<Strip> strips = strips_of(panels, panel, target.lanes);
    // Which panels go together depends on the threads, so the order of a sum must not depend on their number.
    const size_t sets = strips.size() / panels.size() < busy_sums ? unroll : 1;
    const std::vector<Variable> sums = zeroed(builder, type, sets * strips.size());
    const auto add_steps = [&](const Value& first, int64_t count) {
      const Values starts =
          moved(panels, first * (panel * word_bytes * bit_width(element) / bit_width(left)), Base::i8);
      for (int64_t step = 0; step < count; ++step) {
        const Value factor = builder.load({type.base}, offset(offset(row, first), step));
        for (size_t k = 0; k < strips.size(); ++k) {
          const Variable& sum = sums[step % sets * strips.size() + k];
          sum.set(
              microkernel.multiply(sum.get(), factor, words(starts[strips[k].panel], step * panel + strips[k].column)));
        }
      }
    };
    const Value unrolled = end - remainder(end, unroll);
    builder.loop(start, unrolled, unroll, [&](const Value& first) { add_steps(first, unroll); });
    builder.loop(unrolled, end, 1, [&](const Value& first) { add_steps(first, 1); });
    for (int64_t k = 0; k < std::ssize(strips); ++k) {
      const Value place = offset(out, k * target.lanes);
      const Value sum = sets == 1 ? sums[k].get() : sums[k].get() + sums[strips.size() + k].get();
      builder.store(place, select(0 < start, sum + builder.load(type, place), sum));
    }
  }
};

/// Routines on a panel from PackBlocks.
///
/// A row takes each word of values in several passes. Pass p keeps the fields whose number is p modulo the
/// number of passes, which then lie as far apart as the elements in a word of the prepared row. For floats that is one
/// field, which stays in its place, since the row was scaled to make up for that. Zero points go with the sum of the
/// block. The fields of a format with a codebook are looked up instead, and always meet floats. Values of 5
/// or 6 bits are first joined into words of bytes, and from there on are taken like those of 8.
struct BlockPanel {
  Builder& builder;
  const CpuTarget& target;
  const ir::BlockFormat& format;
  const Microkernel& microkernel;
  int64_t left_bits = bit_width(microkernel.right);
  ir::RecordLayout layout = layout_of(format);
  bool split = ir::is_split(format.bits);
  int64_t field_bits = split ? byte_bits : format.bits;
  int64_t fields = word_bits / field_bits;
  int64_t passes = left_bits / field_bits;
  /// The words that are stored together.
  int64_t group = ir::rows_in_group(format.bits) / fields;
  int64_t prepared_words = format.block * left_bits / word_bits;
  Type integers{Base::i32, target.lanes};

  [[nodiscard]] Value scales(const Value& record, int64_t column) const {
    return load_floats(builder, target, format.scale, record, column);
  }

  [[nodiscard]] Value zero_points(const Value& record, int64_t column) const {
    if (!format.levels.empty()) return 0.0;
    if (!format.zero_point) return static_cast<double>(1 << (format.bits - 1));
    return load_floats(builder, target, *format.zero_point, offset(record, layout.zero_points), column);
  }

  /// Word `first + k` of a vector of columns, where `first` starts a group.
  [[nodiscard]] Value words(const Value& record, const Value& first, int64_t k, int64_t column) const {
    const auto stored = [&](int64_t start, int64_t sharing) {
      const Value moved_on = offset(record, quotient(first, sharing) * format.panel);
      return builder.load(integers, offset(moved_on, start + k / sharing * format.panel + column));
    };
    if (!split) return stored(layout.values, 1);
    const auto plane = [&](int64_t start, int64_t width, int64_t lowest_bit) {
      const int64_t sharing = byte_bits / width;
      const int64_t shift = k % sharing * width - lowest_bit;
      const Value word = stored(start, sharing);
      return (shift < 0 ? word << -shift : word >> shift) & ((((1 << width) - 1) << lowest_bit) * each_byte);
    };
    const Value low = plane(layout.values, ir::low_plane_bits, 0);
    return low | plane(layout.high_plane, format.bits - ir::low_plane_bits, ir::low_plane_bits);
  }

  [[nodiscard]] Value number_in(const Value& word, int64_t field) const {
    const Value low = word >> field * field_bits;
    return format.levels.empty() ? convert(low & ((1 << field_bits) - 1), Base::f32)
                                 : look_up(builder, target, format.levels, low);
  }

  void expand(const Value& from, const Value& blocks, const Value& to) const {
    builder.loop(blocks, [&](const Value& block) {
      const Value record = offset(from, block * layout.words);
      for (int64_t column = 0; column < format.panel; column += target.lanes) {
        const Value scale = scales(record, column);
        const Value zero_point = zero_points(record, column);
        builder.loop(0, format.block / fields, group, [&](const Value& first) {
          const Value place = offset(to, (block * format.block + first * fields) * format.panel + column);
          for (int64_t row = 0; row < group; ++row) {
            const Value word = words(record, first, row, column);
            for (int64_t k = 0; k < fields; ++k)
              builder.store(offset(place, (row * fields + k) * format.panel),
                            (number_in(word, k) - zero_point) * scale);
          }
        });
      }
    });
  }

  /// Stores a stretch of rounded elements in the order in which the passes meet them.
  void store_rounded(const Value& rounded, const Value& place) const {
    const int64_t in_word = word_bits / left_bits;
    Values lanes;
    for (int64_t k = 0; k < stretch; ++k) {
      lanes.push_back(extract(rounded, k / fields * fields + k % in_word * passes + k % fields / in_word, 1));
    }
    builder.store(place, convert(builder.emit(Op::join, rounded.type(), lanes), left_bits == 8 ? Base::i8 : Base::i16));
  }

  /// What makes up for the place of each field of a stretch. The top one is moved down, away from the sign.
  [[nodiscard]] Value place_factors() const {
    if (!format.levels.empty()) return 1.0;
    const Value field = builder.iota({Base::i32, stretch}) & (fields - 1);
    const Value shift = select(equal(field, fields - 1), 0, field * field_bits);
    return bitcast((std::numeric_limits<float>::max_exponent - 1 - shift) << (std::numeric_limits<float>::digits - 1),
                   Base::f32);
  }

  void prepare_block(const Values& stretches, const Value& to) const {
    const auto combined = [](const Values& parts, const std::function<Value(const Value&, const Value&)>& combine) {
      return fold_lanes(std::accumulate(parts.begin() + 1, parts.end(), parts.front(), combine), combine);
    };
    const auto place = [&](size_t k) { return offset(to, static_cast<int64_t>(k) * stretch * left_bits / word_bits); };
    if (left_bits == word_bits) {
      for (size_t k = 0; k < stretches.size(); ++k) builder.store(place(k), stretches[k] * place_factors());
      return builder.store(offset(to, prepared_words + 1), -combined(stretches, std::plus()));
    }
    // As integers, the bits of a NaN are the largest, and it reaches the result through the unit.
    Values parts;
    for (const Value& part : stretches) parts.push_back(bitcast(unary(Op::abs, part), Base::i32));
    const Value largest =
        greater(std::numeric_limits<float>::min() * 0x1p16, bitcast(combined(parts, greater), Base::f32));
    const auto limit = static_cast<double>((1 << (left_bits - 1)) - 1);
    const Value inverse = limit / largest;
    for (size_t k = 0; k < stretches.size(); ++k) {
      parts[k] = convert(unary(Op::round, stretches[k] * inverse), Base::i32);
      store_rounded(parts[k], place(k));
    }
    builder.store(offset(to, prepared_words), largest * (1 / limit));
    builder.store(offset(to, prepared_words + 1), convert(-combined(parts, std::plus()), Base::f32));
  }

  void prepare(const Value& row, const Value& depth, const Value& to) const {
    const auto prepare_from = [&](const Value& first, bool whole) {
      Values stretches;
      for (int64_t k = 0; k < format.block; k += stretch) {
        const Value mask = whole ? Value() : builder.iota({Base::i32, stretch}) + k < convert(depth - first, Base::i32);
        stretches.push_back(builder.load({Base::f32, stretch}, offset(row, first + k), mask));
      }
      prepare_block(stretches, offset(to, quotient(first, format.block) * (prepared_words + block_totals)));
    };
    const Value whole = depth - remainder(depth, format.block);
    builder.loop(0, whole, format.block, [&](const Value& first) { prepare_from(first, true); });
    builder.when(whole < depth, [&] { prepare_from(whole, false); });
  }

  /// The fields of `word` that a pass takes.
  [[nodiscard]] Value fields_for(int64_t pass, const Value& word) const {
    if (!format.levels.empty()) return number_in(word, pass);
    if (passes == 1) return word;
    const int64_t mask = (1 << field_bits) - 1;
    const int64_t shift = pass * field_bits;
    if (left_bits == word_bits) return convert(pass + 1 == passes ? word >> shift : word & (mask << shift), Base::f32);
    return (word >> shift) & (mask * (left_bits == 8 ? each_byte : 0x00010001));
  }

  /// Adds `count` words of each column, from `first` on, to `sums`, which has an entry for each row and strip.
  void add_words(Values& sums, const Values& rows, const Values& records, const std::vector<Strip>& strips,
                 const Value& first, int64_t count) const {
    for (int64_t step = 0; step < count * passes; ++step) {
      Values values;
      for (const Strip& strip : strips)
        values.push_back(fields_for(step % passes, words(records[strip.panel], first, step / passes, strip.column)));
      auto sum = sums.begin();
      for (const Value& row : rows) {
        const Value left = builder.as(builder.load({values[0].base()}, offset(row, step)), values[0].type());
        for (const Value& value : values) {
          *sum = microkernel.multiply(*sum, value, left);
          ++sum;
        }
      }
    }
  }

  /// Adds both sums of 16 bits in each word, as their products with 1.
  [[nodiscard]] Value add_halves(const Value& sums, const Value& halves) const {
    return target.microkernel_for(ElementType::i16)
        .multiply(sums, builder.emit(Op::bitcast, integers, {halves}), 0x00010001);
  }

  /// For each row and strip, the sum over a block of the values times the prepared row.
  [[nodiscard]] Values block_sums(const Values& rows, const Values& records, const std::vector<Strip>& strips) const {
    const bool floats = left_bits == word_bits;
    // Sums of 16 bits take 32 products at a time, which cannot overflow them.
    const bool in_halves = microkernel.sum == ElementType::i16;
    const int64_t unroll = std::max(group, floats ? 1 : std::gcd(format.block, left_bits == 8 ? 32 : 8) / fields);
    const std::vector<Variable> sums =
        zeroed(builder, {floats ? Base::f32 : Base::i32, target.lanes}, rows.size() * strips.size());
    builder.loop(0, format.block / fields, unroll, [&](const Value& first) {
      Values parts;
      for (const Variable& sum : sums)
        parts.push_back(in_halves ? builder.as(0, {Base::i16, 2 * target.lanes}) : sum.get());
      add_words(parts, moved(rows, first * passes), records, strips, first, unroll);
      for (size_t k = 0; k < sums.size(); ++k) {
        sums[k].set(in_halves ? add_halves(sums[k].get(), parts[k]) : parts[k]);
      }
    });
    Values totals;
    std::ranges::transform(sums, std::back_inserter(totals), &Variable::get);
    return totals;
  }

  void multiply(const Values& prepared, const Value& blocks, const Value& out, const Values& panels) const {
    const Type floats{Base::f32, target.lanes};
    const std::vector<Strip> strips = strips_of(panels, format.panel, target.lanes);
    const auto for_each_total = [&](const std::function<void(size_t row, size_t strip, const Value& place)>& body) {
      for (size_t strip = 0; strip < strips.size(); ++strip) {
        for (size_t row = 0; row < prepared.size(); ++row) {
          body(row, strip, offset(out, row * RightOperand::streams * format.panel + strip * target.lanes));
        }
      }
    };
    // The totals stay in memory, which leaves the registers to the block.
    for_each_total([&](size_t, size_t, const Value& place) { builder.store(place, builder.as(0, floats)); });
    builder.loop(blocks, [&](const Value& block) {
      const Values records = moved(panels, block * layout.words);
      for (const Value& record : split&& prepared.size() == 1 ? records : Values()) {
        for (int64_t k = 0; k < layout.words; k += line_words) builder.prefetch(offset(record, k + planes_ahead));
      }
      const Values rows = moved(prepared, block * (prepared_words + block_totals));
      const Values sums = block_sums(rows, records, strips);
      Value scale;
      Value zero_point;
      for_each_total([&](size_t row, size_t strip, const Value& place) {
        if (row == 0) {
          scale = scales(records[strips[strip].panel], strips[strip].column);
          zero_point = zero_points(records[strips[strip].panel], strips[strip].column);
        }
        const auto total = [&](int64_t k) { return builder.load({Base::f32}, offset(rows[row], prepared_words + k)); };
        const Value centered =
            mul_add(total(1), builder.as(zero_point, floats), convert(sums[row * strips.size() + strip], Base::f32));
        builder.store(place, mul_add(left_bits == word_bits ? centered : centered * total(0), scale,
                                     builder.load(floats, place)));
      });
    });
  }
};

/// The part of a routine's name that says what the stored values stand for.
std::string centering_name(const ir::BlockFormat& format) {
  if (format.levels.empty()) return format.zero_point ? std::string(short_name(*format.zero_point)) : "middle";
  uint64_t hash = 0;
  for (const double level : format.levels) hash = hash_combine(hash, std::bit_cast<uint64_t>(level));
  return fmt::format("levels{:x}", hash);
}

}  // namespace

RightOperand::RightOperand(Frame& frame, const ContractionForm& form, const CpuTarget& target,
                           Microkernels& microkernels)
    : frame_(frame),
      form_(form),
      target_(target),
      microkernels_(microkernels),
      left_(frame.node().operand(0).element()),
      element_(frame.node().operand(1).element()),
      format_(format_of(frame.node())),
      row_microkernel_(&target.microkernel_for_row(left_)) {
  if (!format_ || is_rounded()) return;
  const auto* op = frame.node().as<ir::PackedMatMul>();
  ONNXC_ASSERT(format_->block % stretch == 0);
  if (!op->round_left || !format_->levels.empty()) return;
  row_microkernel_ = &target.microkernel_for_blocks(format_->bits);
  left_bits_ = bit_width(row_microkernel_->right);
}

bool RightOperand::is_rounded() const { return format_ && ir::is_rounded(*format_); }

RoundedProducts RightOperand::rounded(int64_t height) const {
  return {frame_.builder(), form_, format_.value(), target_, microkernels_, height};
}

Dim RightOperand::blocks() const { return ceil_div(form_.taps * form_.depth, format_ ? format_->block : 1); }

int64_t RightOperand::block_bytes() const {
  return format_ ? layout_of(*format_).words * word_bytes
                 : form_.panel * word_bytes * bit_width(element_) / bit_width(left_);
}

Value RightOperand::at(const Value& start, const Value& panel, const Value& step) const {
  return offset(start, (panel * frame_.size(blocks()) + quotient(step, block_steps())) * block_bytes(), Base::i8);
}

void RightOperand::expand(const Value& from, const Value& steps, const Value& to) const {
  call("expand", {from, quotient(steps + (block_steps() - 1), block_steps()), to},
       [&](Builder& builder, const Values& p) {
         if (format_) return BlockPanel{builder, target_, *format_, *row_microkernel_}.expand(p[0], p[1], p[2]);
         PlainPanel{builder, target_, left_, element_, form_.panel}.expand(p[0], p[1], p[2]);
       });
}

Dim RightOperand::streams_rows() const {
  if (frame_.node().as<ir::PackedMatMul>() == nullptr || form_.taps != 1 || form_.run.kind() != ir::Expr::Kind::load)
    return 0;
  return left_bits_ != word_bits ? 1 : min(max(block_rows() + 1 - form_.rows, 0), 1);
}

int64_t RightOperand::block_rows() const {
  // Rounded rows stay in the first-level cache. Otherwise, a tile of few rows waits on the latency of its sums, and
  // expanding costs about as much again.
  return left_bits_ != word_bits ? 8 * rows_together() : is_compact() ? 3 : 1;
}

int64_t RightOperand::rows_together() const {
  if (left_bits_ == word_bits) return 1;
  // Besides the sums and the values, registers hold words, a mask, an element of a row and a product.
  const int64_t vectors = form_.panel / target_.lanes;
  return std::clamp<int64_t>((target_.registers - 3) / vectors - 2, 1, 6);
}

Dim RightOperand::prepared_words() const {
  if (is_rounded()) return rounded(1).row_words();
  return format_ ? ceil_div(form_.depth, format_->block) * (format_->block * left_bits_ / word_bits + block_totals) : 0;
}

void RightOperand::prepare_row(const Value& row, const Value& prepared) const {
  if (is_rounded()) return rounded(1).round_row(row, prepared);
  const Value depth = frame_.size(form_.depth);
  const bool ragged = mod(form_.depth, format_.value().block) != 0;
  call(ragged ? "prepare_ragged" : "prepare", {row, depth, prepared}, [&](Builder& builder, const Values& p) {
    // Rounding down lets the code for a last short block fold away.
    BlockPanel{builder, target_, *format_, *row_microkernel_}.prepare(
        p[0], ragged ? p[1] : quotient(p[1], format_->block) * format_->block, p[2]);
  });
}

void RightOperand::multiply_rows(const Values& rows, const Values& panels, const Value& sums) const {
  if (is_rounded()) return rounded(1).multiply_row(rows.front(), panels, sums);
  Values arguments{frame_.size(blocks()), sums};
  arguments.insert(arguments.end(), rows.begin(), rows.end());
  arguments.insert(arguments.end(), panels.begin(), panels.end());
  call(fmt::format("rows_{}x{}", rows.size(), panels.size()), arguments, [&](Builder& builder, const Values& p) {
    const auto middle = p.end() - std::ssize(panels);
    if (format_)
      return BlockPanel{builder, target_, *format_, *row_microkernel_}.multiply({p.begin() + 2, middle}, p[0], p[1],
                                                                                {middle, p.end()});
    PlainPanel{builder, target_, left_, element_, form_.panel}.multiply(*row_microkernel_, p[2], p[0], p[1],
                                                                        {middle, p.end()});
  });
}

void RightOperand::call(const std::string& purpose, const Values& arguments, const Microkernels::Body& body) const {
  const std::string stored = !format_ ? fmt::format("{}_{}", short_name(left_), short_name(element_))
                                      : fmt::format("a{}_w{}x{}_{}_{}", left_bits_, format_->bits, format_->block,
                                                    short_name(format_->scale), centering_name(*format_));
  microkernels_.call(frame_.builder(), fmt::format("{}_{}_{}", purpose, stored, form_.panel), arguments, body);
}

}  // namespace onnxc::backends::cpu
