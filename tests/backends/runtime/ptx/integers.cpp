// Moves, and arithmetic on integers, bits and predicates.

#include <algorithm>

#include "tests/backends/runtime/ptx/decoder.h"

namespace onnxc::ptx {
namespace {

using Word = uint64_t;
__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide value_of(Type type, Word bits) {
  return type.is_signed() ? Wide{static_cast<int64_t>(type.extend(bits))} : Wide{type.extend(bits)};
}

Word low_bits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

/// `mov` with a vector on one side, which packs or unpacks.
Action move_parts(Decoding& op, Type type) {
  const bool packs = op.operand(1).names.size() > 1;
  const std::vector<Register> parts = op.registers(packs ? 1 : 0);
  return [=, whole = op.at(packs ? 0 : 1), width = type.bits / parts.size()](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      Word bits = packs ? 0 : warp[whole][lane];
      for (size_t k = 0; k < parts.size(); ++k) {
        if (packs) bits |= (warp[parts[k]][lane] & low_bits(width)) << k * width;
        if (!packs) warp[parts[k]][lane] = bits >> k * width;
      }
      if (packs) warp[whole][lane] = bits;
    });
  };
}

/// For an instruction with four sources, of which lanewise() knows three.
template <class Function>
Action with_four_sources(Decoding& op, Function function) {
  return [=, d = op.at(0), a = op.at(1), b = op.at(2), c = op.at(3), e = op.at(4)](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      warp[d][lane] = function(warp[a][lane], warp[b][lane], warp[c][lane], warp[e][lane]);
    });
  };
}

Action multiply(Decoding& op, Type type) {
  const std::string_view part = op.take_any({"lo", "hi", "wide"});
  if (part == "lo") return op.lanewise([](Word a, Word b, Word c) { return a * b + c; });
  if (part == "wide") return op.lanewise([=](Word a, Word b, Word c) { return type.extend(a) * type.extend(b) + c; });
  if (part.empty()) return {};
  return op.lanewise([=](Word a, Word b, Word c) {
    return static_cast<Word>(static_cast<UnsignedWide>(value_of(type, a)) *
                                 static_cast<UnsignedWide>(value_of(type, b)) >>
                             type.bits) +
           c;
  });
}

/// The pieces of longer integers, which hand a carry or a borrow on.
Action with_carry(Decoding& op, Type type, bool gives_carry) {
  const bool takes_carry = op.is("addc") || op.is("subc") || op.is("madc");
  const bool subtracts = op.is("sub") || op.is("subc");
  const std::string_view part = op.take_any({"lo", "hi"});
  if (type.is_signed() && part == "hi") return {};
  return [=, bits = Type{Type::Kind::bits, type.bits}, d = op.at(0), a = op.at(1), b = op.at(2),
          last = op.at(op.operand_count() - 1)](Warp& warp, Mask mask) {
    for_lanes(mask, [&](uint32_t lane) {
      UnsignedWide first = bits.extend(warp[a][lane]);
      if (!part.empty()) first = bits.extend(first * bits.extend(warp[b][lane]) >> (part == "hi" ? bits.bits : 0));
      const UnsignedWide second =
          UnsignedWide{bits.extend(warp[last][lane])} + (takes_carry && warp.carries[lane] ? 1 : 0);
      const UnsignedWide result = subtracts ? first - second : first + second;
      warp[d][lane] = result;
      if (gives_carry) warp.carries[lane] = result >> bits.bits != 0;
    });
  };
}

Action divide(Decoding& op, Type type) {
  // What a zero divisor gives is unspecified, and compilers count on it not to trap.
  return op.lanewise([=, wants_quotient = op.is("div")](Word a, Word b, Word) {
    const Wide x = value_of(type, a), y = value_of(type, b);
    return static_cast<Word>(y == 0 ? -1 : wants_quotient ? x / y : x % y);
  });
}

