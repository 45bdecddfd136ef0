#include "passes/state/old_positions.h"

#include <algorithm>

#include "compiler/interpreter/primitives.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "passes/pipeline/matcher.h"
#include "passes/state/sites.h"

// The proof follows one element of the next value backwards. Its index starts as loop indices over the old state's
// shape, and each view on the way rewrites it. At a concatenation the index must provably lie in one part; if that
// depends on a short axis, such as one that stacks keys and values, each position of that axis is followed on its own.
// The walk must end at the state, with the index that it began with.

namespace onnxc::passes {
namespace {

using namespace ir;
using Index = std::vector<Dim>;

/// Bounds the walk, which forks at branches and concatenations. A layer of a decoder takes a dozen steps.
constexpr int64_t most_steps = 20'000;
constexpr int64_t longest_enumerated_axis = 256;

bool mentions(const Dim& dim, const Dim& symbol) { return std::ranges::count(symbols_in(dim), symbol) > 0; }

bool is_symbol(const Dim& dim) { return dim.as_atom() != nullptr && dim.as_atom()->kind == Atom::Kind::symbol; }

/// Spells sizes in one way, as they are in a run that goes on from the state.
class Sizes {
 public:
  Sizes(const Module& module, const Dim& length) : length_(length) {
    for (const Function* function : module.functions()) {
      for (const auto& node : function->nodes()) {
        if (const auto* check = node->as<Check>(); check != nullptr && !check->at_most)
          equate(check->left, check->right);
        const auto* branch = node->as<If>();
        for (size_t k = 0; branch != nullptr && k < branch->binds.size(); ++k)
          take_continuing(*branch, branch->binds[k]);
      }
    }
  }

  Dim operator()(const Dim& dim) const {
    return substitute(dim, [&](const Atom& atom) -> std::optional<Dim> {
      const auto found = atom.kind == Atom::Kind::symbol ? equals_.find(atom.name) : equals_.end();
      return found == equals_.end() ? std::nullopt : std::optional((*this)(found->second));
    });
  }

  Shape operator()(Shape shape) const {
    for (Dim& dim : shape) dim = (*this)(dim);
    return shape;
  }

  [[nodiscard]] bool follows_length(const Dim& dim) const { return mentions((*this)(dim), length_); }

 private:
  void equate(const Dim& left, const Dim& right) {
    const Dim a = (*this)(left);
    const Dim b = (*this)(right);
    const auto can_go = [&](const Dim& dim, const Dim& other) {
      return is_symbol(dim) && dim != length_ && !mentions(other, dim);
    };
    if (can_go(a, b)) {
      equals_.emplace(a.as_atom()->name, b);
    } else if (can_go(b, a)) {
      equals_.emplace(b.as_atom()->name, a);
    }
  }

  void take_continuing(const If& branch, const Dim& symbol) {
    const Shape sizes = (*this)(alternatives(branch, symbol));
    if (sizes.empty()) return;
    if (sizes[0] == sizes[1] || follows_length(sizes[0]) != follows_length(sizes[1]))
      equate(symbol, sizes[follows_length(sizes[0]) ? 0 : 1]);
  }

