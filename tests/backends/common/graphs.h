#pragma once

#include <functional>
#include <memory>

#include "compiler/ir/module.h"

namespace onnxc::test {

/// `graph` adds parameters to the entry, and returns its results.
std::unique_ptr<ir::Module> build_module(const std::function<ir::Values(ir::Function&)>& graph);
ir::Value input(ir::Function& function, Shape shape, ElementType element = ElementType::f32);
/// A random constant.
ir::Value weight(ir::Function& function, const std::vector<int64_t>& shape);

}  // namespace onnxc::test
