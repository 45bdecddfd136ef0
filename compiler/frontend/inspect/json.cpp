#include <nlohmann/json.hpp>

#include "compiler/frontend/inspect/summary.h"

namespace onnxc::frontend {
namespace {

using Json = nlohmann::ordered_json;

/// Keys may be added within a version; none changes its meaning.
constexpr int format_version = 1;

template <class Item, class Describe>
Json list(const std::vector<Item>& items, const Describe& describe) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(describe(item));
  return array;
}

Json describe_dimension(const Dimension& dimension) {
  if (dimension.size) return *dimension.size;
  return dimension.name.empty() ? Json() : Json(dimension.name);
}

Json describe_value(const ValueInfo& value) {
  const auto element = value.type.element_type();
  const bool tensor = value.type.kind == DeclaredType::Kind::tensor;
  return {{"name", value.name},
          {"type", to_string(value.type)},
          {"element_type", tensor && element ? Json(long_name(*element)) : Json()},
          {"shape", value.type.shape ? list(*value.type.shape, describe_dimension) : Json()}};
}

Json describe_opset(const Opset& opset) { return {{"domain", opset.domain}, {"version", opset.version}}; }

Json describe_count(const OperatorCount& count) {
  return {{"domain", count.domain}, {"op_type", count.op_type}, {"nodes", count.nodes}};
}

Json describe_unsupported(const UnsupportedOperator& entry) {
  Json json = describe_count({entry.domain, entry.op_type, entry.nodes});
  json["opset"] = entry.opset;
  json["first_node"] = entry.first_node;
  return json;
}

Json describe_miss(const NearMiss& miss) {
  return {{"node", miss.node}, {"op_type", miss.op_type}, {"difference", miss.difference}};
}

}  // namespace

std::string to_json(const ModelSummary& summary) {
  const auto describe_block = [&](const BlockSummary& entry) -> Json {
    return {{"name", entry.block.name},
            {"calls", entry.block.calls},
            {"nodes", entry.block.nodes},
            {"nested", entry.block.nested},
            {"node_share", summary.node_share(entry)},
            {"weight_bytes", entry.weight_bytes},
            {"weight_share", summary.weight_share(entry)},
            {"near_misses", list(entry.block.near_misses, describe_miss)}};
  };
  const Json json{{"format_version", format_version},
                  {"kind", "model"},
                  {"ir_version", summary.ir_version},
                  {"producer", summary.producer},
                  {"opsets", list(summary.opsets, describe_opset)},
                  {"inputs", list(summary.inputs, describe_value)},
                  {"outputs", list(summary.outputs, describe_value)},
                  {"nodes", summary.nodes},
                  {"weight_bytes", summary.weight_bytes},
                  {"operators", list(summary.operators, describe_count)},
                  {"unsupported", list(summary.unsupported, describe_unsupported)},
                  {"blocks", list(summary.blocks, describe_block)},
                  {"detection_seconds", summary.detection_seconds}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace onnxc::frontend