  Dim length_;
  std::unordered_map<std::string, Dim> equals_;
};

/// One element, or one for each value of the loop indices, on its way back to the state.
struct Trail {
  Value value;
  Index index;
  /// Where the state must have it.
  Index wanted;
  Sites sites;
  /// The element-wise nodes that have been passed.
  std::vector<const Node*> maps;
};

Index reshaped(const Index& index, std::span<const Dim> shape, std::span<const Dim> source) {
  // Axes that stay are kept out of the arithmetic, which cannot cancel every symbolic size.
  const size_t front = std::ranges::mismatch(shape, source).in1 - shape.begin();
  const auto rest = [&](std::span<const Dim> dims) { return dims.subspan(front); };
  const size_t back =
      std::mismatch(rest(shape).rbegin(), rest(shape).rend(), rest(source).rbegin(), rest(source).rend()).first -
      rest(shape).rbegin();
  const auto middle = [&](std::span<const Dim> dims) { return rest(dims).first(dims.size() - front - back); };
  Index result(index.begin(), index.begin() + static_cast<ptrdiff_t>(front));
  const Dim position = recombine_digits(flatten_index(middle(index), middle(shape)));
  for (const Dim& digit : unflatten_index(position, middle(source))) result.push_back(digit);
  result.insert(result.end(), index.end() - static_cast<ptrdiff_t>(back), index.end());
  return result;
}

/// A cache of 8 bits may be dequantized and quantized again, and one of floats may be rounded, which the next run would
/// do again to the same effect. `maps` are in reverse order.
bool changes_nothing(std::span<const Node* const> maps, ElementType element) {
  const auto converts_floats = [](const Node* node) {
    return is_map(node->result(), ScalarOp::cast) && is_float(node->result().element());
  };
  if (maps.empty() || (is_float(element) && std::ranges::all_of(maps, converts_floats))) return true;
  if (!is_integer(element) || bit_width(element) != 8) return false;
  constexpr int64_t count = 256;
  const Tensor all = Tensor::from_ints(ElementType::i64, {count}, identity_permutation(count));
  const auto evaluate = [](const Operation& operation, const std::vector<Tensor>& operands, ElementType type) {
    return interpreter::evaluate_static(operation, operands, {type, {count}});
  };
  const Tensor before = evaluate(Map{ScalarOp::cast, element}, {all}, element);
  Tensor after = before;
  for (auto node = maps.rbegin(); node != maps.rend(); ++node) {
    std::vector<Tensor> operands;
    for (const Value operand : (*node)->operands()) {
      const std::optional<Scalar> uniform = uniform_value(operand);
      operands.push_back(uniform ? Tensor::filled(*uniform).reshaped({1}) : after);
    }
    Operation operation = (*node)->operation();
    // With one scale for all, blocks mean nothing.
    if (auto* op = std::get_if<Quantize>(&operation)) op->axis = 0;
    if (auto* op = std::get_if<Dequantize>(&operation)) op->axis = 0;
    after = evaluate(operation, operands, (*node)->result().element());
  }
  return after == before;
}

class Prover {
 public:
  Prover(Value state, int64_t axis) : state_(state), axis_(axis), sizes_(state.function().module(), state.dim(axis)) {}

  std::optional<Branches> prove(Value next) && {
    Shape cut = next.shape();
    cut[axis_] = state_.dim(axis_);
    if (sizes_(cut) != sizes_(state_.shape())) return std::nullopt;
    const Index index = indices_over(sizes_(cut));
    pending_.push_back({next, index, index});
    for (int64_t steps = 0; !pending_.empty(); ++steps) {
      Trail trail = std::move(pending_.back());
      pending_.pop_back();
      if (steps > most_steps || !step(trail)) return std::nullopt;
    }
    return std::move(restarts_);
  }

 private:
  bool go_on(Trail trail, Value value, Index index) {
    trail.value = value;
    trail.index = std::move(index);
    pending_.push_back(std::move(trail));
    return true;
  }

  /// False if the trail is lost.
  bool step(Trail& trail) {
    const Value value = trail.value;
    Index index = trail.index;
    if (value.as<Parameter>() != nullptr) return leave_function(trail);
    if (value.as<Call>() != nullptr || value.as<If>() != nullptr) return enter_callees(trail);
    if (const auto* concat = value.as<Concat>()) return enter_part(trail, concat->axis);
    if (value.as<Map>() != nullptr || is_quantization(value.node().operation())) return pass_map(trail);
    if (const auto* transpose = value.as<Transpose>()) {
      index = permuted(index, inverse_permutation(transpose->order));
    } else if (const auto* slice = value.as<Slice>()) {
      for (size_t k = 0; k < index.size(); ++k)
        index[k] = sizes_(slice->starts[k]) + index[k] * sizes_(slice->steps[k]);
    } else if (value.as<Reshape>() != nullptr) {
      index = reshaped(index, sizes_(value.shape()), sizes_(value.operand(0).shape()));
    } else if (const auto* gather = value.as<Gather>()) {
      if (!gathered(index, *gather, value)) return false;
    } else if (const auto* scatter = value.as<Scatter>()) {
      // Only GroupQueryAttention imports as such a scatter. It writes after the lengths that the caller feeds.
      if (!scatter->distinct) return false;
    } else if (value.as<Broadcast>() == nullptr || sizes_(value.shape()) != sizes_(value.operand(0).shape())) {
      return false;
    }
    return go_on(trail, value.operand(0), index);
  }

