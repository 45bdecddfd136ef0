#pragma once

#include "backends/cpu/kernels/attention_parts.h"

namespace onnxc::backends::cpu {

/// Finds the keys that a block of queries can skip, because the bias gives them the weight 0 whatever the products are.
/// That takes a bound on the products, so it must see every key and value of the head.
class HiddenKeys {
 public:
  using Value = kernel::Value;

  explicit HiddenKeys(AttentionParts& parts);

  void start_head();
  using Store = std::function<void(Value at, Value)>;
  /// Runs `evaluate`, which gives some registers of keys or of values to a Store, and hands those on to `store`.
  void observe(bool are_keys, const std::function<void(Store)>& evaluate, const Store& store);

  struct Range {
    Value first;
    Value end;
  };
  /// Whole registers of keys, outside which all are hidden from the queries `rows`. `query_norm` gives the largest sum
  /// of the magnitudes of a query, or NaN if one is not finite.
  Range visible(const Range& rows, const std::function<Value()>& query_norm);

 private:
  Value bias_at(const Value& row, const Value& key);
  void widen_to_visible(const Value& row, const Value& gap, const kernel::Variable& first, const kernel::Variable& end);

  AttentionParts& parts_;
  kernel::Builder& builder_;
  const ir::FusedAttention& op_;
  bool skips_;
  /// Of the keys: their largest size. Of those and the values: zeros, or a NaN if one is not finite.
  kernel::Variable key_bound_;
  kernel::Variable poison_;
};

}  // namespace onnxc::backends::cpu
