// The kernels whose result depends on an order: scan and sort.

#include "backends/gpu/kernels/generators.h"
#include "backends/kernel/buffer_elements.h"
#include "backends/kernel/elements.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

using kernel::Elements;

/// With this many lines, a scan has enough threads if each takes a line.
constexpr double many_lines = 4096;

Elements result_elements(ThreadBlock& block) { return {block.frame().result(), block.node().result().element()}; }

/// How many of the sorted items in [begin, end) satisfy `goes_first`, which holds for a prefix of them.
Value count_before(kernel::Builder& builder, const Value& begin, const Value& end,
                   const std::function<Value(const Value&)>& goes_first) {
  const Variable low(builder, {Base::i64}, begin);
  const Variable high(builder, {Base::i64}, end);
  const auto bounds = [&] { return Values{low.get(), high.get()}; };
  builder.repeat_while(
      [&] {
        const Values range = bounds();
        return range[0] < range[1];
      },
      [&] {
        const Values range = bounds();
        const Value middle = (range[0] + range[1]) >> 1;
        builder.when(goes_first(middle), [&] { low.set(middle + 1); }, [&] { high.set(middle); });
      });
  return low.get() - begin;
}

}  // namespace

// Each member of a line's team sums a stretch, learns the total of the stretches before, and goes over its own again.
void generate_scan(ThreadBlock& block) {
  const ir::Scan& op = *block.node().as<ir::Scan>();
  const ir::Type& type = block.node().result().type();
  kernel::Builder& builder = block.builder();
  const Dim inner = product(std::span(type.shape).subspan(op.axis + 1));
  const Dim lines = product(std::span(type.shape).first(op.axis)) * inner;
  const Dim& length = type.shape[op.axis];
  const auto longest = static_cast<double>(length.range().max);
  const Team team{passes::high_estimate(lines) >= many_lines ? 1 : power_of_two_for(longest / 16, 1, most_threads)};
  block.set_grid(ceil_div(lines, most_threads / team.size), most_threads);

  const ElementType total_type = summed_as(type.element);
  const Value neutral = element_constant(builder, identity_of(op.kind, total_type));
  const Variable total(builder, neutral.type(), neutral);
  const auto include = [&](const Value& item) {
    total.set(kernel::apply(combiner_of(op.kind), total_type, {total.get(), item}, total_type));
  };
  const Value line = block.team_index(team);
  const Value within = remainder(line, block.size(inner));
  const Value start = (line - within) * block.size(length) + within;
  const Value stretch = block.size(ceil_div(length, team.size));
  const Value begin = block.member(team) * stretch;
  const auto go_over_stretch = [&](bool writes) {
    builder.when(line < block.size(lines), [&] {
      builder.loop(begin, lesser(begin + stretch, block.size(length)), 1, [&](const Value& k) {
        const Value place = op.reverse ? block.size(length - 1) - k : k;
        const Value position = start + place * block.size(inner);
        if (writes && op.exclusive) result_elements(block).set(position, total.get());
        include(operand_elements(block.frame(), 0).get(position));
        if (writes && !op.exclusive) result_elements(block).set(position, total.get());
      });
    });
  };
  if (team.size > 1) {
    go_over_stretch(false);
    const Elements totals(block.allocate_shared(8 * most_threads), total_type);
    totals.set(block.thread(), total.get());
    block.sync();
    total.set(neutral);
    builder.loop(block.thread() - block.member(team), block.thread(), 1,
                 [&](const Value& earlier) { include(totals.get(earlier)); });
  }
  go_over_stretch(true);
}

// A block merges the sorted runs of a row, pass by pass. Each index finds its place by a search in the other run.
void generate_sort(ThreadBlock& block) {
  const ir::Type& type = block.node().operand(0).type();
  const bool descending = block.node().as<ir::Sort>()->descending;
  kernel::Builder& builder = block.builder();
  const int64_t threads = power_of_two_for(static_cast<double>(type.shape.back().range().max), warp_size, most_threads);
  block.set_grid(product(std::span(type.shape).first(type.rank() - 1)), threads);
  const Value length = block.size(type.shape.back());
  const Value start = block.block_index() * length;
  const Elements order(offset(block.frame().result(), start, Base::i64), ElementType::i64);
  const Elements merged(offset(block.frame().scratch(type.element_count(), Base::i64), start, Base::i64),
                        ElementType::i64);
  const auto for_each_item = [&](const std::function<void(Value)>& body) {
    builder.loop(block.thread(), length, threads, body);
    block.sync_buffers();
  };
  const auto goes_before = [&](const Value& a, const Value& b) {
    return sorts_below(type.element, descending ? b : a, descending ? a : b);
  };
  const auto key_at = [&](const Value& at) { return operand_elements(block.frame(), 0).get(start + order.get(at)); };

  for_each_item([&](const Value& at) { order.set(at, at); });
  const Variable width(builder, {Base::i64}, 1);
  const auto place_item = [&](const Value& at) {
    const Value run = width.get();
    const Value in_run = at & (run - 1);
    const Value is_left = equal(at & run, 0);
    const Value other = lesser(binary(kernel::Op::bit_xor, at - in_run, run), length);
    const Value key = key_at(at);
    // Ties keep their order.
    const Value before = count_before(builder, other, lesser(other + run, length), [&](const Value& probe) {
      const Value rival = key_at(probe);
      const Value if_left = goes_before(rival, key);
      return select(is_left, if_left, inverted(goes_before(key, rival)));
    });
    const Value place = at - (at & run) + before;
    merged.set(place, order.get(at));
  };
  builder.repeat_while([&] { return width.get() < length; },
                       [&] {
                         for_each_item(place_item);
                         for_each_item([&](const Value& at) { order.set(at, merged.get(at)); });
                         width.set(width.get() * 2);
                       });
}

}  // namespace onnxc::backends::gpu
