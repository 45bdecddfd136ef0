#include "compiler/frontend/ops/table.h"

#include <algorithm>

#include "compiler/frontend/ops/families.h"
#include "compiler/support/error.h"

namespace onnxc::frontend::ops {
namespace {

Table make_table() {
  Table table;
  add_activations(table);
  add_attention(table);
  add_bit_packing(table);
  add_casts(table);
  add_convolutions(table);
  add_diffusion(table);
  add_einsum(table);
  add_elementwise(table);
  add_experts(table);
  add_gguf(table);
  add_indexing(table);
  add_labels(table);
  add_linear(table);
  add_linear_attention(table);
  add_losses(table);
  add_microsoft(table);
  add_microsoft_attention(table);
  add_microsoft_quantization(table);
  add_ml(table);
  add_near_zero(table);
  add_normalization(table);
  add_padding(table);
  add_pooling(table);
  add_quantization(table);
  add_random(table);
  add_recurrent(table);
  add_reductions(table);
  add_resize(table);
  add_roi_pool(table);
  add_sampling(table);
  add_selection(table);
  add_sequences(table);
  add_signal(table);
  add_sources(table);
  add_svms(table);
  add_tokenizer(table);
  add_training(table);
  add_trees(table);
  add_vectorizers(table);
  add_views(table);
  add_weight_only(table);
  // These extend entries of the others.
  add_strings(table);
  add_legacy(table);
  // The importer translates the operators that hold graphs.
  table.add("If", since(1), {}).shaped_by({0});
  table.add("Loop", since(1), {}).shaped_by({0, 1});
  table.add("Scan", since(8), {}).except("sequence lengths in opset 8");
  table.add("SequenceMap", since(17), {});
  table.add("FlexAttention", since(1, preview_domain), {});
  return table;
}

}  // namespace

Operator& Operator::shaped_by(std::vector<size_t> inputs) {
  shape_inputs = std::move(inputs);
  return *this;
}

Operator& Operator::except(std::string_view text) {
  limits = text;
  return *this;
}

Operator& Table::add(std::string_view name, Since first, Builder build) {
  std::vector<Operator>& versions = entries_[{first.domain, name}];
  const auto later = std::ranges::lower_bound(versions, first.opset, {}, &Operator::since);
  ONNXC_ASSERT(later == versions.end() || later->since != first.opset);
  return *versions.insert(later, {.since = first.opset, .build = std::move(build)});
}

const Operator* Table::find(std::string_view domain, std::string_view name, int64_t opset) const {
  const auto found = entries_.find({domain, name});
  if (found == entries_.end() || opset > newest_opset(domain)) return nullptr;
  const Operator* newest = nullptr;
  for (const Operator& entry : found->second) {
    if (entry.since <= opset) newest = &entry;
  }
  return newest;
}

const Table& operator_table() {
  static const Table table = make_table();
  return table;
}

std::optional<int64_t> newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  if (domain == ml_domain) return 5;
  if (domain == microsoft_domain || domain == preview_domain || domain == training_domain) return 1;
  return std::nullopt;
}

}  // namespace onnxc::frontend::ops
