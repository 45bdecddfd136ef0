#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "tests/fuzz/fuzzer.h"

void onnxc::test::fuzz(std::string_view bytes) { ir::print(*ir::parse(bytes)); }