Action compare(Decoding& op, Type type) {
  const std::string_view relation = op.take_any({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  const auto is_among = [&](std::initializer_list<std::string_view> all) { return std::ranges::count(all, relation); };
  if (relation.empty() || op.operand_count() != 3) return {};
  const Word less = is_among({"ne", "lt", "le", "lo", "ls"}), equal = is_among({"eq", "le", "ge", "ls", "hs"}),
             greater = is_among({"ne", "gt", "ge", "hi", "hs"});
  const Word sign = type.is_signed() ? Word{1} << 63 : 0;
  return op.lanewise([=, spare = 64 - type.bits](Word a, Word b, Word) {
    const Word x = a << spare ^ sign, y = b << spare ^ sign;
    return x < y ? less : x == y ? equal : greater;
  });
}

Action convert(Decoding& op, Type to) {
  const Type from = op.take_type();
  if (!op.take("sat")) return op.lanewise([=](Word a, Word, Word) { return to.extend(from.extend(a)); });
  const Wide most = low_bits(to.bits - (to.is_signed() ? 1 : 0));
  return op.lanewise([=](Word a, Word, Word) {
    return static_cast<Word>(std::clamp<Wide>(value_of(from, a), to.is_signed() ? -most - 1 : 0, most));
  });
}

Word permute_bytes(Word a, Word b, Word selectors) {
  const Word bytes = b << 32 | (a & low_bits(32));
  Word result = 0;
  for (int k = 0; k < 4; ++k, selectors >>= 4) {
    const Word byte = bytes >> 8 * (selectors & 7) & 0xFF;
    result |= ((selectors & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * k;
  }
  return result;
}

Action extract_field(Decoding& op, Type type) {
  return op.lanewise([=](Word a, Word start, Word length) -> Word {
    start &= 0xFF;
    length &= 0xFF;
    if (length == 0) return 0;
    const auto shifted = static_cast<Word>(value_of(type, a) >> std::min<Word>(start, 64));
    return Type{type.kind, static_cast<int>(std::min<Word>(length, 64))}.extend(shifted);
  });
}

Action funnel_shift(Decoding& op) {
  const bool left = op.take_any({"l", "r"}) == "l";
  const bool clamps = op.take_any({"clamp", "wrap"}) == "clamp";
  return op.lanewise([=](Word a, Word b, Word c) {
    const Word count = clamps ? std::min<Word>(c & low_bits(32), 32) : c & 31;
    const Word both = b << 32 | (a & low_bits(32));
    return left ? both << count >> 32 : both >> count;
  });
}

Action dot_product(Decoding& op, Type left) {
  return op.lanewise([x = Type{left.kind, 8}, y = Type{op.take_type().kind, 8}](Word a, Word b, Word c) {
    for (int shift = 0; shift < 32; shift += 8) c += x.extend(a >> shift) * y.extend(b >> shift);
    return c;
  });
}

/// Two halves of the first operand, and the lower or the upper two bytes of the second.
Action dot_product_of_halves(Decoding& op, Type left) {
  const int first = op.take("hi") ? 16 : 0;
  if (first == 0 && !op.take("lo")) return {};
  return op.lanewise([first, x = Type{left.kind, 16}, y = Type{op.take_type().kind, 8}](Word a, Word b, Word c) {
    return c + x.extend(a) * y.extend(b >> first) + x.extend(a >> 16) * y.extend(b >> (first + 8));
  });
}

Action decode_bits(Decoding& op, Type type) {
  const Word width = type.bits;
  if (op.is("and")) return op.lanewise([](Word a, Word b, Word) { return a & b; });
  if (op.is("or")) return op.lanewise([](Word a, Word b, Word) { return a | b; });
  if (op.is("xor")) return op.lanewise([](Word a, Word b, Word) { return a ^ b; });
  if (op.is("not")) return op.lanewise([](Word a, Word, Word) { return ~a; });
  if (op.is("shl"))
    return op.lanewise([=](Word a, Word b, Word) { return (b & low_bits(32)) >= width ? 0 : a << (b & 63); });
  if (op.is("shr")) {
    return op.lanewise([=](Word a, Word b, Word) {
      return static_cast<Word>(value_of(type, a) >> std::min(b & low_bits(32), width));
    });
  }
  if (op.is("popc")) return op.lanewise([=](Word a, Word, Word) -> Word { return std::popcount(type.extend(a)); });
  if (op.is("clz"))
    return op.lanewise([=](Word a, Word, Word) -> Word { return width - std::bit_width(type.extend(a)); });
  if (op.is("prmt")) return op.lanewise([](Word a, Word b, Word c) { return permute_bytes(a, b, c); });
  if (op.is("shf")) return funnel_shift(op);
  if (op.is("bfe")) return extract_field(op, type);
  if (op.is("bfi")) {
    return with_four_sources(op, [](Word field, Word into, Word start, Word length) {
      if ((start & 0xFF) >= 64) return into;
      const Word place = low_bits(length & 0xFF) << (start & 0xFF);
      return (into & ~place) | (field << (start & 0xFF) & place);
    });
  }
  if (!op.is("lop3")) return {};
  return with_four_sources(op, [](Word a, Word b, Word c, Word table) {
    Word result = 0;
    for (int row = 0; row < 8; ++row) {
      if ((table >> row & 1) != 0)
        result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    }
    return result;
  });
}

}  // namespace

Action decode_move(Decoding& op) {
  if (op.is("trap")) return [](Warp&, Mask) { throw Fault("a trap"); };
  if (!op.is("mov") && !op.is("selp")) return {};
  const Type type = op.take_type();
  if (op.is("selp")) return op.lanewise([](Word a, Word b, Word c) { return (c & 1) != 0 ? a : b; });
  if (op.operand(0).names.size() > 1 || op.operand(1).names.size() > 1) return move_parts(op, type);
  return op.lanewise([](Word a, Word, Word) { return a; });
}

Action decode_integer(Decoding& op) {
  const Type type = op.take_type();
  if (op.is("add") || op.is("sub") || op.is("mad")) {
    if (op.take("cc")) return with_carry(op, type, true);
  }
  if (op.is("addc") || op.is("subc") || op.is("madc")) return with_carry(op, type, op.take("cc"));
  if (op.is("add")) return op.lanewise([](Word a, Word b, Word) { return a + b; });
  if (op.is("sub")) return op.lanewise([](Word a, Word b, Word) { return a - b; });
  if (op.is("neg")) return op.lanewise([](Word a, Word, Word) { return -a; });
  if (op.is("abs")) return op.lanewise([=](Word a, Word, Word) { return value_of(type, a) < 0 ? -a : a; });
  if (op.is("min") || op.is("max")) {
    return op.lanewise([=, least = op.is("min")](Word a, Word b, Word) {
      return (value_of(type, a) < value_of(type, b)) == least ? a : b;
    });
  }
  if (op.is("mul") || op.is("mad")) return multiply(op, type);
  if (op.is("div") || op.is("rem")) return divide(op, type);
  if (op.is("setp")) return compare(op, type);
  if (op.is("cvt")) return convert(op, type);
  if (op.is("dp2a")) return dot_product_of_halves(op, type);
  if (op.is("dp4a")) return dot_product(op, type);
  return decode_bits(op, type);
}

}  // namespace onnxc::ptx
