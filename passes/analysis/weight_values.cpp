#include "passes/analysis/weight_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/interpreter/primitives.h"
#include "compiler/support/error.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Far more than the deepest network has layers. Nested calls could otherwise multiply without end.
constexpr double most_paths = 1 << 14;

/// Without its sign, the bits of a float are in the order of its size, and NaN comes last. Integers vectorize.
template <class Float, class Bits>
double largest_in(std::span<const std::byte> bytes) {
  Bits largest = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    largest = std::max(largest, bits & std::numeric_limits<Bits>::max());
  }
  const double size = std::bit_cast<Float>(largest);
  return std::isnan(size) ? infinity : size;
}

/// Differences wrap, so this serves either sign. It looks at a page at a time, which vectorizes.
bool bytes_within(std::span<const std::byte> bytes, int low, int high) {
  constexpr size_t page = 4096;
  for (size_t first = 0; first < bytes.size(); first += page) {
    uint8_t farthest = 0;
    for (const std::byte byte : bytes.subspan(first, std::min(page, bytes.size() - first)))
      farthest = std::max(farthest, static_cast<uint8_t>(std::to_integer<int>(byte) - low));
    if (farthest > high - low) return false;
  }
  return true;
}

}  // namespace

double WeightValues::path_count(const ir::Function& function) const {
  if (!sites_.contains(&function)) return 1;
  if (const auto found = path_counts_.find(&function); found != path_counts_.end()) return found->second;
  double count = 0;
  for (const CallSite& site : sites_.at(&function)) count += path_count(site.node->function());
  return path_counts_[&function] = count;
}

const WeightValues::Tensors& WeightValues::evaluate(ir::Value value, ir::ValueMap<Tensors>& known) const {
  if (const auto found = known.find(value); found != known.end()) return found->second;
  if (const auto* constant = value.as<ir::Constant>()) return known[value] = {constant->tensor};
  Tensors results;
  if (value.as<ir::Parameter>() != nullptr) {
    const ir::Function& function = value.function();
    if (!sites_.contains(&function)) fail("no call gives this weight");
    const size_t position = std::ranges::find(function.parameters(), value) - function.parameters().begin();
    for (const CallSite& site : sites_.at(&function)) {
      const Tensors& given = evaluate(site.argument(position), known);
      const auto paths = static_cast<size_t>(path_count(site.node->function()));
      for (size_t path = 0; path < paths; ++path) results.push_back(given[path % given.size()]);
    }
    return known[value] = std::move(results);
  }
  size_t paths = 1;
  for (const ir::Value operand : value.node().operands()) paths = std::max(paths, evaluate(operand, known).size());
  for (size_t path = 0; path < paths; ++path) {
    Tensors operands;
    for (const ir::Value operand : value.node().operands())
      operands.push_back(known.at(operand)[path % known.at(operand).size()]);
    results.push_back(interpreter::evaluate_static(value.node().operation(), operands, value.type()));
  }
  return known[value] = std::move(results);
}

double WeightValues::largest(ir::Value value) const {
  ONNXC_ASSERT(value.element() == ElementType::f32 || value.element() == ElementType::f64);
  if (path_count(value.function()) > most_paths) return infinity;
  while (is_view(value)) value = value.operand(0);
  ir::ValueMap<Tensors> known;
  double largest = 0;
  try {
    for (const Tensor& tensor : evaluate(value, known)) {
      largest = std::max(largest, tensor.type() == ElementType::f32 ? largest_in<float, int32_t>(tensor.bytes())
                                                                    : largest_in<double, int64_t>(tensor.bytes()));
    }
  } catch (const UserError&) {
    return infinity;  // It fails again if it ever runs.
  }
  return largest;
}

bool WeightValues::lies_within(ir::Value value, int low, int high) const {
  ONNXC_ASSERT(value.element() == ElementType::u8 || value.element() == ElementType::i8);
  if (path_count(value.function()) > most_paths) return false;
  while (is_view(value)) value = value.operand(0);
  if (value.as<ir::Concat>() != nullptr) {
    return std::ranges::all_of(value.node().operands(), [&](ir::Value part) { return lies_within(part, low, high); });
  }
  ir::ValueMap<Tensors> known;
  try {
    return std::ranges::all_of(evaluate(value, known),
                               [&](const Tensor& tensor) { return bytes_within(tensor.bytes(), low, high); });
  } catch (const UserError&) {
    return false;
  }
}

}  // namespace onnxc::passes
