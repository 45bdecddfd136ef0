#include "backends/gpu/kernels/thread_block.h"

#include <algorithm>

#include "backends/kernel/elements.h"
#include "compiler/support/error.h"

namespace onnxc::backends::gpu {

using ir::Expr;

ThreadBlock::ThreadBlock(const ir::Node& node, const KernelOptions& options)
    : options_(options),
      frame_(node),
      emitter_(frame_, 1),
      shape_{.buffers = std::ssize(node.operands()) + 1},
      thread_(call(thread_index_call, {Base::i64})),
      block_index_(call(block_index_call, {Base::i64})) {
  set_grid(0, warp_size);
  builder().set_converts_halves(options.dialect == Dialect::cuda);
}

int64_t ThreadBlock::add_operand(const Value& pointer) { return emitter_.set_extra_operand(added_operand_ = pointer); }

Value ThreadBlock::memory_of(int64_t operand) {
  return operand == std::ssize(node().operands()) ? added_operand_ : frame_.operand(operand);
}

void ThreadBlock::set_grid(const Dim& blocks, int64_t threads) {
  frame_.launch().blocks[0] = blocks * min(node().result().type().element_count(), 1);
  shape_.threads = threads;
}

Value ThreadBlock::member(Team team) const { return remainder(quotient(thread_, team.stride), team.size); }

Value ThreadBlock::team_index(Team team) const {
  const Value within = quotient(thread_, team.size * team.stride) * team.stride + remainder(thread_, team.stride);
  return block_index_ * (shape_.threads / team.size) + within;
}

Value ThreadBlock::allocate_shared(int64_t bytes) {
  if (!shared_memory_) shared_memory_ = builder().at_entry([&] { return call(shared_memory_call, {Base::pointer}); });
  const int64_t start = shape_.shared_bytes;
  shape_.shared_bytes += round_up(bytes, 16);
  return offset(shared_memory_, start, Base::i8);
}

Value ThreadBlock::exchange_space(int64_t bytes) {
  if (bytes > exchange_bytes_) {
    // If it is the last allocation, it grows where it is.
    if (exchange_start_ + exchange_bytes_ == shape_.shared_bytes) shape_.shared_bytes = exchange_start_;
    exchange_start_ = shape_.shared_bytes;
    exchange_bytes_ = round_up(bytes, 16);
    return allocate_shared(bytes);
  }
  return offset(shared_memory_, exchange_start_, Base::i8);
}

Value ThreadBlock::call(std::string_view name, kernel::Type result, const Values& arguments) {
  return builder().call(kernel::Op::call, std::string(name), result, arguments);
}

void ThreadBlock::commit_copies() {
  if (options_.copies_asynchronously()) call("commit_copies", {});
}

void ThreadBlock::wait_for_copies(int64_t pending) {
  if (options_.copies_asynchronously()) call("wait_for_copies", {}, {pending});
}

Value ThreadBlock::any_thread(const Value& holds) {
  if (options_.dialect == Dialect::cuda) return call("any_thread", {Base::i1}, {holds});
  return combine({holds}, {shape_.threads}, std::bit_or()).front();
}

Value ThreadBlock::arrives_last(const Value& counter, const Value& blocks) {
  ONNXC_ASSERT(options_.blocks_can_meet());
  return call("arrives_last", {Base::i1}, {counter, blocks});
}

Values ThreadBlock::combine(Values values, Team team, const Combiner& combiner) {
  const Team in_warp{std::clamp<int64_t>(warp_size / team.stride, 1, team.size), team.stride};
  if (options_.dialect == Dialect::cuda) {
    for (int64_t distance = team.stride; distance < in_warp.size * team.stride; distance *= 2) {
      for (Value& value : values) {
        const Value moved = bytes_of(value.base()) < 4 ? convert_unsigned(value, Base::i32) : value;
        value = combiner(value, convert(call("shuffle", moved.type(), {moved, distance}), value.base()));
      }
    }
  } else {
    values = combine_in_shared_memory(values, in_warp, combiner);
  }
  return combine_in_shared_memory(values, {team.size / in_warp.size, team.stride * in_warp.size}, combiner);
}

Values ThreadBlock::combine_in_shared_memory(const Values& values, Team team, const Combiner& combiner) {
  if (team.size == 1) return values;
  const Base base = values.front().base();
  const Base stored = base == Base::i1 ? Base::i8 : base;
  const Value space = exchange_space(std::ssize(values) * shape_.threads * bytes_of(stored));
  const auto place = [&](int64_t k, const Value& thread) { return offset(space, k * shape_.threads + thread, stored); };
  const auto read = [&](int64_t k, const Value& thread) {
    return convert(builder().load({stored}, place(k, thread)), base);
  };
  for (int64_t k = 0; k < std::ssize(values); ++k)
    builder().store(place(k, thread_), convert_unsigned(values[k], stored));
  sync();
  const Value first = thread_ - member(team) * team.stride;
  Values results;
  for (int64_t k = 0; k < std::ssize(values); ++k) {
    const Variable total(builder(), {base}, read(k, first));
    builder().loop(1, team.size, 1, [&](const Value& other) {
      const Value next = read(k, first + other * team.stride);
      total.set(combiner(total.get(), next));
    });
    results.push_back(total.get());
  }
  sync();
  return results;
}

void ThreadBlock::with_lanes(int64_t index, const Value& first, int64_t lanes, const Dim& extent, const Value& active,
                             const Body& body) {
  builder().when(active & (first < size(extent)), [&] {
    const Value mask = mod(extent, lanes) == 0 ? Value() : first + builder().iota({Base::i64, lanes}) < size(extent);
    emitter_.with_vector(index, first, lanes, mask, body);
  });
}

Value ThreadBlock::evaluate(const Expr& expr, int64_t index, const Value& first, int64_t lanes, const Dim& extent,
                            const Value& active, double fill) {
  const Value other = is_float(expr.type()) ? Value(fill) : Value(0);
  const Variable result(builder(), {kernel::register_base(expr.type()), lanes}, other);
  with_lanes(index, first, lanes, extent, active, [&] {
    const Value value = emitter_.emit(expr);
    result.set(emitter_.mask() ? select(emitter_.mask(), value, other) : value);
  });
  return result.get();
}

Expr ThreadBlock::bounded(const Expr& expr) {
  index_bound_.cover(expr);
  return transform(expr, [&](const Expr& part) -> std::optional<Expr> {
    const auto only_if = [](const Expr& condition, const Expr& value) {
      return select(condition, value, Expr::constant(value.type(), 0));
    };
    if (part.kind() == Expr::Kind::checked) {
      return Expr::checked(part.argument(0), only_if(part.argument(0), part.argument(1)), part.message());
    }
    if (part.kind() != Expr::Kind::load || part.argument(0).kind() == Expr::Kind::dim) return std::nullopt;
    return only_if(in_bounds(part.argument(0), node().operand(part.operand()).type().element_count()), part);
  });
}

Value joined(const Values& scalars) {
  if (scalars.size() == 1) return scalars.front();
  return scalars.front().builder()->emit(kernel::Op::join, {scalars.front().base(), std::ssize(scalars)}, scalars);
}

Value split_words(const Value& words, Base base) {
  const int64_t in_word = 4 / bytes_of(base);
  Values lanes;
  for (int64_t lane = 0; lane < in_word * words.lanes(); ++lane) {
    const Value word = extract(words, lane / in_word, 1);
    lanes.push_back(convert(lane % in_word == 0 ? word : word >> lane % in_word * 32 / in_word, base));
  }
  return joined(lanes);
}

int64_t power_of_two_in(const Dim& size, int64_t most) {
  while (mod(size, most) != 0) most /= 2;
  return most;
}

int64_t power_of_two_for(double count, int64_t least, int64_t most) {
  int64_t power = least;
  while (power < most && static_cast<double>(power) < count) power *= 2;
  return power;
}

}  // namespace onnxc::backends::gpu
