#pragma once

#include <cstdint>
#include <string_view>

namespace onnxc {

/// Both hashes are the same on every machine and in every run, so an order that follows them is reproducible.
uint64_t hash_text(std::string_view text);
uint64_t hash_combine(uint64_t seed, uint64_t value);

}  // namespace onnxc
