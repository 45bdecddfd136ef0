#include "compiler/frontend/ops/harmless_attributes.h"

#include <algorithm>
#include <ranges>

namespace onnxc::frontend::ops {
namespace {

/// Both are lists of words.
struct Exemption {
  std::string_view operators;
  std::string_view attributes;
};

/// Hints and choices that never change a result, or only its rounding.
constexpr Exemption without_effect[] = {
    {"LayerNormalization RMSNormalization SimplifiedLayerNormalization GroupNormalization", "stash_type"},
    {"TopK", "sorted"},
    {"Optional", "type"},
    {"RNN GRU LSTM", "output_sequence"},
    {"LinearAttention", "chunk_size"},
    {"MatMulBnb4", "training_mode"},
    {"LinearClassifier", "multi_class"},
    {"TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", "nodes_hitrates nodes_hitrates_as_tensor"},
    {"EmbedLayerNormalization QEmbedLayerNormalization", "mask_index_type"},
    {"RotaryEmbedding", "scale"},
};

/// The importer reads these wherever they apply: to some modes, types, optional inputs or outputs.
constexpr Exemption conditional[] = {
    {"Attention", "q_num_heads kv_num_heads qk_matmul_output_mode rotary_embedding_dim"},
    {"Attention QAttention MultiHeadAttention", "mask_filter_value"},
    {"GroupQueryAttention", "rotary_interleaved smooth_softmax qk_norm_epsilon q_norm_epsilon k_norm_epsilon"},
    {"RotaryEmbedding", "num_heads"},
    {"BatchNormalization", "momentum"},
    {"Dropout", "ratio seed"},
    {"Cast CastLike", "saturate round_mode"},
    {"QuantizeLinear", "saturate"},
    {"FusedConv", "activation_params"},
    {"FusedGemm", "activation_alpha activation_beta activation_gamma"},
    {"RNN GRU LSTM DynamicQuantizeLSTM", "activation_alpha activation_beta"},
    {"If", "then_branch else_branch"},
    {"MaxPool", "storage_order"},
    {"Pad", "value"},
    {"Reshape", "allowzero"},
    {"Resize", "antialias cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy"},
    {"ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax", "noop_with_empty_axes"},
    {"ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp", "noop_with_empty_axes"},
    {"Split", "num_outputs"},
    {"SplitToSequence", "keepdims"},
    {"Imputer", "replaced_value_float replaced_value_int64"},
    {"CategoryMapper LabelEncoder", "default_string default_int64 default_float"},
};

bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::any_of(std::views::split(words, ' '),
                             [&](const auto& letters) { return std::ranges::equal(letters, word); });
}

/// Converters write every list of an ai.onnx.ml operator, and leave empty those that are for another type.
bool is_empty_list(const AttributeValue& value) {
  const auto is_empty = [](const auto* list) { return list != nullptr && list->empty(); };
  return is_empty(std::get_if<std::vector<float>>(&value)) || is_empty(std::get_if<std::vector<int64_t>>(&value)) ||
         is_empty(std::get_if<std::vector<std::string>>(&value));
}

}  // namespace

bool is_harmless(std::string_view op_type, const BoundAttribute& attribute) {
  // ONNX keeps names with two underscores for the notes of tools. consumed_inputs was a hint for working in place.
  if (attribute.name.starts_with("__") || attribute.name == "consumed_inputs" || is_empty_list(*attribute.value))
    return true;
  const auto applies = [&](const Exemption& exemption) {
    return has_word(exemption.operators, op_type) && has_word(exemption.attributes, attribute.name);
  };
  return std::ranges::any_of(without_effect, applies) || std::ranges::any_of(conditional, applies);
}

}  // namespace onnxc::frontend::ops
