#pragma once

#include "backends/kernel/builder.h"

namespace onnxc::kernel {

/// The most terms that go into one running float total. Once a total is 2^24 times a term, adding the term does
/// nothing, and long before that the errors of equal terms pile up. With this many they stay below 1e-5 of the sum.
inline constexpr int64_t most_running_terms = 256;

/// Adds up `sum_of(first, count)` over the blocks of `block` steps that make up `steps`, with Kahan's compensation. The
/// error therefore does not grow with the number of blocks.
Value sum_in_blocks(Builder& builder, Type type, const Value& steps, int64_t block,
                    const std::function<Value(const Value& first, const Value& count)>& sum_of);

}  // namespace onnxc::kernel
