#include "compiler/support/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace onnxc {

uint64_t hash_text(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

uint64_t hash_combine(uint64_t seed, uint64_t value) { return XXH3_64bits_withSeed(&value, sizeof value, seed); }

}  // namespace onnxc
