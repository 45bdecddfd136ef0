#pragma once

#include <algorithm>
#include <string_view>
#include <tuple>

namespace onnxc::ir {

/// Calls `visitor(name, field, default_value)` on each attribute of an operation.
template <class Op, class Visitor>
void for_each_named_field(Op& op, const Visitor& visitor) {
  std::string_view names = Op::field_names;
  const auto next_name = [&] {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(names.size(), name.size() + 2));
    return name;
  };
  const std::remove_const_t<Op> defaults{};
  [&]<size_t... K>(std::index_sequence<K...>) {
    (visitor(next_name(), std::get<K>(op.fields()), std::get<K>(defaults.fields())), ...);
  }(std::make_index_sequence<std::tuple_size_v<decltype(op.fields())>>());
}

}  // namespace onnxc::ir
