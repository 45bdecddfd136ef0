#include "backends/cpu/passes/fuse_bands.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "backends/cpu/passes/band_costs.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/module.h"
#include "compiler/ir/operands.h"
#include "compiler/support/error.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// Threads share a band only at a cost, so a machine of up to eight cores should have whole ones.
constexpr double fewest_bands = 24;
/// An open size is mostly larger than the typical one, and gains most from bands then.
constexpr double fewest_open_bands = 12;
/// An open tensor that would be large if it grew this much may link two that are large already.
constexpr double open_growth = 4;
/// Rows are cut only if fewer than this fit in the cache.
constexpr double rows_in_cache = 8;
/// Enough for the five steps of a Winograd convolution and a neighbour.
constexpr size_t most_pieces = 6;
/// Of two heights that are closer than this, only the first is tried.
constexpr double height_ratio = 1.9;
constexpr int64_t tallest_band = 512;

/// Nodes that run band by band, the last one first.
struct Chain {
  Shape counts;
  Dim overlap;
  std::vector<Piece> pieces;
  double gain = 0;
};

class ChainFinder {
 public:
  ChainFinder(const Function& function, const TargetFacts& target) : costs_(target) {
    for (const auto& node : function.nodes()) {
      places_[node.get()] = places_.size();
      if (node->as<Reshape>() != nullptr) continue;
      for (size_t k = 0; k < node->operands().size(); ++k) {
        const Value source = without_reshapes(node->operand(k));
        // Only formulas can read from a box, and a reshape must not have changed the number of elements.
        const bool is_matrix = k > 0 && k < fixed_operands(node->operation());
        const bool fits = source.type().element_count() == node->operand(k).type().element_count();
        readers_[source].push_back(is_matrix || !fits ? nullptr : node.get());
      }
    }
    for (const Value result : function.results()) readers_[without_reshapes(result)].push_back(nullptr);
  }

  /// The chain that ends in `last` and gains most. It has no pieces if none gains.
  [[nodiscard]] Chain best_chain(const Node& last) const {
    Chain best;
    const Node* source = can_be_cut(last) ? next_source({{{&last}}}) : nullptr;
    if (source == nullptr) return best;
    const Shape& shape = last.result().shape();
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
      const double outer_bands = BandCosts::count({shape.begin(), shape.begin() + static_cast<ptrdiff_t>(axis)});
      if (outer_bands >= fewest_bands && !costs_.is_large(source->result(), rows_in_cache / outer_bands)) break;
      int64_t tried = 0;
      for (int64_t height = 1; height <= tallest_band && height < shape[axis].range().max; ++height) {
        const bool fits = !shape[axis].is_constant() || mod(shape[axis], height) == 0;
        if (!fits || static_cast<double>(height) < height_ratio * static_cast<double>(tried)) continue;
        tried = height;
        if (Chain chain = longest_gain(last, axis, height); chain.gain > best.gain) best = std::move(chain);
      }
    }
    if (!best.pieces.empty() || costs_.is_large(source->result())) remark_on(best, *source);
    return best;
  }

 private:
  static void remark_on(const Chain& chain, const Node& source) {
    if (chain.pieces.empty()) {
      return remark_missed({source.result()}, "its result is too large for the cache, and no cut into bands would pay");
    }
    Values kernels;
    for (auto piece = chain.pieces.rbegin(); piece != chain.pieces.rend(); ++piece)
      kernels.push_back(piece->node->result());
    remark_applied(kernels, std::to_string(kernels.size()) + " kernels run band by band, within the cache");
  }

  /// The latest node outside `pieces` that only they read, if keeping it in the cache could gain anything.
  [[nodiscard]] const Node* next_source(std::span<const Piece> pieces) const {
    const auto is_piece = [&](const Node* node) { return std::ranges::count(pieces, node, &Piece::node) > 0; };
    const Node* latest = nullptr;
    for (const Piece& piece : pieces) {
      for (const Value operand : piece.node->operands()) {
        const Value source = without_reshapes(operand);
        const Node* node = &source.node();
        const double growth = static_sizes(source.shape()) ? 1 : open_growth;
        if (is_piece(node) || !can_be_cut(*node) || !costs_.is_large(source, growth) ||
            !std::ranges::all_of(readers_.at(source), is_piece))
          continue;
        if (latest == nullptr || places_.at(node) > places_.at(latest)) latest = node;
      }
    }
    return latest;
  }

  /// With bands of `height` along `axis`, and of 1 along the axes before it.
  [[nodiscard]] Chain longest_gain(const Node& last, size_t axis, int64_t height) const {
    const Shape& shape = last.result().shape();
    Chain chain;
    Box box{std::vector<Dim>(shape.size()), shape};
    for (size_t k = 0; k <= axis; ++k) {
      const int64_t step = k == axis ? height : 1;
      const bool divides = mod(shape[k], step) == 0;
      box.shape[k] = divides ? step : min(shape[k], step);
      if (shape[k] == 1) continue;
      const Dim count = ceil_div(shape[k], step);
      box.starts[k] = Dim::index(first_band_index + std::ssize(chain.counts), count) * step;
      chain.counts.push_back(count);
      if (divides) continue;
      // All bands have one shape, so the last moves inwards.
      box.starts[k] = min(box.starts[k], shape[k] - box.shape[k]);
      chain.overlap = (count * box.shape[k] - shape[k]) * product(std::span(shape).subspan(k + 1));
    }
    const double bands = BandCosts::count(chain.counts);
    if (bands < (shape[axis].is_constant() ? fewest_bands : fewest_open_bands)) return {};
    chain.pieces = {cut(last, box)};
    if (chain.pieces[0].box.shape != box.shape) return {};
    size_t best_length = 0;
    while (const Node* source = chain.pieces.size() < most_pieces ? next_source(chain.pieces) : nullptr) {
      chain.pieces.push_back(cut(*source, needed_box(source->result(), chain.pieces)));
      if (chain.pieces.back().box.shape == source->result().shape()) break;
      const double gain = costs_.gain(chain.pieces, bands);
      const auto can_read = [&](const Piece& piece) {
        return !is_contraction(piece.operation) || reading_boxes(piece, chain.pieces);
      };
      if (gain <= chain.gain || !std::ranges::all_of(chain.pieces, can_read)) continue;
      chain.gain = gain;
      best_length = chain.pieces.size();
    }
    chain.pieces.resize(best_length);
    return chain;
  }

  BandCosts costs_;
  std::unordered_map<const Node*, size_t> places_;
  /// Null stands for a use that needs the whole value.
  ValueMap<std::vector<const Node*>> readers_;
};

