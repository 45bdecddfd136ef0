#pragma once

#include <cstdint>

/// Bounds on what a file may ask of the compiler, far above what real models need.
namespace onnxc::frontend {

/// Subgraphs and calls inside one another, together; also types and values inside one another.
inline constexpr int max_nesting = 100;

/// The nodes of a model once every call is expanded.
inline constexpr int64_t max_expanded_nodes = 100'000'000;

/// All sparse tensors of a model together, once they are dense.
inline constexpr int64_t max_densified_bytes = int64_t{2} << 30;

}  // namespace onnxc::frontend
