#include <algorithm>

#include "compiler/frontend/ops/activation.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/quantization.h"
#include "compiler/frontend/ops/region.h"

namespace onnxc::frontend::ops {
namespace {

using Gate = std::function<Value(Value)>;

/// Weights without a scale are floats. For the others `x` is quantized, by the range of all of it.
Value times_weights(Value x, const Quantized& weights) {
  return weights.scale ? scaled_matmul(quantize_dynamically(x), weights) : matmul(x, weights.values);
}

Quantized each_part(const Quantized& x, const std::function<Value(Value)>& change) {
  return {change(x.values), x.scale ? change(x.scale) : Value(), x.zero_point ? change(x.zero_point) : Value()};
}

/// One time step of one direction, as a cell sees it. All values belong to the loop's body.
struct Step {
  /// The gates' parts of a product.
  [[nodiscard]] Values parts(Value x) const {
    return split_into(x, -1, Shape(fixed_size(floor_div(x.dim(-1), hidden), "the number of gates"), hidden));
  }
  [[nodiscard]] Value clipped(Value x) const { return clip ? clamp(x, -*clip, *clip) : x; }

  const Op& op;
  Dim hidden;
  std::optional<double> clip;
  std::span<const Gate> activations;
  /// [batch, gates * hidden]: the input's product, with its bias.
  Value input;
  /// [hidden, gates * hidden] and [gates * hidden].
  Quantized weights;
  Value bias;
  /// [3 * hidden], or null.
  Value peepholes;
  Values state;
};

struct Cell {
  int64_t gates;
  int64_t states;
  std::vector<std::string> activations;
  /// Gives the next state, whose first value is the output.
  Values (*advance)(const Step&);
  /// The weights are transposed bytes, whose scales and zero points follow the other inputs.
  bool quantized = false;
};

Values advance_rnn(const Step& step) {
  return {step.activations[0](step.clipped(times_weights(step.state[0], step.weights) + step.bias + step.input))};
}

Values advance_gru(const Step& step) {
  const Value h = step.state[0];
  const Values input = step.parts(step.input);
  const bool linear_first = step.op.flag("linear_before_reset");
  const auto product = [&](Value x, int64_t first, int64_t gates) {
    const auto columns = [&](Value all) { return slice(all, -1, first * step.hidden, gates * step.hidden); };
    return step.parts(matmul(x, columns(step.weights.values)) + columns(step.bias));
  };
  const Values own = product(h, 0, linear_first ? 3 : 2);
  const Value update = step.activations[0](step.clipped(input[0] + own[0]));
  const Value reset = step.activations[0](step.clipped(input[1] + own[1]));
  const Value recalled = linear_first ? reset * own[2] : product(reset * h, 2, 1).front();
  const Value fresh = (1 - update) * step.activations[1](step.clipped(input[2] + recalled));
  return {fresh + update * h};
}

Values advance_lstm(const Step& step) {
  const Values sums = step.parts(times_weights(step.state[0], step.weights) + step.bias + step.input);
  const auto gate = [&](size_t k, Value cell) {
    return step.activations[0](step.clipped(step.peepholes ? sums[k] + step.parts(step.peepholes)[k] * cell : sums[k]));
  };
  const Value admit = gate(0, step.state[1]);
  const Value kept = (step.op.flag("input_forget") ? 1 - admit : gate(2, step.state[1])) * step.state[1];
  const Value cell = kept + admit * step.activations[1](step.clipped(sums[3]));
  const Value shown = gate(1, cell);
  return {shown * step.activations[2](cell), cell};
}

/// Those of all directions. Each takes the next alpha and beta, if it has such parameters.
std::vector<Gate> read_activations(const Op& op, const Cell& cell, int64_t directions) {
  const auto* given = op.find<std::vector<std::string>>("activations");
  const size_t count = cell.activations.size() * directions;
  if (given && given->size() < count) fail("attribute \"activations\" must have {} names", count);
  const auto next = [&](std::string_view name, size_t& used, double fallback) {
    const auto* values = op.find<std::vector<float>>(name);
    return values && used < values->size() ? (*values)[used++] : fallback;
  };
  size_t alphas = 0;
  size_t betas = 0;
  std::vector<Gate> gates;
  for (size_t k = 0; k < count; ++k) {
    const Activation& activation =
        activation_named(given ? (*given)[k] : cell.activations[k % cell.activations.size()]);
    const double alpha = activation.parameters >= 1 ? next("activation_alpha", alphas, activation.alpha) : 0;
    const double beta = activation.parameters >= 2 ? next("activation_beta", betas, activation.beta) : 0;
    gates.emplace_back([&activation, alpha, beta](Value x) { return activation.apply(x, alpha, beta); });
  }
  return gates;
}

/// The inputs of a recurrent operator, checked, and with time or direction as their first axis.
class Network {
 public:
  Network(Op& op, const Cell& cell)
      : op_(op),
        cell_(cell),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(op.flag("layout")),
        activations_(read_activations(op, cell, directions_)),
        x_(time_first(widened(op.input(0, 3)))),
        hidden_(op.input(2, 3).dim(cell.quantized ? 1 : 2)) {
    if (const auto* size = op.find<int64_t>("hidden_size")) hidden_ = *size;
    const Dim width = cell.gates * hidden_;
    input_weights_ = read_weights(1, x_.dim(2), "W");
    recurrent_weights_ = read_weights(2, hidden_, "R");
    biases_ = shaped(op.optional_input(3), {2 * width}, "B");
    if (op.optional_input(4))
      lengths_ = with_shape(cast(op.input(4), ElementType::i64), {x_.dim(1)}, "there must be a length for each batch");
    for (int64_t k = 0; k < cell.states; ++k) {
      initial_.push_back(shaped(op.optional_input(5 + k) ? time_first(op.input(5 + k, 3)) : Value(),
                                {x_.dim(1), hidden_}, "the initial state"));
    }
    if (cell.states > 1 && op.optional_input(7)) peepholes_ = shaped(op.input(7), {3 * hidden_}, "P");
  }

