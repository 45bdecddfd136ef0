#include "tests/fuzz/fuzzer.h"
#include "tools/tensor_io/npy.h"
#include "tools/tensor_io/zip_file.h"

namespace onnxc::test {
namespace {

void read_array(std::string_view bytes) {
  // Void elements of two bytes, or of one.
  const ElementType expected = bytes.size() % 2 == 0 ? ElementType::bf16 : ElementType::i4;
  const Tensor tensor = driver::parse_npy(bytes, expected);
  ONNXC_ASSERT(driver::parse_npy(driver::serialize_npy(tensor), tensor.type()) == tensor);
}

}  // namespace

void fuzz(std::string_view bytes) {
  if (bytes.starts_with("PK")) {
    for (const auto& [name, contents] : driver::parse_zip(bytes)) read_array(contents);
  } else {
    read_array(bytes);
  }
}

}  // namespace onnxc::test
