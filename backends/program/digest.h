#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace onnxc::backends {

using Digest = std::array<uint64_t, 2>;

/// Tells contents apart that differ by accident. It is no defence against forgery.
Digest digest_of(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace onnxc::backends
