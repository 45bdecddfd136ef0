// Loads, stores, atomics, fences and asynchronous copies.

#include <algorithm>
#include <cstring>

#include "tests/backends/runtime/ptx/decoder.h"

namespace onnxc::ptx {
namespace {

/// Hints for the caches change no result.
void take_cache_hints(Decoding& op) {
  for (const std::string_view hint : {"ca", "cg", "cs", "lu", "cv", "wb", "wt", "L2::64B", "L2::128B", "L2::256B",
                                      "L1::no_allocate", "L1::evict_first", "L1::evict_last"}) {
    op.take(hint);
  }
}

Space take_space(Decoding& op) {
  if (op.take("global") || op.take("const")) return Space::global;
  if (op.take("shared") || op.take("shared::cta")) return Space::shared;
  if (op.take("local")) return Space::local;
  return op.take("param") ? Space::parameter : Space::generic;
}

/// The memory order of a strong access.
struct Semantics {
  bool is_strong;
  bool acquires;
  bool releases;

  explicit Semantics(Decoding& op) {
    const std::string_view order = op.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"});
    op.take_any({"gpu", "sys"});
    is_strong = !order.empty() || op.is("atom") || op.is("red");
    acquires = order == "acquire" || order == "acq_rel";
    releases = order == "release" || order == "acq_rel";
  }

  void before_write(Order& order, uint64_t address) const {
    if (releases) order.fence();
    if (is_strong) order.publish(address);
  }
  void after_read(Order& order, uint64_t address) const {
    if (is_strong) order.observe(address);
    if (acquires) order.fence();
  }
};

uint64_t read(const std::byte* place, int bytes) {
  uint64_t value = 0;
  if (bytes == 4) {
    std::memcpy(&value, place, 4);
  } else {
    std::memcpy(&value, place, bytes);
  }
  return value;
}

Action load_or_store(Decoding& op) {
  const bool stores = op.is("st");
  const Semantics semantics(op);
  const Access::Kind kind = op.take("nc") ? Access::incoherent : semantics.is_strong ? Access::strong : Access::plain;
  take_cache_hints(op);
  const Address from = op.address(stores ? 0 : 1, take_space(op));
  const Type type = op.take_type();
  const std::vector<Register> values = op.registers(stores ? 1 : 0);
  if (values.size() != (op.take("v4") ? 4U : op.take("v2") ? 2U : 1U)) return {};
  return [=, bytes = type.bytes()](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      const uint64_t address = warp[from.base][lane] + from.offset;
      if (stores) semantics.before_write(warp.block.order, address);
      std::byte* place = warp.access(lane, from.space, address, values.size() * bytes, stores, kind);
      for (const Register value : values) {
        if (stores) {
          std::memcpy(place, &warp[value][lane], bytes);
        } else {
          warp[value][lane] = type.extend(read(place, bytes));
        }
        place += bytes;
      }
      if (!stores) semantics.after_read(warp.block.order, address);
    });
  };
}

uint64_t combine(std::string_view operation, Type type, uint64_t old, uint64_t b, uint64_t c) {
  if (type.is_float()) return float_bits(type, float_value(type, old) + float_value(type, b));
  const bool is_less = type.is_signed() ? static_cast<int64_t>(old) < static_cast<int64_t>(b) : old < b;
  if (operation == "min" || operation == "max") return is_less == (operation == "min") ? old : b;
  if (operation == "cas") return old == b ? c : old;
  if (operation == "inc") return old >= b ? 0 : old + 1;
  if (operation == "dec") return old == 0 || old > b ? b : old - 1;
  if (operation == "and") return old & b;
  if (operation == "or") return old | b;
  if (operation == "xor") return old ^ b;
  return operation == "add" ? old + b : b;
}

Action atomic(Decoding& op) {
  const size_t first = op.is("atom") ? 1 : 0;
  const Semantics semantics(op);
  const Address at = op.address(first, take_space(op));
  const std::string_view operation =
      op.take_any({"add", "min", "max", "cas", "exch", "inc", "dec", "and", "or", "xor"});
  const Type type = op.take_type();
  if (operation.empty() || (type.is_float() && (operation != "add" || type.bits < 32))) return {};
  const std::optional<Register> result = first == 1 ? std::optional(op.at(0)) : std::nullopt;
  return [=, b = op.at(first + 1), c = op.at(op.operand_count() - 1)](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      const uint64_t address = warp[at.base][lane] + at.offset;
      semantics.before_write(warp.block.order, address);
      std::byte* place = warp.access(lane, at.space, address, type.bytes(), true, Access::strong);
      const uint64_t old = type.extend(read(place, type.bytes()));
      const uint64_t combined = combine(operation, type, old, type.extend(warp[b][lane]), warp[c][lane]);
      std::memcpy(place, &combined, type.bytes());
      if (!result) return;
      warp[result.value()][lane] = old;
      semantics.after_read(warp.block.order, address);
    });
  };
}

