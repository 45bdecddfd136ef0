#include "passes/paging/one_sequence.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/operands.h"
#include "compiler/support/text.h"
#include "passes/paging/sequence_formulas.h"

namespace onnxc::passes {
namespace {

using namespace ir;

Shape with_size(Shape shape, int64_t axis, const Dim& size) {
  shape[axis] = size;
  return shape;
}

/// `filled` with zeros after it, up to `room` along the axis.
Value with_room(Value filled, int64_t axis, const Dim& room) {
  if (room == filled.dim(axis)) return filled;
  Function& function = filled.function();
  const Value zeros =
      function.make(Broadcast{with_size(filled.shape(), axis, room - filled.dim(axis))}, {scalar_like(filled, 0)});
  return function.make(Concat{axis}, {filled, zeros});
}

/// The reverse. Null unless `value` has that form.
Value without_room(Value value) {
  if (value.as<Concat>() == nullptr || value.node().operands().size() != 2) return {};
  const std::optional<Scalar> fill = uniform_value(value.operand(1));
  return fill && fill->bits() == 0 ? value.operand(0) : Value();
}

SequenceSizes new_sizes(Module& module, const Paging& paging) {
  const Dim& added = paging.new_positions(module);
  if (added.range().min > paging.capacity || added == 0) {
    refuse_paging(fmt::format("{} has {} positions, and a run takes from 1 to {}", quote(paging.tokens),
                              added.to_string(), paging.capacity));
  }
  return {
      module.add_symbol("past", {0, paging.capacity}),
      added.is_constant() ? added : module.add_symbol("new_positions", {1, paging.capacity}, added.as_atom()->typical),
      paging.capacity};
}

/// Copies the entry with other sizes. Nodes are made as they were, so each result is given the shape that it had.
class Specializer {
 public:
  Specializer(Module& module, const Paging& paging)
      : module_(module),
        paging_(paging),
        source_(*module.entry),
        target_(module.add_function("one_sequence")),
        first_cache_(module.input_names.size() - paging.caches.size()),
        sizes_(new_sizes(module, paging)),
        formulas_(sizes_) {}

  void run() {
    define_input_sizes();
    Values arguments;
    std::vector<std::string> names;
    for (size_t k = 0; k < module_.input_names.size(); ++k) {
      const Value input = source_.parameters()[k];
      const auto supplied = paging_.supplied.find(module_.input_names[k]);
      if (supplied != paging_.supplied.end()) {
        arguments.push_back(supply(supplied->second, input));
        continue;
      }
      names.push_back(module_.input_names[k]);
      arguments.push_back(k < first_cache_ ? add_input(input, names.back())
                                           : add_cache(input, paging_.caches[k - first_cache_]));
    }
    Values results = copy_body(target_, source_, arguments, nullptr);
    auto next = results.end() - std::ssize(paging_.caches);
    for (const PagedCache& cache : paging_.caches) {
      if (without_reshapes(*next).as<If>() != nullptr)
        refuse_paging(fmt::format("an If chooses the next value of {}, as in a merged decoder", quote(cache.name)));
      if (cache.shape[cache.axis] != 0) *next = without_room(*next);
      if (!*next || next->dim(cache.axis) != sizes_.total()) {
        refuse_paging(fmt::format("a run does not add one entry to the state {} for each position of {}",
                                  quote(cache.name), quote(paging_.tokens)));
      }
      ++next;
    }
    target_.set_origins({});
    target_.set_results(results);
    target_.sweep();
    module_.entry = &target_;
    module_.input_names = names;
    module_.remove_unused_functions();
  }

 private:
  /// The first size that a symbol is given stays.
  void define(const Dim& symbol, const Dim& size) {
    if (!symbol.is_constant()) symbols_.emplace(symbol.as_atom()->name, size);
  }

  void define_input_sizes() {
    const auto input = [&](const std::string& name) {
      return source_.parameters()[std::ranges::find(module_.input_names, name) - module_.input_names.begin()];
    };
    define(paging_.new_positions(module_), sizes_.added);
    for (const PagedCache& cache : paging_.caches) {
      for (int64_t axis = 0; axis < std::ssize(cache.shape); ++axis)
        define(input(cache.name).dim(axis), axis == cache.axis ? sizes_.past : Dim(cache.shape[axis]));
    }
    for (const auto& [name, kind] : paging_.supplied) {
      const Dim length = kind == SuppliedInput::mask        ? sizes_.total()
                         : kind == SuppliedInput::positions ? sizes_.added
                                                            : 1;
      define(input(name).dim(-1), length);
      for (const Dim& size : input(name).shape()) define(size, 1);
    }
  }

