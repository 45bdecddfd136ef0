#pragma once

#include "compiler/frontend/ops/table.h"

/// Each family of operators has a file that defines one of these.
namespace onnxc::frontend::ops {

void add_activations(Table& table);
void add_attention(Table& table);
void add_bit_packing(Table& table);
void add_casts(Table& table);
void add_convolutions(Table& table);
void add_diffusion(Table& table);
void add_einsum(Table& table);
void add_elementwise(Table& table);
void add_experts(Table& table);
void add_gguf(Table& table);
void add_indexing(Table& table);
void add_labels(Table& table);
void add_legacy(Table& table);
void add_linear(Table& table);
void add_linear_attention(Table& table);
void add_losses(Table& table);
void add_microsoft(Table& table);
void add_microsoft_attention(Table& table);
void add_microsoft_quantization(Table& table);
void add_ml(Table& table);
void add_near_zero(Table& table);
void add_normalization(Table& table);
void add_padding(Table& table);
void add_pooling(Table& table);
void add_quantization(Table& table);
void add_random(Table& table);
void add_recurrent(Table& table);
void add_reductions(Table& table);
void add_resize(Table& table);
void add_roi_pool(Table& table);
void add_sampling(Table& table);
void add_selection(Table& table);
void add_sequences(Table& table);
void add_signal(Table& table);
void add_sources(Table& table);
void add_strings(Table& table);
void add_svms(Table& table);
void add_tokenizer(Table& table);
void add_training(Table& table);
void add_trees(Table& table);
void add_vectorizers(Table& table);
void add_views(Table& table);
void add_weight_only(Table& table);

}  // namespace onnxc::frontend::ops