Action convert_address(Decoding& op) {
  const bool from_generic = op.take("to");
  const uint64_t window = window_of(take_space(op));
  op.take("u64");
  return op.lanewise([=](uint64_t a, uint64_t, uint64_t) { return from_generic ? a - window : a + window; });
}

/// The data lands as late as the ISA allows: when its thread waits for its group.
Action start_copy(Decoding& op) {
  const uint64_t bytes = parse_number(op.operand(2).names.at(0));
  const bool is_valid = op.take("cg") ? bytes == 16 : op.take("ca") && (bytes == 4 || bytes == 8 || bytes == 16);
  take_cache_hints(op);
  if (!is_valid || op.take_any({"shared", "shared::cta"}).empty() || !op.take("global")) return {};
  const Register size = op.at(op.operand_count() - 1);
  const bool is_predicate = op.is_predicate(op.operand_count() - 1);
  return [=, to = op.address(0, Space::shared), from = op.address(1, Space::global)](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      AsyncCopy copy{static_cast<uint32_t>(warp[to.base][lane] + to.offset), bytes, {}, warp.committed_groups[lane]};
      warp.access(lane, Space::shared, copy.target, bytes, true, Access::undelivered);
      const uint64_t source = warp[from.base][lane] + from.offset;
      // The rest is filled with zeros. A predicate in this place says to ignore the source.
      const uint64_t taken = is_predicate ? (~warp[size][lane] & 1) * bytes : static_cast<uint32_t>(warp[size][lane]);
      if (taken > bytes) throw Fault("the source is longer than the copy");
      if (source % bytes != 0) throw Fault("a misaligned source");
      for (uint64_t k = 0, step = taken == bytes ? bytes : 1; k < taken; k += step) {
        std::memcpy(&copy.data[k], warp.access(lane, Space::global, source + k, step, false), step);
      }
      warp.copies[lane].push_back(copy);
    });
  };
}

Action asynchronous_copy(Decoding& op) {
  const std::string_view control = op.take_any({"commit_group", "wait_group", "wait_all"});
  if (control.empty()) return start_copy(op);
  const auto left_pending = static_cast<int64_t>(control == "wait_group" ? parse_number(op.operand(0).names.at(0)) : 0);
  return [=, commits = control != "wait_group", waits = control != "commit_group"](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      if (commits) ++warp.committed_groups[lane];
      std::deque<AsyncCopy>& copies = warp.copies[lane];
      for (; waits && !copies.empty() && copies[0].group < warp.committed_groups[lane] - left_pending;
           copies.pop_front()) {
        std::memcpy(&warp.block.shared.data[copies[0].target], copies[0].data.data(), copies[0].bytes);
        warp.block.order.deliver(warp.block.shared, copies[0].target, copies[0].bytes);
      }
    });
  };
}

}  // namespace

std::byte* Warp::access(uint32_t by, Space space, uint64_t address, uint64_t bytes, bool writes, Access::Kind kind) {
  lane = by;
  const auto window = static_cast<Space>(address >> space_shift);
  if (space == Space::generic || (space == Space::global && window == Space::table)) {
    space = window;
    address -= window_of(window);
  } else if (space == Space::shared) {
    address = static_cast<uint32_t>(address);
  }
  if ((address & (bytes - 1)) != 0) throw Fault("a misaligned address");
  Region* region = nullptr;
  if (space == Space::global) {
    if (block.last_global == nullptr || !block.last_global->holds(address, bytes)) {
      block.last_global = block.memory.find(address, bytes);
    }
    region = block.last_global;
  } else if (space == Space::shared) {
    region = &block.shared;
  } else if (space == Space::local) {
    const size_t part = local.size() / warp_size;
    if (address < part && bytes <= part - address) return &local[lane * part + address];
  } else if (!writes && (space == Space::table || space == Space::parameter)) {
    region = space == Space::table ? &block.tables : &block.parameters;
  }
  if (region == nullptr || !region->holds(address, bytes))
    throw Fault("an address out of bounds: " + std::to_string(address));
  if (space == Space::global || space == Space::shared)
    block.order.record(*region, address, bytes, first_thread + lane, writes, kind);
  return &region->data[address - region->address];
}

Action decode_access(Decoding& op) {
  if (op.is("ld") || op.is("ldu") || op.is("st")) return load_or_store(op);
  if (op.is("atom") || op.is("red")) return atomic(op);
  if (op.is("cvta")) return convert_address(op);
  if (op.is("cp") && op.take("async")) return asynchronous_copy(op);
  if (op.is("prefetch") && op.take("global") && !op.take_any({"L1", "L2"}).empty()) return [](Warp&, Mask) {};
  if (!op.is("membar") && !op.is("fence")) return {};
  op.take_any({"sc", "acq_rel"});
  if (op.take("cta")) return [](Warp&, Mask) {};
  op.take_any({"gl", "gpu", "sys"});
  return [](Warp& warp, Mask) { warp.block.order.fence(); };
}

}  // namespace onnxc::ptx
