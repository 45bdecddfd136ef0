#include "tests/backends/common/graphs.h"

#include "compiler/ir/build.h"
#include "tests/common/tensors.h"

namespace onnxc::test {

std::unique_ptr<ir::Module> build_module(const std::function<ir::Values(ir::Function&)>& graph) {
  auto module = std::make_unique<ir::Module>();
  module->entry = &module->add_function("main");
  module->entry->set_results(graph(*module->entry));
  for (size_t k = 0; k < module->entry->parameters().size(); ++k)
    module->input_names.push_back("x" + std::to_string(k));
  for (size_t k = 0; k < module->entry->results().size(); ++k) module->output_names.push_back("y" + std::to_string(k));
  return module;
}

ir::Value input(ir::Function& function, Shape shape, ElementType element) {
  return function.add_parameter({element, std::move(shape)});
}

ir::Value weight(ir::Function& function, const std::vector<int64_t>& shape) {
  return constant(function, random_tensor(ElementType::f32, shape, function.nodes().size()));
}

}  // namespace onnxc::test
