#include "compiler/ir/verify.h"

#include <unordered_set>

#include "compiler/ir/infer.h"
#include "compiler/support/error.h"

namespace onnxc::ir {
namespace {

/// Walks the functions in the order in which they first run, since a symbol must be bound by then.
class Verifier {
 public:
  void bind(const Dim& symbol) {
    if (!bound_.insert(symbol.as_atom()->name).second) bug("the symbol {} is bound twice", symbol.to_string());
  }

  void bind_input(const Type& type) {
    for (const Dim& dim : type.shape) {
      const Atom* atom = dim.as_atom();
      if (atom != nullptr && atom->kind == Atom::Kind::symbol) {
        bound_.insert(atom->name);
      } else if (!dim.is_constant()) {
        bug("an input has the dimension {}, which is not a bare symbol", dim.to_string());
      }
    }
  }

  void verify(const Function& function) {
    if (running_.contains(&function)) bug("the function {} calls itself", function.name());
    if (!seen_.insert(&function).second) return;
    running_.insert(&function);
    with_context([&] { return "function " + function.name(); }, [&] { verify_body(function); });
    running_.erase(&function);
  }

 private:
  void verify_body(const Function& function) {
    std::unordered_set<const Node*> defined;
    const auto expect_defined = [&](const Values& values) {
      for (const Value value : values) {
        if (!defined.contains(&value.node())) bug("a value is used before it is defined, or in another function");
      }
    };
    for (const Value parameter : function.parameters()) defined.insert(&parameter.node());
    for (const std::unique_ptr<Node>& node : function.nodes()) {
      if (node->as<Constant>() == nullptr)
        with_context([&] { return std::string(name_of(node->operation())); },
                     [&] {
                       expect_defined(node->operands());
                       verify_types(*node);
                       verify_symbols(*node);
                     });
      defined.insert(node.get());
    }
    expect_defined(function.results());
  }

  static void verify_types(const Node& node) {
    std::vector<const Type*> operands;
    for (const Value operand : node.operands()) operands.push_back(&operand.type());
    try {
      if (infer_types(node.operation(), operands) != node.types()) bug("the types are not those that inference gives");
    } catch (const UserError& error) {
      bug("{}", error.what());
    }
  }

  void verify_symbols(const Node& node) {
    for (const Dim& symbol : symbols_bound_by(node.operation())) bind(symbol);
    if (const auto* bands = node.as<Bands>()) {
      for (const Dim& symbol : bands->binds) bind(symbol);
    }
    for (const Function* callee : callees_of(node.operation())) verify(*callee);
    substitute(node.operation(), [&](const Atom& atom) -> std::optional<Dim> {
      if (atom.kind == Atom::Kind::symbol && !bound_.contains(atom.name)) bug("the symbol {} is not bound", atom.name);
      return std::nullopt;
    });
  }

  std::unordered_set<std::string> bound_;
  std::unordered_set<const Function*> seen_;
  std::unordered_set<const Function*> running_;
};

}  // namespace

void verify(const Module& module) {
  ONNXC_ASSERT(module.entry != nullptr);
  const Values& parameters = module.entry->parameters();
  const Values weights = module.initializer == nullptr ? Values() : module.initializer->results();
  const size_t inputs = module.input_names.size();
  if (parameters.size() != inputs + weights.size() || module.entry->results().size() != module.output_names.size()) {
    bug("the entry function does not match the model's inputs, weights and outputs");
  }
  for (size_t k = 0; k < weights.size(); ++k) {
    if (parameters[inputs + k].type() != weights[k].type()) bug("weight {} does not have its parameter's type", k);
  }
  Verifier verifier;
  if (module.initializer != nullptr) verifier.verify(*module.initializer);
  for (size_t k = 0; k < inputs; ++k) verifier.bind_input(parameters[k].type());
  verifier.verify(*module.entry);
}

}  // namespace onnxc::ir
