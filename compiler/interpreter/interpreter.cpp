#include "compiler/interpreter/interpreter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/primitives.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::interpreter {
namespace {

using Views = std::vector<View>;

ir::Type type_of(const View& view) { return {view.type(), to_shape(view.shape)}; }

int64_t only_element(const View& view) { return view.base.at(view.offset).as_int(); }

/// The nodes that a run goes through, if it takes the longer branches and makes one trip of each loop.
double steps_of(const ir::Function& function, std::map<const ir::Function*, double>& known) {
  if (const auto found = known.find(&function); found != known.end()) return found->second;
  double steps = 0;
  for (const auto& node : function.nodes()) {
    double inner = 0;
    for (const ir::Function* callee : callees_of(node->operation())) inner = std::max(inner, steps_of(*callee, known));
    steps += 1 + inner;
  }
  return known[&function] = steps;
}

class ProgressMeter {
 public:
  ProgressMeter(const ir::Function& function, OnProgress on_progress) : on_progress_(std::move(on_progress)) {
    std::map<const ir::Function*, double> known;
    if (on_progress_) total_ = steps_of(function, known);
  }

  void start_node() {
    if (!on_progress_) return;
    const int percent = static_cast<int>(std::min(99.0, 100 * done_++ / total_));
    if (std::exchange(percent_, percent) != percent) on_progress_(percent);
  }

 private:
  OnProgress on_progress_;
  double total_ = 0;
  double done_ = 0;
  int percent_ = -1;
};

class Machine {
 public:
  explicit Machine(ProgressMeter meter) : meter_(std::move(meter)) {}

  std::vector<Tensor> run(const ir::Function& function, Views arguments) {
    const ir::Values& parameters = function.parameters();
    if (arguments.size() != parameters.size()) {
      fail("{} takes {}, not {}", function.name(), counted(std::ssize(parameters), "argument"), arguments.size());
    }
    for (size_t k = 0; k < arguments.size(); ++k) {
      bind_dimensions(parameters[k].shape(), arguments[k], [&](const Dim& dim) {
        const Atom* atom = dim.as_atom();
        return atom != nullptr && atom->kind == Atom::Kind::symbol && !symbols_.is_bound(*atom);
      });
    }
    for (size_t k = 0; k < arguments.size(); ++k) {
      if (fits(arguments[k], parameters[k].type())) continue;
      fail("argument {} is {}, but must be {}", k, type_of(arguments[k]).to_string(), parameters[k].type().to_string());
    }
    std::vector<Tensor> results;
    for (const View& result : call(function, std::move(arguments))) results.push_back(to_tensor(result, pool_));
    return results;
  }

 private:
  [[nodiscard]] bool fits(const View& view, const ir::Type& type) const {
    return view.type() == type.element && std::ssize(view.shape) == type.rank() &&
           view.shape == symbols_.values_of(type.shape);
  }

  template <class Predicate>
  void bind_dimensions(const Shape& shape, const View& view, const Predicate& should_bind) {
    for (size_t axis = 0; axis < std::min(shape.size(), view.shape.size()); ++axis) {
      if (should_bind(shape[axis])) symbols_.bind(shape[axis], view.shape[axis]);
    }
  }

  void bind_listed(const Shape& shape, const View& view, const std::vector<Dim>& binds) {
    bind_dimensions(shape, view, [&](const Dim& dim) { return std::ranges::count(binds, dim) > 0; });
  }

  Views call(const ir::Function& function, Views arguments) {
    ir::ValueMap<int> uses_left;
    for (const auto& node : function.nodes()) {
      for (const ir::Value operand : node->operands()) ++uses_left[operand];
    }
    for (const ir::Value result : function.results()) ++uses_left[result];

    ir::ValueMap<View> values;
    const auto define = [&](const ir::Values& names, Views views) {
      for (size_t k = 0; k < names.size(); ++k) {
        if (!fits(views.at(k), names[k].type())) {
          bug("a value of type {} came out as {}", names[k].type().to_string(), type_of(views[k]).to_string());
        }
        if (uses_left.contains(names[k])) values.emplace(names[k], std::move(views[k]));
      }
    };
    const auto use = [&](const ir::Values& names) {
      Views views;
      for (const ir::Value name : names) {
        views.push_back(values.at(name));
        if (--uses_left[name] == 0) values.erase(name);
      }
      return views;
    };

    define(function.parameters(), std::move(arguments));
    for (const auto& node : function.nodes()) {
      meter_.start_node();
      const auto describe = [&] {
        return node->origins().empty() ? std::string(name_of(node->operation())) : ir::describe(node->origins());
      };
      with_context(describe, [&] { define(node->results(), step(*node, use(node->operands()))); });
    }
    return use(function.results());
  }

