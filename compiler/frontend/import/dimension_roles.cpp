#include "compiler/frontend/import/dimension_roles.h"

#include <algorithm>

#include "compiler/frontend/import/import.h"

namespace onnxc::frontend {
namespace {

using Dimensions = std::vector<Dimension>;

// Bands and Winograd's method gain more as the batch and the image grow, so these are the small ones that are common.
constexpr int64_t typical_batch = 1;
constexpr int64_t typical_side = 224;
/// Red, green, blue and alpha.
constexpr int64_t most_colours = 4;

bool is_fixed(const Dimension& dimension) { return dimension.size > 0; }
bool is_colour(const Dimension& dimension) { return is_fixed(dimension) && dimension.size <= most_colours; }

/// An image is the last three axes, with its colours first or last, and an open width: [batch, 3, past, 64] is a KV
/// cache. Without a batch it must have three colours and two open sides: [batch, 1, samples] is sound.
bool is_image_side(const Dimensions& shape, size_t axis) {
  if (shape.size() < 3 || axis + 3 < shape.size()) return false;
  const auto image = std::span(shape).last(3);
  if (shape.size() > 3) return is_fixed(image[2]) ? is_colour(image[2]) && !is_fixed(image[1]) : is_colour(image[0]);
  const auto fixed = std::ranges::count_if(image, is_fixed);
  return fixed == 1 && (image.front().size == 3 || image.back().size == 3);
}

std::optional<int64_t> size_for_axis(const Dimensions& shape, size_t axis) {
  const Dimension& dimension = shape[axis];
  if (dimension.denotation == "DATA_BATCH" || dimension.name.find("batch") != std::string::npos) return typical_batch;
  if (is_image_side(shape, axis)) return typical_side;
  return axis == 0 ? std::optional(typical_batch) : std::nullopt;
}

}  // namespace

std::optional<int64_t> typical_size_by_role(std::span<const ValueInfo* const> inputs, const ValueInfo& input,
                                            size_t axis) {
  const Dimensions& shape = input.type.shape.value();
  const std::optional<int64_t> size = size_for_axis(shape, axis);
  if (!size || !is_named(shape[axis])) return size;
  for (const ValueInfo* other : inputs) {
    if (!other->type.shape) continue;
    const Dimensions& others = *other->type.shape;
    for (size_t k = 0; k < others.size(); ++k) {
      if (others[k].name == shape[axis].name && size_for_axis(others, k) != size) return std::nullopt;
    }
  }
  return size;
}

}  // namespace onnxc::frontend
