#pragma once

#include <cstdint>
#include <limits>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// QEfficient's cache functions get this index for a position that is not in use. Its hardware drops such a write, and
/// gives any value for such a read, though the functions' bodies say ScatterND and GatherND, which would fail.
inline constexpr int64_t unused_cache_index = std::numeric_limits<int32_t>::max();

enum class CacheAccess : uint8_t { none, gather, scatter };

/// The families have many members, such as CtxScatterCB3D, CtxPagedScatterDP and CtxGatherBlockedKV.
inline CacheAccess cache_access_of(const Function& function) {
  const auto mentions = [&](std::string_view word) { return function.name.find(word) != std::string::npos; };
  if ((function.domain != "com.qualcomm.cloud" && function.domain != "com.qti.aisw.onnx") || !mentions("Ctx"))
    return CacheAccess::none;
  if (mentions("Scatter")) return CacheAccess::scatter;
  return mentions("Gather") ? CacheAccess::gather : CacheAccess::none;
}

}  // namespace onnxc::frontend
