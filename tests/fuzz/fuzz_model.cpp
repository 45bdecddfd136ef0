#include "compiler/frontend/import/import.h"
#include "compiler/frontend/read/model_decoder.h"
#include "compiler/frontend/read/well_formed.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/support/temporary_folder.h"
#include "tests/fuzz/fuzzer.h"

void onnxc::test::fuzz(std::string_view bytes) {
  // External data is looked for in here. The bytes stay on the heap, where a read past their end is noticed.
  static const TemporaryFolder empty;
  frontend::TensorDecoder tensors(std::make_shared<int>(), empty / "model.onnx");
  frontend::Model model = frontend::decode_model(std::as_bytes(std::span(bytes)), tensors);
  frontend::make_well_formed(model);
  frontend::find_repeats(model);
  frontend::import_model(model);
}
