#include "compiler/frontend/read/value_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/temporary_folder.h"
#include "tests/fuzz/fuzzer.h"

void onnxc::test::fuzz(std::string_view bytes) {
  using Kind = frontend::StoredValue::Kind;
  static const TemporaryFolder folder;
  const std::string path = folder / "value.pb";
  write_file(path, bytes);
  for (const Kind kind : {Kind::tensor, Kind::sequence, Kind::optional}) {
    std::string written;
    try {
      written = frontend::serialize_value("", frontend::read_value_file(path, kind));
    } catch (const UserError&) {
      continue;
    }
    write_file(folder / "again.pb", written);
    ONNXC_ASSERT(frontend::serialize_value("", frontend::read_value_file(folder / "again.pb", kind)) == written);
  }
}
