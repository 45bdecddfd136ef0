#pragma once

#include <map>
#include <string>
#include <string_view>

namespace onnxc::driver {

/// The contents of each member of a zip archive, by name.
using ZipMembers = std::map<std::string, std::string>;

/// Throws UserError.
ZipMembers parse_zip(std::string_view archive);

/// Uncompressed, and the same bytes for the same members.
std::string serialize_zip(const ZipMembers& members);

}  // namespace onnxc::driver
