// Instructions that threads take together: barriers, shuffles, votes and those of the tensor cores.

#include <algorithm>
#include <cstring>

#include "tests/backends/runtime/ptx/decoder.h"

namespace onnxc::ptx {
namespace {

using Flow = Instruction::Flow;

void among_members(Decoding& op) {
  op.instruction.flow = Flow::among_members;
  op.instruction.members = op.at(op.operand_count() - 1);
}

Action reduce_at_barrier(Decoding& op) {
  const std::string_view mode = op.take_any({"and", "or", "popc"});
  if (mode.empty() || op.take_any({"pred", "u32"}).empty() || op.operand_count() != 3) return {};
  op.instruction.afterwards = [mode, d = op.at(0)](Warp& warp, Mask) {
    const auto [no, yes] = warp.block.votes;
    warp[d].fill(mode == "popc" ? yes : (mode == "or" ? yes > 0 : no == 0) ? 1 : 0);
  };
  return [a = op.registers(2).at(0), flip = op.operand(2).negated ? 1 : 0](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) { ++warp.block.votes[(warp[a][lane] ^ flip) & 1]; });
  };
}

Action barrier(Decoding& op) {
  op.take("cta");
  op.take("aligned");
  op.instruction.flow = Flow::barrier;
  if (op.take("red")) return reduce_at_barrier(op);
  if (!op.take("sync") || op.operand_count() != 1) return {};
  if (op.take("warp")) {
    among_members(op);
    return [](Warp& warp, Mask) { warp.block.order.warp_barrier(warp.first_thread / warp_size); };
  }
  return [](Warp&, Mask) {};
}

Action shuffle(Decoding& op) {
  const std::string_view mode = op.take_any({"up", "down", "bfly", "idx"});
  if (mode.empty() || !op.take("b32")) return {};
  among_members(op);
  return [mode = mode[0], results = op.registers(0), a = op.at(1), b = op.at(2), c = op.at(3)](Warp& warp, Mask mask) {
    const Lanes values = warp[a];
    for_lanes(mask, [&](int lane) {
      const auto operand = static_cast<int>(warp[b][lane] & 31);
      const auto segment = static_cast<int>(warp[c][lane] >> 8 & 31);
      const int bound = (lane & segment) | (static_cast<int>(warp[c][lane] & 31) & ~segment);
      const int wanted = mode == 'u'   ? lane - operand
                         : mode == 'd' ? lane + operand
                         : mode == 'b' ? lane ^ operand
                                       : (lane & segment) | (operand & ~segment);
      const bool is_inside = mode == 'u' ? wanted >= bound : wanted <= bound;
      const int source = is_inside ? wanted : lane;
      if ((mask >> source & 1) == 0) throw Fault("a shuffle from a lane that takes no part");
      warp[results[0]][lane] = values[source];
      if (results.size() > 1) warp[results[1]][lane] = is_inside ? 1 : 0;
    });
  };
}

Action vote(Decoding& op) {
  const std::string_view mode = op.take_any({"all", "any", "ballot"});
  if (mode.empty() || op.take_any({"pred", "b32"}).empty()) return {};
  among_members(op);
  return [=, d = op.at(0), a = op.registers(1).at(0), members = op.at(2), flip = op.operand(1).negated](Warp& warp,
                                                                                                        Mask mask) {
    Mask votes = 0;
    for_lanes(mask, [&](uint32_t lane) { votes |= ((warp[a][lane] & 1) != (flip ? 1 : 0) ? 1U : 0U) << lane; });
    for_lanes(mask, [&](uint32_t lane) {
      const Mask voters = warp[members][lane] & mask;
      const Mask yes = votes & voters;
      warp[d][lane] = mode == "ballot" ? yes : (mode == "all" ? yes == voters : yes != 0) ? 1 : 0;
    });
  };
}

