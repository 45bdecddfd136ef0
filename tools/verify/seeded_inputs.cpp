#include "tools/verify/seeded_inputs.h"

#include <algorithm>
#include <array>
#include <map>

#include "compiler/support/error.h"
#include "compiler/support/hash.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

struct Guess {
  /// For an open dimension that is first in its input, and for the others.
  int64_t batch;
  int64_t other;
  /// Integers that are neither indices nor masks lie between 1 and this.
  int64_t largest_integer;
  /// For an open dimension that a mask has first, if it differs from `other`.
  int64_t mask = 0;
};

/// 19 fills whole vectors and leaves a rest. Networks that halve an image several times need the larger sizes. A
/// decoder's mask covers the past and the new tokens.
constexpr std::array<Guess, 7> guesses{
    {{2, 19, 4}, {2, 19, 1}, {2, 19, 4, 38}, {1, 19, 1}, {1, 64, 1}, {1, 224, 1}, {1, 1, 1}}};

bool is_named_as_mask(const std::string& name) { return name.find("mask") != std::string::npos; }

bool keeps_elements(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return node.as<ir::Reshape>() != nullptr || node.as<ir::Transpose>() != nullptr || node.as<ir::Slice>() != nullptr ||
         node.as<ir::Broadcast>() != nullptr || (map != nullptr && map->op == ir::ScalarOp::cast);
}

/// The least fixed size of an axis that `input` indexes.
std::optional<int64_t> index_limit(ir::Value input) {
  std::optional<int64_t> limit;
  for (const auto& node : input.function().nodes()) {
    const auto* gather = node->as<ir::Gather>();
    if (gather == nullptr) continue;
    ir::Value indices = node->operand(1);
    while (keeps_elements(indices.node())) indices = indices.operand(0);
    const Dim size = node->operand(0).dim(gather->axis);
    if (indices != input || !size.is_constant() || size == 0) continue;
    limit = std::min(size.value(), limit.value_or(size.value()));
  }
  return limit;
}

Tensor generate(ir::Value input, const std::string& name, std::vector<int64_t> shape, uint64_t seed,
                const Guess& guess) {
  const ElementType type = input.element();
  const std::optional<int64_t> limit = index_limit(input);
  const bool mask = type == ElementType::boolean || (is_integer(type) && is_named_as_mask(name));
  const int64_t row = shape.empty() ? 1 : shape.back();
  Tensor tensor = Tensor::zeros(type, std::move(shape));
  for (int64_t index = 0; index < tensor.size(); ++index) {
    const auto bits = static_cast<int64_t>(hash_combine(hash_combine(seed, hash_text(name)), index) >> 1);
    if (limit) {
      tensor.set(index, Scalar::from_int(type, bits % *limit));
    } else if (is_float(type)) {
      tensor.set(index, Scalar::from_double(type, 0x1p-62 * static_cast<double>(bits) - 1));
    } else if (mask) {
      // No row is wholly masked.
      tensor.set(index, Scalar::from_int(type, static_cast<int64_t>((row > 1 && index % row == 0) || bits % 4 != 0)));
    } else {
      tensor.set(index, Scalar::from_int(type, bit_width(type) <= 8 ? bits : 1 + bits % guess.largest_integer));
    }
  }
  return tensor;
}

/// The inputs that are not given.
std::vector<Tensor> generate_rest(const ir::Module& module, const std::vector<std::optional<StoredValue>>& given,
                                  uint64_t seed, const Guess& guess) {
  const std::vector<Port> ports = input_ports(module);
  std::map<std::string, int64_t> sizes;
  for (size_t k = 0; k < given.size(); ++k) {
    const Shape& shape = ports[k].bundle.type.shape;
    const std::vector<int64_t> known = given[k] ? given[k]->tensor.shape() : std::vector<int64_t>();
    for (size_t axis = 0; axis < std::min(known.size(), shape.size()); ++axis) {
      sizes.emplace(shape[axis].to_string(), known[axis]);
    }
  }
  std::vector<Tensor> inputs;
  for (size_t k = 0; k < given.size(); ++k) {
    if (given[k]) continue;
    if (!ports[k].plain) {
      throw UserError(fmt::format("input {} is not a tensor of numbers, so it cannot be seeded", quote(ports[k].name)),
                      "give it with --inputs or --input");
    }
    const ir::Value parameter = module.entry->parameters()[ports[k].bundle.first_part];
    const int64_t other = guess.mask > 0 && is_named_as_mask(ports[k].name) ? guess.mask : guess.other;
    std::vector<int64_t> shape;
    for (const Dim& dim : parameter.shape()) {
      const int64_t open = shape.empty() && parameter.rank() > 1 ? guess.batch : other;
      shape.push_back(dim.is_constant() ? dim.value() : sizes.emplace(dim.to_string(), open).first->second);
    }
    inputs.push_back(generate(parameter, ports[k].name, shape, seed, guess));
  }
  return inputs;
}

}  // namespace

SeededInputs::SeededInputs(const ir::Module& module, std::vector<std::optional<StoredValue>> given, uint64_t seed)
    : module_(module), given_(std::move(given)), seed_(seed) {}

std::optional<std::vector<StoredValue>> SeededInputs::next() {
  while (guess_ < guesses.size()) {
    std::vector<Tensor> rest = generate_rest(module_, given_, seed_, guesses.at(guess_++));
    if (std::ranges::count(earlier_, rest) > 0) continue;
    auto seeded = earlier_.emplace_back(std::move(rest)).begin();
    std::vector<StoredValue> inputs;
    inputs.reserve(given_.size());
    for (const auto& value : given_) inputs.push_back(value ? *value : StoredValue{.tensor = *seeded++});
    return inputs;
  }
  return std::nullopt;
}

}  // namespace onnxc::driver
