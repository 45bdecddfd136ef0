// Chooses the kernels of a product or a convolution.

#include <algorithm>
#include <array>

#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/products.h"

namespace onnxc::backends::gpu {
namespace {

using Form = kernel::ContractionForm;

/// Up to this many multiplications, a launch takes longer than the work, and the smaller kernel compiles faster.
constexpr int64_t tiny_product = 1 << 16;
/// The GEMVs of several rows share weights through the second-level cache, which is about twice as fast as memory.
/// From this size on, reading them more than twice takes longer than the launches that a GEMV saves.
constexpr int64_t large_weight_bytes = 8 << 20;
/// A product of fewer weights is bound by its activations, and gains nothing from a large tile.
constexpr int64_t fewest_weights_for_large_tiles = int64_t{128} * 128;

/// The largest first. Those of at most `smallest_area` are taken though they leave the device half empty.
constexpr std::array tiles{Tile{128, 256}, Tile{128, 128}, Tile{128, 64}, Tile{64, 64}, Tile{128, 32},
                           Tile{64, 32},   Tile{32, 64},   Tile{32, 32},  Tile{16, 64}, Tile{64, 16},
                           Tile{16, 32},   Tile{32, 16},   Tile{16, 16}};
constexpr int64_t smallest_area = int64_t{32} * 32;
/// For open sizes: one tile that split-K makes good for few rows, and one for many.
constexpr int64_t medium_area = int64_t{64} * 64;
constexpr int64_t large_area = int64_t{128} * 128;

class Chooser {
 public:
  Chooser(const ir::Node& node, const KernelOptions& options)
      : node_(node), options_(options), operands_(node, options), form_(operands_.form()) {}

  [[nodiscard]] std::vector<Method> methods() const {
    const Method vectors{{generator([](ThreadBlock& block, const auto& all) { generate_vector_product(block, all); })},
                         is_less(form_.rows, most_vector_rows() + 1)};
    if (vectors.suits == 1 || products().range().max <= tiny_product) return {{vectors.kernels}};
    if (product(grid_of(form_, tiles.back())).is_constant()) return {tiled(tile_for_fixed_sizes(), 1)};
    const Tile medium = largest_fitting(medium_area);
    const Tile large = largest_fitting(large_area);
    if (large.rows * large.columns <= medium_area ||
        (form_.columns * form_.taps * operands_.depth()).range().max < fewest_weights_for_large_tiles) {
      return {vectors, tiled(medium, 1)};
    }
    const Dim fills = is_less(static_cast<int64_t>(options_.wanted_blocks) - 1, product(grid_of(form_, large)));
    return {vectors, tiled(large, min(fills, is_less(medium.rows, form_.rows))), tiled(medium, 1)};
  }

 private:
  [[nodiscard]] Dim products() const {
    return form_.batches * form_.rows * form_.columns * form_.taps * operands_.depth() * form_.matrices;
  }

  [[nodiscard]] int64_t most_vector_rows() const {
    return node_.operand(1).type().bytes().range().min >= large_weight_bytes ? 2 : most_single_rows;
  }

  [[nodiscard]] Generator generator(std::function<void(ThreadBlock&, const ContractionOperands&)> generate) const {
    return {node_.as<ir::PackedConv>() != nullptr ? "conv" : "matmul",
            [generate = std::move(generate), operands = operands_, flops = 2 * products()](ThreadBlock& block) {
              block.frame().launch().flops = flops;
              generate(block, operands);
            }};
  }

  [[nodiscard]] Method tiled(Tile tile, const Dim& suits) const {
    Method method{{}, suits};
    if (const std::optional<ir::Compute>& prologue = operands_.prologue()) {
      method.kernels.push_back({"compute", [matrix = *prologue](ThreadBlock& block) {
                                  generate_formula(block, matrix, staged_prologue(block, matrix));
                                }});
    }
    method.kernels.push_back(
        generator([tile](ThreadBlock& block, const auto& all) { generate_tiled_product(block, all, tile); }));
    return method;
  }

  /// Whether the device has room for the tile, and it is more than half full.
  [[nodiscard]] bool fits(Tile tile) const {
    const auto is_filled = [](int64_t side, const Dim& size) { return side == 16 || size.range().max > side / 2; };
    // The widest needs all the registers for its sums, and none for operands on their way.
    const bool is_direct = node_.operand(0).element() != ElementType::f32 && !operands_.format() &&
                           mod(operands_.depth(), lanes_in_chunk(operands_.multiplied_type())) == 0;
    const int64_t most_area = !options_.copies_asynchronously() ? large_area / 2 : large_area * (is_direct ? 2 : 1);
    return tile.rows * tile.columns <= most_area && is_filled(tile.rows, form_.rows) &&
           is_filled(tile.columns, form_.columns * form_.matrices);
  }

  [[nodiscard]] Tile largest_fitting(int64_t most_area) const {
    return *std::ranges::find_if(tiles, [&](Tile tile) { return tile.rows * tile.columns <= most_area && fits(tile); });
  }

  /// The largest that fills the device. Only one block of the widest fits on a multiprocessor, so it must do so often
  /// enough to make up for the last, partial wave.
  [[nodiscard]] Tile tile_for_fixed_sizes() const {
    constexpr double waves_of_the_widest = 6;
    return *std::ranges::find_if(tiles, [&](Tile tile) {
      const int64_t area = tile.rows * tile.columns;
      const double wanted = options_.wanted_blocks * (area > large_area ? waves_of_the_widest : 1);
      const auto blocks = static_cast<double>(product(grid_of(form_, tile)).range().min);
      return fits(tile) && (blocks >= wanted || area <= smallest_area);
    });
  }

  const ir::Node& node_;
  const KernelOptions& options_;
  ContractionOperands operands_;
  const Form& form_;
};

}  // namespace

Shape grid_of(const Form& form, Tile tile) {
  return {form.batches, ceil_div(form.rows, tile.rows), ceil_div(form.columns, tile.columns / form.matrices)};
}

Value staged_prologue(ThreadBlock& block, const ir::Compute& prologue) {
  return block.frame().scratch(ir::Type{prologue.element.type(), prologue.shape}.bytes(), Base::i8);
}

std::vector<Method> contraction_methods(const ir::Node& node, const KernelOptions& options) {
  return Chooser(node, options).methods();
}

}  // namespace onnxc::backends::gpu