  [[nodiscard]] Values run() const {
    std::vector<Values> parts(cell_.states + 1);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const Values results = run_direction(direction);
      parts[0].push_back(unsqueeze(results.back(), 1));
      for (int64_t k = 0; k < cell_.states; ++k) parts[k + 1].push_back(unsqueeze(results[k], 0));
    }
    Values outputs = {batch_first_ ? move_axis(concat(parts[0], 1), 2, 0) : concat(parts[0], 1)};
    for (int64_t k = 0; k < cell_.states; ++k) outputs.push_back(time_first(concat(parts[k + 1], 0)));
    for (Value& output : outputs) output = cast(output, op_.input(0).element());
    return outputs;
  }

 private:
  [[nodiscard]] Value time_first(Value x) const { return batch_first_ ? swap_axes(x, 0, 1) : x; }

  /// Zeros if it is omitted.
  [[nodiscard]] Value shaped(Value given, const Shape& each, std::string_view name) const {
    const Shape shape = joined({directions_}, each);
    if (!given) return zeros(op_.function(), x_.element(), shape);
    return with_shape(widened(given), shape, fmt::format("{} does not fit the other inputs", name));
  }

  /// Input `k`, as it is stored.
  [[nodiscard]] Quantized read_weights(size_t k, const Dim& depth, std::string_view name) const {
    const Dim width = cell_.gates * hidden_;
    if (!cell_.quantized) return {shaped(op_.input(k), {width, depth}, name), {}, {}};
    const auto parameter = [&](size_t input) {
      const Value given = op_.input(input);
      return with_shape(given, given.rank() == 1 ? Shape{directions_} : Shape{directions_, width},
                        fmt::format("{} must have a scale and a zero point for each direction or column", name));
    };
    return {
        with_shape(op_.input(k), {directions_, depth, width}, fmt::format("{} does not fit the other inputs", name)),
        parameter(6 + 2 * k), parameter(7 + 2 * k)};
  }

  /// [depth, gates * hidden].
  [[nodiscard]] Quantized matrix_for(int64_t direction, const Quantized& stored) const {
    Quantized matrix = each_part(stored, [&](Value part) { return pick(part, 0, direction); });
    if (!cell_.quantized) matrix.values = swap_axes(matrix.values, 0, 1);
    return matrix;
  }

  [[nodiscard]] Value backwards(Value x) const {
    return lengths_ ? reverse_prefixes(x, lengths_, 1, 0) : reversed(x, 0);
  }

  /// The last state, then all outputs.
  [[nodiscard]] Values run_direction(int64_t direction) const {
    const bool backward = direction_ == "reverse" || direction == 1;
    const Values biases = split_into(pick(biases_, 0, direction), 0, Shape(2, cell_.gates * hidden_));
    const Value projected =
        times_weights(backward ? backwards(x_) : x_, matrix_for(direction, input_weights_)) + biases[0];
    const Quantized recurrent = matrix_for(direction, recurrent_weights_);
    const auto* clip = op_.find<float>("clip");
    Values initial;
    for (const Value state : initial_) initial.push_back(pick(state, 0, direction));
    Values results = make_loop(int_scalar(op_.function(), x_.dim(0)), {}, initial, [&](const LoopBody& loop) {
      Values next =
          cell_.advance({op_, hidden_, clip ? std::optional<double>(*clip) : std::nullopt,
                         std::span(activations_).subspan(direction * cell_.activations.size()),
                         gather(loop.capture(projected), loop.trip, 0),
                         each_part(recurrent, [&](Value part) { return loop.capture(part); }), loop.capture(biases[1]),
                         peepholes_ ? loop.capture(pick(peepholes_, 0, direction)) : Value(), loop.carried});
      if (!lengths_) return LoopStep{next, {next.front()}};
      const Value running = unsqueeze(is_below(loop.trip, loop.capture(lengths_)), 1);
      const Value output = select(running, next.front(), 0);
      for (size_t k = 0; k < next.size(); ++k) next[k] = select(running, next[k], loop.carried[k]);
      return LoopStep{next, {output}};
    });
    if (backward) results.back() = backwards(results.back());
    // As in ONNX Runtime, an empty sequence ends in zeros rather than in its initial state.
    for (int64_t k = 0; lengths_ && k < cell_.states; ++k)
      results[k] = select(unsqueeze(is_above(lengths_, 0), 1), results[k], 0);
    return results;
  }

  Op& op_;
  const Cell& cell_;
  std::string_view direction_;
  int64_t directions_;
  bool batch_first_;
  std::vector<Gate> activations_;
  Value x_;
  Dim hidden_;
  Quantized input_weights_;
  Quantized recurrent_weights_;
  Value biases_;
  Value lengths_;
  Value peepholes_;
  Values initial_;
};

}  // namespace

void add_recurrent(Table& table) {
  table.add("RNN", since(7), [](Op& op) { return Network(op, {1, 1, {"Tanh"}, advance_rnn}).run(); });
  table.add("GRU", since(7), [](Op& op) { return Network(op, {3, 1, {"Sigmoid", "Tanh"}, advance_gru}).run(); });
  table.add("LSTM", since(7),
            [](Op& op) { return Network(op, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm}).run(); });
  table.add("DynamicQuantizeLSTM", microsoft,
            [](Op& op) { return Network(op, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm, true}).run(); });
}

}  // namespace onnxc::frontend::ops
