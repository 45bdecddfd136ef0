#include "tests/common/generated_page.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace onnxc::test {

std::string read_page(const std::string& path) {
  std::ostringstream page;
  page << std::ifstream(path).rdbuf();
  return page.str();
}

void expect_page_ends_with(const std::string& path, const std::string& heading, const std::string& generated) {
  const std::string page = read_page(path);
  const std::string current = page.substr(0, page.find(heading)) + heading + generated;
  if (page == current) return;
  const std::string replacement = testing::TempDir() + std::filesystem::path(path).filename().string();
  std::ofstream(replacement) << current;
  FAIL() << "the page is out of date; to update it, run: cp " << replacement << " " << path;
}

}  // namespace onnxc::test
