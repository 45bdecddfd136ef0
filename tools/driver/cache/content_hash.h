#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Hashes of 128 bits, as 32 hexadecimal digits. They are XXH3's: safe against accidents, not against a forger.
namespace onnxc::driver {

std::string hash_bytes(std::string_view bytes);

/// Of the contents of these files in this order, whatever their names and `jobs`. Throws UserError that names a file
/// that cannot be read.
std::string hash_files(const std::vector<std::string>& paths, int jobs);

/// Changes whenever the compiler's binary or that of LLVM does.
std::string compiler_hash();

}  // namespace onnxc::driver