  template <class T>
  [[nodiscard]] T resized(const T& item) const {
    const Substitution defined = [&](const Atom& atom) {
      const auto found = symbols_.find(atom.name);
      return atom.kind == Atom::Kind::symbol && found != symbols_.end() ? std::optional(found->second) : std::nullopt;
    };
    return sizes_.within_capacity(substitute(item, defined));
  }

  [[nodiscard]] Type resized_type(Type type) const {
    for (Dim& size : type.shape) size = resized(size);
    return type;
  }

  Value supply(SuppliedInput kind, Value input) {
    const Type type = resized_type(input.type());
    Formula formula(target_, type.shape);
    const Expr element = kind == SuppliedInput::mask        ? less(formula.index(-1), sizes_.total())
                         : kind == SuppliedInput::positions ? Expr(sizes_.past + formula.index(-1))
                                                            : Expr(Dim(0));
    return formula.finish(cast(element, type.element));
  }

  Value add_input(Value input, const std::string& name) {
    const Type type = resized_type(input.type());
    if (sizes_.follows_past(type.shape))
      refuse_paging(fmt::format("the size of its input {} depends on the length of the past", quote(name)));
    return target_.add_parameter(type);
  }

  Value add_cache(Value input, const PagedCache& cache) {
    const Value past =
        target_.add_parameter({input.element(), with_size(to_shape(cache.shape), cache.axis, sizes_.past)});
    return with_room(past, cache.axis, resized(input.dim(cache.axis)));
  }

  Values copy_body(Function& target, const Function& source, std::span<const Value> arguments, const Origin* call) {
    ValueMap<Value> copies;
    for (size_t k = 0; k < arguments.size(); ++k) copies[source.parameters()[k]] = arguments[k];
    const auto copies_of = [&](Values values) {
      for (Value& value : values) value = copies.at(value);
      return values;
    };
    for (const auto& node : source.nodes()) {
      const Origins origins = call == nullptr ? node->origins() : inside(*call, node->origins());
      target.set_origins(origins);
      const Values results = copy(target, *node, copies_of(node->operands()), call_among(origins));
      for (const Value result : node->results()) {
        const Shape shape = resized_type(result.type()).shape;
        const Value made = results[result.index()];
        copies[result] = made.shape() == shape ? made : target.make(Reshape{shape}, {made});
      }
    }
    return copies_of(source.results());
  }

  Values copy(Function& target, const Node& node, Values operands, const Origin* call) {
    if (node.as<Constant>() != nullptr) return target.make_results(node.operation());
    if (const auto* op = node.as<Call>()) return copy_body(target, *op->callee, operands, call);
    if (const auto* check = node.as<Check>()) return require(target, std::get<Check>(resized(Operation(*check))));
    if (std::optional<Values> known = without_control(target, node, operands, call)) return *known;
    // A function is copied once for each call, and a symbol is bound in one place.
    for (const Dim& symbol : symbols_bound_by(node.operation())) {
      const Atom& atom = *symbol.as_atom();
      symbols_[atom.name] = module_.add_symbol(atom.name, atom.range, atom.typical);
    }
    Operation operation = resized(node.operation());
    for (Function** callee : callees_of(operation)) *callee = &copy_function(**callee);
    if (const Value same = simpler(operation, operands)) return {same};
    return target.make_results(std::move(operation), std::move(operands));
  }

  static Values require(Function& target, const Check& check) {
    const bool holds =
        provably_at_most(check.left, check.right) && (check.at_most || provably_at_most(check.right, check.left));
    return holds ? Values() : target.make_results(check);
  }

