#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/frontend/read/external_data.h"
#include "compiler/frontend/read/wire_reader.h"

namespace onnxc::frontend {

/// Decodes the tensors of one file. Elements that are stored as they lie in memory are not copied, or even touched.
class TensorDecoder {
 public:
  /// `owner` keeps the messages alive. External data is looked for beside `path`.
  TensorDecoder(std::shared_ptr<const void> owner, std::string path)
      : owner_(std::move(owner)), external_(std::move(path)) {}

  /// From a TensorProto.
  Initializer dense(Bytes message);
  /// From a SparseTensorProto.
  Initializer sparse(Bytes message);
  [[nodiscard]] const std::vector<std::string>& data_files() const { return external_.paths(); }

 private:
  std::shared_ptr<const void> owner_;
  ExternalData external_;
  int64_t densified_bytes_ = 0;
};

/// From a StringStringEntryProto.
MetadataEntry decode_entry(Bytes message);

}  // namespace onnxc::frontend
