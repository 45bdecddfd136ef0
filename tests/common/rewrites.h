#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "passes/pipeline/pass.h"
#include "tests/common/tensors.h"

namespace onnxc::test {

/// A pass over a module, or one over a function, which then runs on each.
struct AnyPass {
  template <std::invocable<ir::Module&> F>
  AnyPass(F pass) : run(std::move(pass)) {}
  template <std::invocable<ir::Function&> F>
  AnyPass(F pass) : run(passes::on_each_function(std::move(pass))) {}

  std::function<bool(ir::Module&)> run;
};

/// The text of a function that returns %r, or %x if `body` is empty. In `body`, "; %" and ";%" start a new line.
std::string function_text(std::string_view parameters, std::string body);

/// A text that is the same for modules that differ only in origins, dead nodes and the order of independent nodes.
std::string canonical_text(const ir::Module& module);

/// Expects that `pass` turns the IR `before` into `after` and says that it did, that the result verifies, and that it
/// gives the same outputs as before on random inputs. Inputs of 8 bits take their whole range.
void expect_rewrites(const AnyPass& pass, std::string_view before, std::string_view after, Tolerance tolerance = {});
/// As expect_rewrites(), for any result, which it returns.
std::unique_ptr<ir::Module> expect_same_outputs(const AnyPass& pass, std::string_view before, Tolerance tolerance = {});
/// Expects that `pass` changes nothing and says so.
void expect_unchanged(const AnyPass& pass, std::string_view text);

/// How many nodes of all functions have this name in the IR's text, such as "attention" or "mul".
int count_nodes(const ir::Module& module, std::string_view name);
/// The names of the operations that do work, in order, such as "matmul map".
std::string work_of(const ir::Function& function);

}  // namespace onnxc::test
