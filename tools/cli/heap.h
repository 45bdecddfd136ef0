#pragma once

namespace onnxc::cli {

/// Puts the main thread's heap on huge pages where the system allows it. A large graph is many small objects, and with
/// small pages, faults and TLB misses take a third of the time to read and search it.
void use_huge_pages_for_heap();

}  // namespace onnxc::cli
