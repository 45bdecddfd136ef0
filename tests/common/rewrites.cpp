#include "tests/common/rewrites.h"

#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/support/text.h"

namespace onnxc::test {
namespace {

/// Numbers the nodes in the order in which the effects and then the results need them.
class CanonicalPrinter {
 public:
  std::string print(const ir::Function& function) {
    text_ = "func @" + function.name() + "\n";
    for (const ir::Value parameter : function.parameters()) visit(parameter.node());
    for (const auto& node : function.nodes()) {
      if (node->has_effect()) visit(*node);
    }
    const std::string results = names(function.results());
    return text_ + "  return " + results + "\n";
  }

 private:
  std::string names(const ir::Values& values) {
    return join(values, ", ", [&](ir::Value value) {
      return visit(value.node()) + (value.index() == 0 ? "" : "." + std::to_string(value.index()));
    });
  }

  std::string visit(const ir::Node& node) {
    if (const auto found = names_.find(&node); found != names_.end()) return found->second;
    const std::string operands = names(node.operands());
    const std::string name = "%" + std::to_string(names_.size());
    text_ += "  " + name + " = " + ir::print(node.operation(), {.large_constants = true}) + " (" + operands + ")\n";
    return names_[&node] = name;
  }

  std::unordered_map<const ir::Node*, std::string> names_;
  std::string text_;
};

/// Bytes are quantized values rather than indices, and faults show only at the ends of their range.
void spread_bytes(std::vector<Tensor>& inputs, uint64_t seed) {
  std::mt19937_64 engine(seed);
  for (Tensor& input : inputs) {
    if (input.type() != ElementType::u8 && input.type() != ElementType::i8) continue;
    for (int64_t k = 0; k < input.size(); ++k) input.set(k, Scalar::from_bits(input.type(), engine() % 256));
  }
}

}  // namespace

std::string function_text(std::string_view parameters, std::string body) {
  for (size_t k = body.find(';'); k != std::string::npos; k = body.find(';', k + 1)) {
    const size_t next = body.find_first_not_of(' ', k + 1);
    if (next != std::string::npos && body[next] == '%') body[k] = '\n';
  }
  return "func @main(" + std::string(parameters) + ") {\n" + body + (body.empty() ? "return %x }" : "\nreturn %r }");
}

std::string canonical_text(const ir::Module& module) {
  return join(module.functions(), "", [](const ir::Function* function) { return CanonicalPrinter().print(*function); });
}

std::unique_ptr<ir::Module> expect_same_outputs(const AnyPass& pass, std::string_view before, Tolerance tolerance) {
  SCOPED_TRACE(std::string(before));
  std::unique_ptr<ir::Module> module = ir::parse(before);
  const std::unique_ptr<ir::Module> original = ir::parse(before);
  ir::verify(*module);
  const bool changed = pass.run(*module);
  ir::verify(*module);
  EXPECT_EQ(changed, canonical_text(*module) != canonical_text(*original)) << "whether the pass reports a change";
  for (const uint64_t seed : {0, 1, 2}) {
    std::vector<Tensor> inputs = random_inputs(*original, {}, seed);
    if (seed > 0) spread_bytes(inputs, seed);
    EXPECT_TRUE(all_close(interpreter::run(*module, inputs), interpreter::run(*original, inputs), tolerance))
        << ir::print(*module);
  }
  return module;
}

void expect_rewrites(const AnyPass& pass, std::string_view before, std::string_view after, Tolerance tolerance) {
  EXPECT_EQ(canonical_text(*expect_same_outputs(pass, before, tolerance)), canonical_text(*ir::parse(after))) << before;
}

void expect_unchanged(const AnyPass& pass, std::string_view text) {
  const std::unique_ptr<ir::Module> module = ir::parse(text);
  const std::string before = canonical_text(*module);
  EXPECT_FALSE(pass.run(*module)) << text;
  EXPECT_EQ(canonical_text(*module), before);
}

int count_nodes(const ir::Module& module, std::string_view name) {
  int count = 0;
  for (const ir::Function* function : module.functions()) {
    for (const auto& node : function->nodes()) {
      const auto* map = node->as<ir::Map>();
      count += (map != nullptr ? name_of(map->op) : name_of(node->operation())) == name ? 1 : 0;
    }
  }
  return count;
}

std::string work_of(const ir::Function& function) {
  std::string names;
  for (const auto& node : function.nodes()) {
    if (node->as<ir::Constant>() != nullptr || node->as<ir::Reshape>() != nullptr) continue;
    names += (names.empty() ? "" : " ") + std::string(name_of(node->operation()));
  }
  return names;
}

}  // namespace onnxc::test
