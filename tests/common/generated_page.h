#pragma once

#include <string>

namespace onnxc::test {

std::string read_page(const std::string& path);
/// Expects that a page of the docs ends with `heading` and then `generated`. A failure says how to update the page.
void expect_page_ends_with(const std::string& path, const std::string& heading, const std::string& generated);

}  // namespace onnxc::test
