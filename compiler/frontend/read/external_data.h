#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/support/mapped_file.h"

namespace onnxc::frontend {

/// The data files of one model, each mapped once.
class ExternalData {
 public:
  explicit ExternalData(std::string model_path) : model_path_(std::move(model_path)) {}

  /// The tensor whose elements are where `entries`, a TensorProto's external_data, say.
  Tensor tensor(ElementType type, std::vector<int64_t> shape, const Metadata& entries);
  /// The files that have been opened.
  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }

 private:
  const std::shared_ptr<const MappedFile>& open(const std::string& location);

  std::string model_path_;
  std::map<std::string, std::shared_ptr<const MappedFile>> by_location_;
  std::vector<std::string> paths_;
};

}  // namespace onnxc::frontend