  /// For a Gather of one constant position.
  bool gathered(Index& index, const Gather& gather, Value value) const {
    const std::optional<std::vector<Dim>> positions = known_elements(value.operand(1));
    if (!positions || positions->size() != 1 || !positions->front().is_constant()) return false;
    const Dim& position = positions->front();
    const auto place = index.erase(index.begin() + gather.axis, index.begin() + gather.axis + value.operand(1).rank());
    index.insert(place, position.value() < 0 ? position + sizes_(value.operand(0).dim(gather.axis)) : position);
    return true;
  }

  bool pass_map(Trail& trail) {
    Values varying = trail.value.node().operands();
    std::erase_if(varying, [](Value operand) { return uniform_value(operand).has_value(); });
    if (varying.size() != 1 || varying.front().shape() != trail.value.shape()) return false;
    if (trail.value.as<Map>() == nullptr && varying.front() != trail.value.operand(0)) return false;
    trail.maps.push_back(&trail.value.node());
    return go_on(trail, varying.front(), trail.index);
  }

  bool leave_function(Trail& trail) {
    if (trail.sites.empty()) {
      std::ranges::transform(trail.index, trail.index.begin(), recombine_digits);
      return trail.value == state_ && trail.index == trail.wanted && changes_nothing(trail.maps, state_.element());
    }
    const Value argument = leave_site(trail.value, trail.sites);
    return go_on(trail, argument, trail.index);
  }

  bool enter_callees(Trail& trail) {
    const Value value = trail.value;
    trail.sites.push_back(&value.node());
    bool continues = false;
    for (const Function* callee : callees_of(value.node().operation())) {
      const Value result = callee->results()[value.index()];
      const bool keeps_length =
          std::ranges::any_of(result.shape(), [&](const Dim& dim) { return sizes_.follows_length(dim); });
      if (value.as<If>() != nullptr && !keeps_length && !depends_on(result, trail.sites, state_)) {
        restarts_.insert(callee);
      } else {
        continues = go_on(trail, result, trail.index);
      }
    }
    return continues;
  }

  bool enter_part(const Trail& trail, int64_t axis) {
    const Dim& position = trail.index[axis];
    Dim start;
    for (const Value part : trail.value.node().operands()) {
      const Dim end = start + sizes_(part.dim(axis));
      if (provably_at_most(start, position) && provably_at_most(position + 1, end)) {
        Index index = trail.index;
        index[axis] = position - start;
        return go_on(trail, part, index);
      }
      start = end;
    }
    return enumerate_axis(trail, position);
  }

  /// Forks the trail, for each value of a short axis that `position` depends on.
  bool enumerate_axis(const Trail& trail, const Dim& position) {
    const Shape shape = sizes_(state_.shape());
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const bool is_short = shape[axis].is_constant() && shape[axis].value() <= longest_enumerated_axis;
      if (!is_short || (position.index_mask() & index_bit(axis)) == 0) continue;
      for (int64_t k = 0; k < shape[axis].value(); ++k) {
        const auto fixed = [&](const Atom& atom) {
          return atom.kind == Atom::Kind::index && atom.number == axis ? std::optional<Dim>(k) : std::nullopt;
        };
        Trail& fork = pending_.emplace_back(trail);
        for (Index* index : {&fork.index, &fork.wanted}) {
          for (Dim& dim : *index) dim = substitute(dim, fixed);
        }
      }
      return true;
    }
    return false;
  }

  Value state_;
  int64_t axis_;
  Sizes sizes_;
  std::vector<Trail> pending_;
  Branches restarts_;
};

}  // namespace

std::optional<Branches> prove_old_positions_stay(Value state, Value next, int64_t axis) {
  return Prover(state, axis).prove(next);
}

}  // namespace onnxc::passes