/// Lanes 8 m to 8 m + 7 give the rows of matrix m. Lane t gets elements 2 (t % 4) and the next of row t / 4.
Action load_matrices(Decoding& op) {
  const bool transposes = op.take("trans");
  const Address rows = op.address(1, op.take_any({"shared", "shared::cta"}).empty() ? Space::generic : Space::shared);
  const std::vector<Register> results = op.registers(0);
  if (!op.take("m8n8") || !op.take("b16") || !op.take("x" + std::to_string(results.size()))) return {};
  return [=](Warp& warp, Mask) {
    uint16_t elements[warp_size][8];
    for (uint32_t row = 0; row < 8 * results.size(); ++row) {
      const uint64_t address = warp[rows.base][row] + rows.offset;
      std::memcpy(elements[row], warp.access(row, rows.space, address, 16, false), 16);
    }
    for (size_t m = 0; m < results.size(); ++m) {
      const auto element = [&](uint32_t row, uint32_t column) -> uint32_t {
        return transposes ? elements[8 * m + column][row] : elements[8 * m + row][column];
      };
      for (uint32_t lane = 0; lane < warp_size; ++lane) {
        warp[results[m]][lane] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
      }
    }
  };
}

/// D = A B + C, where A has 16 rows and B has 8 columns. With g = lane / 4, t = lane % 4, and n elements in a register:
///
///     register r of A:  row g + 8 (r % 2),  the n positions of the sum from n (t + 4 (r / 2))
///     register r of B:  column g,           the n positions of the sum from n (t + 4 r)
///     register r of C:  row g + 8 (r / 2),  column 2 t + r % 2
Action multiply_matrices(Decoding& op) {
  const std::string_view shape = op.take_any({"m16n8k8", "m16n8k16", "m16n8k32"});
  if (shape.empty() || !op.take("row") || !op.take("col")) return {};
  const Type sum = op.take_type();
  const Type left = op.take_type();
  const Type right = op.take_type();
  const Type addend = op.take_type();
  const size_t depth = parse_number(shape.substr(6));
  const size_t packed = 32 / left.bits;
  const std::vector<Register> d = op.registers(0), a = op.registers(1), b = op.registers(2), c = op.registers(3);
  const bool is_known =
      sum.bits == 32 && addend.bits == 32 && sum.kind == addend.kind && left.bits == right.bits &&
      (sum.is_float() ? left.bits == 16 && left.is_float() && left.kind == right.kind : left.bits == 8);
  if (!is_known || b.size() > 2 || b.size() * 4 * packed != depth || a.size() != 2 * b.size() || c.size() != 4 ||
      d.size() != 4) {
    return {};
  }
  return [=](Warp& warp, Mask) {
    double rows[16][32];
    double columns[32][8];
    const auto element = [&](Type type, Register from, uint32_t lane, size_t k) {
      const uint64_t bits = warp[from][lane] >> k * type.bits;
      return type.is_float() ? float_value(type, bits) : static_cast<double>(static_cast<int64_t>(type.extend(bits)));
    };
    double sums[16][8];
    for (uint32_t lane = 0; lane < warp_size; ++lane) {
      const size_t g = lane / 4, t = lane % 4;
      for (size_t k = 0; k < packed; ++k) {
        for (size_t r = 0; r < a.size(); ++r)
          rows[g + 8 * (r % 2)][packed * (t + 4 * (r / 2)) + k] = element(left, a[r], lane, k);
        for (size_t r = 0; r < b.size(); ++r) columns[packed * (t + 4 * r) + k][g] = element(right, b[r], lane, k);
      }
      for (size_t r = 0; r < 4; ++r) sums[g + 8 * (r / 2)][2 * t + r % 2] = element(sum, c[r], lane, 0);
    }
    for (size_t row = 0; row < 16; ++row) {
      for (size_t k = 0; k < depth; ++k) {
        for (size_t column = 0; column < 8; ++column) sums[row][column] += rows[row][k] * columns[k][column];
      }
    }
    for (uint32_t lane = 0; lane < warp_size; ++lane) {
      for (size_t r = 0; r < 4; ++r) {
        const double value = sums[lane / 4 + 8 * (r / 2)][2 * (lane % 4) + r % 2];
        warp[d[r]][lane] = sum.is_float() ? float_bits(sum, value) : static_cast<int64_t>(value);
      }
    }
  };
}

}  // namespace

Action decode_collective(Decoding& op) {
  if (op.is("bar") || op.is("barrier")) return barrier(op);
  if (op.is("shfl") && op.take("sync")) return shuffle(op);
  if (op.is("vote") && op.take("sync")) return vote(op);
  if ((!op.is("ldmatrix") && !op.is("mma")) || !op.take("sync") || !op.take("aligned")) return {};
  op.instruction.flow = Flow::whole_warp;
  return op.is("mma") ? multiply_matrices(op) : load_matrices(op);
}

}  // namespace onnxc::ptx