  /// For a size or a branch that was up to the data, and is known now.
  std::optional<Values> without_control(Function& target, const Node& node, const Values& operands,
                                        const Origin* call) {
    if (!is_any_of<Bind, If>(node.operation())) return std::nullopt;
    const std::optional<Dim> known = formulas_.size_at(operands[0], std::vector<Dim>(operands[0].rank()));
    if (!known) return std::nullopt;
    if (const auto* bind = node.as<Bind>()) {
      const Range range = bind->symbol.range();
      symbols_[bind->symbol.as_atom()->name] = *known;
      require(target, {range.min, *known, true, "a size is too small"});
      return require(target, {*known, range.max, true, "a size is too large"});
    }
    if (!known->is_constant()) return std::nullopt;
    const If& branch = *node.as<If>();
    const Function& taken = *known != 0 ? *branch.then_branch : *branch.else_branch;
    const Values results = copy_body(target, taken, std::span(operands).subspan(1), call);
    for (size_t k = 0; k < results.size(); ++k) {
      for (int64_t axis = 0; axis < results[k].rank(); ++axis) {
        const Dim& size = branch.results[k].shape[axis];
        if (std::ranges::count(branch.binds, size) > 0) symbols_[size.as_atom()->name] = results[k].dim(axis);
      }
    }
    return results;
  }

  Function& copy_function(const Function& source) {
    Function& copy = module_.add_function(source.name());
    for (const Value parameter : source.parameters()) copy.add_parameter(resized_type(parameter.type()));
    copy.set_results(copy_body(copy, source, copy.parameters(), nullptr));
    copy.set_origins({});
    return copy;
  }

  /// Keeps a cache in the form that with_room() gives it, and positions known. Null if the node is to stay as it is.
  Value simpler(const Operation& operation, const Values& operands) {
    if (const auto* reshape = std::get_if<Reshape>(&operation))
      return reshape->shape == operands[0].shape() ? operands[0] : Value();
    if (const auto* concat = std::get_if<Concat>(&operation))
      return operands.size() == 2 && operands[1].dim(concat->axis) == 0 ? operands[0] : Value();
    if (const auto* extreme = std::get_if<ArgReduce>(&operation)) return known_place(*extreme, operands[0]);
    const auto* scatter = std::get_if<Scatter>(&operation);
    return scatter != nullptr && !scatter->combine ? as_append(operands[0], operands[1], operands[2]) : Value();
  }

  /// QEfficient finds the last token as that of the greatest position.
  Value known_place(const ArgReduce& op, Value x) {
    const std::optional<Dim> element = formulas_.size_at(x, indices_over(x.shape()));
    const std::optional<Dim> stride = element ? stride_along(*element, op.axis) : std::nullopt;
    if (!stride || !stride->is_constant() || *stride == 0 || !provably_at_most(1, x.dim(op.axis))) return {};
    const bool is_last = (op.kind == ReduceKind::max) == (stride->value() > 0);
    return Formula(x.function(), with_size(x.shape(), op.axis, 1)).finish(is_last ? x.dim(op.axis) - 1 : 0);
  }

  /// For a scatter that writes just the start of the room after the past.
  Value as_append(Value data, Value positions, Value updates) {
    const Value past = without_room(data);
    if (!past) return {};
    const int64_t axis = data.as<Concat>()->axis;
    const bool has_room = data.dim(axis) == sizes_.total() || provably_at_most(sizes_.capacity, data.dim(axis));
    if (!has_room || past.dim(axis) != sizes_.past || updates.shape() != with_size(past.shape(), axis, sizes_.added))
      return {};
    const std::vector<Dim> index = indices_over(updates.shape());
    if (!written_.contains(positions)) written_[positions] = formulas_.size_at(positions, index);
    if (written_[positions] != flatten_index(with_size(index, axis, sizes_.past + index[axis]), data.shape()))
      return {};
    return with_room(data.function().make(Concat{axis}, {past, updates}), axis, data.dim(axis));
  }

  Module& module_;
  const Paging& paging_;
  const Function& source_;
  Function& target_;
  size_t first_cache_;
  SequenceSizes sizes_;
  SequenceFormulas formulas_;
  std::unordered_map<std::string, Dim> symbols_;
  /// Of scatters. All layers have the same positions.
  ValueMap<std::optional<Dim>> written_;
};

}  // namespace

bool specialize_for_one_sequence(Module& module, const Paging& paging) {
  const Module::Folder folder = std::exchange(module.folder, nullptr);
  Specializer(module, paging).run();
  module.folder = folder;
  return true;
}

}  // namespace onnxc::passes
