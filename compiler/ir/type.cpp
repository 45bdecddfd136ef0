#include "compiler/ir/type.h"

namespace onnxc::ir {

std::string Type::to_string() const {
  std::string text = std::string(short_name(element)) + onnxc::to_string(shape);
  if (container == Container::maps) return "maps<" + text + ">";
  if (container == Container::sequence || container == Container::optional_sequence) text = "sequence<" + text + ">";
  if (container == Container::optional_tensor || container == Container::optional_sequence) {
    text = "optional<" + text + ">";
  }
  return text;
}

}  // namespace onnxc::ir
