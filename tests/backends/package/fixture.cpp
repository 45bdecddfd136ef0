#include "tests/backends/package/fixture.h"

#include <cstdlib>
#include <numeric>

#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"

namespace onnxc::test {

Classifier::Classifier() {
  const ir::Value features = input("features", ElementType::f32, {add_symbol("batch"), 4});
  const std::vector<float> weights{1, 1, 1, 1, 1, 1, 0, 1, 1, 0, 0, 1};
  entry->set_origins({"dense"});
  entry->set_results({ir::matmul(features, ir::constant(*entry, Tensor::from_floats({4, 3}, weights)))});
  output_names = {"scores"};
}

Tensor counting(std::vector<int64_t> shape) {
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), 1.0F);
  return Tensor::from_floats(std::move(shape), values);
}

Tensor integer(int64_t value) { return Tensor::filled(Scalar::from_int(ElementType::i64, value)); }

Tensor flag(bool value) { return Tensor::filled(Scalar::from_int(ElementType::boolean, value ? 1 : 0)); }

CommandResult run_command(const std::string& folder, const std::string& command) {
  const int status = std::system(("cd '" + folder + "' && (" + command + ") >output.txt 2>&1").c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_text(folder + "/output.txt")};
}

CommandResult compile_c(const std::string& folder, const std::string& source, const std::string& libraries) {
  write_file(folder + "/main.c", source);
  return run_command(folder, ONNXC_C_COMPILER " -std=c99 -pedantic -Wall -Wextra -Werror main.c -o main " + libraries);
}

std::string read_text(const std::string& path) {
  const MappedFile file(path);
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

}  // namespace onnxc::test