/// Makes the body of Bands while the nodes of its chain are as they were when it was found.
class BodyMaker {
 public:
  explicit BodyMaker(const Chain& chain) {
    const Node& last = *chain.pieces.front().node;
    Module& module = last.function().module();
    bands = {&module.add_function("band"), {}, chain.counts, last.result().shape(), chain.overlap};
    for (const Dim& count : chain.counts)
      bands.binds.push_back(module.add_symbol("band", Dim::index(0, count).range()));
    for (auto piece = chain.pieces.rbegin(); piece != chain.pieces.rend(); ++piece) add(*piece, chain.pieces);
    bands.body->set_results({inside_.at(last.result())});
    bands.body->sweep();
  }

  Bands bands;
  /// Each operand of the Bands, as one of a node of the chain.
  std::vector<std::pair<const Node*, size_t>> operands;

 private:
  void add(const Piece& piece, std::span<const Piece> all) {
    const Node& node = *piece.node;
    Values arguments;
    for (size_t k = 0; k < node.operands().size(); ++k) {
      const Value source = without_reshapes(node.operand(k));
      const Value value = std::ranges::count(all, &source.node(), &Piece::node) > 0 ? source : node.operand(k);
      if (!inside_.contains(value)) {
        inside_[value] = bands.body->add_parameter(value.type());
        operands.emplace_back(&node, k);
      }
      arguments.push_back(inside_.at(value));
    }
    const Operation operation = substitute(reading_boxes(piece, all).value(), [&](const Atom& atom) {
      const bool is_band =
          atom.kind == Atom::Kind::index && atom.number >= first_band_index && atom.number < first_reduction_index;
      return is_band ? std::optional(bands.binds[atom.number - first_band_index]) : std::nullopt;
    });
    bands.body->set_origins(node.origins());
    inside_[node.result()] = bands.body->make(operation, arguments);
  }

  ValueMap<Value> inside_;
};

/// A product whose rows are several open axes joined, as in integer Winograd, with those axes apart.
/// Only then is a band of one of them a box of the product.
Value with_row_axes_apart(Value value) {
  const auto* op = value.as<PackedMatMul>();
  if (op == nullptr || !op->left.empty() || !op->choice.empty() || op->epilogue.index_mask() != 0) return {};
  Values operands = value.node().operands();
  const Value left = std::exchange(operands[0], without_reshapes(operands[0]));
  const int64_t batch_axes = operands[1].rank() - 3;
  Shape shape = operands[0].shape();
  if (batch_axes == 0 || left.rank() != batch_axes + 2 || std::ssize(shape) <= left.rank() ||
      left.dim(-2).is_constant())
    return {};
  Shape joined(shape.begin(), shape.begin() + batch_axes);
  joined.push_back(product(std::span(shape).subspan(batch_axes, shape.size() - batch_axes - 1)));
  joined.push_back(shape.back());
  return joined == left.shape() ? reshaped(value.function().make(*op, operands), value.shape()) : Value();
}

}  // namespace

bool fuse_bands(Function& function, const TargetFacts& target) {
  const bool has_new_axes = rewrite_values(function, with_row_axes_apart);
  function.sweep();
  const ChainFinder finder(function, target);
  std::unordered_map<const Node*, BodyMaker> bodies;
  std::unordered_set<const Node*> taken;
  for (auto node = function.nodes().rbegin(); node != function.nodes().rend(); ++node) {
    if (taken.contains(node->get())) continue;
    Chain chain;
    try {
      chain = finder.best_chain(**node);
    } catch (const UserError&) {
      continue;  // The typical sizes of many open axes overflow.
    }
    for (const Piece& piece : chain.pieces) taken.insert(piece.node);
    if (!chain.pieces.empty()) bodies.emplace(node->get(), chain);
  }
  const bool has_bands = function.rewrite([&](const Node& node) -> std::optional<Values> {
    const auto body = bodies.find(&node);
    if (body == bodies.end()) return std::nullopt;
    // By now these may be the results of earlier Bands.
    Values operands;
    for (const auto& [reader, k] : body->second.operands) operands.push_back(reader->operand(k));
    return Values{function.make(body->second.bands, operands)};
  });
  return has_new_axes || has_bands;
}

}  // namespace onnxc::passes