  Views step(const ir::Node& node, Views operands) {
    if (const auto* op = node.as<ir::Call>()) return call(*op->callee, std::move(operands));
    if (const auto* op = node.as<ir::If>()) return branch(*op, operands);
    if (const auto* op = node.as<ir::Loop>()) return loop(*op, operands, node.types());
    if (const auto* op = node.as<ir::Bands>()) return {bands(*op, operands, node.types()[0])};
    // That of the first run under seed 0.
    if (node.as<ir::RunKey>() != nullptr) return {Tensor::zeros(ElementType::u64, {2})};
    if (const auto* op = node.as<ir::Bind>()) {
      symbols_.bind(op->symbol, only_element(operands[0]));
      return {};
    }
    if (const auto* op = node.as<ir::Check>()) {
      const int64_t left = symbols_.value_of(op->left);
      const int64_t right = symbols_.value_of(op->right);
      if (op->at_most ? left > right : left != right) fail("{} ({} and {})", op->message, left, right);
      return {};
    }
    return {evaluate_operation(node.operation(), operands, node.types()[0], symbols_, pool_)};
  }

  Views branch(const ir::If& op, const Views& operands) {
    const ir::Function& taken = only_element(operands[0]) != 0 ? *op.then_branch : *op.else_branch;
    Views results = call(taken, {operands.begin() + 1, operands.end()});
    for (size_t k = 0; k < results.size(); ++k) bind_listed(op.results[k].shape, results[k], op.binds);
    return results;
  }

  Views loop(const ir::Loop& op, const Views& operands, const std::vector<ir::Type>& types) {
    const int64_t limit = only_element(operands[0]);
    bool go = only_element(operands[1]) != 0;
    Views arguments(operands.begin() + 1, operands.end());
    std::vector<Views> stacks(types.size() - op.carried);
    int64_t trip = 0;
    for (;; ++trip) {
      for (int64_t k = 1; k <= op.carried; ++k) bind_listed(op.body->parameters()[k].shape(), arguments[k], op.binds);
      if (trip >= limit || !go) break;
      arguments[0] = Tensor::filled(Scalar::from_int(ElementType::i64, trip));
      const Views results = call(*op.body, arguments);
      go = only_element(results[0]) != 0;
      std::copy_n(results.begin() + 1, op.carried, arguments.begin() + 1);
      for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(results[1 + op.carried + k]);
    }
    if (std::ranges::count(op.binds, op.trips) > 0) symbols_.bind(op.trips, trip);
    Views results(arguments.begin() + 1, arguments.begin() + 1 + op.carried);
    for (Views& items : stacks) results.push_back(stack(std::move(items), types[results.size()]));
    return results;
  }

  View bands(const ir::Bands& op, const Views& operands, const ir::Type& type) {
    const Shape counts = to_shape(symbols_.values_of(op.counts));
    const Dim size = op.body->results().front().type().element_count();
    const auto make = [&](const ir::Operation& operation, const Views& parts, const Shape& shape) {
      return evaluate_operation(operation, parts, {type.element, shape}, symbols_, pool_);
    };
    Views items;
    for (int64_t band = 0; band < product(counts).value(); ++band) {
      const std::vector<Dim> index = unflatten_index(band, counts);
      for (size_t k = 0; k < index.size(); ++k) symbols_.bind(op.binds[k], index[k].value());
      const View whole = make(ir::Reshape{{size}}, {call(*op.body, operands).front()}, {size});
      const Dim repeated = !index.empty() && index.back() + 1 == counts.back() ? op.overlap : 0;
      items.push_back(make(ir::Slice{{repeated}, {1}, {size - repeated}}, {whole}, {size - repeated}));
    }
    if (items.empty()) return Tensor::zeros(type.element, symbols_.values_of(type.shape));
    return make(ir::Reshape{op.shape}, {make(ir::Concat{0}, items, {type.element_count()})}, op.shape);
  }

  [[nodiscard]] View stack(Views items, const ir::Type& type) const {
    if (items.empty()) return Tensor::zeros(type.element, symbols_.values_of(type.shape));
    for (View& item : items) {
      item.shape.insert(item.shape.begin(), 1);
      item.strides.insert(item.strides.begin(), 0);
    }
    ONNXC_ASSERT(symbols_.value_of(type.shape[0]) == std::ssize(items));
    return evaluate_operation(ir::Concat{0}, items, type, symbols_, pool_);
  }

  ProgressMeter meter_;
  Symbols symbols_;
  BufferPool pool_;
};

}  // namespace

std::vector<Tensor> run(const ir::Function& function, std::vector<Tensor> arguments, const OnProgress& on_progress) {
  return Machine({function, on_progress})
      .run(function, {std::move_iterator(arguments.begin()), std::move_iterator(arguments.end())});
}

std::vector<Tensor> run(const ir::Module& module, std::vector<Tensor> inputs, const OnProgress& on_progress) {
  if (module.initializer != nullptr) {
    for (Tensor& weight : run(*module.initializer, {})) inputs.push_back(std::move(weight));
  }
  return run(*module.entry, std::move(inputs), on_progress);
}

}  // namespace onnxc::interpreter
