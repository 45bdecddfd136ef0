#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// Hashes of 128 bits, as 32 hexadecimal digits. They are XXH3's: safe against accidents, not against a forger.
namespace onnxc::driver {

std::string hash_bytes(std::string_view bytes);

/// Of the contents of these files in this order, whatever their names and `jobs`. Throws UserError that names a file
/// that cannot be read.
std::string hash_files(const std::vector<std::string>& paths, int jobs);

using ByteConsumer = std::function<void(std::span<const std::byte>)>;

/// What hash_files() gives if a file with the bytes that `stream` hands out, in pieces of any size, comes before
/// `paths`.
std::string hash_stream_and_files(const std::function<void(const ByteConsumer&)>& stream,
                                  const std::vector<std::string>& paths);

/// Changes whenever the compiler's binary or that of LLVM does.
std::string compiler_hash();

}  // namespace onnxc::driver
