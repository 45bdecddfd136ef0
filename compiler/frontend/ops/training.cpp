#include "compiler/frontend/ops/common.h"
#include "compiler/frontend/ops/families.h"

namespace onnxc::frontend::ops {
namespace {

struct Update {
  Value rate;
  /// How many updates came before.
  Value count;
  Value weights;
  /// With the weight decay added.
  Value gradient;
  Values state;
};

/// The inputs are the rate and the count, then all weights, all gradients and all of each kind of state.
/// `apply` gives the new weights and state of one tensor.
Builder optimizer(size_t states, Values (*apply)(const Op&, const Update&)) {
  return [=](Op& op) {
    const Values inputs = op.inputs(2);
    const size_t tensors = inputs.size() / (states + 2);
    if (tensors * (states + 2) != inputs.size()) fail("there must be {} inputs for each optimized tensor", states + 2);
    Values outputs(tensors * (states + 1));
    for (size_t k = 0; k < tensors; ++k) {
      const Value x = inputs[k];
      const auto setting = [&](size_t input) { return cast(as_scalar(op.input(input)), x.element()); };
      Update update = {setting(0), setting(1), x, x * op.attribute("norm_coefficient", 0.0F) + inputs[tensors + k]};
      for (size_t kind = 0; kind < states; ++kind) update.state.push_back(inputs[(kind + 2) * tensors + k]);
      const Values results = apply(op, update);
      for (size_t kind = 0; kind <= states; ++kind) outputs[kind * tensors + k] = results[kind];
    }
    return outputs;
  };
}

Values adagrad(const Op& op, const Update& update) {
  const Value squares = update.state[0] + update.gradient * update.gradient;
  const Value rate = update.rate / (update.count * op.attribute("decay_factor", 0.0F) + 1);
  return {update.weights - rate * update.gradient / (unary(ScalarOp::sqrt, squares) + op.attribute("epsilon", 1e-6F)),
          squares};
}

Values momentum(const Op& op, const Update& update) {
  const double alpha = op.required<float>("alpha");
  const Value beta = select(is_above(update.count, 0), scalar_like(update.count, op.required<float>("beta")), 1);
  const Value velocity = update.state[0] * alpha + beta * update.gradient;
  const Value step =
      op.choice("mode", {"standard", "nesterov"}) == "standard" ? velocity : update.gradient + velocity * alpha;
  return {update.weights - update.rate * step, velocity};
}

Values adam(const Op& op, const Update& update) {
  const double alpha = op.attribute("alpha", 0.9F);
  const double beta = op.attribute("beta", 0.999F);
  const Value average = update.state[0] * alpha + update.gradient * (1 - alpha);
  const Value squares = update.state[1] * beta + update.gradient * update.gradient * (1 - beta);
  const auto warmed = [&](double decay) {
    return 1 - map(ScalarOp::pow, {scalar_like(update.count, decay), update.count});
  };
  const Value rate =
      update.rate * select(is_above(update.count, 0), unary(ScalarOp::sqrt, warmed(beta)) / warmed(alpha), 1);
  const Value moved =
      update.weights - rate * average / (unary(ScalarOp::sqrt, squares) + op.attribute("epsilon", 1e-6F));
  return {moved * (1 - op.attribute("norm_coefficient_post", 0.0F)), average, squares};
}

}  // namespace

void add_training(Table& table) {
  table.add("Adagrad", since(1, training_domain), optimizer(1, adagrad));
  table.add("Momentum", since(1, training_domain), optimizer(1, momentum));
  table.add("Adam", since(1, training_domain), optimizer(2, adam));
}

}  // namespace onnxc::frontend::ops
