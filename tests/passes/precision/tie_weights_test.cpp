#include "passes/precision/tie_weights.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;
using Elements = std::function<int(int row, int column)>;

std::string matrix(const std::string& type, int rows, int columns, const Elements& element) {
  std::string text = fmt::format("{}[{}, {}]{{", type, rows, columns);
  for (int k = 0; k < rows * columns; ++k)
    text += (k == 0 ? "" : ", ") + std::to_string(element(k / columns, k % columns));
  return text + "}";
}

int table_element(int word, int feature) { return (7 * word + 3 * feature) % 11 - 5; }
int transposed_element(int feature, int word) { return table_element(word, feature); }

/// Looks rows up in `table`, and multiplies them by `weights`.
std::string embedding(const std::string& table, const std::string& weights) {
  return function_text("%ids: i64[3]", "%table = " + table + "; %w = " + weights +
                                           "; %rows = gather(%table, %ids); %r = matmul(%rows, %w)");
}

// The comparison goes through 64 rows at a time.
constexpr int words = 70;
constexpr int features = 20;

TEST(TieWeights, ReplacesAStoredTranspose) {
  for (const std::string type : {"f32", "f16", "bf16"}) {
    const std::string table = matrix(type, words, features, table_element);
    expect_rewrites(tie_weights, embedding(table, matrix(type, features, words, transposed_element)),
                    embedding(table, "transpose(%table) order=[1, 0]"), exactly);
  }
}

TEST(TieWeights, LeavesACopyThatDiffersInOneElement) {
  for (const std::string type : {"f32", "f16"}) {
    for (const int odd : {0, 63, 64, words * features - 1}) {
      const Elements nearly = [odd](int row, int column) {
        return transposed_element(row, column) + (row * words + column == odd ? 1 : 0);
      };
      expect_unchanged(tie_weights,
                       embedding(matrix(type, words, features, table_element), matrix(type, features, words, nearly)));
    }
  }
}

TEST(TieWeights, LeavesACopyThatIsNotTransposed) {
  const std::string square = matrix("f32", 40, 40, table_element);
  expect_unchanged(tie_weights, embedding(square, square));
}

}  // namespace
}  // namespace onnxc::passes
