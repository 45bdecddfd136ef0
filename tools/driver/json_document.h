#pragma once

#include <nlohmann/json.hpp>

#include "tools/driver/version.h"

// What all the JSON documents share. The JSON library is slow to compile, so each folder writes its own in one file.

namespace onnxc::driver {

using Json = nlohmann::ordered_json;

template <class Items, class ToJson>
Json array_of(const Items& items, const ToJson& to_json) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(to_json(item));
  return array;
}

/// Names and paths need not be UTF-8.
inline std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

inline std::string document(const char* format, int format_version, const Json& contents) {
  Json json{{"format", format}, {"version", format_version}, {"compiler", version()}};
  json.update(contents);
  return to_text(json);
}

}  // namespace onnxc::driver
